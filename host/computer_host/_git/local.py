"""A repository on the user's disk, worked by the user's own git.

A pull may have changed the scripts that the user's settings name. So only plumbing is used, and
each call turns off what plumbing can run: hooks, filters, the file monitor and lazy fetching.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import IO, NamedTuple

from .._files.repository import Repository
from .combine import EntryChanges
from .objects import Entry, GitError, Object, Objects, id_of, write_pack
from .refs import Head, operation_among

# These are set inside a hook or an alias, and would point git at another repository.
_REDIRECTING = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|NAMESPACE|PREFIX|CONFIG|.*PATHSPECS)"
)
_GUARDS = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_FILTER = re.compile(rb"(filter\..+)\.(?:clean|smudge|process)", re.DOTALL)
_ASKED_AT_ONCE = 100  # So that the answers fit in a pipe while we are still asking.
_STAGED = re.compile(rb"(\S) (\d+) (\w+) (\d)\t([^\0]+)\0")


class Setting(NamedTuple):
    """`file` is where it was set, from the top of the checkout. A key's last setting counts."""

    key: bytes
    value: bytes
    file: bytes


class LocalRepository:
    def __init__(self, repository: Repository) -> None:
        self.files = repository
        self.top, self.hash_size = repository.top, repository.hash_size
        self._readers: dict[str, subprocess.Popen[bytes]] = {}
        self._environment = {k: v for k, v in os.environ.items() if not _REDIRECTING.fullmatch(k)}
        self._environment |= _GUARDS
        self._overrides = {b"core.hooksPath": os.fsencode(os.devnull), b"core.fsmonitor": b""}

    def close(self) -> None:
        while self._readers:
            with self._readers.popitem()[1] as reader:
                reader.kill()

    @cached_property
    def settings(self) -> list[Setting]:
        """From every level. There are none if git is not installed."""
        if not shutil.which("git"):
            return []
        fields = self._run("config", "--list", "-z", "--show-origin").split(b"\0")
        found = []
        for origin, setting in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = setting.partition(b"\n")
            if origin.startswith(b"file:"):
                found.append(Setting(key, value if has_value else b"true", origin[5:]))
        return found

    def setting(self, key: bytes) -> bytes | None:
        return next((each.value for each in reversed(self.settings) if each.key == key), None)

    def head(self) -> Head:
        branch = self._run("symbolic-ref", "-q", "HEAD", may_fail=True).strip()
        commit = self._run("rev-parse", "-q", "--verify", "HEAD", may_fail=True).strip()
        return Head(branch or None, commit or None)

    def refs(self, *prefixes: bytes) -> dict[bytes, bytes]:
        """Those that name an object, and not another ref."""
        lines = self._run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes)
        return {row[0]: row[1] for row in map(bytes.split, lines.splitlines()) if len(row) == 2}

    def operation(self) -> str | None:
        return operation_among(os.listdir(self.files.git_dir))

    def is_locked(self) -> bool:
        return os.path.lexists(self.files.git_dir + b"/index.lock")

    def committer(self) -> bytes:
        """Empty if git does not know who the user is."""
        return self._run("var", "GIT_COMMITTER_IDENT", may_fail=True).strip()

    def find(self, object_id: bytes) -> Object | None:
        answers = self._ask("--batch", [object_id])
        if len(header := self._answer(answers)) != 3:
            return None
        data = answers.read(int(header[2]))
        answers.read(1)
        return header[1], data

    def absent(self, ids: list[bytes]) -> list[bytes]:
        found = []
        for start in range(0, len(ids), _ASKED_AT_ONCE):
            answers = self._ask("--batch-check", some := ids[start : start + _ASKED_AT_ONCE])
            found += [each for each in some if len(self._answer(answers)) != 3]
        return found

    def receive(self, objects: Objects, tips: Iterable[bytes]) -> None:
        """Add what these need. Git checks each object, and refuses the lot if one is unsound."""
        empty_tree = id_of(b"tree", b"", self.hash_size)  # Git says it has this, even if not.

        def absent(ids: list[bytes]) -> list[bytes]:
            return list({*self.absent(ids), *({empty_tree} & set(ids))})

        with tempfile.TemporaryFile() as pack:
            needed = (found for _, found in objects.lacking(tips, absent))
            if write_pack(pack, needed, self.hash_size):
                self._run("index-pack", "--stdin", "--strict", given=pack)

    def pack(self, wanted: Iterable[bytes], known: Iterable[bytes], folder: bytes) -> None:
        """Write into `folder` a pack and its index, for a repository that has the `known`."""
        lines = b"".join([*(each + b"\n" for each in wanted), *(b"^%b\n" % each for each in known)])
        options = "--revs", "--non-empty", "--delta-base-offset", "--missing=allow-promisor", "-q"
        self._overrides[b"pack.indexVersion"] = b"2"
        self._run("pack-objects", *options, folder + b"/pack", given=lines)

    def set_refs(self, refs: Mapping[bytes, bytes], why: str) -> None:
        lines = b"".join(b"update %b %b\n" % each for each in refs.items())
        self._run("update-ref", "--no-deref", "--create-reflog", "-m", why, "--stdin", given=lines)

    def move_head(self, old: bytes | None, new: bytes | None, why: str) -> None:
        """Move the branch that is checked out, unless it is no longer at `old`."""
        arguments = (b"HEAD", new, old or b"") if new else (b"-d", b"HEAD", old or b"")
        self._run("update-ref", "--create-reflog", "-m", why, *arguments)

    def staged(self, paths: Iterable[bytes]) -> dict[bytes, Entry]:
        rows = self._index_rows(set(paths))
        if any(stage != b"0" for _, _, _, stage, _ in rows):
            raise GitError("git has unresolved conflicts here")
        return {path: Entry(int(mode, 8), object_id) for _, mode, object_id, _, path in rows}

    def stage(self, edits: EntryChanges) -> None:
        """Make those edits whose paths are still staged as they expect."""
        rows = self._index_rows(set(edits))
        present = {path: Entry(int(mode, 8), object_id) for _, mode, object_id, _, path in rows}
        due = {path: new for path, (old, new) in edits.items() if present.get(path) == old}
        removal = Entry(0, b"00" * self.hash_size)
        ordered = sorted(due, key=lambda path: due[path] is not None)
        lines = b"".join(b"%o %b\t%b\0" % (*(due[path] or removal), path) for path in ordered)
        self._run("update-index", "-z", "--index-info", given=lines)
        # Outside a sparse checkout, a path has no file, and git must go on not looking for one.
        if unseen := [row[4] + b"\0" for row in rows if row[0] == b"S" and due.get(row[4])]:
            self._run("update-index", "-z", "--skip-worktree", "--stdin", given=b"".join(unseen))
        # New entries have no cached times, and some commands would take their files for edited.
        options = "-q", "--unmerged", "--ignore-missing", "--ignore-submodules"
        self._run("update-index", *options, "--refresh", may_fail=True)

    def filtered(self, paths: Iterable[bytes]) -> dict[bytes, bytes]:
        """The paths whose files pass through one of the user's filters, each with its name."""
        if not self._filters:
            return {}
        given = b"".join(path + b"\0" for path in paths)
        fields = self._run("check-attr", "-z", "--stdin", "filter", given=given).split(b"\0")
        pairs = zip(fields[::3], fields[2::3], strict=False)
        return {path: name for path, name in pairs if b"filter." + name in self._filters}

    @cached_property
    def _filters(self) -> set[bytes]:
        return {found[1] for each in self.settings if (found := _FILTER.fullmatch(each.key))}

    def _index_rows(self, paths: set[bytes]) -> list[tuple[bytes, bytes, bytes, bytes, bytes]]:
        for name in self._filters:  # Git runs these on files whose cached times are in doubt.
            self._overrides |= {
                name + b"." + key: b"" for key in (b"clean", b"process", b"required")
            }
        few = sorted(paths) if len(paths) <= _ASKED_AT_ONCE else []
        listing = self._run("--literal-pathspecs", "ls-files", "-z", "-s", "-t", "--", *few)
        return [row for row in _STAGED.findall(listing) if row[4] in paths]

    def _ask(self, mode: str, ids: list[bytes]) -> IO[bytes]:
        if mode not in self._readers:
            self._readers[mode] = self._start(
                ["cat-file", mode], subprocess.PIPE, subprocess.DEVNULL
            )
        reader = self._readers[mode]
        assert reader.stdin and reader.stdout
        with contextlib.suppress(BrokenPipeError):  # `_answer` reports that git has gone.
            os.write(reader.stdin.fileno(), b"".join(each + b"\n" for each in ids))
        return reader.stdout

    def _answer(self, answers: IO[bytes]) -> list[bytes]:
        if not (line := answers.readline()):
            raise GitError("git cannot read an object here, as in a partial clone")
        return line.split()

    def _run(
        self, *arguments: str | bytes, given: bytes | IO[bytes] = b"", may_fail: bool = False
    ) -> bytes:
        # Its input is a file, so that if we are killed, git still reads all of it and ends well.
        with tempfile.TemporaryFile() as file:
            if isinstance(given, bytes):
                file.write(given)
                file.seek(0)
            stdin = file if isinstance(given, bytes) else given
            with self._start(list(arguments), stdin, subprocess.PIPE) as process:
                output, errors = process.communicate()
        if process.returncode and not may_fail:
            said = "; ".join(os.fsdecode(errors).strip().splitlines()[:3])
            raise GitError(f"`git {os.fsdecode(arguments[0])}` failed here ({said})")
        return b"" if process.returncode else output

    def _start(
        self, arguments: list[str | bytes], stdin: int | IO[bytes], stderr: int
    ) -> "subprocess.Popen[bytes]":
        if not (program := shutil.which("git")):
            raise GitError("git is not installed here")
        overrides = [part for k, v in self._overrides.items() for part in (b"-c", k + b"=" + v)]
        place = "-C", self.top, "--git-dir", self.files.git_dir, "--work-tree", self.top
        return subprocess.Popen(
            [program, *place, *overrides, *arguments],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=self._environment,
            start_new_session=True,  # A kill of our group must not leave git's locks behind.
        )

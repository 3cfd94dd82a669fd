"""What a local folder has changed since it was last in step with the workspace.

To compare every file with the store costs many times what it does to list them. So a push keeps a
digest of each directory's listing, with the files' change times, which no program can set. The
next one compares only the directories whose digests differ.
"""

import contextlib
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable

import msgspec
from blake3 import blake3

from computer_protocol import limits
from computer_protocol.local_files import has_content
from computer_protocol.tree import Kind, Node

from .._common.results import Skipped
from .._files.ignore import Ignore
from .._files.repository import GIT
from .._merge.paths import Step
from .._transfer.common import is_workspace_folder
from .._transfer.credentials import CREDENTIALS, is_credential
from .._transfer.local_git import LocalFiles
from .differences import Bases
from .folder import STAGING, UNREADABLE, Folder
from .listers import Listers, Summary
from .listing import list_directory

# A file may change again within one tick of its disk's clock, and look the same.
_TICK_NS = 2_000_000_000

# By directory: the digest of its listing, and the files that were left out, as rules may change.
Listings = dict[bytes, tuple[bytes, list[bytes]]]


class Scan:
    """`steps` lead from the base to the folder, whose files in them are yet to be read.

    The folder has `repositories` at these paths, and has removed those in `lost_repositories`.
    """

    def __init__(
        self, folder: Folder, bases: Bases, earlier: bytes, is_unstored: Callable[[bytes], bool]
    ) -> None:
        self._is_unstored = is_unstored
        self.steps: dict[bytes, Step] = {}
        self.skipped: list[Skipped] = []
        self.repositories: list[bytes] = []
        self.lost_repositories: list[bytes] = []
        self.started_ns = time.time_ns()
        self._folder, self._bases = folder, bases
        self._checkout = checkout = bases.checkout
        is_current = earlier and blake3(earlier).digest() == checkout.scan
        self._earlier = msgspec.msgpack.decode(earlier, type=Listings) if is_current else {}
        self._listings: Listings = {}
        self._behind: dict[bytes, set[bytes]] = defaultdict(set)
        for directory, name in map(os.path.split, checkout.behind):
            self._behind[directory].add(name)
        rules = Ignore.of(checkout.patterns, checkout.gitignore)
        if checkout.gitignore:
            rules = rules.at(LocalFiles(), folder.path)
        self._todo = [(b"", rules)]
        with Listers(list(map(folder.whole, self._earlier))) as listers:
            while self._todo:
                directory, rules = self._todo.pop()
                self._scan(directory, rules, listers.summary(folder.whole(directory)))
        self.listings = msgspec.msgpack.encode(self._listings)

    def _scan(self, directory: bytes, rules: Ignore, summary: Summary | None) -> None:
        known, names = self._earlier.get(directory, (b"", []))
        if summary and summary.digest == known:
            digest, has_git, folders = summary
            files = self._statuses(directory, names)
        else:
            digest, listed, inner = list_directory(self._folder.whole(directory))
            has_git, folders = os.fsdecode(GIT) in listed, list(map(os.fsencode, inner))
            wanted = map(os.fsdecode, names) if known == digest else listed
            files = {os.fsencode(name): listed[name] for name in wanted}
        stored = {} if known == digest else self._bases.tree.listing(directory)
        if (has_git or GIT in folders) and rules.select(GIT, True)[0]:
            self.repositories.append(directory)
        left_out = []
        for name, status in files.items():
            if not self._compare_file(directory, name, status, rules, stored.get(name)):
                left_out.append(name)
        for name in folders:
            self._compare_directory(os.path.join(directory, name), rules)
        if known != digest:
            for name in (stored.keys() | self._behind[directory]) - files.keys() - set(folders):
                self._remove(os.path.join(directory, name))
        settled = self.started_ns - _TICK_NS
        if known == digest or all(each.st_ctime_ns < settled for each in files.values()):
            self._listings[directory] = digest, left_out

    def _statuses(self, directory: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
        found, above = {}, self._folder.whole(directory) + b"/"
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # It was removed since it was listed.
                found[name] = os.lstat(above + name)
        return found

    def _compare_directory(self, path: bytes, rules: Ignore) -> None:
        name = os.path.basename(path)
        if name in (GIT, STAGING) or is_workspace_folder(self._folder.whole(path)):
            return
        if not (inner := rules.select(name, True)[1]) or self._is_unstored(path):
            return
        if path.count(b"/") >= limits.MAX_DEPTH - self._bases.tree.point.path.count(b"/"):
            raise ValueError(f"{os.fsdecode(self._folder.whole(path))} is nested too deep")
        self._todo.append((path, inner))
        was = None if self._has_own_base(path) else self._bases.tree.node(path)
        if was and was.kind is Kind.DIRECTORY:  # The usual case, and cheaper than `bases.of`.
            return
        base = self._bases.of(path).node
        is_new = not (base and base.kind is Kind.DIRECTORY)
        if is_new and (status := self._folder.status(path)):
            self.steps[path] = Step(base, self._folder.node(path, status))

    def _compare_file(
        self, directory: bytes, name: bytes, status: os.stat_result, rules: Ignore, was: Node | None
    ) -> bool:
        """False if it is not for the workspace."""
        path, checkout = os.path.join(directory, name), self._checkout
        if name == GIT or not rules.select(name, False)[0] or self._is_unstored(path):
            return False
        if is_credential(rules, name):
            if status.st_ctime_ns > max(checkout.scanned_ns, checkout.copied_ns):
                self.skipped.append(Skipped(os.fsdecode(self._folder.whole(path)), CREDENTIALS))
            return False
        if was and not self._has_own_base(path) and self._is_as_copied(was, status):
            return True
        node, base = self._folder.node(path, status), self._bases.of(path).node
        if node.size == UNREADABLE:
            return False
        if not (base and self._holds(path, node, base)):
            if base and base.kind is Kind.DIRECTORY:
                self._remove(path)
            self.steps[path] = Step(base, node)
        return True

    def _has_own_base(self, path: bytes) -> bool:
        return path in self._checkout.behind or path in self._checkout.absent

    def _is_as_copied(self, node: Node, status: os.stat_result) -> bool:
        facts = status.st_mode, status.st_size, status.st_mtime_ns
        copied = stat.S_IFREG | node.mode, node.size, node.mtime_ns
        is_alike = node.kind is Kind.FILE and facts == copied
        return is_alike and status.st_ctime_ns < self._checkout.copied_ns

    def _holds(self, path: bytes, node: Node, base: Node) -> bool:
        if node.kind is not Kind.FILE or base.kind is not Kind.FILE:
            return (node.kind, node.content) == (base.kind, base.content)
        if node.size != base.size or (node.mode ^ base.mode) & 0o777:
            return False
        with self._folder.reading(path) as file:
            return has_content(file, base.content)

    def _remove(self, top: bytes) -> None:
        """Remove what the base has there, but for generated files, which the folder never had."""
        todo = [top]
        for path in todo:
            directory, name = os.path.split(path)
            if name == GIT:
                self.lost_repositories += [directory] if path != top else []
                continue
            base = self._bases.of(path).node
            if base and not self._bases.generated_root(path, base):
                self.steps[path] = Step(base, None)
                if base.kind is Kind.DIRECTORY:
                    names = self._bases.tree.listing(path).keys() | self._behind[path]
                    todo += [os.path.join(path, each) for each in names]

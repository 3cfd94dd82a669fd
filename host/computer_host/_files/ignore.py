"""Ignore rules, as git applies them.

They stand on the glob matcher, whose time is linear: a command in the sandbox can write a
.gitignore, and translating a whole path pattern to a regular expression would let it stall the
host.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

from computer_protocol import units

from .globs import Glob, anchored
from .repository import GIT, Files, Repository

GITIGNORE: Final = b".gitignore"

_SQLITE = b"SQLite format 3\0"
_UNPADDED = re.compile(r"(?:\\.|[^ ]| ++(?=.))*")


class _Rule(NamedTuple):
    glob: Glob
    ignores: bool
    names_git: bool


class Rules:
    """One list of patterns, as it stands in one directory. The last to match decides."""

    def __init__(self, rules: Iterable[_Rule] = ()) -> None:
        self._rules = tuple(rules)
        self._in_other_directories: Rules | None = None

    @classmethod
    def given(cls, patterns: str | Sequence[str]) -> "Rules":
        return cls(filter(None, map(_parse, [patterns] if isinstance(patterns, str) else patterns)))

    @classmethod
    def in_file(cls, text: bytes, lower_case: bool = False) -> "Rules":
        rules = []
        text = text.lower() if lower_case else text
        for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            with contextlib.suppress(ValueError):  # To git, a bad pattern matches nothing.
                rules.append(_parse(os.fsdecode(line.removesuffix(b"\r"))))
        return cls(filter(None, rules))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def __add__(self, stronger: "Rules") -> "Rules":
        return Rules(self._rules + stronger._rules)

    def match(self, name: bytes, is_directory: bool) -> "tuple[bool | None, Rules]":
        """Whether an entry is ignored, or None if no rule says; and the rules inside it."""
        if self._concerns.match(os.fsdecode(name)):
            return self._match_each(name, is_directory)
        if not is_directory:
            return None, self
        if self._in_other_directories is None:
            _, self._in_other_directories = self._match_each(name, True)
        return None, self._in_other_directories

    def naming_git(self) -> "Rules":
        return Rules(rule for rule in self._rules if rule.names_git)

    @cached_property
    def _concerns(self) -> re.Pattern[str]:
        """Most names concern no rule, and one search says so faster than trying hundreds."""
        names = {each for rule in self._rules for each in rule.glob.first_names()}
        return re.compile("|".join(sorted(names)) if names else "(?!)")

    def _match_each(self, name: bytes, is_directory: bool) -> "tuple[bool | None, Rules]":
        ignored, inside = None, []
        for glob, ignores, names_git in self._rules:
            matched, rest = glob.select(name, is_directory)
            if matched:
                ignored = ignores
            if rest:
                inside.append(_Rule(rest, ignores, names_git))
        return ignored, self if tuple(inside) == self._rules else Rules(inside)


@dataclass(frozen=True)
class Ignore:
    """A walk's selector for what is not ignored in the directory `path`.

    The caller's `given` rules decide first. Then, if there are `files` to read git's own from,
    whatever git tracks is kept, and the deepest of the `found` lists that matches decides.
    """

    given: Rules
    files: Files | None = None
    path: bytes = b""
    found: tuple[Rules, ...] = ()
    repository: Repository | None = None
    only_tracked: bool = False  # The directory is ignored, and was entered for its tracked files.
    obeys_git: bool = False  # Whether the caller wants `at` to be called.

    @classmethod
    def of(cls, patterns: str | Sequence[str], gitignore: bool) -> "Ignore":
        return cls(Rules.given(patterns), obeys_git=gitignore)

    def after(self, patterns: Sequence[str]) -> "Ignore":
        """These given rules, with weaker ones before them."""
        return replace(self, given=Rules.given(patterns) + self.given)

    def at(self, files: Files, path: bytes) -> "Ignore":
        """These patterns and git's rules, for a walk that starts in the directory `path`.

        Rules from above it count as far up as its repository goes. They do not if they ignore
        the directory itself: whoever names it wants what is in it.
        """
        if GIT in path.split(b"/"):
            return self
        repository = Repository.around(files, path)
        above = Ignore(Rules(), files).descend(repository.top if repository else path, path)
        return replace(above or Ignore(Rules(), files).enter(path), given=self.given)

    def descend(self, start: bytes, path: bytes) -> "Ignore | None":
        """The rules in `path`, gathered from `start` down. None if they ignore it."""
        rules: Ignore | None = self.enter(start)
        for name in filter(None, path[len(start) :].split(b"/")):
            rules = rules and rules.select(name, True)[1]
        return None if rules is None or rules.only_tracked else rules

    def enter(self, path: bytes) -> "Ignore":
        """Add the rules of the directory `path`. A repository starts afresh, as it does in git."""
        assert self.files
        found, only_tracked = self.found, self.only_tracked
        texts: list[bytes] = []
        if repository := Repository.at(self.files, path):
            texts, found, only_tracked = repository.excludes(), (), False
        repository = repository or self.repository
        if not only_tracked and (text := self.files.read(posixpath.join(path, GITIGNORE))):
            texts.append(text)
        lower_case = bool(repository and repository.ignores_case)
        found = (*found, *(Rules.in_file(text, lower_case) for text in texts))
        if found and self._is_database(path):  # It is all of a piece, whatever `*.log` says.
            found = ()
        return type(self)(self.given, self.files, path, found, repository, only_tracked)

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Ignore | None]":
        judged = name if is_directory else self._main_file(name)
        refused, given = self.given.match(name, is_directory) if self.given else (None, self.given)
        if refused is None and judged != name:
            refused = self.given.match(judged, False)[0]
        if refused:
            return False, None
        if name == GIT:  # In there, a pattern such as `build/` or `*.idx` would do damage.
            return True, Ignore(given.naming_git())
        if self.files is None:
            return True, self if given is self.given else Ignore(given)
        ignored, found = self.only_tracked, []
        spelling = judged.lower() if self.repository and self.repository.ignores_case else judged
        for rules in () if ignored else self.found:
            verdict, inside = rules.match(spelling, is_directory)
            ignored = ignored if verdict is None else verdict
            found.append(inside)
        path = posixpath.join(self.path, name)
        ignored = refused is None and (ignored or (is_directory and self._disowns(path)))
        if ignored and not any(self.tracks(each, is_directory) for each in {name, judged}):
            return False, None
        if not is_directory:
            return True, self
        kept = tuple(filter(None, found))
        return True, replace(self, given=given, found=kept, only_tracked=ignored).enter(path)

    def tracks(self, name: bytes, is_directory: bool) -> bool:
        path = posixpath.join(self.path, name)
        return self.repository is not None and self.repository.tracks(path, is_directory)

    def _main_file(self, name: bytes) -> bytes:
        """A database's journal is ignored if and only if the database is."""
        main = units.main_of(name)
        if main == name or units.may_be_database(main, 1):
            return main
        start = self.files and self.files.read(posixpath.join(self.path, main), len(_SQLITE))
        return main if start == _SQLITE else name

    def _is_database(self, directory: bytes) -> bool:
        def holds(name: bytes) -> bool:
            assert self.files
            inside = b".git/HEAD" if name == GIT else name
            return self.files.read(posixpath.join(directory, inside), 0) is not None

        return units.folder_kind(posixpath.basename(directory), holds) is units.POSTGRESQL

    def _disowns(self, directory: bytes) -> bool:
        """Whether a directory counts as ignored though no pattern matches it."""
        return False


def _parse(line: str) -> _Rule | None:
    unpadded = _UNPADDED.match(line)
    assert unpadded
    pattern = unpadded[0].removeprefix("!")
    if not pattern.strip("/") or line.startswith("#"):
        return None
    glob = Glob.as_in_git(anchored(pattern))
    return _Rule(glob, not line.startswith("!"), ".git" in pattern.split("/"))

"""Ignore rules, as .gitignore has them.

They stand on the glob matcher, whose time is linear: a command in the sandbox can write a
.gitignore, and translating one to a single regular expression would let it stall the host.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from .globs import Glob, anchored

GITIGNORE: Final = b".gitignore"
LARGEST_GITIGNORE: Final = 1 << 20

_UNPADDED = re.compile(r"(?:\\.|[^ ]| ++(?=.))*")


class _Rule(NamedTuple):
    glob: Glob
    ignores: bool


@dataclass(frozen=True)
class Ignore:
    """A walk's selector. The last rule to match decides, and `given` rules come after `found`."""

    given: tuple[_Rule, ...]
    found: tuple[_Rule, ...]
    reads_gitignore: bool

    @classmethod
    def of(cls, patterns: str | Sequence[str], gitignore: bool) -> "Ignore":
        lines = [patterns] if isinstance(patterns, str) else patterns
        return cls(tuple(rule for line in lines if (rule := _parse(line))), (), gitignore)

    def with_file(self, gitignore: bytes) -> "Ignore":
        """These rules, and those of the directory's own .gitignore."""
        found = list(self.found)
        for line in gitignore.removeprefix(b"\xef\xbb\xbf").splitlines():
            with contextlib.suppress(ValueError):  # To git, a bad pattern matches nothing.
                if rule := _parse(os.fsdecode(line)):
                    found.append(rule)
        return Ignore(self.given, tuple(found), True)

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Ignore | None]":
        if not (self.given or self.found):
            return True, self
        ignored = False
        given: list[_Rule] = []
        found: list[_Rule] = []
        for rules, inside in (self.found, found), (self.given, given):
            for glob, ignores in rules:
                matched, rest = glob.select(name, is_directory)
                if matched:
                    ignored = ignores
                if rest:
                    inside.append(_Rule(rest, ignores))
        if ignored:
            return False, None
        return True, Ignore(tuple(given), tuple(found), self.reads_gitignore)


def _parse(line: str) -> _Rule | None:
    unpadded = _UNPADDED.match(line)
    assert unpadded
    pattern = unpadded[0].removeprefix("!")
    if not pattern.strip("/") or line.startswith("#"):
        return None
    return _Rule(Glob.without_braces(anchored(pattern)), not line.startswith("!"))

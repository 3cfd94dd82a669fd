"""Glob patterns, matched one name at a time so that a walk skips what cannot match."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

_MOST_ALTERNATIVES = 4096
_LONGEST_PATTERN = 16_384
_LITERAL_PREFIX = re.compile(r"(?:[^*?\[{\\/]*/(?=/*[^/]))*")
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]/]*+\]|.", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_CLASS = re.compile(rf"\[:({'|'.join(_CLASSES)}):\]")

# What is left of a pattern: one matcher for each name, with None for `**`, and whether the
# pattern ended in a slash.
_Rest: TypeAlias = tuple[tuple[re.Pattern[str] | None, ...], bool]


@dataclass(frozen=True)
class Glob:
    """A walk's selector for the paths that match any of some patterns."""

    rests: frozenset[_Rest]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> "Glob":
        return cls(frozenset(_compile(each) for pattern in patterns for each in _expand(pattern)))

    @classmethod
    def as_in_git(cls, pattern: str) -> "Glob":
        """Git has no braces, knows classes such as `[[:digit:]]`, and takes `***` for `**`."""
        pattern = _CLASS.sub(lambda match: _CLASSES[match[1]], re.sub(r"\*{3,}", "**", pattern))
        return cls(frozenset([_compile(_tokens(pattern))]))

    def first_names(self) -> Iterator[str]:
        """Regular expressions for the names that `select` treats unlike any other."""
        for segments, _ in self.rests:
            first = next(filter(None, segments[:2]), None)
            yield first.pattern if first else ""

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Glob | None]":
        text = os.fsdecode(name)
        matched = False
        inner: set[_Rest] = set()
        for segments, directories_only in self.rests:
            if segments and segments[0] is None:
                inner.add((segments, directories_only))
                segments = segments[1:]
            if segments and segments[0] and not segments[0].match(text):
                continue
            if len(segments) > 1:
                inner.add((segments[1:], directories_only))
            elif is_directory or not directories_only:
                matched = True
        return matched, Glob(frozenset(inner)) if inner and is_directory else None


def split_prefix(pattern: str) -> tuple[str, str]:
    """The directory that a pattern spells out, and the rest of the pattern."""
    if not pattern:
        raise ValueError("the glob pattern is empty")
    match = _LITERAL_PREFIX.match(pattern)
    assert match
    return match[0], pattern[match.end() :]


def anchored(pattern: str) -> str:
    """As in .gitignore, a pattern with no slash inside it matches at any depth."""
    return pattern if "/" in pattern.rstrip("/") else f"**/{pattern}"


def _tokens(pattern: str) -> list[str]:
    if len(pattern) > _LONGEST_PATTERN:
        raise ValueError(f"a glob pattern may have at most {_LONGEST_PATTERN} characters")
    return _TOKEN.findall(pattern)


def _expand(pattern: str) -> list[list[str]]:
    """The tokens of each pattern that the braces in this one stand for."""
    todo, done = [_tokens(pattern)], []
    while todo:
        tokens = todo.pop()
        if marks := _first_group(tokens):
            before, after = tokens[: marks[0]], tokens[marks[-1] + 1 :]
            todo += [before + tokens[a + 1 : b] + after for a, b in pairwise(marks)]
        else:
            done.append(tokens)
        if len(todo) + len(done) > _MOST_ALTERNATIVES:
            raise ValueError(f"a glob's braces may give at most {_MOST_ALTERNATIVES} patterns")
    return done


def _first_group(tokens: list[str]) -> list[int]:
    """Where the braces and commas of a group such as {a,b} are. Other braces are plain text."""
    open_groups: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token == "{":
            open_groups.append([index])
        elif token == "," and open_groups:
            open_groups[-1].append(index)
        elif token == "}" and open_groups and len(marks := open_groups.pop()) > 1:
            return [*marks, index]
    return []


def _compile(tokens: list[str]) -> _Rest:
    pattern = "".join(map(_for_fnmatch, tokens))
    segments: list[re.Pattern[str] | None] = []
    for name in pattern.split("/"):
        if name == "..":
            raise ValueError("in a glob pattern, .. may only come before the first wildcard")
        if name == "**":
            if not segments or segments[-1]:
                segments.append(None)
        elif name not in ("", "."):
            segments.append(re.compile(fnmatch.translate(name)))
    return tuple(segments) or (re.compile("(?!)"),), pattern.endswith("/")


def _for_fnmatch(token: str) -> str:
    if token.startswith("[^"):
        return "[!" + token[2:]
    if token.startswith("\\") or token == "[":
        return f"[{token[-1]}]" if token[-1] in "*?[" else token[-1]
    return token

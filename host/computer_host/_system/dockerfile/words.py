"""Quotes and variables in a Dockerfile's arguments, which follow a small part of the shell's."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Final

from ..description import SystemImageError

_NAME: Final = re.compile(r"[A-Za-z_]\w*|\d+", re.ASCII)
_OPERATOR: Final = re.compile(r":?[-+?]|##?|%%?|//?|(?=\})")


def split(text: str, escape: str) -> list[str]:
    """At spaces outside quotes. The words keep their quotes."""
    pair = re.escape(escape) + "."
    return re.findall(rf"""(?:{pair}|"(?:{pair}|[^"])*+"|'[^']*'|\S)+""", text)


def expand(text: str, variables: Mapping[str, str] | None, escape: str) -> str:
    """With no `variables`, it only checks the syntax."""
    return _Reader(text, variables, escape).until("")


def expand_document(text: str, variables: Mapping[str, str] | None) -> str:
    """In a here-document, quotes are plain text."""
    return _Reader(text, variables, "\\").quoted("")


class _Reader:
    def __init__(self, text: str, variables: Mapping[str, str] | None, escape: str) -> None:
        self._text, self._variables, self._escape = text, variables, escape
        self._at = 0

    def until(self, stops: str) -> str:
        """Stops ahead of one of these characters, or with none, at the end."""
        parts = []
        while (character := self._peek()) and character not in stops:
            self._at += 1
            if character == "'":
                if (end := self._text.find("'", self._at)) < 0:
                    raise self._unclosed("'")
                parts.append(self._text[self._at : end])
                self._at = end + 1
            elif character == '"':
                parts.append(self.quoted('"'))
            elif character == self._escape:
                parts.append(self._take())
            else:
                parts.append(self._variable() if character == "$" else character)
        if stops and not character:
            raise self._unclosed("${")
        return "".join(parts)

    def quoted(self, end: str) -> str:
        parts = []
        while (character := self._take()) != end:
            if not character:
                raise self._unclosed(end)
            if character == self._escape and self._peek() in ("$", self._escape, end or "$"):
                parts.append(self._take())
            else:
                parts.append(self._variable() if character == "$" else character)
        return "".join(parts)

    def _variable(self) -> str:
        variables = self._variables or {}
        if self._peek() != "{":
            name = self._match(_NAME)
            return variables.get(name, "") if name else "$"
        self._at += 1
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        if name is None or operator is None:
            raise SystemImageError(f"a ${{...}} in {self._text[:200]!r} is not valid")
        word = self.until("/}" if operator.startswith("/") else "}")
        replacement = ""
        if self._take() == "/":
            replacement = self.until("}")
            self._at += 1
        value = variables.get(name, "")
        is_set = bool(value) if operator.startswith(":") else name in variables
        match operator.removeprefix(":"):
            case "-":
                return value if is_set else word
            case "+":
                return word if is_set else ""
            case "?" if not is_set and self._variables is not None:
                raise SystemImageError(f"{name}: {word or 'it is not set'}")
            case "" | "?":
                return value
        return _edited(value, operator, word, replacement)

    def _match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found[0] if found else None

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self) -> str:
        character = self._peek()
        self._at += 1
        return character

    def _unclosed(self, opening: str) -> SystemImageError:
        return SystemImageError(f"a {opening} in {self._text[:200]!r} is never closed")


def _edited(value: str, operator: str, pattern: str, replacement: str) -> str:
    if operator.startswith("/"):
        regex = "".join({"*": ".*", "?": "."}.get(each, re.escape(each)) for each in pattern)
        count = 0 if operator == "//" else 1
        return re.sub(regex, lambda _: replacement, value, count=count) if pattern else value
    lengths = range(len(value) + 1)
    for length in lengths if len(operator) == 1 else reversed(lengths):
        cut = length if operator[0] == "#" else len(value) - length
        removed, kept = (value[:cut], value[cut:])[:: 1 if operator[0] == "#" else -1]
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value

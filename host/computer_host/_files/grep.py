"""Finds lines in files as people save them: any line ending, common encodings, any length."""

import codecs
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .encoding import detect, uses_lone_cr
from .globs import Glob, anchored
from .paths import shown
from .walk import Item, Part

_SNIFF = 8192
_LONGEST_SHOWN = 65_536
_WINDOW = 4 << 20  # A longer line is searched in windows that overlap.
_OVERLAP = 65_536
_MOST_REPEATS = 200_000
# Searching a whole block for the next line to try is far quicker than trying each. That is wrong,
# or slow, for a pattern that may look or run past the end of a line.
_LINE_BY_LINE = re.compile(r"\[\^|\[:|\\[ADGKPWXZpz]|\((\?[^:]|\*)|[+*?}]\+|\\s\\S|\\S\\s")
_FALLBACK = "computer_host.cp1252"


@dataclass(frozen=True)
class Match:
    """A matching line, numbered from 1, without its ending.

    A line of over 65,536 characters is cut to those around the match, with … at each cut.
    """

    path: str
    line_number: int
    line: str


def name_filter(patterns: str | Sequence[str]) -> Glob:
    return Glob.of(map(anchored, [patterns] if isinstance(patterns, str) else patterns))


@dataclass(frozen=True)
class Filter:
    """A walk's selector for what `include` matches, outside what `exclude` matches."""

    include: Glob
    exclude: Glob | None

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Filter | None]":
        excluded, exclude = (
            self.exclude.select(name, is_directory) if self.exclude else (False, None)
        )
        if excluded:
            return False, None
        wanted, include = self.include.select(name, is_directory)
        return wanted, Filter(include, exclude) if include else None


class Search:
    """Takes the parts of one file after another. `timeout` is for all of its matching."""

    def __init__(self, pattern: str, is_regex: bool, ignore_case: bool, timeout: float) -> None:
        import regex

        if not isinstance(pattern, str):
            raise TypeError(f"the pattern must be a str, not {type(pattern).__name__}")
        if is_regex:
            _check_repeats(pattern)
        try:
            self._pattern = regex.compile(
                pattern if is_regex else regex.escape(pattern),
                regex.M | (regex.I if ignore_case else 0),
            )
        except (regex.error, RecursionError) as error:
            raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None
        self._can_leap = not (is_regex and _LINE_BY_LINE.search(pattern))
        self._timeout = self._time_left = timeout
        self._item: Item | None = None
        self._path = ""
        self._lone_cr: bool | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line_number = 1
        self._unfinished = ""
        self._start = 0  # 1 if the unfinished line has lost its beginning, so that ^ cannot match.
        self._reported = False

    def matches(self, parts: list[Part]) -> Iterator[Match]:
        for item, data, last in parts:
            if item is not self._item:
                self._item = item
                self._begin(shown(item.names), data)
            if self._decoder is None or isinstance(data, int):
                item.unwanted, self._decoder = True, None
            else:
                yield from self._feed(self._decoder.decode(data, last), last)

    def in_bytes(self, path: str, data: bytes) -> Iterator[Match]:
        """The matches in a file that is not in the store."""
        self._begin(path, data)
        if self._decoder:
            yield from self._feed(self._decoder.decode(data, True), True)

    def _begin(self, path: str, beginning: bytes | int) -> None:
        self._path, self._decoder = path, _decoder_for(beginning)
        self._line_number, self._unfinished = 1, ""
        self._start, self._reported, self._lone_cr = 0, False, None

    def _feed(self, text: str, last: bool) -> Iterator[Match]:
        if self._lone_cr is None:
            self._lone_cr = uses_lone_cr(text if last else text.removesuffix("\r"))
        text = self._unfinished + (text.replace("\r", "\n") if self._lone_cr else text)
        end = len(text) if last else text.rfind("\n") + 1
        whole, self._unfinished = text[:end], text[end:]
        if whole:
            yield from self._in_lines(whole.replace("\r\n", "\n").removesuffix("\n"))
        if len(window := self._unfinished) > _WINDOW:
            position = None if self._reported else self._search(window, self._start)
            if position is not None and position <= len(window) - _OVERLAP:
                yield self._match(window, position, False)
                self._reported = True
            self._unfinished, self._start = window[-_OVERLAP:], 1

    def _in_lines(self, text: str) -> Iterator[Match]:
        start = 0
        while start <= len(text):
            if self._can_leap and not self._start:
                if (candidate := self._search(text, start)) is None:
                    self._line_number += text.count("\n", start) + 1
                    return
                self._line_number += text.count("\n", start, candidate)
                start = text.rfind("\n", 0, candidate) + 1
            end = text.find("\n", start)
            line = text[start:end] if end >= 0 else text[start:]
            if not self._reported and (position := self._search(line, self._start)) is not None:
                yield self._match(line, position, True)
            self._line_number += 1
            self._start, self._reported = 0, False
            start += len(line) + 1

    def _search(self, text: str, start: int) -> int | None:
        began = time.monotonic()
        try:
            left = max(self._time_left, 0)
            found = self._pattern.search(text, start, concurrent=True, timeout=left)
        except TimeoutError:
            raise TimeoutError(
                f"the search took over {self._timeout:g} s and stopped in {self._path}:"
                " simplify the pattern, search fewer files or raise the timeout"
            ) from None
        self._time_left -= time.monotonic() - began
        return found.start() if found else None

    def _match(self, line: str, position: int, ended: bool) -> Match:
        start = max(0, min(position - 200, len(line) - _LONGEST_SHOWN))
        end = start + _LONGEST_SHOWN
        before = "…" if start or self._start else ""
        after = "…" if end < len(line) or not ended else ""
        return Match(self._path, self._line_number, before + line[start:end] + after)


def _decoder_for(beginning: bytes | int) -> codecs.IncrementalDecoder | None:
    """None for a binary file."""
    if isinstance(beginning, int) or not (saved_as := detect(beginning[:_SNIFF])):
        return None
    if saved_as.is_wide:  # Without its byte order, the codec's name makes it skip the BOM.
        return codecs.getincrementaldecoder(saved_as.codec[:-3])("replace")
    # A search has no way to say that it guessed wrong, so each byte is read in whichever way fits.
    return codecs.getincrementaldecoder("utf-8-sig")(_FALLBACK)


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _as_cp1252)


def _check_repeats(pattern: str) -> None:
    """`regex` unrolls counted repeats when it compiles, and no timeout covers that."""
    sizes, latest = [0], 0
    for token in re.finditer(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d+)(?:,\d*)?\}|.", pattern):
        if token[0] == "(":
            sizes.append(0)
            continue
        if token[1]:
            added = latest * max(0, int(token[1]) - 1)
            latest += added
        else:
            added = latest = sizes.pop() if token[0] == ")" and len(sizes) > 1 else 1
        sizes[-1] += added
        if sizes[-1] > _MOST_REPEATS:
            raise ValueError(f"the pattern's repeat counts come to more than {_MOST_REPEATS}")

"""Applies replacements to a file's text, changing nothing but what they name."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..lowlevel.text import Hunk, hunks, uses_lone_cr
from .matching import Matcher, Shortened, Span, occurrences
from .reply import ToolError

MAX_SIZE = 32 << 20

_CR_OF_CRLF = re.compile(r"(\r)(?=\n)")
_LINE_END = re.compile(r"(\r?\n)")
_SHOWN_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_MOST_PLACES_NAMED = 10
_MOST_REPLACEMENTS = 100_000


@dataclass(frozen=True)
class Replacement:
    old_text: str
    new_text: str
    replace_all: bool = False


@dataclass(frozen=True, order=True)
class Splice:
    """`text` takes the place of `[start:end]`. `edit` counts from 1."""

    start: int
    end: int
    text: str
    edit: int
    exact: bool


def spliced(text: str, splices: Sequence[Splice], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]` with the splices, which lie within it, applied."""
    pieces = []
    for splice in splices:
        pieces += [text[start : splice.start], splice.text]
        start = splice.end
    return "".join([*pieces, text[start:end]])


class Document:
    """A file's text. Models see it, and quote it, with plain newlines."""

    def __init__(self, text: str) -> None:
        self._lone_cr = uses_lone_cr(text)
        self.text = text.replace("\r", "\n") if self._lone_cr else text
        self._view = Shortened(self.text, _CR_OF_CRLF)
        self._matcher = Matcher(self._view.text)

    def plan(self, replacements: Sequence[Replacement]) -> list[Splice]:
        """Where each replacement goes, in the file's order. All are matched before any is made."""
        splices = []
        for number, replacement in enumerate(replacements, 1):
            try:
                splices += self._splices(replacement, number)
            except ToolError as error:
                which = f"Edit {number} of {len(replacements)}: " if len(replacements) > 1 else ""
                raise ToolError(f"{which}{error}") from None
        splices.sort()
        for first, second in itertools.pairwise(splices):
            if second.start < first.end:
                raise ToolError(
                    f"Edits {first.edit} and {second.edit} overlap at line "
                    f"{self._line_of(second.start)}. Make them one edit."
                )
        return splices

    def apply(self, splices: Sequence[Splice]) -> str:
        text = spliced(self.text, splices)
        return text.replace("\r\n", "\n").replace("\n", "\r") if self._lone_cr else text

    def _splices(self, replacement: Replacement, number: int) -> list[Splice]:
        old, new, every = replacement.old_text, replacement.new_text, replacement.replace_all
        if not old:
            if self.text:
                raise ToolError("old_text is empty. To insert, quote the text next to the place.")
            return [Splice(0, 0, new, number, True)]
        if "\r" in old and (
            spans := self._chosen(occurrences(self.text, old, not every), replacement)
        ):
            # The edit spells out its line endings, perhaps to change them.
            return [Splice(start, end, new, number, True) for start, end in spans]
        if "\r\n" in old:  # The model quoted CRLF where the file has none. Keep the file's endings.
            old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        attempts = [(self._matcher.exact, old, new), (self._matcher.forgiving, old, new)]
        if _SHOWN_BYTE.search(old):
            attempts.insert(1, (self._matcher.exact, _with_bytes(old), _with_bytes(new)))
        for find, wanted, given in attempts:
            found = find(wanted, overlapping=not every)
            places = ((self._view.before(start), self._view.before(end)) for start, end in found)
            if spans := self._chosen(places, replacement):
                exact = find == self._matcher.exact
                return [
                    Splice(*span, self._fitted(span, wanted, given), number, exact)
                    for span in spans
                ]
        raise ToolError(self._not_found(old))

    def _chosen(self, found: Iterator[Span], replacement: Replacement) -> list[Span]:
        every = replacement.replace_all
        spans = list(
            itertools.islice(found, 1 + (_MOST_REPLACEMENTS if every else _MOST_PLACES_NAMED))
        )
        if len(spans) > _MOST_REPLACEMENTS:
            raise ToolError(f"old_text occurs over {_MOST_REPLACEMENTS:,} times, the limit.")
        if len(spans) > 1 and not every:
            lines = ", ".join(str(self._line_of(start)) for start, _ in spans[:_MOST_PLACES_NAMED])
            many = len(spans) > _MOST_PLACES_NAMED
            times = f"over {_MOST_PLACES_NAMED}" if many else len(spans)
            raise ToolError(
                f"old_text occurs {times} times, at lines {lines}{', ...' if many else ''}. "
                "Quote more of the text around the one you mean, or set replace_all."
            )
        if len(spans) * len(replacement.new_text) > MAX_SIZE:
            raise ToolError(f"It would add over {MAX_SIZE:,} characters, the limit.")
        return spans

    def _fitted(self, span: Span, old: str, new: str) -> str:
        """`new`, with the file's line endings, and the file's own bytes for lines that it keeps."""
        if "\n" not in new:
            return new
        found = _LINE_END.split(self.text[span[0] : span[1]])
        texts, endings = found[::2], [*found[1::2], self._ending_near(span[1])]
        given = _LINE_END.split(new)
        lines, asked = given[::2], given[1::2]
        quoted = old.split("\n")
        rows: list[str] = []

        def add(text: str, index: int, source: int) -> None:
            rows.append(text)
            if index < len(asked):
                rows.append(asked[index] if asked[index] == "\r\n" else endings[source])

        done = 0
        last = Hunk(len(quoted), len(quoted), len(lines), len(lines))
        for start, end, new_start, new_end in [*hunks(quoted, lines), last]:
            for source in range(done, start):
                add(texts[source], source + new_start - start, source)
            for step, index in enumerate(range(new_start, new_end)):
                add(lines[index], index, max(min(start + step, end - 1), 0))
            done = end
        return "".join(rows)

    def _ending_near(self, place: int) -> str:
        if len(self._view.text) == len(self.text):
            return "\n"
        newline = self.text.find("\n", place)
        newline = self.text.rfind("\n") if newline < 0 else newline
        return "\r\n" if self.text[newline - 1 : newline] == "\r" else "\n"

    def _line_of(self, place: int) -> int:
        return self.text.count("\n", 0, place) + 1

    def _not_found(self, old: str) -> str:
        message = (
            "old_text was not found. It must match the file as it was before this call, "
            "indentation included, and without line numbers."
        )
        first = self._matcher.nearest_line(old)
        if first is None:
            return message
        last = first + min(old.count("\n") + 1, 20)
        lines = enumerate(self._view.text.split("\n", last)[first:last], first + 1)
        rows = [f"{number}\t{line[:300]}" for number, line in lines]
        return "\n".join([f"{message} The nearest text is:", *rows])


def _with_bytes(text: str) -> str:
    """Undo the way that `read` shows bytes which are not valid in the file's encoding."""
    return _SHOWN_BYTE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), text)

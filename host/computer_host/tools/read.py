"""`read`: a file as numbered lines, a page at a time, or as media."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from ..lowlevel.text import SAMPLE, Encoding, detect, uses_lone_cr
from . import media as media_files
from .arguments import integer, object_schema, string
from .display import LONGEST_LINE, count, shown
from .lookalikes import exactly, plain
from .reply import Reply, ToolError
from .sources import Sources
from .tool import Tool

MAX_CHARS = 40_000
_DEFAULT_LINES = 2000
_COUNT_LINES_UP_TO = 32 << 20  # A larger file is read no further than the page.

NOT_TEXT = "is a binary file, not text. If it is UTF-16 with no BOM, pass encoding utf-16-le or -be"
ENCODING = string("Only if the text looks wrong, such as cp1251.")


def read_tool(sources: Sources, *, max_chars: int, media: bool) -> Tool:
    async def read(
        path: str,
        offset: int = 1,
        limit: int = _DEFAULT_LINES,
        column: int = 1,
        encoding: str | None = None,
    ) -> Reply | str:
        if isinstance(source := await sources.find(path), bytes):
            size = len(source)
        elif (found := await sources.files(source).stat(source)).kind == "directory":
            raise ToolError(f"{shown(path)} is a directory. List it with ls.")
        else:
            size = found.size
        note = ""
        if isinstance(source, str) and source != path and plain(source) == plain(path):
            note = f"[Its name only looks like that. Commands need these bytes: {exactly(source)}]"
        async with aclosing(sources.pieces(source)) as pieces:
            start = await _take(pieces, b"", SAMPLE)
            kind = media_files.claimed_format(start)
            if kind and media and size <= media_files.MAX_FILE:
                start = await _take(pieces, start, media_files.MAX_FILE)
                name = shown(path.rpartition("/")[2])
                show = partial(media_files.media_reply, start, name, max(offset, 1), limit)
                if reply := await asyncio.to_thread(show):
                    return replace(reply, text="\n".join(filter(None, [reply.text, note])))
            saved_as = detect(start, encoding)
            if saved_as is None:
                raise ToolError(_why_not(shown(path), size, kind, media))
            page = _Page(max(offset, 1), max(column, 1), max_chars)
            async with aclosing(_text(start, pieces, saved_as)) as texts:
                async for text in texts:
                    page.feed(text)
                    if page.full and size > _COUNT_LINES_UP_TO:
                        break
                else:
                    page.finish()
        return "\n".join(filter(None, [page.render(limit), saved_as.note, note]))

    description = (
        "Read a file, a page at a time. Each line comes after its number and a tab, which are not "
        "part of the file."
    )
    if media:
        description += " Images and PDFs are shown to you as they look."
    schema = object_schema(
        {"path": string("The file. Relative paths start at /workspace.")},
        offset=integer("The first line, or page of a PDF, counting from 1.", minimum=0),
        limit=integer(f"The most lines. Default {_DEFAULT_LINES}.", minimum=1),
        column=integer("Where to start in a long first line.", minimum=0),
        encoding=ENCODING,
    )
    return Tool("read", description, schema, read, readonly=True, open_world=False)


async def lines_at(sources: Sources, source: str | bytes, numbers: set[int]) -> dict[int, str]:
    """The start of each of these lines that the file has."""
    lines: dict[int, str] = {}
    number, last = 1, max(numbers)
    async with aclosing(sources.pieces(source)) as pieces:
        start = await _take(pieces, b"", SAMPLE)
        async with aclosing(_text(start, pieces, detect(start) or Encoding("utf-8"))) as texts:
            async for text in texts:
                parts = text.split("\n")
                for wanted in numbers:
                    index = wanted - number
                    if 0 <= index < len(parts) - (not parts[-1]):
                        lines[wanted] = (lines.get(wanted, "") + parts[index])[: 2 * LONGEST_LINE]
                if (number := number + len(parts) - 1) > last:
                    break
    return lines


def _why_not(path: str, size: int, kind: str | None, media: bool) -> str:
    if kind is None:
        reason = NOT_TEXT
    elif not media:
        reason = f"is a {kind} file, and only text can be shown"
    elif size > media_files.MAX_FILE:
        reason = f"is a {kind} file over the limit of {count(media_files.MAX_FILE, 'byte')}"
    else:
        reason = f"starts like a {kind} file, but is damaged or cut short"
    return f"{path} ({count(size, 'byte')}) {reason}."


async def _take(pieces: AsyncIterator[bytes], start: bytes, size: int) -> bytes:
    while len(start) < size and (piece := await anext(pieces, b"")):
        start += piece
    return start


async def _text(
    start: bytes, rest: AsyncIterator[bytes], encoding: Encoding
) -> AsyncGenerator[str, None]:
    """The file's text in pieces, with every line ending as a newline."""
    decoder = encoding.decoder()
    text = decoder.decode(start[len(encoding.bom) :])
    lone_cr = uses_lone_cr(text)

    def with_newlines(text: str) -> str:
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if lone_cr else text

    async for piece in rest:
        whole = len(text) - text.endswith("\r")  # Its newline may be in the next piece.
        yield with_newlines(text[:whole])
        text = text[whole:] + decoder.decode(piece)
    yield with_newlines(text + decoder.decode(b"", final=True))


class _Page:
    """Keeps one page of a text that is fed to it, and counts the lines of all of it."""

    def __init__(self, line: int, column: int, max_chars: int) -> None:
        self._line = line
        self._column = column
        self._max_chars = max_chars
        self._to_skip = column - 1
        self._newlines = 0
        self._open_line = False
        self._kept = ""
        self._total: int | None = None

    @property
    def full(self) -> bool:
        return len(self._kept) > self._max_chars

    def feed(self, text: str) -> None:
        if not text:
            return
        before = self._line - 1 - self._newlines
        newlines = text.count("\n")
        self._newlines += newlines
        self._open_line = not text.endswith("\n")
        if self.full or before > newlines:
            return
        if before > 0:
            text = text.split("\n", before)[-1]
        if self._to_skip:
            skipped, ended, _ = text[: self._to_skip].partition("\n")
            self._to_skip = 0 if ended else self._to_skip - len(skipped)
            text = text[len(skipped) :]
        self._kept += text[: self._max_chars + 1]

    def finish(self) -> None:
        self._total = self._newlines + self._open_line

    def render(self, limit: int) -> str:
        if self._total == 0:
            return "[The file is empty.]"
        if self._total is not None and self._line > self._total:
            lines = count(self._total, "line")
            raise ToolError(f"offset={self._line} is past the end: the file has {lines}.")
        rows: list[str] = []
        room = self._max_chars
        texts = self._kept.removesuffix("\n").split("\n", min(limit, self._max_chars))[:limit]
        for number, text in enumerate(texts, self._line):
            row = f"{number}\t{text}"
            if len(row) > room:
                if rows:
                    break
                return self._part_of(text)
            rows.append(row)
            room -= len(row) + 1
        last = self._line + len(rows) - 1
        if last != self._total:
            of = "" if self._total is None else f" of {self._total}"
            rows.append(f"[Lines {self._line}-{last}{of}. Continue with offset={last + 1}.]")
        return "\n".join(rows)

    def _part_of(self, text: str) -> str:
        row = f"{self._line}\t{text}"[: self._max_chars]
        column = self._column + len(row) - len(f"{self._line}\t")
        return (
            f"{row}\n[Line {self._line} is longer than this. "
            f"Continue with offset={self._line}, column={column}.]"
        )

"""`write`, `edit` and `delete`."""

import asyncio
import errno
import re
from collections.abc import Sequence
from typing import Any

from .. import Stat
from ..lowlevel.text import SAMPLE, Encoding, EncodingError, detect, uses_lone_cr
from .arguments import boolean, object_schema, string
from .diffs import unified_diff
from .display import count, shown
from .patching import MAX_SIZE, Document, Replacement, Splice
from .read import ENCODING, NOT_TEXT
from .reply import ToolError
from .sources import Sources
from .tool import Tool
from .write_lock import write_lock

_ATTEMPTS = 5
# Windows-1252 is only a guess, and an edit in the wrong encoding would damage the file. Western
# text has a high byte here and there, so runs of them say that the guess is wrong.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{3}|(?:[\x80-\x9f][\x40-\x7e\x80-\xff]){2}|[\xc2-\xc5][\x80-\xbf]"
)
_HINTS: dict[str, Any] = {"destructive": True, "open_world": False}
_PATH = string("Relative paths start at /workspace.")


def write_tool(sources: Sources) -> Tool:
    async def write(path: str, content: str) -> str:
        data = _checked(content, "content").encode()
        async with write_lock(sources.ws):
            files = sources.files(path := await sources.meant(path, replacing=True))
            notes = []
            if existed := await files.exists(path):
                old = await files.read_bytes(path, length=SAMPLE)
                notes = [_dropped(old, content), _read_only(await files.stat(path))]
            await files.write_bytes(path, data)
        done = f"{'Replaced' if existed else 'Created'} {shown(path)} ({count(len(data), 'byte')})."
        return "\n".join(filter(None, [done, *notes]))

    description = (
        "Create a text file, with its directories, or replace one. To change a part, use edit."
    )
    schema = object_schema({"path": _PATH, "content": string("The whole text of the file.")})
    return Tool("write", description, schema, write, **_HINTS)


def edit_tool(sources: Sources, *, max_chars: int) -> Tool:
    async def edit(path: str, edits: list[dict[str, Any]], encoding: str | None = None) -> str:
        replacements = [Replacement(**each) for each in edits]
        for replacement in replacements:
            _checked(replacement.new_text, "new_text")
        async with write_lock(sources.ws):
            files = sources.files(path := await sources.meant(path))
            for _ in range(_ATTEMPTS):
                before = await files.stat(path)
                if before.size > MAX_SIZE:
                    raise ToolError(f"edit takes files of up to {count(MAX_SIZE, 'byte')}.")
                old = await files.read_bytes(path)
                try:
                    new, report = await asyncio.to_thread(
                        _edited, shown(path), old, replacements, encoding, max_chars
                    )
                except (ToolError, EncodingError) as error:
                    raise ToolError(f"{shown(path)} was not changed. {error}") from None
                try:  # Commands do not take the lock, so one may have changed the file.
                    await files.write_bytes(path, new, if_unchanged=before)
                    return "\n".join(filter(None, [report, _read_only(before)]))
                except OSError as error:
                    if error.errno != errno.ESTALE:
                        raise
        raise ToolError(f"{shown(path)} was not edited, because something else keeps changing it.")

    description = (
        "Replace pieces of a text file, and get the diff. Each old_text must occur exactly once "
        "in the file as it is now, and edits must not overlap. Either all are made or none is. "
        "The file keeps its encoding and line endings."
    )
    one = object_schema(
        {
            "old_text": string("The text to replace, as read shows it, without line numbers."),
            "new_text": string("What to put in its place."),
        },
        replace_all=boolean("Replace every occurrence of old_text."),
    )
    edits = {"type": "array", "description": "The replacements.", "items": one, "minItems": 1}
    schema = object_schema({"path": _PATH, "edits": edits}, encoding=ENCODING)
    accepts = {"edits": edits | {"items": one | {"additionalProperties": False}}}
    return Tool("edit", description, schema, edit, accepts=accepts, **_HINTS)


def delete_tool(sources: Sources) -> Tool:
    async def delete(path: str, recursive: bool = False) -> str:
        async with write_lock(sources.ws):
            files = sources.files(path := await sources.meant(path, replacing=True))
            try:
                await files.remove(path, recursive=recursive)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
                raise ToolError(
                    f"The directory {shown(path)} is not empty. "
                    "To delete it with all that is in it, set recursive."
                ) from None
        return f"Deleted {shown(path)}."

    description = "Delete a file, a link (not what it points to) or a directory."
    schema = object_schema(
        {"path": _PATH}, recursive=boolean("Needed for a directory that is not empty.")
    )
    return Tool("delete", description, schema, delete, **_HINTS)


def _dropped(old: bytes, content: str) -> str:
    """How the old file was saved, which `read` does not show and `write` does not keep."""
    if (encoding := detect(old)) is None:
        return "[The old file was binary.]"
    text = encoding.decoder().decode(old)
    traits = {
        f"the encoding {encoding.codec}": encoding.codec != "utf-8",
        "a BOM": encoding.bom and not content.startswith("\ufeff"),
        "CRLF line endings": "\r\n" in text and "\r\n" not in content and "\n" in content,
        "CR line endings": uses_lone_cr(text) and "\n" in content,
    }
    lost = " and ".join(trait for trait, is_lost in traits.items() if is_lost)
    return lost and f"[The old file had {lost}, and this one does not. edit would keep that.]"


def _read_only(file: Stat) -> str:
    if file.mode & 0o200:
        return ""
    return f"[The file is read-only, with mode {file.mode & 0o7777:04o}. It was changed anyway.]"


def _checked(text: str, argument: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = f"\\u{ord(text[error.start]):04x}"
        raise ToolError(f"{argument} holds {half}, which is half of a character.") from None
    return text


def _edited(
    path: str, data: bytes, replacements: list[Replacement], named: str | None, max_chars: int
) -> tuple[bytes, str]:
    encoding = detect(data, named)
    if encoding is None:
        raise ToolError(f"It {NOT_TEXT}.")
    document = Document(encoding.decode(data))
    splices = document.plan(replacements)
    if encoding.guessed and _NOT_WESTERN.search(data):
        _check_guess(encoding, document.text, splices)
    edited = encoding.encode(document.apply(splices))
    if edited == data:
        raise ToolError("new_text is the same as the text that it would replace.")
    rows = [f"Edited {path}: {count(len(splices), 'replacement')}."]
    if loose := sorted({splice.edit for splice in splices if not splice.exact}):
        rows.append(
            f"[Edit {', '.join(map(str, loose))} matched only when trailing spaces and the "
            "style of quotes, dashes and accents were ignored.]"
        )
    rows += [encoding.note, unified_diff(path, document.text, splices, max_chars)]
    return edited, "\n".join(filter(None, rows))


def _check_guess(encoding: Encoding, text: str, splices: Sequence[Splice]) -> None:
    """In an unknown encoding only ASCII is safe, and not where it may be half of a character."""
    if not all((text[max(each.start - 1, 0) : each.end] + each.text).isascii() for each in splices):
        raise ToolError(
            f"It is not UTF-8, and does not look like {encoding.codec}. Pass its encoding, "
            "such as utf-8, cp1251, shift_jis or gbk, to read and to edit."
        )

"""Decides, by content alone, whether a model can be shown a file as an image or a PDF.

A provider refuses a whole conversation that holds one bad image, so each is decoded first.
"""

import io
import re
from typing import TYPE_CHECKING

from ..lowlevel import require
from .display import count
from .reply import Media, Reply, ToolError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture
    from pypdf import PdfReader

MAX_FILE = 32 << 20
_MAX_PDF = 10 << 20
# Anthropic takes 100 pages in a whole request, and a page costs up to 3,000 tokens.
_MAX_PAGES = 20
_MAX_IMAGE = 3_750_000  # 5 MB once it is in base64.
_MAX_SIDE = 2000
_MAX_PIXELS = 80_000_000

_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "PDF": rb"%PDF-\d",
}


def claimed_format(start: bytes) -> str | None:
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, start, re.S)), None)


def media_reply(data: bytes, name: str, page: int = 1, pages: int = _MAX_PAGES) -> Reply | None:
    """None if the file only starts like an image or a PDF. Of a PDF, `pages` from `page` on."""
    kind = claimed_format(data)
    if kind is None:
        return None
    return _pdf(data, name, page, pages) if kind == "PDF" else _image(data, kind, name)


def _pdf(data: bytes, name: str, first: int, most: int) -> Reply | None:
    if b"%%EOF" not in data[-2048:] or b"/Root" not in data:
        return None
    if re.search(rb"/Encrypt\s*(?:\d+\s+\d+\s+R|<<)", data):
        raise ToolError(f"{name} is an encrypted PDF, which cannot be shown.")
    require("pypdf", extra="agents")
    from pypdf import PdfReader

    try:
        reader = PdfReader(io.BytesIO(data))
        total = len(reader.pages)
        if first > total > 0:
            raise ToolError(f"offset={first} is past the end: {name} has {count(total, 'page')}.")
        number = min(most, _MAX_PAGES, total - first + 1)
        part = data if number == total else _pages(reader, first, number)
        while len(part) > _MAX_PDF and number > 1:
            part = _pages(reader, first, number := number // 2)
    except ToolError:
        raise
    except Exception:  # A damaged file can make pypdf raise nearly anything.
        return None
    if not total:
        return None
    if len(part) > _MAX_PDF:
        raise ToolError(
            f"Page {first} of {name} takes {count(len(part), 'byte')}, and the most that can be "
            f"shown is {_MAX_PDF:,}. Extract its text, or render it as an image, first."
        )
    text = f"{name}: PDF, {count(total, 'page')}, {count(len(data), 'byte')}"
    if number < total:
        more = f" Continue with offset={first + number}." if first + number <= total else ""
        text += f"\n[Pages {first}-{first + number - 1} of {total}.{more}]"
    return Reply(text, media=(Media("application/pdf", part, name),))


def _pages(reader: "PdfReader", first: int, number: int) -> bytes:
    from pypdf import PdfWriter

    writer = PdfWriter()
    writer.append(reader, pages=(first - 1, first - 1 + number), import_outline=False)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def _image(data: bytes, kind: str, name: str) -> Reply | None:
    require("PIL", extra="agents")
    from PIL import Image, ImageOps

    too_large = ToolError(f"{name} has over {_MAX_PIXELS:,} pixels. Make a smaller copy first.")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=[kind])
        if image.width * image.height > _MAX_PIXELS:
            raise too_large
        image.load()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError):
        return None
    text = f"{name}: {kind} image, {image.width}x{image.height}, {count(len(data), 'byte')}"
    animated = kind != "JPEG" and getattr(image, "is_animated", False)
    if len(data) > _MAX_IMAGE or max(image.size) > _MAX_SIDE or animated:
        image = ImageOps.exif_transpose(image).convert("RGBA")
        image.thumbnail((_MAX_SIDE, _MAX_SIDE))
        flat = Image.new("RGB", image.size, "white")
        flat.paste(image, mask=image)
        if kind != "JPEG":
            kind, data = "PNG", _saved(flat, "PNG")
        if kind == "JPEG" or len(data) > _MAX_IMAGE:
            kind, data = "JPEG", _saved(flat, "JPEG")
        text += f"; {'its first frame, ' if animated else ''}shown at {flat.width}x{flat.height}"
    return Reply(text, media=(Media(f"image/{kind.lower()}", data, name),))


def _saved(picture: "Picture", kind: str) -> bytes:
    picture.save(saved := io.BytesIO(), kind, quality=85)
    return saved.getvalue()

"""What a store is given to keep, and how a file is described to whoever downloads it."""

import functools
import mimetypes
import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Final, Protocol, runtime_checkable
from urllib.parse import quote

from .. import ComputerError
from ..lowlevel.text import detect

_STAMP: Final = re.compile(r"(\d{13})-[0-9a-f]{32}")
_PREFIX_PART: Final = re.compile(r"(?!\.+$)[\w.=@-]{1,100}")
_MORE_TYPES: Final = {
    ".bz2": "application/x-bzip2",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".epub": "application/epub+zip",
    ".gz": "application/gzip",
    ".js": "text/javascript",
    ".md": "text/markdown",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".tgz": "application/gzip",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".xz": "application/x-xz",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".zst": "application/zstd",
}
# Types that a browser shows without running anything in them. All others are downloads.
_INERT: Final = re.compile(
    r"application/(pdf|json)|text/(plain|markdown)|image/(png|jpeg|gif|webp|avif)|(audio|video)/.*"
)


class ShareError(ComputerError):
    """A store could not keep a file, or make a link to it."""


@dataclass(frozen=True)
class Asset:
    """A file on its way to a store.

    `key` is `[prefix/]stamp/name`: unique, unguessable and safe as a path. `headers` holds its
    Content-Type and Content-Disposition. `lifetime` is in seconds.
    """

    key: str
    headers: dict[str, str]
    lifetime: float


@runtime_checkable
class AssetStore(Protocol):
    """Somewhere to keep shared files, for `Workspace(assets=...)`."""

    async def put(self, asset: Asset, content: AsyncIterator[bytes]) -> str:
        """Keep the content, and return a link that gives it until its lifetime is over."""
        ...


def describe(name: str, head: bytes, *, prefix: str, lifetime: float) -> Asset:
    """The asset for a file that has this name and starts with these bytes."""
    name = re.sub(r"[\x00-\x1f\x7f]", "_", os.fsencode(name).decode(errors="replace"))
    stamp = f"{now_ms() + round(lifetime * 1000)}-{secrets.token_hex(16)}"
    key = "/".join([*_prefix_parts(prefix), stamp, re.sub(r"[^\w.-]+", "_", name)])
    kind = _types().get(os.path.splitext(name)[1].lower(), "application/octet-stream")
    plain_name = re.sub(r'[^ -~]|["\\%;]', "_", name)
    disposition = f'{"inline" if _INERT.fullmatch(kind) else "attachment"}; filename="{plain_name}"'
    if plain_name != name:
        disposition += f"; filename*=UTF-8''{quote(name, safe='')}"
    if kind.startswith("text/") and (saved := detect(head)) and saved.codec == "utf-8":
        kind += "; charset=utf-8"
    return Asset(key, {"Content-Type": kind, "Content-Disposition": disposition}, lifetime)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def stamp_of(key: str) -> str:
    """The part of a key that is unique. It starts with the time of expiry, so stamps sort by it."""
    return key.split("/")[-2]


def expiry_of(stamp: str) -> int | None:
    """When a stamp expires, in Unix milliseconds. None if it is not a stamp."""
    found = _STAMP.fullmatch(stamp)
    return int(found[1]) if found else None


def _prefix_parts(prefix: str) -> list[str]:
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a str, not {type(prefix).__name__}")
    parts = [part for part in prefix.split("/") if part]
    if len(prefix) > 200 or not all(map(_PREFIX_PART.fullmatch, parts)):
        raise ValueError(
            "prefix must be folder names of letters, digits and . _ - = @, such as 'cards/2026', "
            f"and at most 200 characters, not {prefix!r}"
        )
    return parts


@functools.cache
def _types() -> dict[str, str]:
    return mimetypes.MimeTypes().types_map[True] | _MORE_TYPES

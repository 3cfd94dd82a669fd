"""`fetch_url`: lets a model read the pages that its owner has listed, from the host."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from .. import Workspace
from ..backends import Secret
from ..lowlevel import Duration, require, seconds
from ..lowlevel.text import EncodingError, detect
from .arguments import boolean, integer, object_schema, string
from .display import count, shown
from .media import media_reply
from .reply import Reply, ToolError
from .sources import meant
from .tool import Tool
from .write_lock import write_lock

if TYPE_CHECKING:
    from ..lowlevel.web import Download

_LEAD = 200
_ERROR_PAGE = 2000


@dataclass(frozen=True)
class FetchPolicy:
    """What `fetch_url` may do.

    `allow` lists URL prefixes and hosts. `redirects` is how many to follow. A private address is
    reached only if `allow` spells it out or it lies in one of the `private_networks`. With
    `secrets`, the model may send headers, and is told a placeholder for each secret.
    """

    allow: Sequence[str]
    _: KW_ONLY
    redirects: int = 0
    private_networks: Sequence[str] = ()
    max_bytes: int = 10 << 20
    timeout: Duration = 30.0
    secrets: Mapping[str, Secret] | None = None

    def __post_init__(self) -> None:
        for name in ("allow", "private_networks"):
            if isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} must be a list, such as [{value!r}]")
            object.__setattr__(self, name, tuple(value))
        if not self.allow:
            raise ValueError("the URL allowlist is empty, so nothing could be fetched")
        if self.redirects < 0 or self.max_bytes < 1:
            raise ValueError("redirects must be zero or more, and max_bytes one or more")


def fetch_tool(
    ws: Workspace, policy: FetchPolicy, *, max_chars: int, media: bool, readonly: bool
) -> Tool:
    require("httpx", extra="agents")
    from ..lowlevel.web import Downloader

    downloader = Downloader(policy.allow, policy.private_networks, policy.secrets or {})
    timeout = seconds(policy.timeout, "timeout")
    cap = f"the limit of {count(policy.max_bytes, 'byte')}"

    async def fetch_url(
        url: str,
        offset: int = 0,
        find: str | None = None,
        save_to: str | None = None,
        readable: bool = False,
        headers: list[str] | dict[str, str] | None = None,
    ) -> Reply | str:
        try:
            async with asyncio.timeout(timeout):
                got = await downloader.get(
                    url,
                    _by_name(headers or {}),
                    redirects=policy.redirects,
                    max_bytes=policy.max_bytes,
                )
        except TimeoutError:
            raise ToolError(f"Fetching {url[:500]} timed out after {timeout:g} s.") from None
        heading = f"HTTP {got.status} {got.reason}: {got.url} ({got.content_type or 'no type'})"
        if not 200 <= got.status < 300:
            raise ToolError(f"{heading}\n\n{(_text(got) or '')[:_ERROR_PAGE]}".strip())
        if save_to:
            if got.cut:
                raise ToolError(f"Nothing was saved: {got.url} is larger than {cap}.")
            async with write_lock(ws):
                await ws.fs.write_bytes(path := await meant(ws, save_to, replacing=True), got.body)
            return f"{heading}\nSaved {count(len(got.body), 'byte')} to {shown(path)}."
        if media and not got.cut:
            name = got.url.partition("?")[0].rpartition("/")[2] or "download"
            if reply := await asyncio.to_thread(media_reply, got.body, name, max(offset, 1)):
                return Reply(f"{heading}\n{reply.text}", media=reply.media)
        if got.cut:
            heading += f"\n[The answer is larger than {cap}, and is truncated there.]"
        text = _text(got)
        if text is None:
            advice = "" if readonly else " To keep it, pass save_to."
            raise ToolError(f"{heading}\nIt is not text.{advice}")
        if readable and "html" in got.content_type.lower():
            text = await asyncio.to_thread(_as_markdown, text)
        return f"{heading}\n\n{_page(text, offset, find, max_chars)}"

    description = (
        "Fetch a URL with GET, and see its source text. A long one comes in pages. "
        f"Allowed: {', '.join('any public site' if u == '*' else u for u in policy.allow)}."
    )
    options = {
        "readable": boolean("Give an HTML page as Markdown, which is far shorter."),
        "offset": integer("How many characters to skip, or a PDF's first page.", minimum=0),
        "find": string("Start just before the next occurrence of this text, in any case."),
    }
    accepts = {}
    if policy.secrets:
        known = (f"{k} to {', '.join(hosts)}" for k, hosts in downloader.placeholders.items())
        options["headers"] = {
            "type": "array",
            "items": string("Name: value"),
            "description": f"Request headers. These stand for credentials: {'; '.join(known)}.",
        }
        as_object = {"type": ["array", "object"], "additionalProperties": {"type": "string"}}
        accepts["headers"] = options["headers"] | as_object
    if not readonly:
        options["save_to"] = string("A workspace file to save it to, in place of showing it.")
    schema = object_schema({"url": string("The whole URL.")}, **options)
    return Tool(
        "fetch_url",
        description,
        schema,
        fetch_url,
        readonly=readonly,
        destructive=not readonly,
        open_world=True,
        accepts=accepts,
    )


def _by_name(headers: list[str] | dict[str, str]) -> dict[str, str]:
    if isinstance(headers, dict):
        return headers
    parts = [header.partition(":") for header in headers]
    if not all(name.strip() and colon for name, colon, _ in parts):
        raise ToolError("Write each header as Name: value.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _text(got: "Download") -> str | None:
    from bs4.dammit import EncodingDetector

    declared = EncodingDetector.find_declared_encoding(got.body[:2048], is_html=True)
    try:
        encoding = detect(got.body, got.charset or declared)
    except EncodingError:  # A charset that does not exist.
        encoding = detect(got.body)
    return encoding.text(got.body) if encoding else None


def _as_markdown(html: str) -> str:
    require("markdownify", extra="agents")
    from markdownify import markdownify

    try:
        return markdownify(html, heading_style="ATX", strip=["img"], escape_underscores=False)
    except RecursionError:
        raise ToolError("The page is nested too deeply to convert. Fetch its source.") from None


def _page(text: str, offset: int, find: str | None, max_chars: int) -> str:
    if offset and offset >= len(text):
        raise ToolError(f"offset is past the end: the text has {count(len(text), 'character')}.")
    if find:
        match = re.compile(re.escape(find), re.I).search(text, offset)
        if match is None:
            return f"[{find[:200]!r} does not occur{' after the offset' if offset else ''}.]"
        offset = max(match.start() - _LEAD, offset)
    end = min(offset + max_chars, len(text))
    if end - offset == len(text):
        return text
    more = f" Continue with offset={end}." if end < len(text) else ""
    return f"{text[offset:end]}\n[Characters {offset}-{end} of {len(text)}.{more}]"

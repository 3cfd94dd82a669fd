"""Share links on S3, R2 or any other server with S3's API."""

import logging
import math
import os
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any, Final

from ..lowlevel import require
from .asset import Asset, ShareError, expiry_of, now_ms

_log = logging.getLogger(__name__)

_LONGEST: Final = timedelta(days=7)  # The most that S3's signatures allow.
_PART: Final = 8 << 20
# The timeout is for a whole request, so a short one would fail every upload on a slow line. This
# is long enough for four parts at once at 20 kB/s.
REQUEST_WAIT: Final = timedelta(minutes=30)
_MOST_SWEPT: Final = 1000


class S3Assets:
    """Keeps shared files in a private bucket, and gives presigned links.

    `options` are those of obstore's `S3Store`, such as `endpoint`, `region`, `access_key_id` and
    `secret_access_key`. What is not given comes from the usual `AWS_*` variables.
    """

    def __init__(self, bucket: str, **options: Any) -> None:
        require("obstore", extra="s3", error=ShareError)
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        options = {name: value for name, value in options.items() if value is not None}
        from_env = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        endpoint = options.get("endpoint") or from_env
        client: dict[str, Any] = {} if "AWS_TIMEOUT" in os.environ else {"timeout": REQUEST_WAIT}
        if endpoint and endpoint.startswith("http://"):
            client["allow_http"] = True
        options["client_options"] = client | (options.get("client_options") or {})
        options.setdefault("retry_config", {"max_retries": 3})
        self._bucket = bucket
        # obstore raises some of the server's refusals as builtin errors.
        self._errors = (BaseError, OSError)
        try:
            self._store = S3Store(bucket, **options)
        except BaseError as error:
            raise ShareError(f"cannot use the bucket {bucket!r}: {_brief(error)}") from None

    async def put(self, asset: Asset, content: AsyncIterator[bytes]) -> str:
        import obstore

        lifetime = timedelta(seconds=math.ceil(asset.lifetime))
        if lifetime > _LONGEST:
            raise ValueError(f"expires_after can be at most {_LONGEST.days} days on S3")
        try:
            # Signed first, so that the link expires when its key says, however long this takes.
            link = await obstore.sign_async(self._store, "GET", asset.key, lifetime)
            await self._store.put_async(
                asset.key,
                await _whole_if_small(content),
                attributes=asset.headers,
                chunk_size=_PART,
                max_concurrency=4,
            )
        except self._errors as error:
            raise ShareError(f"cannot share through {self._bucket!r}: {_brief(error)}") from error
        try:
            await self._sweep("".join(f"{part}/" for part in asset.key.split("/")[:-2]))
        except self._errors as error:
            _log.warning("expired files in %r were not deleted: %s", self._bucket, _brief(error))
        return link

    async def _sweep(self, prefix: str) -> None:
        """Delete expired copies under a prefix. Keys sort by expiry, so they are listed first."""
        cutoff = now_ms() - 1000  # A link's lifetime is rounded up to a second.
        listing = self._store.list(prefix or None, offset=f"{prefix}1", chunk_size=_MOST_SWEPT)
        expired = []
        for found in await anext(listing, []):
            stamp, _, name = found["path"].removeprefix(prefix).partition("/")
            if name and (expiry_of(stamp) or cutoff) < cutoff:
                expired.append(found["path"])
        if expired:
            await self._store.delete_async(expired)


async def _whole_if_small(content: AsyncIterator[bytes]) -> bytes | AsyncIterator[bytes]:
    """A small file goes in one request. A stream takes at least three."""
    head = bytearray()
    while len(head) <= _PART:
        if (piece := await anext(content, None)) is None:
            return bytes(head)
        head += piece

    async def stream() -> AsyncIterator[bytes]:
        yield bytes(head)
        async for piece in content:
            yield piece

    return stream()


def _brief(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0]

"""`ws.assets`."""

import contextlib
import copy
import os
import posixpath
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import Final, Protocol

from ..fs import FileSystem
from ..lowlevel import Duration, seconds
from .asset import AssetStore, describe
from .local import LocalAssets

_LONGEST: Final = timedelta(days=366)


class _Workspace(Protocol):
    """Workspace imports this module, so it cannot be named here."""

    path: Path
    fs: FileSystem


class Assets:
    """Makes share links. `configured` says whether the workspace was given a store."""

    def __init__(self, ws: _Workspace, store: AssetStore | None = None) -> None:
        if store is not None and (isinstance(store, type) or not isinstance(store, AssetStore)):
            raise TypeError(f"assets must be a store such as LocalAssets(), not {store!r}")
        self.configured = store is not None
        store = LocalAssets() if store is None else store
        if isinstance(store, LocalAssets) and store.directory is None:
            store = copy.copy(store)  # The caller may give the same one to other workspaces.
            store.directory = Path(f"{ws.path}-shares")
        self.store: AssetStore = store
        self._ws = ws

    async def share(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        *,
        expires_after: Duration = timedelta(days=1),
        prefix: str = "",
    ) -> str:
        """Copy a file, as it is now, to the store and return a signed link to the copy.

        The link holds `prefix` and the file's name, and nothing else of its path.
        """
        lifetime = seconds(expires_after, "expires_after")
        if not 0 < lifetime <= _LONGEST.total_seconds():
            raise ValueError(f"expires_after must be above zero and at most {_LONGEST.days} days")
        async with contextlib.aclosing(self._ws.fs.read_stream(path)) as pieces:
            head = await anext(pieces, b"")  # A missing file fails here, before the store is used.

            async def content() -> AsyncIterator[bytes]:
                yield head
                async for piece in pieces:
                    yield piece

            name = posixpath.basename(os.fsdecode(path))
            asset = describe(name, head, prefix=prefix, lifetime=lifetime)
            return await self.store.put(asset, content())

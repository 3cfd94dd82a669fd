"""The calls of `ws.fs` that keep a local folder in step with a directory of the workspace."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar

from computer_protocol.messages import Running

from .._common.root import expanded
from .._files.paths import PathArg
from .._files.walk import GeneratedHandler
from .._pull.results import Pull
from .._store.store import Store
from .._transfer.common import ProgressHandler
from .view import FileView

P = TypeVar("P", bound=PathArg | None)


async def _none() -> list[Any]:
    return []


class CheckoutCalls(FileView):
    """An upload or a download ties the two together. With only one such pair, neither is named."""

    def __init__(
        self,
        store: Callable[[], Store],
        activity: Callable[[], Awaitable[list[Running]]] = _none,
        ephemeral: Callable[[], Awaitable[list[str]]] = _none,
        *,
        confined: bool = True,
    ) -> None:
        super().__init__(store, confined=confined)
        self._activity = activity
        self._ephemeral = ephemeral

    async def pull(
        self,
        path: PathArg | None = None,
        local: PathArg | None = None,
        *,
        commits: bool = True,
        dry_run: bool = False,
        keep: Literal["local", "workspace"] | None = None,
        generated: bool = False,
        on_generated: GeneratedHandler | None = None,
        allow_outside_links: bool = False,
        allow_hooks: bool = False,
    ) -> Pull:
        """Bring into a local folder what has changed under `path` since the two were in step.

        Commits come as commits, and uncommitted work stays uncommitted. Local edits are merged by
        line. If any overlap, nothing changes, unless `keep` says which side wins there.
        """
        from .._pull.plan import Options
        from .._pull.pull import pull

        choices = generated, allow_outside_links, allow_hooks
        options = Options(dry_run, keep, commits, await self._ephemeral(), *choices)
        return await pull(self._store(), self._directory(path), local, options, on_generated)

    async def undo_pull(
        self,
        path: PathArg | None = None,
        local: PathArg | None = None,
        *,
        dry_run: bool = False,
        keep: Literal["local", "workspace"] | None = None,
    ) -> Pull:
        """Take the last pull back out of the folder, and keep the edits made there since.

        Where those overlap, `keep="workspace"` takes the version that the workspace has saved.
        """
        from .._pull.plan import Options
        from .._pull.pull import undo_pull

        return await undo_pull(self._store(), self._directory(path), local, Options(dry_run, keep))

    async def push(
        self,
        local: PathArg | None = None,
        path: PathArg | None = None,
        *,
        commits: bool = True,
        dry_run: bool = False,
        keep: Literal["local", "workspace"] | None = None,
        ignore: str | Sequence[str] | None = None,
        gitignore: bool | None = None,
        progress: ProgressHandler | None = None,
    ) -> Pull:
        """`pull`, the other way, as one revision.

        `ignore` and `gitignore` are those of `upload`, and by default stay as they were last given.
        """
        from .._pull.plan import Options
        from .._pull.push import push

        ephemeral = await self._ephemeral()
        options = Options(dry_run, keep, commits, ephemeral, ignore=ignore, gitignore=gitignore)
        path = self._directory(path)
        return await push(self._store(), local, path, options, progress, self._activity)

    async def remembers(self, path: PathArg, local: PathArg) -> bool:
        """Whether the two have been in step, so that a pull or a push can tell what is new."""
        from .._pull.remember import is_remembered

        return await is_remembered(self._store(), self._directory(path), local)

    async def forget(self, path: PathArg) -> None:
        """Forget the folders that `path` can be pulled into, and free the history kept for them."""
        from .._pull.folders import forget

        await forget(self._store(), self._directory(path))

    async def untrusted_folders(self, *, accept: bool = False) -> list[str]:
        """The remembered folders that came with the file. They must be named, until `accept`."""
        from .._pull.folders import untrusted_folders

        return await untrusted_folders(self._store(), accept=accept)

    def _directory(self, path: P) -> P | str:
        """These calls start a relative path at /workspace, and `ws.root` starts one at `/`."""
        if self._confined or path is None:
            return path
        given: PathArg = path
        return os.fsdecode(os.path.join(b"/", expanded(os.fspath(given))))

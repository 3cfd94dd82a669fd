"""The system's half of Workspace. The work is imported when it is first asked for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .._common.options import checked_env
from .._common.results import ExecResult, OutputHandler
from .._files.paths import PathArg
from .._history.guard import Guard
from .._history.methods import History
from .._store.view import View
from . import description
from .description import System
from .results import Installed, SystemProgressHandler


class Systems(History, ABC):
    @abstractmethod
    async def _exec_on_branch(
        self, name: str, command: list[str], **options: Any
    ) -> ExecResult: ...

    async def system(self) -> System | None:
        """The system that commands run in. None if they use the backend's own programs."""
        return await self._open_store().read(lambda db: description.read(View(db)))

    async def install_system(
        self, source: PathArg, *, force: bool = False, progress: SystemProgressHandler | None = None
    ) -> Installed:
        """Make an image the root that commands run in, as one step. Your own files stay.

        `source` is an image in a registry, an OCI layout, `docker save`'s archive or a tar of a
        root. If it fails, with SystemImageError or OSError, the workspace is as it was. `force`
        is as for `restore`.
        """
        from .install import install

        return await install(
            self._open_store(), source, partial(self._fresh_guard, force), progress
        )

    async def build_system(
        self,
        dockerfile: PathArg,
        *,
        context: PathArg | None = None,
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        cache: bool = True,
        force: bool = False,
        progress: SystemProgressHandler | None = None,
        on_output: OutputHandler | None = None,
    ) -> Installed:
        """Build a local Dockerfile and install the result, with a step for each instruction.

        `context` is the folder that COPY reads, by default the Dockerfile's. `args` are for its
        ARGs, and `target` names a stage other than the last. RUN uses this workspace's first
        backend, and `on_output` is given what it prints. If the build fails, with
        SystemImageError or OSError, this branch is as it was.
        """
        from .dockerfile.build import Request, build

        path = Path(os.fsdecode(dockerfile))
        folder = path.parent if context is None else Path(os.fsdecode(context))
        request = Request(path, folder, checked_env(args), target, cache)
        run = partial(self._exec_on_branch, on_output=on_output)
        guard = partial(self._fresh_guard, force)
        return await build(self._open_store(), request, run, guard, progress)

    async def remove_system(self, *, force: bool = False) -> bool:
        """Remove all but /workspace and the home, as one step. False if there was no system."""
        from .install import remove

        return await remove(self._open_store(), await self._fresh_guard(force))

    async def _fresh_guard(self, force: bool) -> Guard:
        await self.sync()
        return await self._guard(force)

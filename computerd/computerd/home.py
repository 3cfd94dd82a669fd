"""The commands' home directory, and keeping it in the workspace if the host asks.

A kept home is a second replica, with its own sync loop. Its messages share the connection, each
wrapped in `Home`. It is shown in a directory of ours, and never in the daemon's user's own home.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from computer_protocol import messages as m

from .config import Config
from .projection import Projection
from .replica.sync import Sync
from .threads import run_in_thread
from .writers import Writer

if TYPE_CHECKING:
    from .shim.projection import HomeShim


class Home:
    def __init__(self, config: Config, tree: Projection, nursery: trio.Nursery) -> None:
        self.path = config.home
        self._config = config
        self._tree = tree
        self._nursery = nursery
        self._shim: HomeShim | None = None
        self._running, self._stopped = trio.CancelScope(), trio.Event()
        self._is_wanted = False  # By the latest host.
        self._waits: set[trio.CancelScope] = set()

    def open(self) -> Sync:
        """The host wants the home kept. Raises OSError if its directory cannot be used."""
        if self._shim is None:
            from .shim.projection import HomeShim

            os.makedirs(self.path, exist_ok=True)
            self._shim = HomeShim(self._config, self._tree.sync.fetcher.cache, self._tree)
            self._running, self._stopped = trio.CancelScope(), trio.Event()
            self._nursery.start_soon(self._run, self._shim)
        self._is_wanted = True
        return self._shim.sync

    def suspend(self) -> None:
        """This host does not keep the home. Its unsaved changes wait for one that does."""
        self._is_wanted = False
        for wait in self._waits:
            wait.cancel()

    async def find_unsaved(self) -> bool:
        return self._shim is not None and await self._shim.sync.find_unsaved()

    async def erase(self) -> None:
        """Another workspace is taking over, and must not see this one's home."""
        self.suspend()
        if shim := self._shim:
            self._running.cancel()
            await self._stopped.wait()
            self._shim = None
            shim.release()
            await run_in_thread(_empty, self.path)

    def close(self) -> None:
        if self._shim:
            self._shim.close()

    async def prepare(self, env: dict[bytes, bytes]) -> None:
        """Bring it up to date for a command, and point the command's variables at it."""
        if self._shim and self._is_wanted:
            with self._while_wanted():
                await self._shim.sync.visible()
                await self._shim.sync.make_way()
            home = os.fsencode(self.path)
            if env.get(b"HOME") != home:
                env[b"HOME"], env[b"NPM_CONFIG_PREFIX"] = home, home + b"/.local"
                env[b"PATH"] = home + b"/.local/bin:" + env[b"PATH"]
        if self._config.skeleton:
            _furnish(self._config.skeleton, self.path)

    async def barrier(self) -> m.Outcome | None:
        """Store its changes, and show the host's. None if it is not kept."""
        if self._shim and self._is_wanted:
            with self._while_wanted():
                outcome = await self._shim.sync.barrier()
                await self._shim.sync.visible()
                return outcome
        return None

    async def open_files(self) -> list[tuple[Writer, int]]:
        if self._shim and self._is_wanted:
            with self._while_wanted():
                return await self._shim.sync.open_files()
        return []

    @contextlib.contextmanager
    def _while_wanted(self) -> Iterator[None]:
        with trio.CancelScope() as wait:
            self._waits.add(wait)
            try:
                yield
            finally:
                self._waits.remove(wait)

    async def _run(self, shim: "HomeShim") -> None:
        with self._running:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(shim.serve)
                await shim.sync.run()
        self._stopped.set()


def _furnish(skeleton: str, home: str) -> None:
    """Copy the directories and links that the home lacks, as after a restore to an empty one."""
    with contextlib.suppress(OSError):  # A command may have put something else in the way.
        for entry in list(os.scandir(skeleton)):
            missing = not os.path.lexists(path := os.path.join(home, entry.name))
            if entry.is_symlink():
                if missing:
                    os.symlink(os.readlink(entry), path)
            else:
                if missing:
                    os.mkdir(path)
                if not os.path.islink(path):
                    _furnish(entry.path, path)


def _empty(directory: str) -> None:
    """The directory itself stays, as we may have no right to create it again."""
    for folder, names, _ in os.walk(directory):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)  # Go's module cache, for one, is read-only.
    for entry in list(os.scandir(directory)):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                os.unlink(entry)

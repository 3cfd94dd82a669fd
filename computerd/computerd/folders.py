"""Shows commands the folders that the host asks for, each where `Config.folders` puts it.

The first folder, the workspace, is shown for as long as the daemon lives. The home is shown only
for a host that keeps it, and a daemon may serve many hosts in turn:

- If the next host has the same workspace and does not keep the home, programs that the last one
  started may still be using it. So it stays, and is stored, until they have all ended.
- If the next host has another workspace, those programs are killed, and the home goes at once.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial

import trio

from computer_protocol.errors import ProtocolError
from computer_protocol.tree import HOME, NodeId

from .config import ANNEX, Config
from .linux import OPEN_DIRECTORY
from .processes import descendants
from .projection import Projection
from .threads import run_in_thread
from .writers import Writer


class Folders:
    def __init__(self, config: Config, projection: Projection) -> None:
        self._config = config
        self._projection = projection
        self._sync = projection.sync
        self._wanted: Sequence[NodeId] = ()  # By the latest host, besides the first folder.
        self._shown: dict[NodeId, str] = {}  # The path by which commands reach each of those.
        self._arranging = trio.Lock()
        self._kept = config.kept

    def want(self, folders: Sequence[NodeId]) -> None:
        first, *others = self._config.folders
        if list(folders[:1]) != [first] or not set(folders[1:]) <= set(others):
            raise ProtocolError(f"this daemon cannot show the folders {folders}")
        self._wanted = folders[1:]

    async def prepare(self, env: Mapping[bytes, bytes], command: Writer) -> Mapping[bytes, bytes]:
        """Show a command every update that has arrived, and return its environment."""
        wanted, skeleton = self._wanted, self._config.skeleton
        await self._sync.visible()
        if self._kept:
            await self._discard_kept()
        if self._shown.keys() != set(wanted) or self._arranging.locked():
            async with self._arranging:
                await self._hide_unused(self._shown.keys() - set(wanted))
                for folder in set(wanted) - self._shown.keys():
                    await self._show(folder, command)
        await self._sync.make_way()
        home = self._shown.get(HOME)
        if skeleton and home:
            await self._furnish(skeleton, home, command)
        elif skeleton:
            _copy_missing(skeleton, self._config.home)
        if home and HOME in wanted:
            return _with_home(env, home, self._projection.paths[HOME])
        return env

    async def hide_all(self) -> None:
        """Another workspace is taking over, and must see nothing of this one's."""
        async with self._arranging:
            for folder in list(self._shown):
                await self._hide(folder)

    async def _discard_kept(self) -> None:
        """What is left of the last sandbox's files is no longer in the workspace."""
        async with self._arranging:
            if self._kept and os.path.lexists(self._kept):
                await self._projection.change(partial(shutil.rmtree, self._kept, True))
                if os.path.lexists(self._kept):
                    raise OSError(errno.EIO, "cannot remove the last sandbox's files")
            self._kept = ""

    async def _show(self, folder: NodeId, command: Writer) -> None:
        path = self._config.folders[folder]
        try:
            beneath = await run_in_thread(_open_place, path)
            try:
                self._shown[folder] = await self._projection.show(folder, path)
                await self._sync.visible()
                if self._projection.lazy:  # What was there is to be stored, and a mount hides it.
                    await self._furnish(f"/proc/self/fd/{beneath}", self._shown[folder], command)
            finally:
                os.close(beneath)
        except OSError as error:
            problem = f"cannot keep a home in {path}: {error.strerror}"
            raise OSError(errno.EIO, f"{problem}; set COMPUTER_HOME") from None

    async def _hide_unused(self, folders: set[NodeId]) -> None:
        projection = self._projection
        if folders and not (projection.writers.running or descendants(projection.helper_pids)):
            outcome = await self._sync.flush()
            if not (outcome.error or outcome.skipped):
                for folder in folders:
                    await self._hide(folder)

    async def _hide(self, folder: NodeId) -> None:
        await self._projection.hide(folder, path := self._config.folders[folder])
        del self._shown[folder]
        await run_in_thread(_empty, path)

    async def _furnish(self, source: str, folder: str, command: Writer) -> None:
        """This takes a thread, since the loop may have to serve the folder meanwhile."""

        def copy() -> None:
            with self._projection.writers.acting_for(command):
                _copy_missing(source, folder)

        await run_in_thread(copy)


def _open_place(path: str) -> int:
    os.makedirs(path, exist_ok=True)
    return os.open(path, OPEN_DIRECTORY)


def _with_home(env: Mapping[bytes, bytes], path: str, real: bytes) -> dict[bytes, bytes]:
    home, added = os.fsencode(path), {}
    if env.get(b"HOME") != home:  # The sandbox has set these already.
        added[b"HOME"], added[b"NPM_CONFIG_PREFIX"] = home, home + b"/.local"
        added[b"PATH"] = home + b"/.local/bin:" + env[b"PATH"]
    if ANNEX in real:  # Or git, run in the home, would find the workspace's repository above it.
        added[b"GIT_CEILING_DIRECTORIES"] = os.path.dirname(real)
    return {**env, **added}


def _copy_missing(source: str, target: str) -> None:
    """Copy what `target` lacks, as the home does after a restore to an empty one."""
    with contextlib.suppress(OSError):  # A command may have put something else in the way.
        for entry in list(os.scandir(source)):
            missing = not os.path.lexists(path := os.path.join(target, entry.name))
            if entry.is_dir(follow_symlinks=False):
                if missing:
                    os.mkdir(path, entry.stat().st_mode | 0o700)
                if not os.path.islink(path):
                    _copy_missing(entry.path, path)
            elif missing and (entry.is_symlink() or entry.is_file()):
                shutil.copy2(entry, path, follow_symlinks=False)


def _empty(directory: str) -> None:
    """The directory itself stays, as we may have no right to create it again."""
    if os.path.islink(directory) or not os.path.isdir(directory):
        return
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

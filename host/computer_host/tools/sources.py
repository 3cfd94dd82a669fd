"""Finds what a model means by a path: the workspace's, a sandbox's, or some kept output."""

import contextlib
import errno
import os
import posixpath
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from .. import Workspace
from ..fs import FileSystem
from ..lowlevel.system import stored_path
from .display import shown
from .lookalikes import exactly, may_have_twin, plain
from .machine import Machines
from .outputs import Outputs
from .reply import ToolError

_ESCAPE = re.compile(rb"\\x(0[1-9a-f]|[189a-f][0-9a-f]|7f)")
_IN_WORKSPACE = re.compile(r"/+workspace(/|$)")
_HOME = re.compile(r"(~|\$HOME)(/|$)")


class OutsideError(ToolError):
    """The path is not the workspace's, though it may be a sandbox's."""


async def meant(ws: Workspace, path: str, *, outside: bool = False, replacing: bool = False) -> str:
    """The path that a model means. Raises OutsideError for one elsewhere, unless `outside`.

    A name that is not there means the one that looks like it. A caller that is `replacing` or
    removing the file must not act on that guess, so the model is given the true name instead.
    """
    raw = _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(path))
    usual = os.fsdecode(raw).removeprefix("file://")
    if usual != path and not await _is_there(ws, path):  # Unless that is its real name.
        path = usual
    if (home := _HOME.match(path)) and not await _is_there(ws, home[1]):
        raise OutsideError(
            f"{home[1]} is the sandbox's home, which is outside the workspace root /workspace. "
            "Use exec there."
        )
    first, _, rest = path.partition("/")
    if first == "workspace" and not await _is_there(ws, first) and rest:
        if await _is_there(ws, rest):
            path = rest  # The model left the first slash off /workspace/...
    elif not outside:
        await _check_inside(ws, path)
    if not may_have_twin(path) or await _is_there(ws, path):
        return path
    names = path.split("/")
    for index, name in enumerate(names):
        if may_have_twin(name) and not await _is_there(ws, "/".join(names[: index + 1])):
            folder = "".join(f"{each}/" for each in names[:index])
            if not (twins := await _twins(ws, folder, name)):
                break
            if len(twins) > 1 or (replacing and not any(names[index + 1 :])):
                offered = " or ".join(exactly(folder + each) for each in twins[:5])
                raise ToolError(
                    f"There is no {shown(folder + name)}, but there is a name that looks like it. "
                    f"To mean that one, spell it {offered}"
                )
            names[index] = twins[0]
    return "/".join(names)


async def _twins(ws: Workspace, folder: str, name: str) -> list[str]:
    with contextlib.suppress(OSError):  # The caller's own use of the path reports it.
        wanted = plain(name)
        return [each for each in await ws.fs.listdir(folder or ".") if plain(each) == wanted]
    return []


async def _check_inside(ws: Workspace, path: str) -> None:
    try:
        await ws.fs.stat(path, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.ENOENT and _is_ephemeral(ws, path):
            where = "is in an ephemeral folder, which like /tmp is only in the sandbox"
            raise OutsideError(f"{shown(path)[:500]} {where}. Use exec there.") from None
        if error.errno != errno.EACCES:
            return
        advice = "Use exec there."
        if (inside := path.lstrip("/")) not in ("", path) and await _is_there(ws, inside):
            advice = f"Did you mean {shown(inside)[:500]}?"
        raise OutsideError(f"{error.strerror}: {shown(path)[:500]}. {advice}") from None


def _is_ephemeral(ws: Workspace, path: str) -> bool:
    folders = tuple(f"{each}/" for backend in ws.backends for each in backend.ephemeral)
    return f"{posixpath.normpath(posixpath.join('/workspace', path))}/".startswith(folders)


async def _is_there(ws: Workspace, path: str) -> bool:
    with contextlib.suppress(OSError):
        await ws.fs.stat(path, follow_symlinks=False)
        return True
    return False


@dataclass(frozen=True)
class Sources:
    """What the file tools can reach. Each of the last two is None if they may not."""

    ws: Workspace
    outputs: Outputs | None = None
    machines: Machines | None = None

    async def meant(self, path: str, *, replacing: bool = False) -> str:
        """As `meant`. But where commands may change a system's files, so may the tools."""
        try:
            return await meant(self.ws, path, replacing=replacing)
        except OutsideError as error:
            if not (self.machines and self.machines.ids):
                raise
            found = await stored_path(self.ws, path.removeprefix("file://"))
            if not found or ("Did you mean" in str(error) and not await self.ws.root.exists(found)):
                raise
            return found

    def files(self, path: str) -> FileSystem:
        """What has a path that `meant` or `find` gave."""
        is_outside = path.startswith("/") and not _IN_WORKSPACE.match(posixpath.normpath(path))
        return self.ws.root if is_outside and self.machines else self.ws.fs

    async def find(self, path: str) -> str | bytes:
        """A path that is stored, or else the content of a file that is elsewhere."""
        if self.outputs and (output := self.outputs.find(path)) is not None:
            return output
        try:
            if self.files(path := await self.meant(path)) is self.ws.root:
                return path
            with contextlib.suppress(FileNotFoundError):
                await self.ws.fs.stat(path)  # It may be a link that leads outside.
                return path
            with contextlib.suppress(FileNotFoundError):  # Or one into an ephemeral folder.
                target = await self.ws.fs.readlink(path)
                await _check_inside(self.ws, posixpath.join(posixpath.dirname(path), target))
            return path
        except (OutsideError, PermissionError) as error:
            if not (self.machines and self.machines.ids) or "Did you mean" in str(error):
                raise
            return await self.machines.read(path.removeprefix("file://"))

    async def pieces(self, source: str | bytes) -> AsyncGenerator[bytes, None]:
        if isinstance(source, bytes):
            yield source
        else:
            async with contextlib.aclosing(self.files(source).read_stream(source)) as pieces:
                async for piece in pieces:
                    yield piece

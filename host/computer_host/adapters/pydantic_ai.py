"""A workspace as a pydantic-ai workspace backend, and tools as a pydantic-ai toolset."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("pydantic_ai", extra="pydantic-ai")

import contextlib
import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pydantic_ai
from pydantic_ai import workspaces
from pydantic_ai.workspaces import CommandResult, FileEntry, WorkspaceCommand, WorkspaceRef

from .. import BackendError, Stat, StoreError, SyncError, Workspace
from ..tools import Tool, Tools
from ._cancel import cancelled_once

__all__ = ["ComputerBackend", "create_toolset"]


class _Commands:
    """The half of the backend that runs commands."""

    def __init__(self, ws: Workspace, *, backend: str | None = None) -> None:
        self._ws = ws
        self._backend = backend

    @property
    def ref(self) -> WorkspaceRef:
        """Its id is the workspace's file, so `Workspace(ref.id)` opens the same one."""
        return WorkspaceRef(provider="computerd", id=str(self._ws.path))

    async def working_dir(self) -> str:
        with _unavailable():
            return (await self._ws.fs.stat(".")).path

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs shell=True, and an argv list needs shell=False")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise ValueError("timeout must be a positive finite number or None")
        with _unavailable():
            running = self._ws.exec(command, backend=self._backend, env=env, timeout=timeout)
            result = await cancelled_once(running)
            if result.status == "killed":
                # If the workspace is closing, the caller should get an error and not an exit code.
                # An empty command raises it.
                await cancelled_once(self._ws.exec("", backend=self._backend))
        stdout, stderr = result.stdout, result.stderr
        if result.status == "timed_out":
            message = f"the command timed out after {timeout} s"
            raise workspaces.WorkspaceTimeoutError(message, stdout=stdout, stderr=stderr)
        if result.exit_code is None:
            raise workspaces.WorkspaceUnavailableError("the command was lost with its container")
        if result.truncated:
            limit = max(len(result.stdout_bytes), len(result.stderr_bytes))
            message = "the command printed more than the workspace's max_output"
            raise workspaces.WorkspaceOutputLimitError(
                message, limit=limit, stdout=stdout, stderr=stderr
            )
        return CommandResult(exit_code=result.exit_code, stdout=stdout, stderr=stderr)


class ComputerBackend(_Commands):
    """For `agent.run(..., workspace=ComputerBackend(ws))`. The caller opens and closes `ws`.

    Files under /workspace are reached in the store, with no container. Other paths, such as /tmp,
    are the container's, and are reached through its shell.
    """

    def __init__(self, ws: Workspace, *, backend: str | None = None) -> None:
        super().__init__(ws, backend=backend)
        self._fs = ws.fs
        self._container = workspaces.Workspace(_Commands(ws, backend=backend))

    async def read_bytes(self, path: str) -> bytes:
        with self._in_store():
            return await self._fs.read_bytes(path)
        return await self._container.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        with self._in_store():
            return await self._fs.write_bytes(path, data)
        return await self._container.write_bytes(path, data)

    async def stat(self, path: str) -> FileEntry:
        with self._in_store():
            return _entry(path, await self._fs.stat(path))
        return await self._container.stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        with self._in_store():
            return [await self._child(path, each) for each in await self._fs.scandir(path)]
        return await self._container.list_dir(path)

    async def make_dir(self, path: str) -> None:
        with self._in_store():
            return await self._fs.mkdir(path, parents=True, exist_ok=True)
        return await self._container.make_dir(path)

    async def remove(self, path: str) -> None:
        if posixpath.normpath(path).strip("/") in ("", "workspace"):
            raise ValueError(f"{path} holds the whole workspace, so it cannot be removed")
        with self._in_store():
            return await self._fs.remove(path, recursive=True)
        return await self._container.remove(path)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError:
            return False
        return True

    async def move(self, src: str, dst: str) -> None:
        with self._in_store():
            await self._fs.mkdir(posixpath.dirname(dst), parents=True, exist_ok=True)
            return await self._fs.rename(src, dst)
        return await self._container.move(src, dst)

    async def _child(self, directory: str, found: Stat) -> FileEntry:
        path = posixpath.join(directory, found.name)
        if found.kind == "symlink":
            with contextlib.suppress(OSError):
                return await self.stat(path)
        return _entry(path, found)

    @contextlib.contextmanager
    def _in_store(self) -> Iterator[None]:
        """Skips the rest of its block if a path leads out of /workspace, into a container."""
        try:
            with _unavailable():
                yield
        except PermissionError:
            if not self._ws.backends:
                raise


def create_toolset(tools: Tools) -> pydantic_ai.FunctionToolset[Any]:
    """For `Agent(model, toolsets=[create_toolset(tools)])`."""
    return pydantic_ai.FunctionToolset([_tool(tool) for tool in tools])


def _tool(tool: Tool) -> pydantic_ai.Tool[Any]:
    async def call(**arguments: Any) -> pydantic_ai.ToolReturn:
        reply = await cancelled_once(tool.run(arguments))
        # Not ModelRetry, which ends the run at a tool's second error.
        text = f"Error: {reply.text}" if reply.is_error else reply.text
        media = [pydantic_ai.BinaryContent(m.data, media_type=m.media_type) for m in reply.media]
        return pydantic_ai.ToolReturn(text, content=media or None)

    return pydantic_ai.Tool.from_schema(
        call, tool.name, tool.description, tool.schema, sequential=not tool.readonly
    )


def _entry(path: str, found: Stat) -> FileEntry:
    size = found.size if found.kind == "file" else None
    name = posixpath.basename(path.rstrip("/"))
    return FileEntry(name=name, path=path, is_dir=found.kind == "directory", size=size)


@contextlib.contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise  # A full disk is a StoreError too, but the workspace is still there.
    except (BackendError, StoreError, SyncError) as error:
        raise workspaces.WorkspaceUnavailableError(str(error)) from error

"""A workspace as a deepagents sandbox."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("deepagents", extra="deepagents")

import asyncio
import errno
import inspect
import os
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .. import ExecResult, SyncError, Workspace, blocking
from ..lowlevel import Duration, seconds
from ..tools import sandbox_files

__all__ = ["ComputerSandbox"]

_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.EINVAL: "invalid_path",
}


class ComputerSandbox(BaseSandbox):
    """For `create_deep_agent(backend=ComputerSandbox(ws))`. The caller opens and closes `ws`.

    Give it a blocking workspace for `invoke`, or either kind for `ainvoke`. `timeout` is for
    commands that do not set their own.
    """

    def __init__(
        self,
        ws: Workspace | blocking.Workspace,
        *,
        backend: str | None = None,
        timeout: Duration = 300,
    ) -> None:
        self._ws: Any = ws
        self._loop = asyncio.get_running_loop() if isinstance(ws, Workspace) else None
        self._backend = backend
        self._timeout = seconds(timeout, "timeout")

    @property
    def id(self) -> str:
        return str(self._ws.id)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self._wait(self._exec(command, timeout)))
        except SyncError as error:
            return _unsaved(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        if asyncio.get_running_loop() is not self._loop:
            return await super().aexecute(command, timeout=timeout)
        try:  # With no thread between, cancelling the call kills the command.
            return _response(await self._exec(command, timeout))
        except SyncError as error:
            return _unsaved(error)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, data) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, data: bytes) -> FileUploadResponse:
        try:
            try:
                self._wait(self._ws.fs.write_bytes(_absolute(path), data))
            except PermissionError:
                self._in_container(sandbox_files.writing(path), path, data)
        except OSError as error:
            return FileUploadResponse(path, error=_named(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            try:
                data = self._wait(self._ws.fs.read_bytes(_absolute(path)))
            except PermissionError:
                data = self._in_container(sandbox_files.reading(path), path)
        except OSError as error:
            return FileDownloadResponse(path, error=_named(error))
        return FileDownloadResponse(path, content=data)

    def _in_container(self, command: list[str], path: str, stdin: bytes = b"") -> bytes:
        """The store refuses paths outside /workspace, such as /tmp. They are the container's."""
        result: ExecResult = self._wait(self._exec(command, None, stdin))
        if result.truncated:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        sandbox_files.check(result, path)
        return result.stdout_bytes

    def _exec(self, command: str | list[str], timeout: float | None, stdin: bytes = b"") -> Any:
        limit = self._timeout if timeout is None else timeout or None  # Zero means no limit.
        return self._ws.exec(command, backend=self._backend, timeout=limit, stdin=stdin)

    def _wait(self, outcome: Any) -> Any:
        """The result of a call on either kind of workspace."""
        if self._loop is None or not inspect.iscoroutine(outcome):
            return outcome
        if _running_loop() is self._loop:
            outcome.close()
            raise RuntimeError("use ainvoke with an async workspace, or a blocking one with invoke")
        return asyncio.run_coroutine_threadsafe(outcome, self._loop).result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _response(result: ExecResult, note: str = "") -> ExecuteResponse:
    if result.status != "completed":
        note = f"{note}\n[The command did not finish: {result.status.replace('_', ' ')}.]"
    return ExecuteResponse(result.stdout + result.stderr + note, result.exit_code, result.truncated)


def _unsaved(error: SyncError) -> ExecuteResponse:
    if error.result is None:
        raise error
    return _response(error.result, f"\n[Warning: {error}]")


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "The path must be absolute", path)
    return path


def _named(error: OSError) -> str:
    return _ERRORS.get(error.errno or 0, error.strerror or str(error))

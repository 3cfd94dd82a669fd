"""Inspect's `sandbox="computer"`: each sample gets a branch of a prepared workspace."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("inspect_ai", extra="inspect")

import asyncio
import contextlib
import errno
import os
import secrets
import tempfile
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from .. import BackendError, Output, Workspace
from .. import ExecResult as OurResult
from ..backends import ContainerBackend, SandboxBackend
from ..tools import sandbox_files

__all__ = ["ComputerConfig", "ComputerSandboxEnvironment"]

_NOT_EXECUTABLE = 126
_WHO = "id -u; id -un"


class ComputerConfig(BaseModel, frozen=True, extra="forbid"):
    """Samples start from `branch` of the file `workspace`, or with no file, from nothing.

    They run in a container of `image`, or else in the sandbox. `keep` leaves their branches there.
    """

    workspace: str | None = None
    branch: str = "main"
    image: str | None = None
    network: bool = False
    keep_home: bool = False
    keep: bool = False


@sandboxenv(name="computer")
class ComputerSandboxEnvironment(SandboxEnvironment):
    """`workspace` is the sample's own branch, and `cleanup` closes and deletes it."""

    def __init__(self, workspace: Workspace, cleanup: contextlib.AsyncExitStack) -> None:
        super().__init__()
        self.workspace = workspace
        self.cleanup = cleanup

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ComputerConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is None or isinstance(config, str):
            config = ComputerConfig(workspace=config or os.environ.get("COMPUTER_WORKSPACE"))
        if not isinstance(config, ComputerConfig):
            raise TypeError(f"expected a workspace's path or a ComputerConfig, not {config!r}")
        if config.workspace and not os.path.exists(config.workspace):
            raise FileNotFoundError(errno.ENOENT, "There is no such workspace", config.workspace)
        options: dict[str, Any] = {"network": config.network, "keep_home": config.keep_home}
        image = config.image
        backend = ContainerBackend(image, **options) if image else SandboxBackend(**options)
        async with contextlib.AsyncExitStack() as stack:
            path = config.workspace or f"{stack.enter_context(tempfile.TemporaryDirectory())}/ws.db"
            output = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
            prepared = Workspace(path, branch=config.branch, backends=[backend], max_output=output)
            await stack.enter_async_context(prepared)
            sample = await prepared.branch(f"{task_name.strip()[:150]}-{secrets.token_hex(4)}")
            if not config.keep:
                stack.push_async_callback(prepared.delete_branch, sample.branch_name)
            await (await stack.enter_async_context(sample)).ready()
            return {"default": cls(sample, stack.pop_all())}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await asyncio.shield(environment.as_type(cls).cleanup.aclose())

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        done = await self._run(cmd, user, stdin=input, cwd=cwd, env=env, timeout=timeout)
        if done.status == "timed_out":
            raise SandboxTimeoutError(f"timed out after {timeout} s", done.stdout + done.stderr)
        if done.exit_code == _NOT_EXECUTABLE and done.stderr == f"{cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        if done.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, done.stdout + done.stderr)
        return ExecResult(done.exit_code == 0, done.exit_code or 0, done.stdout, done.stderr)

    # Files go through commands, as Inspect expects permissions to apply, and any path to work.

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        done = await self._run(sandbox_files.writing(file), user, stdin=contents)
        sandbox_files.check(done, file)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...
    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...
    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit, data = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, bytearray()

        def keep(output: Output) -> None:
            data.extend(output.data if output.stream == "stdout" else b"")

        done = await self._run(sandbox_files.reading(file, limit + 1), user, on_output=keep)
        sandbox_files.check(done, file)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else bytes(data)

    async def _run(self, command: list[str], user: str | None, **options: Any) -> OurResult:
        if user is not None and await self.workspace.system():
            options["user"] = user
        elif user is not None and user not in (await self.exec(["sh", "-c", _WHO])).stdout.split():
            raise SandboxUserUnsupportedError(f"commands have one user, and it is not {user!r}")
        try:
            done = await self.workspace.exec(command, **options)
        except BackendError as error:
            if user is not None and " is not in its /etc/" in str(error):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise SandboxUnavailableError(str(error)) from error
        if done.status == "lost":
            raise SandboxUnavailableError(done.stderr)
        return done

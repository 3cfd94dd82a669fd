"""A workspace as a sandbox for the OpenAI Agents SDK."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("agents", extra="openai-agents")

import asyncio
import contextlib
import errno
import io
import itertools
import os
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from agents import sandbox
from agents.sandbox.errors import ExecNonZeroError
from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
    truncate_text_by_tokens,
)
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import NoopSnapshot, NoopSnapshotSpec, SnapshotBase

from .. import ExecResult, Process, Workspace
from ..tools import sandbox_files
from ..tools.background import Unread

__all__ = ["ComputerSandboxClient"]


class ComputerSandboxClient(BaseSandboxClient[None]):
    """For `SandboxRunConfig(client=ComputerSandboxClient(ws))`. The caller opens and closes `ws`.

    Every session works on the same files, which outlast it. `backend` is a backend's id.
    """

    backend_id = "computer"
    supports_default_options = True

    def __init__(self, ws: Workspace, *, backend: str | None = None) -> None:
        self._ws, self._backend = ws, backend

    async def create(
        self,
        *,
        snapshot: sandbox.SnapshotSpec | SnapshotBase | None = None,
        manifest: sandbox.Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        # To resume, the SDK would empty the workspace and unpack its snapshot, and so lose all
        # later work. The runner asks for a local one by default, so that kind is only ignored.
        unused = sandbox.LocalSnapshotSpec | NoopSnapshotSpec | NoopSnapshot | None
        if not isinstance(snapshot, unused):
            raise ValueError("a workspace keeps its own history: use ws.snapshot, not snapshot=")
        manifest = self._validate_manifest_for_create(manifest or sandbox.Manifest())
        root = PurePosixPath(manifest.root)
        if not root.is_relative_to("/workspace") or ".." in root.parts:
            raise ValueError(
                f"only files in /workspace last, so {root} cannot be a manifest's root"
            )
        state = _State(manifest=manifest, snapshot=NoopSnapshot(id=self.backend_id))
        return self._wrap_session(_Session(self._ws, self._backend, state))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, _State):
            raise TypeError(f"this session was started by another sandbox client: {state.type}")
        return self._wrap_session(_Session(self._ws, self._backend, state))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """The workspace is the caller's, so its files stay."""
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, _State)


class _State(SandboxSessionState):
    type: Literal["computer"] = "computer"


class _Command(NamedTuple):
    """A command that the model polls, and the output that it has not seen yet."""

    process: Process
    unread: Unread
    tty: bool


class _Session(BaseSandboxSession):
    def __init__(self, ws: Workspace, backend: str | None, state: _State) -> None:
        self.state = state
        self._ws, self._backend = ws, backend
        self._running = False
        self._commands: dict[int, _Command] = {}
        self._ids = itertools.count(1000)
        # The manifest was applied when the session first started, and must not undo later edits.
        self._set_start_state_preserved(state.workspace_root_ready)

    async def _ensure_backend_started(self) -> None:
        await self._ws.fs.mkdir(self.state.manifest.root, parents=True, exist_ok=True)
        self._running = True

    async def _shutdown_backend(self) -> None:
        self._running = False

    async def running(self) -> bool:
        return self._running

    async def _exec_internal(
        self,
        *command: str | Path,
        timeout: float | None = None,
        stdin: bytes = b"",
        writes: Path | None = None,
    ) -> sandbox.ExecResult:
        """It fails if anything at or under `writes` could not be stored."""
        streams = {"stdout": bytearray(), "stderr": bytearray()}  # A result's own may be cut short.
        result = await self._ws.exec(
            [str(word) for word in command],
            backend=self._backend,
            cwd=self.state.manifest.root,
            env=await self.state.manifest.environment.resolve(),
            stdin=stdin,
            timeout=timeout,
            on_output=lambda output: streams[output.stream].extend(output.data),
        )
        if result.status == "timed_out":
            raise sandbox.ExecTimeoutError(command=command, timeout_s=timeout)
        exit_code, problems = _outcome(result)
        if writes and any(Path(each.path).is_relative_to(writes) for each in result.skipped):
            exit_code = 1
        stderr = bytes(streams["stderr"]) + problems.encode(errors="replace")
        return sandbox.ExecResult(
            stdout=bytes(streams["stdout"]), stderr=stderr, exit_code=exit_code
        )

    async def read(self, path: Path, *, user: str | sandbox.User | None = None) -> io.IOBase:
        target = self.normalize_path(path)
        result = await self.exec(*sandbox_files.reading(str(target)), shell=False, user=user)
        if result.exit_code == errno.ENOENT:
            raise sandbox.WorkspaceReadNotFoundError(path=path)
        if not result.ok():
            reason = result.stderr.decode(errors="replace") or os.strerror(result.exit_code)
            raise sandbox.WorkspaceArchiveReadError(path=path, context={"stderr": reason})
        return io.BytesIO(result.stdout)

    async def write(
        self, path: Path, data: io.IOBase, *, user: str | sandbox.User | None = None
    ) -> None:
        target = self.normalize_path(path, for_write=True)
        words = sandbox_files.writing(str(target))
        await self._feed(self._prepare_exec_command(*words, shell=False, user=user), data, target)

    async def persist_workspace(self) -> io.IOBase:
        skipped = [f"--exclude=./{path}" for path in self._persist_workspace_skip_relpaths()]
        return io.BytesIO((await self._exec_checked_nonzero("tar", *skipped, "-cf-", ".")).stdout)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._feed(["tar", "--no-same-owner", "-xf-"], data, Path(self.state.manifest.root))

    async def _feed(self, command: list[str], data: io.IOBase, target: Path) -> None:
        content = await asyncio.to_thread(data.read)
        stdin = content.encode() if isinstance(content, str) else content
        if not (result := await self._exec_internal(*command, stdin=stdin, writes=target)).ok():
            raise ExecNonZeroError(result, command=command)

    # With these, a command that outlasts the model's wait goes on. Without, the SDK kills it.

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | sandbox.User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        unread = Unread()
        process = await self._ws.spawn(
            self._prepare_exec_command(*command, shell=shell, user=user),
            pty=tty,
            backend=self._backend,
            cwd=self.state.manifest.root,
            env=await self.state.manifest.environment.resolve(),
            stdin=None if tty else b"",
            timeout=timeout,
            on_output=unread.add,
        )
        self._commands[number := next(self._ids)] = _Command(process, unread, tty)
        wait = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        return await self._poll(number, wait, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        found = self._resolve_pty_session_entry(pty_processes=self._commands, session_id=session_id)
        if chars:
            if not found.tty:  # The SDK knows this case by its exact words.
                raise RuntimeError("stdin is not available for this process")
            await found.process.write(chars)
        asked = int((yield_time_s or 0) * 1000)
        wait = resolve_pty_write_yield_time_ms(yield_time_ms=asked, input_empty=not chars)
        return await self._poll(session_id, wait, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        while self._commands:
            process = self._commands.popitem()[1].process
            await process.kill()
            await process.wait()

    async def _poll(self, number: int, milliseconds: int, max_tokens: int | None) -> PtyExecUpdate:
        command, exit_code, problems = self._commands[number], None, ""
        with contextlib.suppress(TimeoutError):
            result = await asyncio.wait_for(command.process.wait(), milliseconds / 1000)
            exit_code, problems = _outcome(result)
            self._commands.pop(number, None)
        text, tokens = truncate_text_by_tokens(command.unread.take(), max_tokens)
        output = (text + problems).encode(errors="replace")
        return PtyExecUpdate(number if exit_code is None else None, output, exit_code, tokens)


def _outcome(result: ExecResult) -> tuple[int, str]:
    """The SDK has only an exit code and output, so what was not stored is told in the output."""
    problems = [f"{each.path} was not stored: {each.reason}" for each in result.skipped[:20]]
    if result.status == "lost":
        problems.append("The sandbox was lost during this command, with what it had not stored.")
    exit_code = 1 if result.exit_code is None else result.exit_code
    return exit_code, "".join(f"\n[{each}]" for each in problems)

"""Workspace: opens the file, and hands each call to the part that does it."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from computer_protocol import limits
from computer_protocol.messages import Running

from ._common.durations import Duration, seconds
from ._common.errors import ComputerError, StoreError
from ._common.results import ExecResult, OutputHandler, Skipped
from ._common.tracing import note_result, span
from ._exec.backend import Backend, Runner
from ._exec.commands import Commands
from ._exec.machine import spawning
from ._exec.machine.rendezvous import Address
from ._exec.output import DEFAULT_MAX_OUTPUT, OutputLog
from ._exec.process import Process
from ._exec.request import make_request
from ._files.paths import PathArg
from ._store import settings
from ._store.collector import Collected
from ._store.records import Records
from ._store.revisions import Ref
from ._store.snapshots import check_name
from ._store.store import Quota, Store
from ._system.methods import Systems
from .fs.filesystem import FileSystem

if TYPE_CHECKING:
    from ._exec.forward import Forward
    from .assets import Assets, AssetStore

Command: TypeAlias = str | Sequence[PathArg]

_KILL_WAIT = 5.0


class Workspace(Systems):
    """A tree of files kept in one SQLite file, and the backends that run commands on it.

    Use it with `async with`, or call `open` and `close`. The file is made if it is missing.
    With no `backends`, commands run as the file's saved settings say.
    `branch` names one that `Workspace.branch` has created.
    `max_bytes` and `max_files` are quotas on the tree. `max_output` bounds what is kept of
    each output stream of a command. `retention` is how long history is kept, and `max_history`
    how many bytes of it.
    """

    def __init__(
        self,
        path: PathArg,
        *,
        branch: str = "main",
        backends: Sequence[Backend] | None = None,
        assets: "AssetStore | None" = None,
        max_bytes: int | None = None,
        max_files: int | None = None,
        max_output: int = DEFAULT_MAX_OUTPUT,
        retention: Duration | None = None,
        max_history: int | None = None,
    ) -> None:
        if backends is None:
            spawning.prepare()
            from ._settings.backend import SavedBackend

            backends = [SavedBackend()]
        self.path = Path(os.path.realpath(os.fsdecode(path)))
        check_name(branch, "branch")
        self.branch_name = branch
        self.backends = _checked_backends(backends)
        if any(backend._is_shared for backend in self.backends):
            spawning.prepare()
        self.fs = FileSystem(self._open_store, self._activity, self._ephemeral)
        self.root = FileSystem(self._open_store, self._activity, self._ephemeral, confined=False)
        self._asset_store = assets
        self._quota = Quota(_limit(max_bytes, "max_bytes"), _limit(max_files, "max_files"))
        self._max_output = _limit(max_output, "max_output")
        self._retention = None if retention is None else seconds(retention, "retention")
        self._max_history = None if max_history is None else _limit(max_history, "max_history")
        self._store: Store | None = None
        self._commands: Commands | None = None
        self._lifecycle = asyncio.Lock()

    def __repr__(self) -> str:
        branch = "" if self.branch_name == "main" else f", branch={self.branch_name!r}"
        return f"Workspace({str(self.path)!r}{branch})"

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def open(self) -> Self:
        async with self._lifecycle:
            if self._store is None:
                store = Store(
                    str(self.path),
                    self._quota,
                    branch=self.branch_name,
                    retention=self._retention,
                    max_history=self._max_history,
                )
                await store.open()
                try:
                    self._commands = await self._commands_for(store)
                except BaseException:
                    await store.close()
                    raise
                self._store = store
        return self

    async def _commands_for(self, store: Store) -> Commands:
        runners: dict[str, Runner] = {}
        for backend in self.backends:
            may_join = not any(each.is_guest for each in runners.values())
            runner = await backend.open_runner(store, self.fs, may_join)
            runners[backend.id] = runner  # Saved settings give the id only now.
        return Commands(runners, Address.of(store.path, store.branch, store.workspace_id), store)

    async def close(self) -> None:
        """End its commands, sync, stop any machine that no other call uses, and close the file."""
        async with self._lifecycle:
            if self._store is None or self._commands is None:
                return
            try:
                await self._commands.close()
            finally:
                store, self._store, self._commands = self._store, None, None
                await store.close()

    @property
    def id(self) -> str:
        """The random id that the workspace, or this branch of it, was given when it was made."""
        return self._open_store().workspace_id

    @cached_property
    def assets(self) -> "Assets":
        """Share links to the workspace's files."""
        from .assets import Assets

        return Assets(self, self._asset_store)

    def records(self, space: str) -> Records:
        """Durable state that is kept in the workspace file but outside its tree."""
        return Records(self._open_store, space)

    async def branch(self, name: str, at: Ref | None = None) -> "Workspace":
        """Create a branch of this one, at the newest revision or another, and copy nothing.

        Returns a workspace on it, with this one's settings, to use with `async with`.
        """
        await self._create_branch(name, at)
        return self._on_branch(name)

    async def fork(self, path: PathArg, at: Ref | None = None) -> int:
        """Copy the workspace, with its history up to `at`, to a new file of its own.

        Returns the copy's newest revision.
        """
        from ._settings.backend import carry_trust

        revision = await self._fork(path, at)
        await carry_trust(self._open_store(), os.path.realpath(os.fsdecode(path)))
        return revision

    async def gc(self, keep: Duration | None = None) -> Collected:
        """Drop history older than `keep`, by default the retention, and free its space now.

        This also erases the copies that shim sandboxes have left for the next.
        """
        await self._erase_kept()
        return await super().gc(keep)

    async def delete_branch(self, name: str, *more: str, purge: bool = False) -> None:
        await super().delete_branch(name, *more, purge=purge)
        if purge:
            await self._erase_kept()

    async def _erase_kept(self) -> None:
        from .backends.scratch import erase_kept

        await asyncio.to_thread(erase_kept, self._open_store().path)

    def _on_branch(self, name: str) -> "Workspace":
        return Workspace(
            self.path,
            branch=name,
            backends=[each._for_branch() for each in self.backends],
            assets=self._asset_store,
            max_bytes=self._quota.bytes,
            max_files=self._quota.files,
            max_output=self._max_output,
        )

    async def _exec_on_branch(self, name: str, command: Command, **options: Any) -> ExecResult:
        async with self._on_branch(name) as other:
            return await other.exec(command, **options)

    async def ready(self, backend: str | None = None) -> None:
        """Start one backend, or all, now and not at first use."""
        await (await self.open())._open_commands().ready(backend)

    async def exec(
        self,
        command: Command,
        *,
        backend: str | None = None,
        cwd: PathArg | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | str | None = None,
        timeout: Duration | None = None,
        user: str | int | None = None,
        input: Any = None,
        on_output: OutputHandler | None = None,
    ) -> ExecResult:
        """Run a bash command line or an argv list, and wait for its result.

        The command sees every write that has returned, and what it wrote is stored when this
        returns. `on_output` is given all its output, and a slow one slows the command down.
        `user` is one of the system's, as USER or USER:GROUP. `input` is for the JavaScript
        backend. Cancelling the call kills the command.
        """
        if not isinstance(stdin, bytes | bytearray | memoryview | str | None):
            raise TypeError(f"stdin must be bytes or a str, not {type(stdin).__name__}")
        chosen = backend or next((each.id for each in self.backends), "")
        with span("computer.exec", {"computer.backend": chosen}) as traced:
            process = await self.spawn(
                command,
                backend=backend,
                cwd=cwd,
                env=env,
                stdin=b"" if stdin is None else stdin,
                timeout=timeout,
                user=user,
                input=input,
                on_output=on_output,
            )
            try:
                result = await process.wait()
            except asyncio.CancelledError:
                with contextlib.suppress(ComputerError, TimeoutError):
                    await asyncio.wait_for(process.kill(), _KILL_WAIT)
                raise
            note_result(traced, result)
            return result

    async def spawn(
        self,
        command: Command,
        *,
        pty: bool = False,
        size: tuple[int, int] = (24, 80),
        background: bool = False,
        backend: str | None = None,
        cwd: PathArg | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | str | None = None,
        timeout: Duration | None = None,
        user: str | int | None = None,
        input: Any = None,
        on_output: OutputHandler | None = None,
    ) -> Process:
        """Start a command as `exec` does, and return at once.

        Its input stays open for `process.write`, unless `stdin` gives the whole of it. With
        `pty` it runs on a terminal whose `size` is (rows, columns). A plain undo passes over the
        steps of a `background` command, such as a server.
        """
        data = stdin.encode() if isinstance(stdin, str) else stdin
        request = make_request(
            command,
            cwd=cwd,
            env=env,
            stdin=data is None or len(data) > 0,
            terminal=size if pty else None,
            timeout=timeout,
            input=input,
            background=background,
            user=user,
        )
        output = OutputLog(self._max_output, on_output)
        return await self._open_commands().spawn(request, output, backend, data or b"")

    async def attach(
        self, exec_id: str, *, backend: str | None = None, on_output: OutputHandler | None = None
    ) -> Process:
        """Pick up a command by its id, with its output so far, for as long as its daemon lives."""
        output = OutputLog(self._max_output, on_output)
        return await self._open_commands().attach(exec_id, backend, output)

    def forward(self, port: int, *, backend: str | None = None, local_port: int = 0) -> "Forward":
        """Reach `port` on the sandbox's loopback from one on the host's, by default a free one.

        Use it with `async with`, or await it. The result has the host's `port`, and a `url`.
        """
        return self._open_commands().forward(port, local_port, backend)

    async def sync(self) -> tuple[Skipped, ...]:
        """Store what running backends have changed, and show them what the host has.

        Returns the paths that could not be stored, if there are any.
        """
        with span("computer.sync"):
            return await self._open_commands().sync()

    async def _activity(self) -> list[Running]:
        return await self._open_commands().activity()

    async def _ephemeral(self) -> list[str]:
        """Those of the saved settings too, since a call that only pulls has no backend."""
        from ._settings.saved import Saved

        paths = [path for backend in self.backends for path in backend.ephemeral]
        text = await self._open_store().read(settings.read)
        with contextlib.suppress(ComputerError):  # Files work whatever the settings are.
            paths += Saved.decode(str(self.path), text).options.all("ephemeral")
        return paths

    def _open_store(self) -> Store:
        if self._store is None:
            raise StoreError(f"{self!r} is not open: use `async with`, or await its open()")
        return self._store

    def _open_commands(self) -> Commands:
        self._open_store()
        assert self._commands
        return self._commands


def _checked_backends(backends: Sequence[Backend]) -> tuple[Backend, ...]:
    if not isinstance(backends, Sequence) or not all(isinstance(b, Backend) for b in backends):
        raise TypeError(f"backends must be a list such as [SandboxBackend()], not {backends!r}")
    ids = [backend.id for backend in backends]
    if repeated := [each for each in ids if ids.count(each) > 1]:
        raise ValueError(f"two backends have the id {repeated[0]!r}: give each its own with id=")
    return tuple(backends)


def _limit(value: int | None, name: str) -> int:
    if value is None:
        return limits.MAX_ID
    if not isinstance(value, int) or not 0 <= value <= limits.MAX_ID:
        raise ValueError(f"{name} must be a whole number, zero or more, not {value!r}")
    return value

"""Runs commands in Linux namespaces on this machine, with bubblewrap."""

import asyncio
import contextlib
import os
import signal
import socket
import time
import weakref
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from importlib import import_module
from secrets import token_hex, token_urlsafe
from typing import TYPE_CHECKING, Unpack

from msgspec.structs import replace

from .._common.errors import BackendError
from .._exec.daemon import Daemon, Loan, Site
from .._exec.limits import Limits, Processes, Size
from .._exec.machine import kept_trees, warmth
from .._exec.spec import Spec
from ._sandbox import bubblewrap, enforcement, failures, furnish, ids, python
from ._sandbox.binds import Binds, parse_binds, resolved
from ._sandbox.cgroups import ControlGroup
from ._sandbox.lending import Loans
from ._sandbox.spare import Spares
from ._sandbox.survey import Survey
from .daemon import DaemonBackend, Mount, Shared
from .log_tail import LogTail
from .scratch import Scratch

if TYPE_CHECKING:
    from .._sync.link import Transport

_GRACE, _EXIT_WAIT = 1.0, 10.0

_queues = weakref.WeakValueDictionary[asyncio.AbstractEventLoop, "_Queue"]()
_spares: "Spares[_Sandbox] | None" = None


class SandboxBackend(DaemonBackend):
    """Commands see this machine's programs, read-only, and nothing of its users'.

    `binds` shows them more, read-only: a list of paths, or a mapping from a path on the host to
    one in the sandbox. `writable_binds` does the same for paths that they may change.

    `memory`, `cpus` and `processes` limit all commands together, and `disk` what they keep outside
    /workspace. "auto" is a limit that is sized from the host, and None is none.

    It also takes `id`, `network`, `env` and the other options in `Shared`.
    """

    def __init__(
        self,
        *,
        mount: Mount = "auto",
        binds: Binds = (),
        writable_binds: Binds = (),
        memory: Size = "auto",
        cpus: float | None = None,
        processes: Processes = "auto",
        disk: Size = None,
        **shared: Unpack[Shared],
    ) -> None:
        shown = *parse_binds(binds, writable=False), *parse_binds(writable_binds, writable=True)
        limits = Limits.parse(memory, cpus, processes, disk)
        super().__init__(Spec("sandbox", mount=mount, binds=shown, limits=limits), shared)

    def _checked(self, spec: Spec) -> Spec:
        # A writable bind inside a read-only one shows only if it is mounted later.
        binds = sorted((resolved(*each) for each in spec.binds), key=lambda bind: bind.writable)
        return super()._checked(replace(spec, binds=tuple(binds)))

    async def _launch(self, spec: Spec, site: Site) -> Daemon:
        spare = await _spares.take(spec, site.path) if _spares else None
        sandbox = spare or await _launch_in_turn(spec, site.path)
        sandbox.assign(site)
        return sandbox


@contextlib.asynccontextmanager
async def keeping_spares(doubt: int) -> AsyncIterator[None]:
    """For a keeper, whose one loop outlasts its machines. `doubt` is as in `Spares`."""
    global _spares
    _spares = spares = Spares(_launch_in_turn, doubt)
    try:
        yield
    finally:
        _spares = None
        await spares.close()


class _Queue(asyncio.Lock):
    """Starting a process blocks the loop, and a crowd's starts would add up to one long stall."""

    survey: Survey | None = None  # One is as good as new for all who were waiting when it began.


async def _launch_in_turn(spec: Spec, database: str = "") -> "_Sandbox":
    program, asked_ns, is_open = bubblewrap.find(), time.time_ns(), spec.access.is_open
    async with (queue := _queues.setdefault(asyncio.get_running_loop(), _Queue())):
        try:
            survey = queue.survey
            if not survey or survey.began_ns < asked_ns or survey.shares_network != is_open:
                await asyncio.to_thread(python.cache_bytecode)
                survey = queue.survey = await asyncio.to_thread(Survey, is_open)
            return await _create_sandbox(program, survey, spec, database)
        except OSError as error:
            raise BackendError(f"could not start the sandbox: {error}") from error


async def _create_sandbox(program: str, survey: Survey, spec: Spec, database: str) -> "_Sandbox":
    def prepare() -> list[str]:
        furnish.for_daemon(root, spec.access.is_open)
        return bubblewrap.arguments(program, root, survey, spec, database)

    scratch = await asyncio.to_thread(Scratch)
    root, secret = scratch.path, token_urlsafe(32)
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as opened, contextlib.ExitStack() as on_error:
        on_error.callback(scratch.remove)
        on_error.callback(ours.close)
        # The sandbox's /proc is read-only. The daemon closes this before any command runs.
        opened.callback(os.close, sysctl := os.open("/proc/sys", os.O_PATH))
        group = await asyncio.to_thread(ControlGroup, spec.limits)
        on_error.callback(group.remove)
        limits = enforcement.daemon_settings(spec.limits, group, scratch.held)
        arguments = await asyncio.to_thread(prepare)
        variables = {f"COMPUTER_VAR_{k}": v for k, v in furnish.environment().items()} | {
            "PATH": bubblewrap.PATH,
            "LANG": "C.UTF-8",
            "RPC_CLIENT_SECRET": secret,
            "FUSE_MOUNT": spec.mount,
            "COMPUTER_CACHE_DIR": bubblewrap.CACHE,
            "COMPUTER_HOME": furnish.HOME,
            "COMPUTER_SKELETON": furnish.SKELETON,
            "COMPUTER_SANDBOX_FD": str(theirs.fileno()),
            "COMPUTER_SYSCTL_FD": str(sysctl),
            "COMPUTER_OWNS": "files" if spec.access.is_open else "files network",
        }
        # A system's files have many owners, and a limit on the disk would count what is handed on.
        may_keep = spec.mount != "fuse" and not (spec.system or spec.limits.disk)
        kept = f"/.computerd-{token_hex(16)}" if may_keep and warmth.is_wanted() else ""
        variables["COMPUTER_KEPT"] = kept
        passed, mapping = [theirs.fileno(), sysctl], None
        if spec.system:
            variables |= {"COMPUTER_SYSTEM": "1", "COMPUTER_SYSTEM_BINDS": bubblewrap.SYSTEM_BINDS}
            variables["COMPUTER_SKELETON"] = ""
            mapping = ids.Mapping(opened, on_error)
            arguments[1:1], passed = mapping.arguments, [*passed, *mapping.theirs]
        process = await asyncio.create_subprocess_exec(
            *group.wrapper,
            *arguments,
            env=variables | limits,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=passed,
            cwd="/",
            start_new_session=True,  # Ctrl-C is for the host, which then closes in order.
        )
        on_error.pop_all()
    loans = Loans(process.pid, bubblewrap.SYSTEM_BINDS if spec.system else "")
    sandbox = _Sandbox(program, process, ours, secret, scratch, group, loans, survey, kept)
    try:
        if mapping:
            await asyncio.to_thread(mapping.write)
        else:
            await asyncio.to_thread(furnish.for_commands, root, survey.python, survey.system)
    except BaseException:
        await sandbox.stop()
        raise
    return sandbox


class _Sandbox(Daemon):
    """The daemon listens nowhere. Each connection is handed to it over an inherited socket."""

    def __init__(
        self,
        program: str,
        process: asyncio.subprocess.Process,
        door: socket.socket,
        secret: str,
        scratch: Scratch,
        group: ControlGroup,
        loans: Loans,
        survey: Survey,
        kept: str,
    ) -> None:
        self._kept = kept and scratch.path + kept
        self._branch: tuple[str, str] | None = None
        self._survey = survey
        self._loans = loans
        self._group = group
        self.process, self.pid = process, process.pid
        self._program = program
        self._door = door
        self._door.setblocking(False)
        self._secret = secret
        self._scratch = scratch

    @cached_property
    def log(self) -> LogTail:
        assert self.process.stderr
        return LogTail(self.process.stderr)

    def assign(self, site: Site) -> None:
        """From here on it is one branch's, and its log goes to that machine's callers."""
        self.log  # noqa: B018
        if self._kept:
            self._branch = site.path, site.workspace_id
            with contextlib.suppress(BackendError):  # There is no machines' folder.
                kept_trees.take(*self._branch, self._kept)

    def suits(self, database: str) -> bool:
        """Whether this spare will do. It has no mask over a workspace file that it shows."""
        is_whole = self.process.returncode is None and os.path.isdir(self._scratch.path)
        return is_whole and not self._survey.shows(database) and self._survey.is_current()

    async def connect(self) -> "Transport":
        # This is slow to import, so it is done while the daemon starts, and off the loop.
        await asyncio.to_thread(import_module, ".._sync.websocket", __package__)
        from .._sync.websocket import dial

        ours, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(self._door, [b"."], [theirs.fileno()])
            return await dial("ws://sandbox/api", self._secret, sock=ours)
        except BaseException:
            ours.close()
            raise

    def without_fuse(self) -> tuple[str, str]:
        return failures.without_fuse()

    async def lend(self, loans: Sequence[Loan]) -> None:
        await self._loans.lend(loans)

    async def take_back(self, loans: Sequence[Loan]) -> None:
        await self._loans.take_back(loans)

    async def exit_report(self) -> str | None:
        if not self.log.reading.done():
            return None
        cause, fix = failures.explain(self._program, await self.process.wait(), self.log.lines)
        return self.log.after(cause) + (f"\nFix: {fix}" if fix else "")

    async def stop(self) -> None:
        self._door.close()
        # Left to exit, bubblewrap reaps the daemon. Killed, it leaves that to the host's init.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), _GRACE)
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                # Its death kills all in the sandbox. Process.kill would race asyncio to reap it.
                os.kill(self.process.pid, signal.SIGKILL)
        await asyncio.wait([self.log.reading], timeout=_EXIT_WAIT)
        await self.process.wait()
        self._group.remove()
        await asyncio.to_thread(self._remove_files)

    def _remove_files(self) -> None:
        if self._branch and self.process.returncode == 0 and os.path.lexists(self._kept):
            with contextlib.suppress(BackendError):
                Scratch().keep(self._kept, *self._branch)
        self._scratch.remove()

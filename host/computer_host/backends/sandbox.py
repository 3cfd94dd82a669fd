"""Runs commands in Linux namespaces on this machine, with bubblewrap."""

import asyncio
import contextlib
import os
import signal
import socket
import weakref
from collections.abc import Sequence
from importlib import import_module
from secrets import token_urlsafe
from typing import TYPE_CHECKING

from .._common.errors import BackendError
from .._common.options import one_of
from .._exec.daemon import Daemon, Site
from .._exec.limits import Limits, Processes, Size
from .._exec.spec import Spec
from .._network.access import Access, Network, Secrets
from ._sandbox import bubblewrap, enforcement, failures, furnish, installed, python
from ._sandbox.binds import Bind, Binds, parse_binds
from ._sandbox.cgroups import ControlGroup
from .daemon import DaemonBackend, Env, Mount
from .log_tail import LogTail
from .scratch import Scratch

if TYPE_CHECKING:
    from .._sync.link import Transport

_GRACE, _EXIT_WAIT = 1.0, 10.0

_launching = weakref.WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()


class SandboxBackend(DaemonBackend):
    """Commands see this machine's programs, read-only, and nothing of its users'.

    `binds` shows them more, read-only: a list of paths, or a mapping from a path on the host to
    one in the sandbox. `writable_binds` does the same for paths that they may change.

    `network` is True for the host's own, or a list of the hosts to allow. `memory`, `cpus` and
    `processes` limit all commands together, and `disk` what they keep outside /workspace.
    "auto" is a limit that is sized from the host, and None is none.
    """

    def __init__(
        self,
        *,
        id: str = "sandbox",
        mount: Mount = "auto",
        network: Network = False,
        secrets: Secrets = None,
        private_networks: Sequence[str] = (),
        binds: Binds = (),
        writable_binds: Binds = (),
        memory: Size = "auto",
        cpus: float | None = None,
        processes: Processes = "auto",
        disk: Size = None,
        keep_home: bool = False,
        env: Env = None,
        description: str | None = None,
    ) -> None:
        access = Access.parse(network, secrets, private_networks)
        usual = f"bash on Linux with the host's installed programs, {access}"
        self.mount = one_of(mount, "mount", Mount)
        self.network = network if isinstance(network, bool) else access.hosts
        self._shares_network = access.is_open
        self.is_offline = access.is_offline
        self._limits = Limits.parse(memory, cpus, processes, disk)
        self._binds = parse_binds(binds, writable=False) + parse_binds(
            writable_binds, writable=True
        )
        spec = Spec(
            "sandbox", {}, mount, keep_home, access, tuple(self._binds), limits=self._limits
        )
        super().__init__(id, description, usual, env, spec)

    async def _launch(self, site: Site) -> Daemon:
        # Starting a process blocks the loop, and a crowd's starts would add up to one long stall.
        async with _launching.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            return await self._start(site)

    async def _start(self, site: Site) -> Daemon:
        def prepare() -> tuple[python.Python, list[Bind], list[str]]:
            interpreter, system = python.find(), installed.binds(self._shares_network)
            furnish.for_daemon(root)
            arguments = bubblewrap.arguments(
                program,
                root,
                interpreter,
                system,
                self._binds,
                site.path,
                self._shares_network,
                self.mount,
                self.keep_home,
            )
            return interpreter, system, arguments

        program = bubblewrap.find()
        await asyncio.to_thread(python.cache_bytecode)
        scratch = await asyncio.to_thread(Scratch)
        root, secret = scratch.path, token_urlsafe(32)
        ours, theirs = socket.socketpair()
        group = None
        try:
            group = await asyncio.to_thread(ControlGroup, self._limits)
            limits = enforcement.daemon_settings(self._limits, group)
            interpreter, system, arguments = await asyncio.to_thread(prepare)
            variables = {f"COMPUTER_VAR_{k}": v for k, v in furnish.environment().items()} | {
                "PATH": bubblewrap.PATH,
                "LANG": "C.UTF-8",
                "RPC_CLIENT_SECRET": secret,
                "FUSE_MOUNT": self.mount,
                "COMPUTER_CACHE_DIR": bubblewrap.CACHE,
                "COMPUTER_HOME": furnish.HOME,
                "COMPUTER_SKELETON": furnish.SKELETON,
                "COMPUTER_SANDBOX_FD": str(theirs.fileno()),
            }
            process = await asyncio.create_subprocess_exec(
                *group.wrapper,
                *arguments,
                env=variables | limits,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the host, which then closes in order.
            )
        except BaseException as error:
            ours.close()
            scratch.remove()
            if group:
                group.remove()
            if isinstance(error, OSError):
                raise BackendError(f"could not start the sandbox: {error}") from error
            raise
        finally:
            theirs.close()
        sandbox = _Sandbox(program, process, ours, secret, scratch, group)
        try:
            await asyncio.to_thread(furnish.for_commands, root, interpreter, system)
        except BaseException as error:
            await sandbox.stop()
            if isinstance(error, OSError):
                raise BackendError(f"could not start the sandbox: {error}") from error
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
    ) -> None:
        self._group = group
        self.process, self.pid = process, process.pid
        self._program = program
        self._door = door
        self._door.setblocking(False)
        self._secret = secret
        self._scratch = scratch
        assert process.stderr
        self._log = LogTail(process.stderr)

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

    async def exit_report(self) -> str | None:
        if not self._log.reading.done():
            return None
        cause, fix = failures.explain(self._program, await self.process.wait(), self._log.lines)
        return self._log.after(cause) + (f"\nFix: {fix}" if fix else "")

    async def stop(self) -> None:
        self._door.close()
        # Left to exit, bubblewrap reaps the daemon. Killed, it leaves that to the host's init.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), _GRACE)
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                # Its death kills all in the sandbox. Process.kill would race asyncio to reap it.
                os.kill(self.process.pid, signal.SIGKILL)
        await asyncio.wait([self._log.reading], timeout=_EXIT_WAIT)
        await self.process.wait()
        self._group.remove()
        await asyncio.to_thread(self._scratch.remove)

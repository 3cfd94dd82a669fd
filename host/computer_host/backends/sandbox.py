"""Runs commands in Linux namespaces on this machine, with bubblewrap."""

import asyncio
import contextlib
import os
import secrets
import signal
import socket

from .._common.errors import BackendError
from .._store.store import Store
from .._sync.link import Transport
from .._sync.session import Daemon
from . import bubblewrap
from .bubblewrap import Binds
from .daemon import DaemonBackend, Env, Mount, check_mount
from .log_tail import LogTail
from .scratch import Scratch

_GRACE, _EXIT_WAIT = 1.0, 10.0


class SandboxBackend(DaemonBackend):
    """Commands see this machine's programs, read-only, and nothing of its users'.

    `binds` shows them more, read-only: a list of paths, or a mapping from a path on the host to
    one in the sandbox. `writable_binds` does the same for paths that they may change.
    """

    def __init__(
        self,
        *,
        id: str = "sandbox",
        mount: Mount = "auto",
        network: bool = False,
        binds: Binds = (),
        writable_binds: Binds = (),
        env: Env = None,
        description: str | None = None,
    ) -> None:
        reach = "with network access" if network else "with no network"
        description = description or f"bash on Linux with the host's installed programs, {reach}"
        super().__init__(id, description, env)
        self.mount = check_mount(mount)
        self.network = network
        self._binds = [
            *bubblewrap.parse_binds(binds, writable=False),
            *bubblewrap.parse_binds(writable_binds, writable=True),
        ]

    async def _launch(self, store: Store) -> Daemon:
        program = bubblewrap.find()
        await asyncio.to_thread(bubblewrap.cache_bytecode)
        scratch = await asyncio.to_thread(Scratch)
        secret = secrets.token_urlsafe(32)
        ours, theirs = socket.socketpair()
        try:
            arguments = bubblewrap.arguments(
                program, scratch.path, self._binds, store.path, self.network, self.mount
            )
            settings = {
                "RPC_CLIENT_SECRET": secret,
                "FUSE_MOUNT": self.mount,
                "COMPUTER_CACHE_DIR": bubblewrap.CACHE,
                "COMPUTER_SANDBOX_FD": str(theirs.fileno()),
            }
            process = await asyncio.create_subprocess_exec(
                *arguments,
                env=bubblewrap.environment() | settings,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the host, which then closes in order.
            )
        except BaseException as error:
            ours.close()
            scratch.remove()
            if isinstance(error, OSError):
                raise BackendError(f"could not start the sandbox: {error}") from error
            raise
        finally:
            theirs.close()
        return _Sandbox(process, ours, secret, scratch)


class _Sandbox(Daemon):
    """The daemon listens nowhere. Each connection is handed to it over an inherited socket."""

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        door: socket.socket,
        secret: str,
        scratch: Scratch,
    ) -> None:
        self.process = process
        self._door = door
        self._door.setblocking(False)
        self._secret = secret
        self._scratch = scratch
        assert process.stderr
        self._log = LogTail(process.stderr)

    async def connect(self) -> Transport:
        from .._sync.websocket import dial  # Imported while the daemon starts.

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
        return self._log.after(bubblewrap.explain_exit(await self.process.wait(), self._log.lines))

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
        await asyncio.to_thread(self._scratch.remove)

"""The host's tie to one daemon, over as many connections as it takes.

Theory of operation. A cut connection must cost a caller nothing but time, as the daemon runs on and
has its commands' work. So one task connects, serves the link until it fails, and connects again.
Callers never hold a link. They give `over_link` something that is safe to repeat on the next one.

A new link is not given to callers at once. The commands that we were following are picked up on it
first, so that nothing new overtakes what is sent again. If the daemon that answers is another
incarnation, those commands died with the last, and are lost.

The session ends, with `error`, when the daemon is known to be dead, breaks the protocol, or cannot
be reached for too long.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import HOME, ROOT, WORKSPACE

from .._common.errors import BackendError, ComputerError, LinkDownError, StoreError
from .._network.access import Access
from .._store import prompts
from .._store.publish import Cause
from .._store.store import LEASE_LIFETIME, Lease, Store
from .._sync.ledger import SupersededError
from .._sync.link import AboutCommand, Link
from .daemon import Daemon, Tuning
from .daemon_command import DaemonCommand
from .gateway import Gateway
from .spec import Spec

if TYPE_CHECKING:
    from .._network.proxy import Proxy

T = TypeVar("T")

log = logging.getLogger("computer_host")

# A daemon that outlives its host keeps its place in the history for this long.
_ABSENT_HOST_LIFETIME = 7 * 24 * 3600.0
_FIRST_DELAY, _LONGEST_DELAY = 0.02, 2.0
_STEADY = 1.0  # A link that ends sooner, having done nothing, counts as a failed try.


class _Tries:
    """One spell of trying to connect, with back-off."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._deadline = time.monotonic() + patience
        self._delay = _FIRST_DELAY

    @property
    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    async def failed(self, trouble: str) -> None:
        if self.time_left <= 0:
            raise BackendError(f"could not reach the daemon for {self._patience:g} s: {trouble}")
        await asyncio.sleep(self._delay * random.uniform(0.75, 1.25))
        self._delay = min(self._delay * 1.5, _LONGEST_DELAY)


class Session:
    def __init__(
        self,
        daemon: Daemon,
        store: Store,
        tuning: Tuning,
        spec: Spec,
    ) -> None:
        self.daemon = daemon
        self.welcome: m.Welcome | None = None
        self.error: ComputerError | None = None  # Why it ended.
        self.restarts = 0
        self.commands: dict[str, DaemonCommand] = {}
        self._store = store
        self._tuning = tuning
        self._spec = spec
        self.system = spec.system
        self._gateway = Gateway(store, self.commands, self._attach, self._send, self.cause_of)
        self._trust: m.Listen | None = None  # If there is no proxy to bring the authorities.
        self._link: Link | None = None
        self._lease: Lease | None = None
        self._changed = asyncio.Event()
        self._stopping = False
        self._did_work = False
        self._task = asyncio.create_task(self._run())

    async def link(self) -> Link:
        """The current link, waiting for one if need be. Raises once there will be no more."""
        while self._link is None:
            if self.error:
                raise self.error
            await self._changed.wait()
        return self._link

    async def over_link(self, work: Callable[[Link], Awaitable[T]]) -> T:
        """Do something that may safely be done again on the next link."""
        while True:
            link = await self.link()
            try:
                value = await work(link)
                self._did_work = True
                return value
            except LinkDownError:
                await self.outlive(link)

    async def outlive(self, link: Link | None) -> None:
        """Return once this link has ended."""
        while link and self._link is link:
            await self._changed.wait()

    async def follow(self, command: DaemonCommand, link: Link) -> None:
        """Start or attach to a command, and wait for the daemon's first answer."""
        if link is not self._link:
            raise LinkDownError("the connection closed")
        self.commands[command.id] = command
        try:
            await command.resume(link)
            await command.answered.wait()
        except asyncio.CancelledError:
            command.abandon()
            raise

    def hear(self, message: AboutCommand) -> None:
        if command := self.commands.get(message.id):
            self._did_work = True
            command.hear(message)
            if command.ended:
                del self.commands[command.id]

    def use_store(self, store: Store) -> None:
        """From the next link on."""
        self._store = store
        self._gateway.store = store

    async def permit(self, access: Access) -> None:
        """Let commands reach these hosts, and no others."""
        if proxy := self._gateway.proxy:
            proxy.adopt(access.policy())
        if proxy := proxy or await self._open_proxy(access):
            with contextlib.suppress(BackendError):  # The next daemon is told at its start.
                await self._send(proxy.listen())

    async def _open_proxy(self, access: Access) -> "Proxy | None":
        if access.has_proxy:
            self._gateway.proxy = await asyncio.to_thread(access.create_proxy)
        return self._gateway.proxy

    def accept(self, asked: m.Opened | m.Resolve) -> None:
        self._gateway.accept(asked)

    async def mark(self, prompt: m.Prompted) -> None:
        if (command := self.commands.get(prompt.id)) and command.is_agent:
            try:
                await self._store.write(lambda db: prompts.mark(db, prompt.text), durable=False)
            except StoreError as error:
                log.warning("could not mark an agent's prompt: %s", error)

    async def _send(self, message: m.Message) -> None:
        await self.over_link(lambda link: link.send(message))

    async def _attach(self, tunnel: DaemonCommand) -> None:
        await self.over_link(lambda link: self.follow(tunnel, link))

    def cause_of(self, command: str) -> Cause:
        if known := self.commands.get(command):
            return known.cause
        return Cause("background", "changes made between commands")

    async def shut_down(self, timeout: float) -> None:
        """Ask the daemon to stop its commands, flush and exit, and wait for it to."""
        self._stopping = True
        if self._link:
            with contextlib.suppress(LinkDownError):
                await self._link.send(m.Shutdown())
            await asyncio.wait([self._task], timeout=timeout)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._end(BackendError("the workspace was closed"))
        try:
            await self._gateway.close()
            await self.daemon.stop()
        finally:
            if lease := self._lease:
                if self.daemon.owned:
                    await self._store.release(lease)
                else:
                    with contextlib.suppress(StoreError):
                        await self._store.renew_leases()
                    self._store.leases.pop(lease.id, None)

    async def _run(self) -> None:
        try:
            # An image has authorities of its own, which the host may lack.
            is_hosts = self._spec.shares_loopback and not self.system
            if not await self._open_proxy(self._spec.access) and is_hosts:
                from .._network.trust import without_proxy

                self._trust = await asyncio.to_thread(without_proxy)
            tries = _Tries(self._tuning.start_timeout)
            while not self._stopping:
                link = await self._connect(tries)
                began, self._did_work = time.monotonic(), False
                await self._serve(link)
                if self._did_work or time.monotonic() - began >= _STEADY:
                    tries = _Tries(self._tuning.reconnect_timeout)
                elif not self._stopping:
                    await tries.failed("it keeps hanging up")
            raise BackendError("the daemon has stopped")
        except ProtocolError as error:
            self._end(BackendError(f"the daemon broke the protocol: {error}"))
        except ComputerError as error:
            self._end(error)
        except Exception as error:
            log.exception("sync failed")
            self._end(BackendError(f"sync failed: {error!r}"))

    async def _connect(self, tries: _Tries) -> Link:
        while True:
            try:
                async with asyncio.timeout(max(1.0, tries.time_left)):
                    return await self._greet()
            except (OSError, StoreError) as error:
                # A daemon that has served may hold unsaved work, so a full disk is waited out.
                if isinstance(error, StoreError) and not self.welcome:
                    raise
                trouble = str(error) or "no answer"
            if report := await self.daemon.exit_report():
                raise BackendError(report)
            await tries.failed(trouble)

    async def _greet(self) -> Link:
        transport = await self.daemon.connect()
        spec, frame_size = self._spec, self._tuning.frame_size
        kept = [WORKSPACE, HOME] if spec.keep_home else [WORKSPACE]
        folders = [ROOT] if spec.system else kept
        link = Link(transport, self._store, self, frame_size, folders, spec.unstored())
        lifetime = LEASE_LIFETIME if self.daemon.owned else _ABSENT_HOST_LIFETIME
        try:
            async with asyncio.timeout(self._tuning.stall_timeout):
                await link.greet(lifetime)
        except BaseException as error:
            await link.close(str(error) if isinstance(error, ProtocolError) else "")
            raise
        return link

    async def _serve(self, link: Link) -> None:
        refusal, resuming = "", None
        try:
            await self._adopt(link)
            resuming = asyncio.create_task(self._resume(link))
            await link.run(self._tuning.stall_timeout)
        except (LinkDownError, SupersededError) as error:
            log.info("the link to the daemon ended: %s", error)
        except StoreError as error:  # It may pass, and the daemon may hold unsaved work.
            log.warning("the link to the daemon ended: %s", error)
        except ProtocolError as error:
            refusal = str(error)
            raise
        finally:
            if resuming:
                resuming.cancel()
            self._set_link(None)
            await link.close(refusal)

    async def _adopt(self, link: Link) -> None:
        if self.welcome and self.welcome.incarnation != link.welcome.incarnation:
            self.restarts += 1
            self._lose_commands()
        old, self._lease, self.welcome = self._lease, link.lease, link.welcome
        self._store.leases[link.lease.id] = link.lease
        if old and old.id != link.lease.id:
            await self._store.release(old)

    async def _resume(self, link: Link) -> None:
        """Pick the commands up again, and only then open the link to new work."""
        with contextlib.suppress(LinkDownError):
            if listen := proxy.listen() if (proxy := self._gateway.proxy) else self._trust:
                await link.send(listen)
            # The changes that a command must see may have been lost along with its start.
            if not all(command.answered.is_set() for command in self.commands.values()):
                await link.catch_up()
            for command in list(self.commands.values()):
                await command.resume(link)
            self._set_link(link)

    def _set_link(self, link: Link | None) -> None:
        self._link = link
        self._changed.set()
        self._changed = asyncio.Event()

    def _end(self, error: ComputerError) -> None:
        if self.error is None:
            self.error = error
            self._lose_commands()
            self._set_link(None)

    def _lose_commands(self) -> None:
        for command in self.commands.values():
            command.end()
        self.commands.clear()

"""One guest's connection in the keeper: its questions, and the commands that are its own."""

import asyncio
import contextlib
import hmac
import logging
import signal
from functools import partial
from typing import TYPE_CHECKING, Protocol

from computer_protocol import messages as m

from ..._common.errors import BackendError, ComputerError
from ..._common.linux_numbers import SIGKILL
from ..._common.tasks import Tasks
from ..backend import Ending
from ..channel import Channel
from . import messages as k
from . import wire
from .relay import Relay
from .rendezvous import Address

if TYPE_CHECKING:
    from ..daemon_runner import DaemonRunner

log = logging.getLogger("computer_host")

_GRACE, _KILL_WAIT = 1.0, 10.0

_decode = wire.decoder(k.FromGuest)


class StoppedError(Exception):
    """The machine stopped before it came to a request, so the guest may make that elsewhere."""


class Host(Protocol):
    """The machine, as a visit uses it."""

    address: Address
    visits: set["Visit"]

    async def answer(self, visit: "Visit", question: k.Question) -> k.Answer: ...
    async def runner_for(self, visit: "Visit") -> "DaemonRunner": ...
    async def settle(self, command: Channel) -> Ending: ...
    async def leave(self, visit: "Visit") -> None: ...
    def hear(self, visit: "Visit", message: k.Advanced | k.Forwarding) -> None: ...


class Visit:
    """`caller` is set once it has joined."""

    def __init__(self, host: Host) -> None:
        self.caller: k.Caller | None = None
        self.is_traced = False
        self.hears_news = False
        self.wire = wire.Wire(_decode, self._receive)
        self.relays: dict[str, Relay] = {}
        self.watches: dict[str, Relay] = {}  # Of programs, which do not end with it.
        self.has_gone = False
        self._gone = asyncio.Event()
        self.tasks = Tasks()
        self._host = host
        self._is_greeted = False
        self._incarnation = ""

    async def end_commands(self) -> None:
        """As a daemon that stops would. What they have left in the background runs on."""
        for number, patience in (signal.SIGTERM.value, _GRACE), (SIGKILL, _KILL_WAIT):
            for relay in self.relays.values():
                is_gentle = relay.execution and not relay.is_tunnel
                relay.hear(m.Signal(relay.id, number if is_gentle else SIGKILL))
            await self.finish_commands(patience)
        for relay in self.relays.values():
            if relay.task:
                relay.task.cancel()

    async def finish_commands(self, patience: float) -> None:
        if tasks := [relay.task for relay in self.relays.values() if relay.task]:
            await asyncio.wait(tasks, timeout=patience)

    async def see_off(self, patience: float) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=patience)
        self.wire.post(k.Stopped())
        # If we hung up first, a guest that is still sending would lose what it has not read yet.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._gone.wait(), patience)
        self.wire.close()

    def _receive(self, message: k.FromGuest | None) -> None:
        match message:
            case None:
                for relay in self.relays.values():
                    relay.discard_output()
                self.has_gone = True
                for each in self.watches:
                    self._unwatch(each)
                self.tasks.spawn(self._depart())
            case m.Hello():
                self._greet(message)
            case _ if not self._is_greeted:
                pass
            case m.Input() | m.Credit() | m.Signal() | m.Resize():
                if found := self.relays.get(message.id) or self.watches.get(message.id):
                    found.hear(message)
            case k.Unwatch():
                self._unwatch(message.id)
            case k.Run() | m.Attach():
                start = message.start if isinstance(message, k.Run) else None
                exec_id = message.start.id if isinstance(message, k.Run) else message.id
                relay = self.relays[exec_id] = Relay(exec_id, self.wire, bool(start and start.port))
                relay.task = self.tasks.spawn(self._run(relay, message))
                relay.task.add_done_callback(partial(self._forget, relay))
            case k.Advanced() | k.Forwarding():
                self._host.hear(self, message)
            case _:
                self.tasks.spawn(self._answer(message))

    def _unwatch(self, watch_id: str) -> None:
        if (relay := self.watches.get(watch_id)) and relay.task:
            relay.task.cancel()

    def _greet(self, hello: m.Hello) -> None:
        # A container that was shown /tmp can reach the socket, but cannot read the workspace's id.
        if not hmac.compare_digest(
            hello.workspace.encode(), self._host.address.workspace_id.encode()
        ):
            self.wire.post(m.Refusal("this is another workspace's machine"))
        elif k.VERSION not in hello.versions:
            advice = "end the calls that use it, and run that release's `computer down`"
            self.wire.post(m.Refusal(f"another release of computerd runs this machine: {advice}"))
        else:
            self._is_greeted = True

    async def _answer(self, question: k.Question) -> None:
        try:
            if not isinstance(question, k.Step):
                self.wire.post(await self._host.answer(self, question))
                return
            if (relay := self.relays.get(question.command)) and relay.execution:
                await relay.execution.begin_step(question.summary)
            self.wire.post(k.Answer(question.id))
        except StoppedError:
            pass
        except Exception as error:
            self.wire.post(k.Answer(question.id, _failure(error)))

    async def _run(self, relay: Relay, opening: k.Run | m.Attach) -> None:
        try:
            runner = await self._host.runner_for(self)
            if isinstance(opening, k.Run):
                execution = await runner.run(opening.start, opening.summary, relay, opening.user)
            elif runner.session and relay.id in runner.session.commands:
                raise BackendError(f"another call is following the command {relay.id!r}")
            elif found := await runner.attach(relay.id, relay):
                execution = found
            else:
                self.wire.post(k.Ended(relay.id))
                return
            if self._incarnation != runner.incarnation:
                self._incarnation = runner.incarnation
                self.wire.post(k.Serving(runner.incarnation))
            settle = partial(self._host.settle, execution)
            await relay.serve(execution, execution.wait if relay.is_tunnel else settle)
        except StoppedError:
            pass
        except Exception as error:
            self.wire.post(k.Ended(relay.id, failure=_failure(error)))

    def _forget(self, relay: Relay, task: "asyncio.Task[None]") -> None:
        self.relays.pop(relay.id, None)
        if task.cancelled():
            self.wire.post(k.Ended(relay.id))

    async def _depart(self) -> None:
        try:
            await self._host.leave(self)
        except (ComputerError, OSError) as error:  # There is nobody left to raise it to.
            log.warning("%s", error)
        finally:
            self._host.visits.discard(self)
            self._gone.set()


def _failure(error: Exception) -> k.Failure:
    if isinstance(error, ComputerError | OSError | ValueError):
        return k.Failure.of(error)
    log.error("the machine's keeper failed", exc_info=error)
    return k.Failure.of(BackendError(f"the machine's keeper failed: {error!r}"))

"""The keeper's part: it shows the machine an agent's files, for as long as the agent runs."""

import contextlib
import fcntl
import os
import re

import msgspec
from msgspec.structs import replace

from computer_protocol import messages as m

from .._common.authors import new_step_id
from .._common.errors import BackendError, ComputerError
from .._exec.backend import Ending
from .._exec.daemon import Loan
from .._exec.machine.companion import Companion
from .._exec.output import OutputLog
from .._exec.request import with_defaults
from .._exec.system import in_system
from .description import described
from .preparation import Orders

# As it is usually sent, and as the kitty and xterm keyboard protocols send it.
_CTRL_Z = re.compile(rb"\x1a|\x1b\[(?:122(?::\d*)*;(?:5|69|133|197)(?::\d)?u|27;5;122~)")


class AgentCompanion(Companion):
    cuts_steps = True

    async def prepare(self, start: m.Start) -> m.Start:
        self._cleanup = cleanup = contextlib.AsyncExitStack()
        orders = msgspec.convert(self.settings, Orders)
        agent, state = described(orders.name), orders.state
        try:
            state.furnish(agent, orders.files, orders.seeds)
        except OSError as error:
            raise BackendError(f"cannot keep {agent.title}'s own files: {error}") from None
        cleanup.callback(state.mend_links, agent)
        own = [
            Loan(state.home, f"{agent.place}/home", writable=True),
            Loan(state.shared, f"{agent.place}/shared", writable=True),
        ]
        daemon = await self.program.runner.daemon()
        await daemon.lend([*orders.program, *own])
        cleanup.push_async_callback(daemon.take_back, [*orders.program, *own])
        if account := (await in_system(self.program.store, start, orders.user))[1].account:
            for loan in own:
                await self._hand_over(loan, account)
        tools = m.Agent(orders.title, [*agent.shells], [*agent.edits], [*agent.passive])
        argv = list(map(os.fsencode, orders.command))
        return with_defaults(replace(start, argv=argv, agent=tools), orders.env)

    def typed(self, keys: bytes) -> bytes:
        """An agent that suspends itself waits for `fg`, and it has no shell to type that in."""
        return _CTRL_Z.sub(b"", keys)

    async def finish(self, ending: Ending | None) -> list[str]:
        with contextlib.suppress(ComputerError, OSError):  # The machine may have gone first.
            await self._cleanup.aclose()
        return []

    async def _hand_over(self, loan: Loan, account: m.Account) -> None:
        """Root in a system is the host's user. Any other has the folder until the last is done."""
        lock = os.open(f"{loan.source}.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        self._cleanup.callback(os.close, lock)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)

        async def give_back() -> None:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await self._chown("0:0", loan)

        if account.user or os.stat(loan.source).st_uid != os.geteuid():
            await self._chown(f"{account.user}:{account.group}", loan)
            self._cleanup.push_async_callback(give_back)

    async def _chown(self, owner: str, loan: Loan) -> None:
        argv = [b"chown", b"-hR", owner.encode(), os.fsencode(loan.target)]
        start = m.Start(new_step_id(), argv, b"/", {}, False, None, 60.0, 0)
        if self.program.runner.is_alive:
            await (await self.program.runner.run(start, "chown", OutputLog(0), "0")).wait()

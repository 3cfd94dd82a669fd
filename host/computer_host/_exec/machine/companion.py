"""Code that stays beside one program in the keeper, for its whole life."""

from typing import TYPE_CHECKING, Any, Protocol

from computer_protocol import messages as m

from ..backend import Ending

if TYPE_CHECKING:
    from ..._store.store import Store
    from ..daemon_command import DaemonCommand
    from ..daemon_runner import DaemonRunner


class Accompanied(Protocol):
    """`command` is there once it has started."""

    name: str
    runner: "DaemonRunner"
    command: "DaemonCommand"

    @property
    def store(self) -> "Store": ...


class Companion:
    """A `Plan` names a subclass. If that `cuts_steps`, a typed line does not start one."""

    cuts_steps = False

    def __init__(self, program: Accompanied, settings: dict[str, Any]) -> None:
        self.program = program
        self.settings = settings

    async def prepare(self, start: m.Start) -> m.Start:
        """The machine is up. Raise BackendError to refuse."""
        return start

    def typed(self, keys: bytes) -> bytes:
        """What the program gets of them."""
        return keys

    async def accompany(self) -> None:
        """Runs from the program's start to its end. An error here does not stop the program."""

    async def finish(self, ending: Ending | None) -> list[str]:
        """Returns the program's `report`. With no `ending`, it never started."""
        return []

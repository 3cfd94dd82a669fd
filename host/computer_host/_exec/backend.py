"""What a workspace asks of a backend.

A Backend is only settings, so many workspaces may share one. Each asks it for a Runner, which
holds whatever is started for that workspace. A runner gets frozen settings, never the backend.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from computer_protocol import messages as m
from computer_protocol.tree import Revision

from .._common.options import typed
from .._common.results import Conflict, NetworkRequest, Skipped, Status
from .output import OutputLog

if TYPE_CHECKING:
    from .._store.store import Store
    from ..fs.filesystem import FileSystem


@dataclass(frozen=True)
class Request:
    """A checked command. `cwd` is as the caller spelled it, and `terminal` is (rows, columns)."""

    id: str
    command: str | tuple[str, ...]
    cwd: str | None
    env: dict[str, str]
    stdin: bool
    terminal: tuple[int, int] | None
    timeout: float | None
    input: Any
    summary: str
    background: bool = False
    user: str = ""


class Ending(Struct, frozen=True):
    """How a command ended. `unsaved` says why its writes are not stored, if they are not.

    The last two fields are filled in by `settle`, in whichever process has the store.
    """

    status: Status
    exit_code: int | None
    value: Any = None
    skipped: tuple[Skipped, ...] = ()
    unsaved: str = ""
    restarted: bool = False
    requests: tuple[NetworkRequest, ...] = ()
    revision_after: int | None = None
    conflicts: tuple[Conflict, ...] = ()


class Execution(ABC):
    """A command that has started, and that saw every revision up to `revision_before`."""

    revision_before: Revision

    @abstractmethod
    async def wait(self) -> Ending:
        """Return once it has ended, its output is logged and its writes are stored."""

    @abstractmethod
    async def write(self, data: bytes, last: bool) -> None: ...

    @abstractmethod
    async def signal(self, number: int) -> None: ...

    @abstractmethod
    async def resize(self, rows: int, columns: int) -> None: ...

    def abandon(self) -> None:  # noqa: B027
        """Nobody will wait for it."""

    async def begin_step(self, summary: str) -> None:  # noqa: B027
        """Log later changes as a new step. A command that needs no machine is always one step."""


class Runner(ABC):
    is_guest = False  # Its commands go to the branch's one machine.

    @abstractmethod
    async def ready(self) -> None:
        """Start whatever commands need, unless it is running."""

    @abstractmethod
    async def start(self, request: Request, output: OutputLog) -> Execution: ...

    @abstractmethod
    async def close(self) -> None:
        """Store what is unsaved, stop what this runner started, and end every `wait`."""

    async def attach(self, exec_id: str, output: OutputLog) -> Execution | None:
        """Pick up a command that outlived its caller, if this runner has it."""
        return None

    async def sync(self) -> tuple[Skipped, ...]:
        """Store every change made so far, and show every stored one. Starts nothing."""
        return ()

    async def activity(self) -> list[m.Running]:
        """What is running, with the files that it holds open. Starts nothing."""
        return []


class Backend(ABC):
    """The type of every backend. `description` tells a model what commands can do here.

    `has_machine` says that commands share a Linux machine, with processes that last, and ports.
    `is_offline` says that they are known to reach no network. What they make at the
    `ephemeral` paths is never stored.

    Only this package implements it. For a new place, start computerd there and use RemoteBackend.
    """

    has_machine = False
    is_offline = False
    ephemeral: tuple[str, ...] = ()
    _bind_targets: tuple[str, ...] = ()
    _is_shared = False  # It may be the branch's one machine.

    def __init__(self, *, id: str, description: str) -> None:
        if not typed(id, "id", str, "a string"):
            raise ValueError("a backend's id must not be empty")
        self.id = id
        self.description = typed(description, "description", str, "a string")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r})"

    def _for_branch(self) -> "Backend":
        """What a workspace gives to another branch that it opens."""
        return self

    @abstractmethod
    async def open_runner(self, store: "Store", fs: "FileSystem", may_join: bool) -> Runner:
        """A workspace calls this as it opens, and nothing starts yet.

        Of a workspace's backends, only the first that can do so `may_join` the branch's machine.
        """

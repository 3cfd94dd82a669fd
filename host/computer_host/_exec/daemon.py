"""What a backend that runs computerd gives to its runner."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from computer_protocol import limits

from .._common.errors import BackendError
from .spec import Spec

if TYPE_CHECKING:
    from .._sync.link import Transport


class Loan(NamedTuple):
    """A path of the host's that commands see for a time. `target` is in the folder LENT."""

    source: str
    target: str
    writable: bool


class Daemon(ABC):
    """A daemon that a backend has started (`owned`) or can reach."""

    owned = True
    pid: int | None = None  # Of the process on this machine that holds it, if there is one.

    @abstractmethod
    async def connect(self) -> "Transport":
        """Raise an OSError if trying again may help, and a BackendError if it cannot."""

    async def exit_report(self) -> str | None:
        """How it died, with its last log lines. None if it is, or may be, alive."""
        return None

    def without_fuse(self) -> tuple[str, str]:
        """Why it fell back to the shim, and the fix."""
        return "its container may not mount FUSE", "`--mount fuse` gives it that right"

    async def lend(self, loans: Sequence[Loan]) -> None:
        """Each lasts until it has been taken back as often as it was lent."""
        raise BackendError("only the sandbox backend can be shown this machine's files")

    async def take_back(self, loans: Sequence[Loan]) -> None:  # noqa: B027
        """A process that has one of the files open keeps it."""

    async def stop(self) -> None:  # noqa: B027
        """Remove it if it is owned, and let go of it either way."""


class Tuning(Struct, frozen=True):
    """How long to try to connect at first and after a cut, and to bear a silent link."""

    start_timeout: float = 60.0
    reconnect_timeout: float = 30.0
    stall_timeout: float = 20.0
    frame_size: int = limits.DEFAULT_FRAME_SIZE


class Site(Protocol):
    """The workspace file, and the branch of it, that a daemon is started for."""

    @property
    def path(self) -> str: ...
    @property
    def workspace_id(self) -> str: ...


class DaemonSettings(Struct, frozen=True):
    id: str
    launch: Callable[[Spec, Site], Awaitable[Daemon]]
    spec: Spec
    tuning: Tuning

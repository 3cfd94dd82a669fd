"""What a way of showing the tree must provide. There are two: FUSE and the shim."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .replica.replica import Replica

if TYPE_CHECKING:
    from .replica.sync import Sync


class Projection(ABC):
    """The sync loop makes every async call but `serve` and `shown`, and one at a time."""

    name: str
    replica: Replica[Any]
    # Whether `apply` is instant, so that updates need not wait for the sync loop.
    instant: bool
    # Paths that differ from the host's and cannot be put right, each with the reason.
    skipped: dict[bytes, str]
    # Descriptors that a starting command must close at once, and processes that are not commands.
    private_fds: tuple[int, ...] = ()
    helper_pids: tuple[int, ...] = ()

    @property
    def torn(self) -> bool:
        """Whether the last capture must not be committed: the disk was never in that state."""
        return False

    @property
    def unstored(self) -> bool:
        """Whether the last capture met a local change that it could not take."""
        return False

    @abstractmethod
    async def serve(self, sync: "Sync") -> None:
        """Do the projection's background work. Returns only if it can no longer show the tree."""

    @abstractmethod
    def is_captured(self) -> bool:
        """Whether every local change is already in the replica's journal."""

    @abstractmethod
    async def capture(self, thorough: bool) -> bool:
        """Bring local changes into the journal. Returns False if more should follow at once."""

    @abstractmethod
    async def change(self, work: Callable[[], None]) -> None:
        """Run `work`, which applies the host's changes through the replica's surface."""

    @abstractmethod
    async def shown(self) -> None:
        """Wait until commands can see all that has been applied."""

    def prepare_to_stop(self) -> None:  # noqa: B027
        """The next capture is the last."""

    @abstractmethod
    def close(self) -> None: ...

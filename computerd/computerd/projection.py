"""What a way of showing the tree must provide. There are two: FUSE and the shim."""

from abc import abstractmethod

from .replica.sync import Sync, WorkingTree
from .writers import Writers


class Projection(WorkingTree):
    name: str
    sync: Sync
    writers: Writers
    # Descriptors that a starting command must close at once, and processes that are not commands.
    private_fds: tuple[int, ...] = ()
    helper_pids: tuple[int, ...] = ()

    @abstractmethod
    async def serve(self) -> None:
        """Do the projection's background work. Returns only if it can no longer show the tree."""

    @abstractmethod
    def close(self) -> None: ...

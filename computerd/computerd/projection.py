"""What a way of showing the tree must provide. There are two: FUSE and the shim."""

from abc import ABC, abstractmethod

from computer_protocol.tree import NodeId

from .replica.sync import Sync, WorkingTree
from .writers import Writers


class Projection(WorkingTree, ABC):
    name: str
    sync: Sync
    writers: Writers
    paths: dict[NodeId, bytes]  # Where each folder that is shown really is, as /proc would say.
    # Descriptors that a starting command must close at once, and processes that are not commands.
    private_fds: tuple[int, ...] = ()
    helper_pids: tuple[int, ...] = ()

    @abstractmethod
    async def serve(self) -> None:
        """Do the projection's background work. Returns only if it can no longer show the tree."""

    @abstractmethod
    async def show(self, folder: NodeId, path: str) -> str:
        """Show one more folder, at `path` if that can be done. Returns where it is."""

    @abstractmethod
    async def hide(self, folder: NodeId, path: str) -> None:
        """Undo `show`, for a folder with nothing unsaved. Files may be left at `path`."""

    @abstractmethod
    def ephemeral_use(self) -> tuple[int, list[str]]:
        """What ephemeral files take on the disk: so many bytes, and all in these real folders."""

    async def leave(self) -> None:
        """Put aside what the next sandbox can use. All is stored, and only `close` may follow."""

    @abstractmethod
    def close(self) -> None: ...

"""The tree and the kept home together, which is how commands and hosts wait for them."""

from collections.abc import Mapping

from computer_protocol import codec, limits
from computer_protocol import messages as m

from .home import Home
from .replica.sync import Sync
from .writers import Writer


class Replicas:
    def __init__(self, tree: Sync, home: Home) -> None:
        self.tree = tree
        self.home = home

    async def prepare(self, env: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Show every update that has arrived, and return the environment for a command."""
        await self.home.prepare(prepared := dict(env))
        await self.tree.visible()
        await self.tree.make_way()
        return prepared

    async def barrier(self) -> m.Outcome:
        """Return once all that was changed before this call is stored, or cannot be."""
        outcome = await self.tree.barrier()
        if (home := await self.home.barrier()) is None:
            return outcome
        if peer := self.tree.uplink.peer:  # Or an idle home's lease would hold all history back.
            peer.send(m.Home(codec.encode(m.Synced(0, m.Outcome(home.floor, [], "")))))
        skipped = [m.Skipped((b"/" + s.path)[: limits.MAX_TEXT], s.reason) for s in home.skipped]
        skipped = (outcome.skipped + skipped)[: limits.MAX_SKIPPED]
        return m.Outcome(outcome.floor, skipped, outcome.error or home.error)

    async def open_files(self) -> list[tuple[Writer, int]]:
        return await self.tree.open_files() + await self.home.open_files()

    async def find_unsaved(self) -> bool:
        return await self.tree.find_unsaved() or await self.home.find_unsaved()

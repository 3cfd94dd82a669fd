"""Keeps the replica's memory in step with what is in use, and not with all that was ever seen.

Past a limit, the kernel is asked to forget the directories that were loaded first, and they are
then unloaded. One that is open, unsaved, or holds anything which only this container knows, stays.
shelves.py does the like for ephemeral files.
"""

import trio

from ..peer import Bell
from ..processes import working_directories
from ..replica.replica import Replica
from ..threads import run_in_thread
from .inodes import Inode, Inodes

_NODES_PER_CACHE_MIB = 100
_FEWEST_NODES = 2000
_POLL_EVERY = 0.1


class Trimmer:
    def __init__(self, replica: Replica[Inode], inodes: Inodes, cache_mib: int) -> None:
        self._most = max(_FEWEST_NODES, cache_mib * _NODES_PER_CACHE_MIB)
        self._replica = replica
        self._tree = replica.tree
        self._inodes = inodes

    async def run(self, changed: Bell) -> None:
        tree, limit = self._tree, self._most
        while True:
            await changed.until(lambda most=limit: len(tree.nodes) > most)  # type: ignore[misc]
            # Invalidating a name on the way to a process's directory would break its getcwd.
            paths = await run_in_thread(working_directories)
            occupied = {name for path in paths for name in path.split(b"/")}
            chosen = self._choose(len(tree.nodes) - self._most * 3 // 4, occupied)
            for directory in chosen:
                if directory.lookups:
                    parent, name = directory.places[0]
                    self._inodes.stale_entries.append((parent.ino, name))
            changed.ring()
            while self._inodes.stale_entries:
                await trio.sleep(_POLL_EVERY)
            for _ in range(5):  # The kernel lets go in its own time.
                await trio.sleep(_POLL_EVERY)
                chosen = [directory for directory in chosen if not self._unload(directory)]
            self._replica.sweep()
            limit = max(self._most, len(tree.nodes) + self._most // 4)

    def _choose(self, count: int, occupied: set[bytes]) -> list[Inode]:
        chosen, spared = [], set(self._tree.near_ephemeral(*self._tree.tops.values()))
        for node in self._tree.nodes.values():
            if node.children and node.places and self._is_idle(node):
                if node.places[0][1] in occupied or node in spared:
                    continue
                chosen.append(node)
                if (count := count - len(node.children)) <= 0:
                    break
        return chosen

    def _is_idle(self, directory: Inode) -> bool:
        flags = self._tree.flags
        return not flags(directory) and not any(
            node.has_local_state() or node.children or node.opens or flags(node)
            for node in directory.children.values()
        )

    def _unload(self, directory: Inode) -> bool:
        """Returns whether there is nothing more to try."""
        # Once unloaded, we hear no more of the directory, and could not correct what the kernel has
        # cached. So we wait until it has forgotten the directory, and every file in it.
        if directory.lookups or any(node.lookups for node in directory.children.values()):
            return False
        if directory.loaded and self._is_idle(directory) and not self._replica.backlog:
            self._replica.unload(directory)
        return True

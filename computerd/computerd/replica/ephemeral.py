"""Says which paths are ephemeral: ordinary to commands, and never stored.

The rule is that of a `.gitignore`. What a command creates at or under such a path, or moves or
links there, stays in the machine. What the host has stored there is shown and synced as usual,
until a command removes, renames or replaces it. So commands see everything that is stored.

The rule goes by path, so a command that renames a directory above one moves its files out, and they
are stored. If the host moves or removes that directory, they are discarded instead: an undo or a
pull should not end with a gigabyte of build output in history.

Under FUSE these files are nodes with no id, as FIFOs are (fuse/border.py). On the shim they are on
the disk, and the tree has no nodes for them.
"""

import posixpath
from collections.abc import Iterable


class Ephemeral:
    """Paths are absolute."""

    def __init__(self, paths: Iterable[bytes] = ()) -> None:
        self.paths = frozenset(paths)
        self.parents = frozenset(map(posixpath.dirname, self.paths))
        self._prefixes = tuple(path + b"/" for path in self.paths)
        self._above = {b"/"} if self.paths else set()
        for path in self.paths:
            while (path := posixpath.dirname(path)).strip(b"/"):
                self._above.add(path)

    def __bool__(self) -> bool:
        return bool(self.paths)

    def covers(self, path: bytes) -> bool:
        return (path + b"/").startswith(self._prefixes)

    def meets(self, path: bytes) -> bool:
        """Whether this path, or any under it, is covered."""
        return path in self._above or self.covers(path)

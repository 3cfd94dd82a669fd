"""Puts files into a root, where every link is followed as a program inside it would."""

import errno
import os
from typing import Final

from computer_protocol import limits
from computer_protocol.tree import FIXED, NO_NODE, ROOT, Kind, Node, NodeId, Place, clamp_time

from .._common.results import Skipped
from .._files.operations import DIRECTORY_MODE, remove_tree
from .._files.paths import fail, joined, resolve, shown
from .._store.edit import Edit
from .._transfer.common import Names
from .._transfer.upload import Arrival

WHITEOUT: Final = b".wh."
_OPAQUE: Final = b".wh..wh..opq"


class Placer:
    """Merges files into what is there, as COPY does. Missing directories get `owner`."""

    def __init__(self, edit: Edit, owner: tuple[int, int] = (0, 0)) -> None:
        edit.confined = False
        self._edit, self._owner = edit, owner
        self._directories: dict[Names, NodeId] = {(): ROOT}

    def place(self, arrival: Arrival, content: bytes, size: int) -> None:
        edit, names = self._edit, arrival.names
        mtime_ns = clamp_time(arrival.mtime_ns)
        node = Node(
            NO_NODE,
            arrival.kind,
            arrival.mode,
            mtime_ns,
            size,
            content,
            0,
            arrival.owner,
            arrival.group,
        )
        place = self.directory(names[:-1], mtime_ns), names[-1]
        twin = self._twin(arrival) if arrival.same_as is not None else None
        old = edit.node(edit.child(*place))
        if old and old.kind is node.kind is Kind.DIRECTORY:
            edit.assign(old.id, node)
        elif not (old and twin and old.id == twin.id):
            if old and not self._make_way(place, old, arrival):
                return
            edit.link(*place, twin.id if twin else edit.copy(node))
        if twin:  # The last header for a file has the say, whichever name it comes under.
            mode = twin.mode if twin.kind is Kind.SYMLINK else node.mode
            edit.update(twin.id, mode=mode, mtime_ns=mtime_ns, owner=node.owner, group=node.group)
        self._note(place)

    def directory(self, names: Names, mtime_ns: int) -> NodeId:
        """The id of the directory that a path leads to, which is made if need be."""
        if directory := self._directories.get(names):
            return directory
        edit = self._edit
        found = resolve(edit, joined(names) + b"/")
        directory = ROOT
        for name in found.names:
            self._note(place := (directory, name))
            if not (directory := edit.child(*place)):
                new = Node(
                    NO_NODE, Kind.DIRECTORY, DIRECTORY_MODE, mtime_ns, 0, b"", 0, *self._owner
                )
                edit.link(*place, directory := edit.copy(new))
        self._directories[names] = directory
        return directory

    def _make_way(self, place: Place, old: Node, arrival: Arrival) -> bool:
        """Returns whether the arrival is to have the name."""
        if old.kind is Kind.DIRECTORY:
            raise fail(errno.EISDIR, shown(arrival.names))
        if arrival.kind is Kind.DIRECTORY:  # A link to one will do, as /bin is in Debian.
            self.directory(arrival.names, clamp_time(arrival.mtime_ns))
            return False
        self._remove(place, old)
        return True

    def _note(self, place: Place) -> None:
        """A name has been put, or is on the way to one."""

    def _remove(self, place: Place, old: Node) -> None:
        remove_tree(self._edit, *place)
        if old.kind is not Kind.FILE:
            self._directories = {(): ROOT}

    def _twin(self, arrival: Arrival) -> Node:
        target = joined(arrival.same_as or ()) or b"/"
        node = resolve(self._edit, target, follow=False).node
        if node is None or node.kind is Kind.DIRECTORY:
            problem = f"It is a hard link to {os.fsdecode(target)!r}, where there is no file"
            raise fail(errno.ENOENT, shown(arrival.names), problem)
        if node.links >= limits.MAX_LINKS:
            raise fail(errno.EMLINK, shown(arrival.names))
        return node


class LayerPlacer(Placer):
    """Lays one layer over those before it. Whatever it has replaces what had the name.

    A whiteout, `.wh.NAME`, hides that name, and `.wh..wh..opq` all that a directory holds. Both
    hide only what earlier layers put there, wherever they come in the archive.
    """

    def __init__(self, edit: Edit, skipped: list[Skipped]) -> None:
        super().__init__(edit)
        self._skipped = skipped
        self._own: set[Place] = set()

    def place(self, arrival: Arrival, content: bytes, size: int) -> None:
        *above, name = arrival.names
        if not name.startswith(WHITEOUT):
            super().place(arrival, content, size)
            return
        try:
            parent = self.directory(tuple(above), clamp_time(arrival.mtime_ns))
        except NotADirectoryError:  # A file has replaced the directory, and so hidden it all.
            return
        names = self._edit.children(parent) if name == _OPAQUE else [name.removeprefix(WHITEOUT)]
        self._hide([(parent, each) for each in names])

    def _hide(self, places: list[Place]) -> None:
        for place in places:
            if not (node := self._edit.node(self._edit.child(*place))):
                continue
            if place not in self._own and node.id not in FIXED:
                self._remove(place, node)
            elif node.kind is Kind.DIRECTORY:
                places += [(node.id, name) for name in self._edit.children(node.id)]

    def _make_way(self, place: Place, old: Node, arrival: Arrival) -> bool:
        if old.id in FIXED:
            self._skipped.append(Skipped(shown(arrival.names), "it is always a directory here"))
            return False
        self._remove(place, old)
        return True

    def _note(self, place: Place) -> None:
        self._own.add(place)

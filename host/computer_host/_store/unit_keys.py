"""Tells whether two names are in one unit, by the rule in `computer_protocol.units`."""

from typing import NamedTuple, TypeAlias

from computer_protocol import units
from computer_protocol.tree import ROOTS, Place

from .edit import Base

UnitKey: TypeAlias = Place  # A main file's place, or a folder's id with an empty name.


class _Inside(NamedTuple):
    folder: int
    kind: units.FolderKind
    path: bytes  # From the folder, with a last slash unless it is empty.


class UnitKeys:
    """A file that is in no unit has a key of its own."""

    def __init__(self, tree: Base) -> None:
        self._tree = tree
        self._directories: dict[int, _Inside | None] = dict.fromkeys(ROOTS)

    def of(self, place: Place) -> UnitKey:
        parent, name = place
        inside = self._inside(parent)
        if inside and not inside.kind.apart.fullmatch(inside.path + name):
            return inside.folder, b""
        return parent, units.main_of(name)

    def _inside(self, directory: int) -> _Inside | None:
        missing = []
        while directory not in self._directories:
            parent, name = self._tree.places(directory)[0]
            missing.append((directory, name))
            directory = parent
        found = self._directories[directory]
        for directory, name in reversed(missing):
            if found:
                found = found._replace(path=found.path + name + b"/")
            elif kind := self._kind_of(directory, name):
                found = _Inside(directory, kind, b"")
            self._directories[directory] = found
        return found

    def _kind_of(self, directory: int, name: bytes) -> units.FolderKind | None:
        return units.folder_kind(name, lambda entry: bool(self._tree.child(directory, entry)))

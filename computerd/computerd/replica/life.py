"""The states of a node in a replica, and every way in which it moves between them.

A file can outlive its name, as a program may hold it open. What a write to it should then do
depends on who took the name away, and why. Its state says that. Only `Tree` changes it.
"""

from enum import StrEnum, auto
from typing import Final


class Life(StrEnum):
    NAMED = auto()
    # Unlinked here, so writes concern nobody else. Or, if it still counts links, the host has it
    # in a directory that this replica does not hold, and writes are committed as usual.
    NAMELESS = auto()
    REMOVED = auto()  # By the host. A write brings it back.
    REVIVED = auto()  # The host has named it again, and its new link count is yet to be applied.
    STRAY = auto()  # A version that the host replaced. A write to it is kept as a conflict.
    # The host never hears of it: a FIFO, an ephemeral file, or what came and went between commits.
    LOCAL = auto()
    ORPHANED = auto()  # Removed, in a history that is now lost. Like LOCAL, it has id 0.


class Event(StrEnum):
    LINKED = auto()  # It had no name here, and got one.
    UNLINKED = auto()  # It lost its last name here.
    HOST_REMOVED = auto()
    HOST_RESTORED = auto()
    SUPERSEDED = auto()  # Its name now stands for other content, or belongs to another history.
    ID_DROPPED = auto()
    ID_GIVEN = auto()


# An event that is not listed for a state leaves the node in that state.
TRANSITIONS: Final = {
    (Life.NAMED, Event.UNLINKED): Life.NAMELESS,
    (Life.NAMED, Event.SUPERSEDED): Life.STRAY,
    (Life.NAMED, Event.ID_DROPPED): Life.LOCAL,
    (Life.NAMELESS, Event.LINKED): Life.NAMED,
    (Life.NAMELESS, Event.HOST_REMOVED): Life.REMOVED,
    (Life.NAMELESS, Event.SUPERSEDED): Life.STRAY,
    (Life.NAMELESS, Event.ID_DROPPED): Life.LOCAL,
    (Life.REMOVED, Event.LINKED): Life.REVIVED,
    (Life.REMOVED, Event.HOST_RESTORED): Life.NAMELESS,
    (Life.REMOVED, Event.SUPERSEDED): Life.STRAY,
    (Life.REMOVED, Event.ID_DROPPED): Life.ORPHANED,
    (Life.REVIVED, Event.UNLINKED): Life.REMOVED,
    (Life.REVIVED, Event.HOST_RESTORED): Life.NAMED,
    (Life.LOCAL, Event.SUPERSEDED): Life.STRAY,
    (Life.LOCAL, Event.ID_GIVEN): Life.NAMED,
}

# The host took the node from under its name, so a path that still leads to it is out of date.
STALE: Final = frozenset({Life.REMOVED, Life.REVIVED, Life.STRAY, Life.ORPHANED})

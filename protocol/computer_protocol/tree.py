"""The tree: nodes keyed by id, and entries that name them.

- An entry is (parent id, name) -> node id. Nothing is keyed by path.
- A directory has exactly one entry, and the root has none.
- Ids are never reused.
- `/`, `/workspace`, `/home` and `/home/agent` are in every tree, and always have the same ids.
  Nobody can remove, rename or replace them.
"""

from enum import IntEnum
from typing import Annotated, Final, NewType, TypeAlias

from msgspec import Meta, Struct

from . import limits
from .errors import ProtocolError

NodeId = NewType("NodeId", int)
Revision = NewType("Revision", int)  # One numbered state of the tree.

NO_NODE: Final = NodeId(0)
WORKSPACE: Final = NodeId(1)
# These three are the last ids that are the host's.
HOME: Final = NodeId((1 << 36) - 1)  # /home/agent
ROOT: Final = NodeId(HOME - 1)
HOMES: Final = NodeId(HOME - 2)  # /home
FIXED_PLACES: Final = {
    WORKSPACE: (ROOT, b"workspace"),
    HOMES: (ROOT, b"home"),
    HOME: (HOMES, b"agent"),
}
FIXED: Final = frozenset({ROOT, *FIXED_PLACES})

_IN_RANGE: Final = Meta(ge=0, le=limits.MAX_ID)
Id: TypeAlias = Annotated[NodeId, _IN_RANGE]
RevisionNumber: TypeAlias = Annotated[Revision, _IN_RANGE]
Count: TypeAlias = Annotated[int, _IN_RANGE]
Mode: TypeAlias = Annotated[int, Meta(ge=0, le=0o7777)]
# A user or a group. 0 is the one that commands run as by default, whatever its id in a sandbox.
Owner: TypeAlias = Annotated[int, Meta(ge=0, le=0xFFFF_FFFF)]
Time: TypeAlias = Annotated[int, Meta(ge=limits.MIN_TIME_NS, le=limits.MAX_TIME_NS)]
Place: TypeAlias = tuple[NodeId, bytes]


class Kind(IntEnum):
    FILE = 1
    DIRECTORY = 2
    SYMLINK = 3


class Record(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """An immutable value that travels as a msgpack array, with its fields in order."""


class Node(Record, frozen=True):
    """`content` is a file's extents or a link's target. `links` counts as `st_nlink` does."""

    id: Id
    kind: Kind
    mode: Mode
    mtime_ns: Time
    size: Count
    content: bytes
    links: Count
    owner: Owner = 0
    group: Owner = 0


class Entry(Record, frozen=True):
    parent: Id
    name: bytes
    node: Id

    def __post_init__(self) -> None:
        check_name(self.name)


# Bits of NodeChange.changed.
NEW: Final = 1
MODE: Final = 2
MTIME: Final = 4
CONTENT: Final = 8
STRAY: Final = 16
OWNER: Final = 32  # The owner, the group, or both.


class NodeChange(Record, frozen=True):
    """A node as a replica now has it, and which parts of that it changed.

    `base` is the digest of the content that the replica started from, and `content` is empty
    unless it changed. A STRAY change was written to a version that the host had already
    replaced: it is kept as a conflict, and its `base` is a token that names that conflict.
    """

    id: Id
    kind: Kind
    changed: Annotated[int, Meta(ge=0, le=63)]
    base: Annotated[bytes, Meta(max_length=16)]
    mode: Mode
    mtime_ns: Time
    content: bytes
    links: Count
    owner: Owner = 0
    group: Owner = 0


class EntryChange(Record, frozen=True):
    """A name that held `old` and now holds `new`. Leaving one name for another is a move."""

    parent: Id
    name: bytes
    old: Id
    new: Id

    def __post_init__(self) -> None:
        check_name(self.name)


def check_name(name: bytes) -> None:
    # 47 is "/". Testing for an int is several times faster than testing for a substring.
    if not 0 < len(name) <= limits.MAX_NAME or 47 in name or 0 in name or name in (b".", b".."):
        raise ProtocolError(f"{name[:300]!r} is not a valid file name")


def check_link_target(target: bytes) -> None:
    if not 0 < len(target) <= limits.MAX_LINK_TARGET or 0 in target:
        raise ProtocolError(f"{target[:300]!r} is not a valid link target")


def clamp_time(time_ns: int) -> int:
    return max(limits.MIN_TIME_NS, min(time_ns, limits.MAX_TIME_NS))

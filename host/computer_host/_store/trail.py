"""The nodes that commands last read, in order. Branches share ids, and so share this too."""

import struct

from computer_protocol import limits
from computer_protocol.tree import NodeId

from . import meta
from .transaction import Transaction


def read(db: Transaction) -> list[NodeId]:
    """It is only a hint, so whatever is damaged in it is left out."""
    packed = meta.get(db, "trail")
    count = min(len(packed) // 8, limits.MAX_TRAIL) if isinstance(packed, bytes) else 0
    return [each for each in struct.unpack_from(f">{count}q", packed if count else b"") if each > 0]


def write(db: Transaction, nodes: list[NodeId]) -> None:
    meta.put(db, "trail", struct.pack(f">{len(nodes)}q", *nodes))

"""Feeds the three-way merge from the store."""

from collections.abc import Iterator

from computer_protocol import content, limits
from computer_protocol.chunking import Chunk, compress, cut, expand, hash_of
from computer_protocol.tree import Node

from .._merge.inputs import Contents
from .._store import chunks
from .._store.view import Transaction


class StoredContents(Contents):
    """The chunks of merged files wait in `added` for the edit that uses them to be published."""

    def __init__(self, db: Transaction) -> None:
        self._db = db
        self.added: dict[bytes, Chunk] = {}

    def blocks(self, node: Node) -> Iterator[bytes]:
        for chunk_hash, length in content.extents(node.content):
            if chunk_hash == content.HOLE:
                for start in range(0, length, limits.MIB):
                    yield bytes(min(limits.MIB, length - start))
            elif chunk := self.added.get(chunk_hash):
                yield expand(chunk)
            else:
                yield chunks.read(self._db, chunk_hash)

    def add(self, data: bytes) -> bytes:
        new = [compress(piece, hash_of(piece)) for piece in cut([data]) if isinstance(piece, bytes)]
        self.added.update((chunk.hash, chunk) for chunk in new)
        return content.pack((chunk.hash, chunk.size) for chunk in new)

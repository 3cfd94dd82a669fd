"""Unpacks an image. Its content is staged in the store, and its names make a tree in memory.

So the workspace's own tree is not touched until the last layer has proved sound.
"""

import asyncio
import os
import posixpath
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import IO, Final, cast

from computer_protocol import limits
from computer_protocol.chunking import Chunk, compress
from computer_protocol.tree import FIXED, FIXED_PLACES, NO_NODE, Kind, Node, NodeId, Place

from .._common.results import Skipped
from .._files.ingest import StagedChunks, check_size
from .._files.operations import DIRECTORY_MODE, check_target
from .._files.paths import shown
from .._store.edit import Edit
from .._store.view import EntryVersion
from .._transfer.common import SPECIAL_FILE, Names, worker
from .._transfer.tar_reader import TarReader
from .._transfer.upload import Arrival, in_batches
from .description import SystemImageError
from .image import MOST_FILES, Image, Layer, check_bytes, check_digest
from .placing import WHITEOUT, LayerPlacer
from .results import SystemProgress, SystemProgressHandler, report
from .streams import Stream

_LARGEST_ID: Final = 0xFFFF_FFFF
# Some builders leave out the end of a layer's last block, and the two empty ones after it.
_MISSING_END: Final = 3 * tarfile.BLOCKSIZE


class RootReader(TarReader):
    """Reads an archive whose top is a root, so a name may start with a slash."""

    formats = "plain, gzip, zstd, bzip2 or xz"

    def arrivals(self, stream: Stream, skipped: list[Skipped]) -> Iterator[Arrival]:
        special: set[Names] = set()
        for tar, member, names in self.members(cast("IO[bytes]", stream), "r:"):
            if not (0 <= member.uid <= _LARGEST_ID and 0 <= member.gid <= _LARGEST_ID):
                raise self.refusal(f"{member.name!r} has an owner or a group that cannot be")
            if member.size < 0:
                raise self.refusal(f"it is damaged: {member.name!r} has a negative size")
            check_size(member.size, member.name)
            if member.issym():
                check_target(os.fsencode(member.linkname), member.name)
            if (arrival := self.arrival(tar, member, names)) and arrival.same_as not in special:
                special.discard(names)
                yield arrival
                continue
            special.add(names)
            if names[0] != b"dev" and len(skipped) < limits.MAX_SKIPPED:
                skipped.append(Skipped(shown(names), SPECIAL_FILE))
            yield from self._in_place_of_special(names)

    def _in_place_of_special(self, names: Names) -> Iterator[Arrival]:
        return iter(())

    def names(self, path: str) -> Names:
        path = path.lstrip("/")
        return super().names(posixpath.normpath(path) if ".." in path else path)

    def refusal(self, reason: str) -> Exception:
        return SystemImageError(reason.replace("the destination", "the root"))


class _LayerReader(RootReader):
    def _in_place_of_special(self, names: Names) -> Iterator[Arrival]:
        """It is not stored, but still replaces what a lower layer had there."""
        yield Arrival((*names[:-1], WHITEOUT + names[-1]), Kind.FILE, 0, 0)


@dataclass(frozen=True)
class Unpacked:
    tree: Edit
    digest: str
    skipped: list[Skipped]


async def unpack(
    image: Image, staging: StagedChunks, progress: SystemProgressHandler | None
) -> Unpacked:
    unpacker = _Unpacker(image)
    batches, total = unpacker.batches(), sum(each.size for each in image.layers)
    async with worker(batches.close) as start:
        coming = start(next, batches, None)
        while (chunks := await coming) is not None:
            coming = start(next, batches, None)
            if chunks:
                await staging.store(await asyncio.to_thread(_compressed, chunks))
            await report(progress, SystemProgress("unpack", image.name, unpacker.read, total))
    return Unpacked(unpacker.tree, image.digest or unpacker.last_digest, unpacker.skipped)


def _plain(data: bytes, chunk_hash: bytes) -> Chunk:
    """Compressing takes as long as reading the archive does, so it is left to another thread."""
    return Chunk(chunk_hash, len(data), data)


def _compressed(chunks: list[Chunk]) -> list[Chunk]:
    return [compress(each.data, each.hash) for each in chunks]


def empty_tree() -> Edit:
    tree = Edit(_FixedOnly(), next_id=2)
    tree.confined = False
    return tree


class _Unpacker:
    def __init__(self, image: Image) -> None:
        self.tree = empty_tree()
        self.skipped: list[Skipped] = []
        self.last_digest = ""
        self.read = self._files = self._bytes = 0
        self._layers = image.layers

    def batches(self) -> Generator[list[Chunk], None, None]:
        for number, layer in enumerate(self._layers, 1):
            subject = f"layer {number} of {len(self._layers)}: " if layer.diff_id else ""
            try:
                yield from self._batches_of(layer)
            except SystemImageError as error:
                raise SystemImageError(f"{subject}{error}") from None
            except OSError as error:
                if error.filename is None:
                    raise
                problem = f"{os.fsdecode(error.filename)[:300]!r}: {error.strerror}"
                raise SystemImageError(f"{subject}{problem}") from None

    def _batches_of(self, layer: Layer) -> Iterator[list[Chunk]]:
        placer, before = LayerPlacer(self.tree, self.skipped), self.read
        algorithm = (layer.diff_id or "sha256").partition(":")[0]
        # Where there is a diff id, that tells whether the archive is whole.
        with Stream(layer.file, algorithm, _MISSING_END if layer.diff_id else 0) as stream:
            for batch in in_batches(_LayerReader("").arrivals(stream, self.skipped), _plain):
                self._files += len(batch.arrivals)
                self._bytes += batch.bytes_seen
                check_bytes(self._bytes)
                if self._files > MOST_FILES:
                    raise SystemImageError(f"it is over the limit of {MOST_FILES:,} files")
                for arrival, content, size in batch.arrivals:
                    # AUFS left folders of its own in some old layers, such as .wh..wh.plnk.
                    if not arrival.names[0].startswith(WHITEOUT) or len(arrival.names) == 1:
                        placer.place(arrival, content, size)
                self.read = before + layer.file.tell()
                yield [*batch.chunks.values(), *batch.ahead]
        self.last_digest = stream.digest
        check_digest("its content", layer.diff_id or stream.digest, stream.digest)


class _FixedOnly:
    """A base that has the directories which every tree has, and nothing else."""

    def node(self, node_id: NodeId) -> Node | None:
        if node_id not in FIXED:
            return None
        return Node(node_id, Kind.DIRECTORY, DIRECTORY_MODE, 0, 0, b"", 2)

    last_node = node

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        return {name: each for each, (above, name) in FIXED_PLACES.items() if above == parent}

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        return self.children(parent).get(name, NO_NODE)

    def places(self, node_id: NodeId) -> list[Place]:
        return [FIXED_PLACES[node_id]] if node_id in FIXED_PLACES else []

    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]:
        return []

    def alias(self, node_id: NodeId) -> NodeId:
        return NO_NODE

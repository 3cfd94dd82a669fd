"""COPY and ADD: finds what their sources stand for, and puts it in a root."""

import errno
import os
import posixpath
import re
import tarfile
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from blake3 import blake3

from computer_protocol.chunking import Chunk
from computer_protocol.tree import Kind, Node

from ..._common.results import Skipped
from ..._files.ingest import StagedChunks
from ..._files.operations import FILE_MODE
from ..._files.paths import fail, joined, resolve
from ..._store.edit import Edit
from ..._store.view import View
from ..._transfer.common import Names, worker
from ..._transfer.upload import Arrival, in_batches
from ..description import SystemImageError
from ..image import MOST_FILES, check_bytes
from ..layers import RootReader
from ..placing import Placer
from ..streams import Stream, decompressed
from .context import Context, compile_pattern

_Tree: TypeAlias = Context | View
_Item: TypeAlias = tuple[Arrival, bytes, int]  # With its content and size.


@dataclass
class Source:
    """A file with its `name`, or with none, what a directory or an archive holds."""

    name: bytes
    items: list[_Item] = field(default_factory=list)


class Destination(NamedTuple):
    """`path` is absolute, and ends in a slash if it must be a directory."""

    path: str
    owner: tuple[int, int] | None
    mode: int | None


def from_stage(view: View, pattern: str) -> list[Source]:
    sources = []
    for name, top in _matches(view, pattern, "that stage"):
        items = [(arrival, node.content, node.size) for arrival, node in _walk(view, top)]
        sources.append(Source(b"" if top.kind is Kind.DIRECTORY else name, items))
    return sources


async def from_context(
    context: Context, pattern: str, unpacks: bool, staging: StagedChunks, skipped: list[Skipped]
) -> list[Source]:
    def found() -> Iterator[tuple[bytes, Iterator[Arrival]]]:
        for name, top in _matches(context, pattern, "the context, or .dockerignore names it"):
            if top.kind is Kind.DIRECTORY:
                yield b"", _local_files(context, top)
            elif unpacks and _is_archive(context.local_path(top.id)):
                yield b"", _members(context.local_path(top.id), skipped)
            else:
                yield name, _local_files(context, top)

    return await _staged(found(), staging)


async def from_text(name: str, text: str, staging: StagedChunks) -> list[Source]:
    arrival = Arrival((), Kind.FILE, FILE_MODE, time.time_ns(), [text.encode()])
    return await _staged(iter([(os.fsencode(name), iter([arrival]))]), staging)


def fingerprint(sources: Sequence[Source]) -> str:
    """Times do not count, so a fresh checkout is no reason to build again."""
    hasher = blake3()
    for source in sources:
        for arrival, content, _ in source.items:
            state = arrival._replace(mtime_ns=0, data=content)
            hasher.update(repr((source.name, *state)).encode())
    return hasher.hexdigest()


def put(edit: Edit, sources: Sequence[Source], to: Destination) -> None:
    placer, now = Placer(edit, to.owner or (0, 0)), time.time_ns()
    found = resolve(edit, to.path)
    is_directory = found.wants_directory or (found.node and found.node.kind is Kind.DIRECTORY)
    if sum(1 for each in sources if each.name) > 1 and not is_directory:
        raise SystemImageError("with several sources, the destination must end in a slash")
    for source in sources:
        top: Names = tuple(found.names)
        if is_directory or not source.name:
            placer.directory(top, now)
            top += (source.name,) if source.name else ()
        for arrival, content, size in source.items:
            twin = None if arrival.same_as is None else top + arrival.same_as
            arrival = arrival._replace(names=top + arrival.names, same_as=twin)
            if to.owner:
                arrival = arrival._replace(owner=to.owner[0], group=to.owner[1])
            if to.mode is not None and arrival.kind is not Kind.SYMLINK:
                arrival = arrival._replace(mode=to.mode)
            placer.place(arrival, content, size)


async def _staged(
    found: Iterator[tuple[bytes, Iterator[Arrival]]], staging: StagedChunks
) -> list[Source]:
    sources: list[Source] = []

    def read() -> Generator[list[Chunk], None, None]:
        size = 0
        for name, arrivals in found:
            sources.append(source := Source(name))
            for batch in in_batches(arrivals):
                source.items += [
                    (it._replace(data=b""), packed, n) for it, packed, n in batch.arrivals
                ]
                check_bytes(size := size + batch.bytes_seen)
                if len(source.items) > MOST_FILES:
                    raise SystemImageError(f"it is over the limit of {MOST_FILES:,} files")
                yield [*batch.chunks.values(), *batch.ahead]

    batches = read()
    async with worker(batches.close) as start:
        while (chunks := await start(next, batches, None)) is not None:
            await staging.store(chunks)
    return sources


def _matches(tree: _Tree, pattern: str, where: str) -> list[tuple[bytes, Node]]:
    """A link that is named is followed. A pattern with wildcards may match nothing."""
    paths: list[Names] = [()]
    for part in posixpath.normpath(f"/{pattern}").split("/"):
        if not _has_wildcard(part):
            paths = [(*each, os.fsencode(part)) for each in paths] if part else paths
            continue
        matches = compile_pattern(part).fullmatch
        paths = [
            (*each, name)
            for each in paths
            if (node := _node_at(tree, each)) and node.kind is Kind.DIRECTORY
            for name in sorted(tree.children(node.id))
            if matches(os.fsdecode(name))
        ]
    found = [(each[-1] if each else b"", node) for each in paths if (node := _node_at(tree, each))]
    if not (found or _has_wildcard(pattern)):
        raise SystemImageError(f"{pattern!r} is not in {where}")
    return found


def _has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern))


def _node_at(tree: _Tree, names: Names) -> Node | None:
    try:
        return resolve(tree, joined(names) or b"/").node
    except NotADirectoryError:
        return None


def _walk(tree: _Tree, top: Node) -> Iterator[tuple[Arrival, Node]]:
    """What a directory holds, each before its children, or else the one file."""
    first_names: dict[int, Names] = {}
    todo: list[tuple[Names, Node]] = [((), top)]
    while todo:
        names, node = todo.pop()
        twin = None
        if node.kind is Kind.DIRECTORY:
            for name, each in sorted(tree.children(node.id).items(), reverse=True):
                if (child := tree.node(each)) is None:
                    raise fail(errno.ENOENT, joined([*names, name]))
                todo.append(((*names, name), child))
        elif node.links > 1 and first_names.setdefault(node.id, names) != names:
            twin = first_names[node.id]
        if names or node.kind is not Kind.DIRECTORY:
            arrival = Arrival(names, node.kind, node.mode, node.mtime_ns, same_as=twin)
            yield arrival._replace(owner=node.owner, group=node.group), node


def _local_files(context: Context, top: Node) -> Iterator[Arrival]:
    for arrival, node in _walk(context, top):
        has_data = node.kind is Kind.FILE and not arrival.same_as
        yield arrival._replace(data=context.blocks(node) if has_data else node.content)


def _is_archive(path: bytes) -> bool:
    """By its content, as for Docker. A compressed file that is no tar is copied as it is."""
    with open(path, "rb") as file:
        try:
            tarfile.TarInfo.frombuf(decompressed(file).read(tarfile.BLOCKSIZE), "latin-1", "strict")
        except Exception:  # Each decompressor has errors of its own.
            return False
    return True


def _members(path: bytes, skipped: list[Skipped]) -> Iterator[Arrival]:
    with open(path, "rb") as file, Stream(file) as stream:
        yield from RootReader("").arrivals(stream, skipped)

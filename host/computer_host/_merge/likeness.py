"""Pairs files that are gone with files that are new, by content: the renames that no id shows.

A copy and a removal, `git checkout` and `put` all rename a file by making a new one. As in git, two
files are one if at least half of the larger is in lines that both have.

Equal files are paired by their hashes, however many there are. The rest have to be read, so there
are limits. Comparing each with each would be quadratic. So a new file is compared only with the
lost ones that have its name, and those that share most of its rare lines.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Final, NamedTuple, TypeAlias

from computer_protocol.limits import MIB
from computer_protocol.tree import Kind, Node

from .._store.diff import Version

ALIKE: Final = 0.5
# What is read of the lost files, and again of the new ones.
MOST_FILES: Final = 5_000
MOST_BYTES: Final = 32 * MIB
MOST_LINES: Final = 1_000_000

_ALIKE_NAMESAKE = 0.75  # A file this alike that kept its name wins over a closer one, as in git.
_MOST_RIVALS = 8
_PIECE = re.compile(rb"[^\n]{1,64}\n?|\n")  # A long line counts as several.

Read: TypeAlias = Callable[[Node], bytes | None]  # None for a file that is too large.


class _Lines(NamedTuple):
    counts: Counter[bytes]
    size: int

    @classmethod
    def of(cls, data: bytes) -> "_Lines":
        data = data.replace(b"\r\n", b"\n")
        return cls(Counter(_PIECE.findall(data)), len(data))

    def likeness(self, other: "_Lines") -> float:
        mine, theirs = self.counts, other.counts
        shared = sum(len(it) * min(mine[it], theirs[it]) for it in mine.keys() & theirs.keys())
        return shared / max(self.size, other.size, 1)


def likeness(one: bytes, other: bytes) -> float:
    """The share of the larger's bytes that is in lines which both have, however those end."""
    return _Lines.of(one).likeness(_Lines.of(other))


def renames(lost: Sequence[Version], new: Sequence[Version], read: Read) -> dict[Version, Version]:
    """What each lost file or link became, for those that became one of the new."""
    # Directories and empty files have no content, and so are like nothing.
    lost, new = (sorted((it for it in side if it.node.size), key=_path) for side in (lost, new))
    found: dict[Version, Version] = {}
    for names in 2, 1, 0:  # Among equal files, those whose paths end alike belong together.
        found |= _equal(lost, new, names)
        taken = set(found.values())
        lost, new = [it for it in lost if it not in found], [it for it in new if it not in taken]
    for *_, old, now in sorted(_alike(lost, new, read)):
        if lost[old] not in found and new[now] not in taken:
            found[lost[old]] = new[now]
            taken.add(new[now])
    return found


def _equal(lost: Sequence[Version], new: Sequence[Version], names: int) -> dict[Version, Version]:
    def key(version: Version) -> object:
        return version.node.kind, version.node.content, *version.path.split(b"/")[::-1][:names]

    waiting = defaultdict(list)
    for each in reversed(lost):
        waiting[key(each)].append(each)
    return {equal.pop(): each for each in new if (equal := waiting.get(key(each)))}


def _alike(
    lost: Sequence[Version], new: Sequence[Version], read: Read
) -> Iterator[tuple[bool, float, bool, int, int]]:
    """Each pair that is alike enough: a rank that sorts the best first, and the two indexes."""
    sources = dict(_read_some(lost, new, read))
    holders: dict[bytes, list[int]] = defaultdict(list)
    named: dict[bytes, list[int]] = defaultdict(list)
    for old, lines in sources.items():
        named[_name(lost[old])].append(old)
        for line in lines.counts:
            holders[line].append(old)
    for now, lines in _read_some(new, [lost[old] for old in sources], read):
        sharing = (it for it in map(holders.get, lines.counts) if it and len(it) <= _MOST_RIVALS)
        rivals = {old for old, _ in Counter(chain.from_iterable(sharing)).most_common(_MOST_RIVALS)}
        for old in rivals.union(named[_name(new[now])][:_MOST_RIVALS]):
            if (score := lines.likeness(sources[old])) >= ALIKE:
                is_namesake = _name(lost[old]) == _name(new[now])
                is_sure = is_namesake and score >= _ALIKE_NAMESAKE
                yield not is_sure, -score, not is_namesake, old, now


def _read_some(
    files: Sequence[Version], others: Sequence[Version], read: Read
) -> Iterator[tuple[int, _Lines]]:
    """The files that are near one of the others in size, likeliest first, up to the limits."""
    sizes = sorted(each.node.size for each in others if each.node.kind is Kind.FILE)
    names = set(map(_name, others))

    def is_candidate(index: int) -> bool:
        node = files[index].node
        nearest = bisect_left(sizes, node.size * ALIKE)
        is_near = nearest < len(sizes) and sizes[nearest] * ALIKE <= node.size
        return is_near and node.kind is Kind.FILE

    def unlikeliness(index: int) -> tuple[bool, int]:
        return _name(files[index]) not in names, files[index].node.size

    bytes_left, lines_left = MOST_BYTES, MOST_LINES
    for index in sorted(filter(is_candidate, range(len(files))), key=unlikeliness)[:MOST_FILES]:
        node = files[index].node
        if node.size <= bytes_left and (data := read(node)):
            bytes_left -= node.size
            if (count := data.count(b"\n")) <= lines_left:
                lines_left -= count
                yield index, _Lines.of(data)


def _path(version: Version) -> bytes:
    return version.path


def _name(version: Version) -> bytes:
    return version.path.rpartition(b"/")[2]

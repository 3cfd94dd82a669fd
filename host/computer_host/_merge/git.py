"""Decides what a merge takes from inside git repositories, so that they stay sound.

A repository's refs, index and logs describe one another, so they come whole from one side. They
come from theirs only if ours has left them alone. Objects never change, and spare ones do no harm,
so when both sides have used the repository, none is removed. Its settings stand apart from both,
and merge file by file.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeAlias

from computer_protocol.tree import ROOT, Kind, NodeId, Place
from computer_protocol.units import GIT, GIT_OBJECTS, GIT_SETTINGS

from .._files.git_index import same_staged
from .._store.edit import Tree
from .inputs import Contents
from .matching import Matching, Named, Pair

# A repository is known by its directory's id in the base or, if it is new, by its place.
_Key: TypeAlias = int | Place


class Rule(Enum):
    """What to do with a file that both sides changed."""

    BY_LINE = auto()
    CONFLICT = auto()
    TAKE_THEIRS = auto()


class Selection(NamedTuple):
    """What to apply; objects of the base that it needs back; repositories that keep our state."""

    pairs: list[tuple[Pair, Rule]]
    needed: list[Named]
    contested: list[Pair]


@dataclass
class _Changes:
    """One side's changes to one repository. `top` is its directory, if that has changed too."""

    top: list[Pair] = field(default_factory=list)
    objects: list[Pair] = field(default_factory=list)
    settings: list[Pair] = field(default_factory=list)
    state: dict[bytes, Pair] = field(default_factory=dict)
    where: Pair = field(default_factory=lambda: Pair(None, None))


def select(ours: Matching, theirs: Matching, contents: Contents) -> Selection:
    outside, repositories = _sort(theirs)
    selection = Selection([(pair, Rule.BY_LINE) for pair in outside], [], [])
    our_repositories = _sort(ours)[1] if repositories else {}
    for key, their in repositories.items():
        our = our_repositories.get(key, _Changes())
        our_state, their_state = (
            _real_state(our, ours, contents),
            _real_state(their, theirs, contents),
        )
        whole = [*their.top, *their.state.values()]
        if not (our_state or our.objects or our.settings):
            whole += their.objects + their.settings
        elif any(not pair.new for pair in their.top + our.top):  # One side removed it.
            if not all(any(not pair.new for pair in side.top) for side in (our, their)):
                selection.contested.extend([their.where] if their_state else [])
            continue
        else:
            whole += [pair for pair in their.objects if pair.new]
            selection.pairs.extend((pair, Rule.CONFLICT) for pair in their.settings)
            if not our_state:
                selection.needed.extend(old for old, new in our.objects if old and not new)
            else:
                whole = [*their.top, *(pair for pair in their.objects if pair.new)]
                if not all(_agree(p, our_state.get(at), contents) for at, p in their_state.items()):
                    selection.contested.append(their.where)
        selection.pairs.extend((pair, Rule.TAKE_THEIRS) for pair in whole)
    return selection


def _sort(side: Matching) -> tuple[list[Pair], dict[_Key, _Changes]]:
    """A side's changes outside repositories, and those in each."""
    outside = []
    repositories: dict[_Key, _Changes] = defaultdict(_Changes)
    in_base, in_side = _Locator(side.base), _Locator(side.tree)
    for pair in side.pairs:
        before = pair.old and in_base.locate(pair.old)
        after = pair.new and in_side.locate(pair.new)
        if not (located := before or after) or (pair.old and pair.new and not located[1]):
            outside.append(pair)
            continue
        top, path = located
        changes = repositories[top.node.id if before else side.origin(top.node.id) or top.place]
        changes.where = Pair(top, None) if before else Pair(None, top)
        if not path:
            changes.top.append(pair)
        elif GIT_OBJECTS.fullmatch(path):
            changes.objects.append(pair)
        elif GIT_SETTINGS.fullmatch(path):
            changes.settings.append(pair)
        else:
            changes.state[path] = pair
    return outside, repositories


class _Locator:
    """Finds the repository that something is in, and its path from there."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._directories: dict[NodeId, tuple[Named, bytes] | None] = {ROOT: None}

    def locate(self, named: Named) -> tuple[Named, bytes] | None:
        trail = [named]
        while (parent := trail[-1].place[0]) not in self._directories:
            node = self._tree.node(parent)
            assert node
            trail.append(Named(self._tree.places(parent)[0], node))
        located = self._directories[parent]
        for each in reversed(trail):
            if located:
                located = located[0], (located[1] + b"/" + each.place[1]).lstrip(b"/")
            elif self._is_repository(each):
                located = each, b""
            if each.node.kind is Kind.DIRECTORY:
                self._directories[each.node.id] = located
        return located

    def _is_repository(self, named: Named) -> bool:
        (_, name), node = named
        is_directory = node.kind is Kind.DIRECTORY
        return is_directory and GIT.recognises(name, lambda at: bool(self._tree.child(node.id, at)))


def _real_state(changes: _Changes, side: Matching, contents: Contents) -> dict[bytes, Pair]:
    """Without the changes that mean nothing, such as `git status` refreshing the index."""

    def shared_index(old: Named, new: Named, name: bytes) -> bytes | None:
        for tree, (directory, _) in (side.base, old.place), (side.tree, new.place):
            node = tree.node(tree.child(directory, name))
            if node and node.kind is Kind.FILE:
                return b"".join(contents.blocks(node))
        return None

    def matters(path: bytes, old: Named | None, new: Named | None) -> bool:
        if path.rpartition(b"/")[2].startswith(b"sharedindex."):  # The index that uses it tells.
            return False
        if not (old and new):
            return any(each and each.node.kind is not Kind.DIRECTORY for each in (old, new))
        if old.place[1] != new.place[1]:
            return True
        if path.rpartition(b"/")[2] == b"index" and old.node.kind is new.node.kind is Kind.FILE:
            was, now = (b"".join(contents.blocks(each.node)) for each in (old, new))
            return not same_staged(was, now, partial(shared_index, old, new))
        return not contents.same(old.node, new.node)

    return {path: pair for path, pair in changes.state.items() if matters(path, *pair)}


def _agree(their: Pair, our: Pair | None, contents: Contents) -> bool:
    if our and our.new and their.new:
        return contents.same(our.new.node, their.new.node)
    return our is not None and our.new is their.new

"""Sets modification times so that a build tool rebuilds what a merge, undo or restore made stale.

`make` takes an output for fresh if it is no older than its sources. That is true only of an output
that was built from these very sources. So a generated file keeps the time at which it was built,
and a source that differs from what either side may have built with gets the present time.
"""

from collections.abc import Callable, Collection, Iterable

from computer_protocol.tree import Kind, NodeId, Place

from .._common.root import WORKSPACE_DIR
from .._store.diff import Paths
from .._store.edit import Edit
from .inputs import Descendant


def freshen(
    edit: Edit, written: Iterable[NodeId], is_source: Callable[[bytes], bool], now_ns: int
) -> bool:
    """Give the present time to the sources among files that came with another tree's times.

    Returns whether any of the rest could be a build's output.
    """
    paths, sources, has_output = Paths(edit), [], False
    for node_id in written:
        names = [paths.of(place) for place in edit.places(node_id)]
        if any(map(is_source, names)):
            sources.append(edit[node_id])
        else:
            has_output |= any(map(may_be_output, names))
    # An output that nothing marks as generated passes for a source. It was written after its own
    # sources, so reversing their order by a nanosecond each makes it look stale, never fresh.
    ranks = {time: rank for rank, time in enumerate(sorted({each.mtime_ns for each in sources}))}
    for node in sources:
        edit.update(node.id, mtime_ns=now_ns - ranks[node.mtime_ns])
    return has_output


def after_merge(
    edit: Edit,
    written: Collection[NodeId],
    rivals: Iterable[bytes],
    ours: Descendant,
    theirs: Descendant,
    now_ns: int,
) -> None:
    """`rivals` are the paths of their files that became conflicts, and so may yet be taken."""

    def is_source(path: bytes) -> bool:
        return ours.is_source(path) and theirs.is_source(path)

    earlier = {each: edit[each].mtime_ns for each in written} if theirs.aside else {}
    has_output = freshen(edit, written, is_source, now_ns) or any(
        may_be_output(path) and not is_source(path) for path in rivals
    )
    if theirs.aside:
        has_output |= theirs.aside.writes_output
        theirs.aside.freshened |= {k: v for k, v in earlier.items() if edit[k].mtime_ns != v}
    if not has_output:
        return  # Only a merge that brings a build pays for a look at our own changes.
    paths = Paths(edit)
    for node_id, place in _suspects(edit, ours, theirs).items():
        node = edit[node_id]
        if node.kind is Kind.DIRECTORY or node_id in written:
            continue
        twin = theirs.tree.node(theirs.tree.child(*place))
        # Theirs may be equal and newer: they undid an edit, say, after they had built it.
        is_as_built = twin and twin.content == node.content and twin.mtime_ns <= node.mtime_ns
        if not is_as_built and is_source(paths.of(place)):
            edit.update(node_id, mtime_ns=now_ns)


def may_be_output(path: bytes) -> bool:
    """Git's own files and the home count as generated too, but no build is judged by them."""
    return path.startswith(WORKSPACE_DIR + b"/") and b"/.git/" not in path


def _suspects(edit: Edit, *sides: Descendant) -> dict[NodeId, Place]:
    """What is in the result, and was touched by either side."""
    found: dict[NodeId, Place] = {}
    for side in sides:
        nodes, places = side.touched()
        found |= {node_id: place for place in places if (node_id := edit.child(*place))}
        for node_id in nodes - found.keys():
            if edit.node(node_id) and (named := edit.places(node_id)):
                found[node_id] = named[0]
    return found

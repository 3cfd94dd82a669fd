"""Chooses what an undo takes back: which step, and with a path, which of its changes."""

from dataclasses import dataclass

from computer_protocol.tree import NodeId, Place, Revision

from .._common.errors import RefusedError
from .._common.root import is_within, spelled
from .._merge.units import Locator
from .._store import steps
from .._store.changed import totals, touched_between
from .._store.diff import Side, Span, deltas, net_deltas
from .._store.edit import Touched
from .._store.revisions import Ref
from .._store.steps import Step
from .._store.view import HEAD, Transaction, View
from . import path_log
from .guard import Guard
from .large import is_large
from .renames import net


@dataclass(frozen=True)
class Part:
    """Spans of a step's revisions. With `chosen`, only those names and nodes in each."""

    step: Step
    spans: list[Span]
    chosen: dict[Span, Touched] | None = None

    def touched(self, db: Transaction, span: Span) -> Touched:
        return touched_between(db, *span) if self.chosen is None else self.chosen[span]


def choose(db: Transaction, which: Step | Ref | None, path: bytes, guard: Guard) -> Part:
    """`path` is from the root, and empty for all of the step."""
    part = latest(db, path, guard) if which is None else _named(db, which, path)
    if part is None:
        who = "no step of yours" if guard.mark else "no step in the foreground"
        raise RefusedError(
            f"there is nothing to undo: {who} has changed {spelled(path) if path else 'anything'}. "
            "To undo another's, or a background command's, give its number"
        )
    _check_unshared(db, part, guard)
    return part


def _named(db: Transaction, which: Step | Ref, path: bytes) -> Part:
    step = steps.find(db, which)
    if not (spans := steps.spans(db, step)):
        start = "where the branch starts" if db.origin else "the empty workspace"
        raise RefusedError(f"there is nothing to undo: revision {step.revision} is {start}")
    if not (part := _narrow(db, step, spans, path)):
        raise RefusedError(f"step {step.revision} did not change {spelled(path)}")
    return part


def latest(db: Transaction, path: bytes, guard: Guard) -> Part | None:
    running = {each.writer.id for each in guard.running}
    of_path = {step.revision for step in path_log.steps_of(db, path, HEAD, None)} if path else None
    for step, only in steps.in_foreground(db, running, guard.mark):
        if of_path is None or step.revision in of_path:
            spans = [(Revision(only - 1), only)] if only else steps.spans(db, step)
            # A step may have only used the network, changed a time, or put back what it changed.
            if spans and _changes_anything(db, spans) and (part := _narrow(db, step, spans, path)):
                return part
    return None


def _changes_anything(db: Transaction, spans: list[Span]) -> bool:
    """The totals mostly tell, which spares reading all of a large step."""
    before, after = ([totals(db, span[end]) for span in spans] for end in (0, 1))
    if len(spans) == 1 and before != after:
        return True
    gained = sum(files for files, _ in after) - sum(files for files, _ in before)
    return bool(gained and is_large(db, spans)) or any(net_deltas(db, spans))


def _narrow(db: Transaction, step: Step, spans: list[Span], path: bytes) -> Part | None:
    """The path is as the step knew it, or failing that, as it is called now."""
    if not path:
        return Part(step, spans)
    chosen = _changes_under(db, spans, path)
    if not chosen and (then := path_log.path_at(db, path, step.revision)) != path:
        chosen = _changes_under(db, spans, then)
    return Part(step, list(chosen), chosen) if chosen else None


def _changes_under(db: Transaction, spans: list[Span], path: bytes) -> dict[Span, Touched]:
    chosen: dict[Span, Touched] = {}
    tops = {path}
    for span in reversed(spans):
        found = []
        for _, old, new in net(db, [span]):
            versions = [each for each in (old, new) if each]
            if any(is_within(each.path, top) for each in versions for top in tops):
                found += versions
        # Earlier in the step, what is under the path may have had another name.
        tops |= {it.path for it in found if not any(is_within(it.path, top) for top in tops)}
        if found:
            chosen[span] = _with_units(db, span, {each.path for each in found})
    return dict(reversed(chosen.items()))


def _with_units(db: Transaction, span: Span, paths: set[bytes]) -> Touched:
    """What a span did at these paths, and to the rest of any database or repository there."""
    nodes, places = touched_between(db, *span)
    names: list[tuple[Place, int, object, bool]] = []
    for revision in span:
        side = Side(db, revision, revision)
        locator = Locator(side.view)
        for place in places.union(*map(side.view.places, nodes)):
            if node_id := side.view.child(*place):
                unit = locator.unit(place)
                names.append((place, node_id, unit and unit.place, side.path(place) in paths))
    units = {unit for _, _, unit, is_asked in names if unit and is_asked}
    kept = [(place, node_id) for place, node_id, unit, asked in names if asked or unit in units]
    return Touched(nodes & {node_id for _, node_id in kept}, places & {place for place, _ in kept})


def _check_unshared(db: Transaction, part: Part, guard: Guard) -> None:
    paths: list[bytes] = []
    commands: list[str] = []
    for span in part.spans if part.step.shared_with and not guard.force else ():
        for revision, others in steps.shared_revisions(db, *span).items():
            changes = deltas(db, Revision(revision - 1), revision)
            versions = [each for _, *both in changes for each in both if each]
            if part.chosen is not None:
                ids = _node_ids(db, span, part.chosen[span])
                versions = [each for each in versions if each.node.id in ids]
            paths += [each.path for each in versions]
            commands += [each.summary for each in others if versions]
    guard.check_unshared(part.step.revision, paths, commands)


def _node_ids(db: Transaction, span: Span, touched: Touched) -> set[NodeId]:
    views = [View(db, revision) for revision in span]
    return touched.nodes | {view.child(*place) for view in views for place in touched.places}

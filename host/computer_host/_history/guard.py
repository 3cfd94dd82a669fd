"""Stops an undo, restore or merge from harming another command's work, unless it is forced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from computer_protocol.messages import Running
from computer_protocol.tree import NodeId, Place, Revision

from .._common.errors import RefusedError
from .._common.root import spelled
from .._merge.units import Locator, Unit, members
from .._store import conflicts
from .._store.diff import Side
from .._store.view import Transaction, View

_MOST_PATHS, _MOST_COMMANDS = 10, 3
_LONGEST_COMMAND = 80


class ForceNeededError(RefusedError):
    """Nothing was changed, for the sake of `commands` and their work on `paths`.

    `reason` is the message without its advice on how to go on.
    """

    def __init__(self, reason: str, paths: Sequence[str], commands: Sequence[str]) -> None:
        super().__init__(f"{reason}, or pass force=True")
        self.reason = reason
        self.paths = tuple(paths)
        self.commands = tuple(commands)


class InUseError(ForceNeededError):
    """Running commands have files open for writing that would be replaced."""


class SharedStepError(ForceNeededError):
    """Some of a step's changes may be another command's."""


@dataclass(frozen=True)
class Guard:
    """`running` is what the machines said just now, and `mark` the caller's, if it is an author.

    With `refusals` to note them in, it goes on past each, so that a plan can show them all.
    """

    running: Sequence[Running] = ()
    force: bool = False
    mark: str = ""
    refusals: dict[str, ForceNeededError] | None = None

    def check_unshared(self, step: int, paths: Iterable[bytes], commands: Iterable[str]) -> None:
        shown, others = sorted(map(spelled, set(paths))), list(dict.fromkeys(commands))
        if shown and not self.force:
            reason = (
                f"step {step} may hold changes that {_name_commands(others, 'or')} made at the "
                f"same time, to {_name_some(shown, _MOST_PATHS, 'and')}. "
                "Give a path to undo only that"
            )
            self._refuse(SharedStepError(reason, shown, others))

    def check_unused(
        self, db: Transaction, before: Revision, after: Revision, *, conflicts_too: bool = True
    ) -> None:
        """Raise, so that the transaction is rolled back, if what it did reaches an open file.

        A server would go on writing to the version that it has open, which is in the tree no more.
        It opens a database's files one by one, so to have one of them open is to hold them all.
        With `conflicts_too`, so does a file that was left as it is, with a conflict.
        """
        if self.force or after == before or not any(each.files for each in self.running):
            return
        old, new = Side(db, before, before), View(db, after)
        kept = conflicts.between(db, before, after) if conflicts_too else ()
        contested = {each.path for each in kept}
        locator, verdicts = Locator(old.view), dict[Unit, bool]()

        def is_reached(node_id: NodeId, place: Place) -> bool:
            was, now = old.view.node(node_id), new.node(new.child(*place))
            if not (was and now and (was.id, was.content) == (now.id, now.content)):
                return True
            if (unit := locator.unit(place)) and unit not in verdicts:
                verdicts[unit] = _contents(old.view, unit) != _contents(new, unit) or (
                    bool(unit.place[0]) and spelled(old.path(unit.place)) in contested
                )
            return (unit is not None and verdicts[unit]) or spelled(old.path(place)) in contested

        held = [
            (spelled(old.path(place)), each.writer.title)
            for each in self.running
            for node_id in each.files
            for place in old.view.places(node_id)
            if is_reached(node_id, place)
        ]
        if held:
            paths = sorted({path for path, _ in held})
            commands = list(dict.fromkeys(command for _, command in held))
            has, it = ("has", "it") if len(commands) == 1 else ("have", "them")
            reason = (
                f"{_name_commands(commands, 'and')} {has} {_name_some(paths, _MOST_PATHS, 'and')} "
                f"open for writing. Stop {it} first"
            )
            self._refuse(InUseError(reason, paths, commands))

    def _refuse(self, error: ForceNeededError) -> None:
        if self.refusals is None:
            raise error
        self.refusals[error.reason] = error


NOTHING_RUNNING = Guard()


def _contents(view: View, unit: Unit) -> dict[bytes, bytes]:
    return {key: node.content for key, node in members(view, unit).items()}


def _name_commands(commands: Sequence[str], last: str) -> str:
    lines = (" ".join(each.split()) for each in commands)
    short = (f"{it[:_LONGEST_COMMAND]}..." if len(it) > _LONGEST_COMMAND else it for it in lines)
    return _name_some([f"`{each}`" for each in short], _MOST_COMMANDS, last)


def _name_some(names: list[str], most: int, last: str) -> str:
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]

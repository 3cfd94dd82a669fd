"""Lists changed files for a model: removals first, and a generated folder as one line."""

from collections import Counter
from collections.abc import Sequence

from .. import Change, Conflict, Step, Workspace
from ..lowlevel import name_some
from .display import count, relative, shares, shown

_MOST_ROWS = 40
_MOST_LOOKED_UP = 20
_ORDER = ("removed", "renamed", "modified", "added")


async def change_rows(
    ws: Workspace, since: Sequence[Step] | int | str, to: int | None = None, path: str | None = None
) -> list[str]:
    """What some steps changed, or else all that changed from one revision to another."""
    generated: list[str] = []
    changes: list[Change] = []
    systems: list[str] = []
    for each in [since] if isinstance(since, int | str) else since:
        end = None if isinstance(each, Step) else to
        changes += await ws.diff(
            each, end, path=path, generated=False, on_generated=generated.append
        )
        if path is None and (system := await ws.system_changes(each, end)):
            systems.append(shown(str(system)))
    # Generated files are folded into one line, which would hide that `.git` or an ignored `.env`
    # was removed. So those that are gone get a row of their own.
    roots = [root for root in Counter(generated) if not root.endswith("/__pycache__/")]
    files = ws.fs if to is None else ws.fs.at(to)
    gone = [root for root in roots[:_MOST_LOOKED_UP] if not await files.exists(root)]
    rows = [f"removed {relative(root)}" for root in gone] + _rows(list(dict.fromkeys(changes)))
    if generated := [root for root in generated if root not in gone]:
        rows.append(f"generated: {shown(name_some(generated))} ({count(len(generated), 'change')})")
    return systems + rows


def listed(title: str, rows: list[str]) -> str:
    return "\n  ".join([f"{title}:", *rows]) if rows else ""


def first_of(rows: list[str], most: int = _MOST_ROWS) -> list[str]:
    return rows if len(rows) <= most else [*rows[:most], f"... and {len(rows) - most:,} more"]


def conflict_rows(conflicts: Sequence[Conflict]) -> list[str]:
    return first_of(
        [
            f"the whole system ({shown(it.reason)})" if it.reason else relative(it.path)
            for it in conflicts
        ]
    )


def _rows(changes: list[Change]) -> list[str]:
    inside: Counter[tuple[str, str]] = Counter()
    if len(changes) > _MOST_ROWS:
        changes = _fold(changes, inside)
    changes.sort(key=lambda change: change.path.count("/"))
    groups = {kind: [_row(c, inside) for c in changes if c.kind == kind] for kind in _ORDER}
    for kind, share in shares({kind: len(groups[kind]) for kind in groups}, _MOST_ROWS).items():
        if more := len(groups[kind]) - share:
            groups[kind][share:] = [f"... and {more:,} more {kind}"]
    return [row for rows in groups.values() for row in rows]


def _fold(changes: list[Change], inside: Counter[tuple[str, str]]) -> list[Change]:
    """Leave out, and count, what was added or removed along with the directory that it is in."""
    kept: list[Change] = []
    tops: dict[str, str] = {}
    for change in sorted(changes, key=lambda change: change.path.split("/")):
        if (top := tops.get(change.kind)) and change.path.startswith(f"{top}/"):
            inside[change.kind, top] += 1
            continue
        kept.append(change)
        if change.file_kind == "directory" and change.kind in ("added", "removed"):
            tops[change.kind] = change.path
    return kept


def _row(change: Change, inside: Counter[tuple[str, str]]) -> str:
    path = relative(change.path)
    if change.old_path:
        return f"{change.kind} {relative(change.old_path)} -> {path}"
    if number := inside[change.kind, change.path]:
        return f"{change.kind} {path}/ (and {count(number, 'path')} in it)"
    return f"{change.kind} {path}"

"""The log: revisions, grouped into the steps that made them."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, Literal, TypeAlias

from .revisions import is_kept
from .snapshots import as_time

StepKind: TypeAlias = Literal["create", "write", "command", "background", "restore", "resolve"]


@dataclass(frozen=True)
class Step:
    """A command, a host write or a restore, however many revisions it made.

    `revision` is the last of them, made at `time`. `revision_before` is the one to restore to undo
    the step, or None if that is not kept. A command has its result's `id` and, once it has ended,
    its `exit_code`.
    """

    revision: int
    revision_before: int | None
    time: datetime
    kind: StepKind
    summary: str
    exit_code: int | None = None
    id: str | None = None


def newest_first(db: sqlite3.Connection, before: int) -> Iterator[Step]:
    """The steps that ended before a revision."""
    rows = db.execute(
        "SELECT revision, time_ns, kind, summary, step FROM revisions"
        " WHERE revision <= ? ORDER BY revision DESC",
        (before,),
    )
    seen: set[str] = set()
    for _, run in groupby(rows, _grouping):
        last, time_ns, kind, summary, step = next(run)
        if step is None:
            first, exit_code = min((row[0] for row in run), default=last), None
        elif step in seen:  # Other steps came between its revisions.
            continue
        else:
            seen.add(step)
            query = "SELECT min(revision), max(revision), max(exit_code) FROM revisions"
            first, last, exit_code = db.execute(f"{query} WHERE step = ?", (step,)).fetchone()
        if last < before:
            undo = first - 1 if is_kept(db, first - 1) else None
            yield Step(last, undo, as_time(time_ns), kind, summary, exit_code, step)


def _grouping(row: Any) -> object:
    revision, _, kind, summary, step = row
    return step or ((kind, summary) if kind == "background" else revision)

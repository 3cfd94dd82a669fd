"""The log: revisions, grouped into the steps that made them."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, groupby
from typing import Any, Literal, TypeAlias

from computer_protocol.tree import Revision

from .._common.results import NetworkRequest
from . import requests
from .publish import Cause
from .revisions import Ref, RevisionError, is_kept, require_kept, resolve_or_head
from .snapshots import as_time
from .view import Transaction

StepKind: TypeAlias = Literal[
    "create", "write", "command", "background", "restore", "resolve", "undo", "merge"
]

_COLUMNS = "revision, time_ns, kind, summary, step"
_WHERE = "FROM revisions WHERE branch = @branch AND"
_BY_STEP = "FROM revisions INDEXED BY revisions_step WHERE branch = @branch AND step"


@dataclass(frozen=True)
class Step:
    """A command, a host write or a restore, however many revisions it made.

    `revision` is the last of them, made at `time`. `revision_before` is the one before the first,
    or None if that is not kept. A command has its result's `id` and, once it has ended, its
    `exit_code`. `requests` are the servers that it asked the proxy for. `shared_with` has the
    summaries of other commands that wrote some of its files at the same time, or may have.
    """

    revision: Revision
    revision_before: Revision | None
    time: datetime
    kind: StepKind
    summary: str
    exit_code: int | None = None
    id: str | None = None
    requests: tuple[NetworkRequest, ...] = ()
    shared_with: tuple[str, ...] = ()


def newest_first(db: Transaction, before: Revision, search: str = "") -> Iterator[Step]:
    """The steps that ended before a revision, and that `mentions` finds `search` in."""
    query = f"SELECT {_COLUMNS}, requests {_WHERE} revision < ? ORDER BY revision DESC"
    seen: set[str] = set()  # Others may have interrupted a step, and many times.
    for _, run in groupby(db.execute(query, (before,)), _grouping):
        newest = next(run)
        if newest[4] in seen:
            continue
        if search:  # Building a step takes several queries, so most are ruled out by their rows.
            asked = requests.decode(row[5] for row in chain([newest], run) if row[5])
            if not mentions(newest[3], asked, search):
                continue
        if newest[4] is not None:
            seen.add(newest[4])
        if (step := containing(db, newest[0])).revision < before:
            yield step


def in_foreground(
    db: Transaction, running: Collection[str], mark: str = ""
) -> Iterator[tuple[Step, Revision | None]]:
    """The steps that someone has waited for to their end, newest first.

    Those of the `running` commands are left out, but for what was typed or sent to one, which has a
    key of its own. With a `mark`, they are only that author's. If such a step's changes went into a
    shared revision of some other, that other is given, with the number of that revision.
    """

    def counts(kind: str, key: str | None) -> bool:
        return kind != "background" and key not in running and (key or "").startswith(mark)

    query = f"SELECT revision, kind, step, shared_with {_WHERE} kind != 'background'"
    seen: set[str] = set()
    for revision, kind, key, shared in db.execute(f"{query} ORDER BY revision DESC"):
        if not counts(kind, key):
            if any(counts(each.kind, each.step) for each in _causes(shared)):
                yield containing(db, revision), Revision(require_kept(db, revision - 1) + 1)
        elif key not in seen:
            if key is not None:
                seen.add(key)
            yield containing(db, revision), None


def mentions(summary: str, asked: Iterable[NetworkRequest], search: str) -> bool:
    """Whether each word of `search` is in a summary or a server's name, whatever its case."""
    text = " ".join([summary, *(each.host for each in asked)]).casefold()
    return all(word in text for word in search.casefold().split())


def containing(db: Transaction, revision: Revision) -> Step:
    """The step that made a kept revision."""
    key, first, last, exit_code = _extent(db, revision)
    query = f"SELECT time_ns, kind, summary {_WHERE} revision = ?"
    time_ns, kind, summary = db.execute(query, (last,)).fetchone()
    before = Revision(first - 1)
    kept = before if is_kept(db, before) else None
    # A command's later steps have its id, a slash and a suffix as their key.
    exec_id = key and key.partition("/")[0]
    own = f"{_BY_STEP} = ?1" if key else f"{_WHERE} +step IS ?1"
    query = f"SELECT requests, shared_with {own} AND revision BETWEEN ?2 AND ?3"
    noted = db.execute(f"{query} AND coalesce(requests, shared_with) NOT NULL", (key, first, last))
    rows = noted.fetchall()
    asked = requests.decode(text for text, _ in rows if text)
    others = tuple(dict.fromkeys(each.summary for _, text in rows for each in _causes(text)))
    return Step(last, kept, as_time(time_ns), kind, summary, exit_code, exec_id, asked, others)


def of_revisions(db: Transaction, revisions: Iterable[Revision]) -> Iterator[tuple[Revision, Step]]:
    """Each revision with its step. One step may have made very many, and is worked out once."""
    known: dict[str, Step] = {}
    for revision in revisions:
        (key,) = db.execute(f"SELECT step {_WHERE} revision = ?", (revision,)).fetchone()
        step = known.get(key) or containing(db, revision)
        if key is not None:
            known[key] = step
        yield revision, step


def find(db: Transaction, step: Step | Ref | None) -> Step:
    """A step as it now stands, given itself or any revision that it made. None is the latest."""
    return containing(db, resolve_or_head(db, step.revision if isinstance(step, Step) else step))


def spans(db: Transaction, step: Step) -> list[tuple[Revision, Revision]]:
    """(before, after) for each unbroken run of the step's own revisions, oldest first."""
    key, first, last, _ = _extent(db, step.revision)
    query = f"SELECT revision {_WHERE} revision BETWEEN ? AND ? AND +step IS ?"
    found: list[tuple[Revision, Revision]] = []
    for (revision,) in db.execute(
        f"{query} ORDER BY revision", (max(first, db.first_revision + 1), last, key)
    ):
        before = found.pop()[0] if found and found[-1][1] == revision - 1 else revision - 1
        found.append((before, revision))
    for before, _ in found:
        if not is_kept(db, before):
            raise RevisionError(
                f"what step {step.revision} changed is no longer known: "
                f"revision {before}, which came before it, was collected"
            )
    return found


def shared_revisions(
    db: Transaction, before: Revision, after: Revision
) -> dict[Revision, list[Cause]]:
    """The revisions of a span that may hold other writers' changes, and those writers."""
    query = f"SELECT revision, shared_with {_WHERE} revision > ? AND revision <= ?"
    rows = db.execute(f"{query} AND shared_with NOT NULL", (before, after))
    return {revision: _causes(text) for revision, text in rows}


def interruptions(db: Transaction, key: str, start: Revision, end: Revision) -> list[Revision]:
    """The revisions after `start`, up to `end`, that the step with this key did not make."""
    query = f"SELECT revision {_WHERE} revision > ? AND revision <= ? AND +step IS NOT ?"
    return sorted(revision for (revision,) in db.execute(query, (start, end, key)))


def earliest_overlapping(db: Transaction, revision: Revision) -> Revision:
    """The first revision of any step that was still going on at `revision`, or later."""
    (first,) = db.execute(
        f"SELECT min((SELECT min(revision) {_BY_STEP} = later.step))"
        " FROM revisions later WHERE branch = @branch AND revision >= ? AND +step IS NOT NULL",
        (revision,),
    ).fetchone()
    return revision if first is None else min(revision, Revision(first))


def _extent(
    db: Transaction, revision: Revision
) -> tuple[str | None, Revision, Revision, int | None]:
    """The key that the step's revisions share, the first and last of them, and its exit code."""
    query = f"SELECT {_COLUMNS} {_WHERE} revision"
    row = db.execute(f"{query} = ?", (revision,)).fetchone()
    if (key := row[4]) is not None:
        totals = f"SELECT min(revision), max(revision), max(exit_code) {_BY_STEP} = ?"
        first, last, exit_code = db.execute(totals, (key,)).fetchone()
        return key, first, last, exit_code
    ends = []
    for direction in ("<= ? ORDER BY revision DESC", ">= ? ORDER BY revision"):
        rows = db.execute(f"{query} {direction}", (revision,))
        *_, end = next(groupby(rows, _grouping))[1]
        rows.close()
        ends.append(end[0])
    return None, ends[0], ends[1], None


def _causes(stored: str | None) -> list[Cause]:
    return [Cause(*each) for each in json.loads(stored)] if stored else []


def _grouping(row: Any) -> object:
    revision, _, kind, summary, step = row[:5]
    return step or ((kind, summary) if kind == "background" else revision)

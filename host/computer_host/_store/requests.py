"""The record of which servers each step asked for, kept on its revisions."""

import json
from collections.abc import Iterable
from dataclasses import astuple

from computer_protocol.tree import Revision

from .._common.results import NetworkRequest
from .publish import Cause, add_revision
from .view import Transaction, read_head

_MOST_IN_A_REVISION = 64


def record(db: Transaction, cause: Cause, request: NetworkRequest) -> Revision:
    """A step that has changed no file gets a revision for this. Returns the newest."""
    head, where = read_head(db), "WHERE branch = @branch AND revision = ?"
    query = f"SELECT kind, step, requests FROM revisions {where}"
    kind, step, stored = db.execute(query, (head.revision,)).fetchone()
    noted = json.loads(stored or "[]")
    is_same_step = (kind, step) == (cause.kind, cause.step)
    if is_same_step and list(astuple(request)) in noted:
        return head.revision
    if not is_same_step or len(noted) >= _MOST_IN_A_REVISION:
        head, noted = (
            add_revision(db, head._replace(revision=Revision(head.revision + 1)), cause),
            [],
        )
    stored = json.dumps([*noted, astuple(request)])
    db.execute(f"UPDATE revisions SET requests = ? {where}", (stored, head.revision))
    return head.revision


def decode(stored: Iterable[str]) -> tuple[NetworkRequest, ...]:
    return tuple(
        dict.fromkeys(NetworkRequest(*each) for text in stored for each in json.loads(text))
    )

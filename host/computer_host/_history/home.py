"""What changed in the kept home. Diffs leave it out, so lists of changes sum it up in a line."""

import os
from collections.abc import Sequence

from computer_protocol.tree import HOME, Kind

from .._store.diff import Span, home_deltas
from .._store.view import Transaction, View


def home_changes(db: Transaction, spans: Sequence[Span]) -> list[str]:
    """For each change, its file or the top folder that it is in: `~/.bashrc`, or `~/.config/`."""
    tops: dict[bytes, bytes] = {}
    for span in spans:
        if any(View(db, revision).count_children(HOME, 1) for revision in span):
            for _, old, new in home_deltas(db, *span):
                subject = new or old
                assert subject
                path = subject.path + (b"/" if subject.node.kind is Kind.DIRECTORY else b"")
                tops[path] = path[: path.find(b"/", len(b"~/")) + 1] or path
    return sorted(map(os.fsdecode, tops.values()))


def home_tops(db: Transaction, before: int, after: int) -> tuple[str, ...]:
    """Each of those names once."""
    return tuple(dict.fromkeys(home_changes(db, [(before, after)])))

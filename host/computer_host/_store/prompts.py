"""Each prompt that an agent is given names the revision that it found, with a snapshot."""

from . import snapshots
from .revisions import PROMPT
from .transaction import Transaction
from .view import read_head

_KEPT = 200  # A snapshot is never collected, and a command can make these.
_LONGEST = 72


def mark(db: Transaction, prompt: str) -> None:
    names = (PROMPT.match(each.name) for each in snapshots.listing(db))
    earlier = sorted((int(found[1]), found.string) for found in names if found)
    text = " ".join("".join(c if c.isprintable() else " " for c in prompt).split()) or "(no text)"
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST - 3]}..."
    number = earlier[-1][0] + 1 if earlier else 1
    snapshots.take(db, f"prompt-{number}: {text}", read_head(db).revision, replace=True)
    for _, name in earlier[: 1 - _KEPT]:
        snapshots.delete(db, name)

"""The saved settings' text, which is one row for the whole file and has no history."""

from . import meta
from .transaction import MAIN, Transaction


def read(db: Transaction) -> str | None:
    text = meta.get(db, "settings")
    return None if text is None else str(text)


def write(db: Transaction, text: str, quota: int | None) -> None:
    """The quota has a row of its own, since a store obeys it without reading the rest."""
    meta.put(db, "settings", text)
    if quota is None:
        db.execute("DELETE FROM meta WHERE branch = ? AND key = 'quota'", (MAIN,))
    else:
        meta.put(db, "quota", quota)

"""Remembers what each branch has merged, which gives the next merge its base.

A revision's ancestry says, for each branch, the newest revision of it whose changes it holds. It is
the parent's ancestry at the base, and on top of that the branch's own rows in `merges`. Those rows
are versioned like the tree, so undoing a merge also forgets it, and it can be made again.

    main   1 ── 2 ──── 3      main's 3 merged try's 3:   {main: 3, try: 3}
    try    └─── 2 ── 3 ── 4   try's 4:                   {main: 1, try: 4}

Both hold main's 1 and try's 3. The second came later, so it is the base for merging them again.
"""

from .schema import LIVE
from .transaction import Transaction


def merge_base(db: Transaction, ours: int, theirs: int) -> int:
    """The latest revision that two both hold. Any of the three may be another branch's."""
    one, other = _ancestry(*db.locate(ours)), _ancestry(*db.locate(theirs))
    shared = [(each, min(one[each], other[each])) for each in sorted(one.keys() & other.keys())]
    # A revision holds all that its ancestors do and more, so none of them has as large a sum.
    return db.qualify(*max(shared, key=lambda at: sum(_ancestry(db.on(at[0]), at[1]).values())))


def held(db: Transaction, revision: int, source: int) -> int:
    """The newest revision of `source` that this one holds, or -1."""
    return _ancestry(db, revision).get(source, -1)


def note_merge(db: Transaction, revision: int, base: int, theirs: int) -> None:
    """The newest revision, `revision`, has been given all that `theirs` has gained since `base`."""
    ours, shared = _ancestry(db, revision), _ancestry(*db.locate(base))
    for source, newest in _ancestry(*db.locate(theirs)).items():
        # If the base has it and we do not, we have undone it, and this merge did not bring it back.
        if newest > max(ours.get(source, -1), shared.get(source, -1)):
            _set(db, revision, source, newest)


def note_restore(db: Transaction, revision: int, target: int) -> None:
    """The newest revision has the tree of `target`, and so holds just what that does."""
    wanted, now = _ancestry(*db.locate(target)), _merged(db, revision)
    inherited = _ancestry(db.on(db.origin.parent), db.origin.base) if db.origin else {}
    for source in (wanted.keys() | now.keys()) - {db.branch}:
        newest = wanted[source] if wanted.get(source, -1) > inherited.get(source, -1) else None
        if newest != now.get(source):
            _set(db, revision, source, newest)


def note_undo(db: Transaction, revision: int, start: int, end: int) -> None:
    """The newest revision has taken back the changes from `start` to `end`, merges included."""
    before, after, now = (_merged(db, each) for each in (start, end, revision))
    for source in before.keys() | after.keys():
        was, became, newest = (each.get(source, -1) for each in (before, after, now))
        # An undone merge is forgotten along with later ones. To undo that is to remember it again.
        if was < min(became, newest) or was > became == newest:
            _set(db, revision, source, before.get(source))


def _ancestry(db: Transaction, revision: int) -> dict[int, int]:
    found = _ancestry(db.on(db.origin.parent), db.origin.base) if db.origin else {}
    for source, newest in _merged(db, revision).items():
        found[source] = max(newest, found.get(source, -1))
    return found | {db.branch: revision}


def _merged(db: Transaction, revision: int) -> dict[int, int]:
    query = "SELECT source, revision FROM merges WHERE branch = @branch"
    return dict(db.execute(f"{query} AND born <= ?1 AND died > ?1", (revision,)).fetchall())


def _set(db: Transaction, revision: int, source: int, newest: int | None) -> None:
    """A merge that changes no file makes no revision, so this may amend one that is there."""
    live = f"WHERE branch = @branch AND source = ?1 AND died = {LIVE}"
    db.execute(f"DELETE FROM merges {live} AND born = ?2", (source, revision))
    db.execute(f"UPDATE merges SET died = ?2 {live}", (source, revision))
    if newest is not None:
        query = f"INSERT INTO merges VALUES (@branch, ?, {LIVE}, ?, ?)"
        db.execute(query, (source, revision, newest))

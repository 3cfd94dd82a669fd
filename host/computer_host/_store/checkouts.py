"""Stores what the workspace remembers about local folders, so that a pull knows what is new.

Each checkout is one row of `records`, with a signature beside it. The revisions that it refers to
are kept by snapshots whose names start with a space, which no user's can, and which no listing
shows. Versions that no revision holds, such as the user's own edits, have their chunks in
`records` too, where no command can read them.
"""

import contextlib
import json
import os
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from computer_protocol import content
from computer_protocol.chunking import Chunk
from computer_protocol.tree import Kind, Revision

from .._common import trust
from .._common.errors import damaged
from .._common.root import WORKSPACE_DIR, is_within
from . import chunks, records
from .checkout_records import OWN_COPY, Checkout, Event, Merged, Point, Rollback, Sent
from .diff import Paths, Span, deltas, differs
from .revisions import VISIBLE, resolve
from .view import Transaction, View, read_head

_CHECKOUTS = "computerd.checkouts"
_SIGNATURES, _CHUNKS, _SCANS, _EVENTS = (
    f"{_CHECKOUTS}.{name}" for name in ("signatures", "chunks", "scans", "events")
)
_IN_SPACE = "FROM records WHERE branch = @branch AND space = ?"
_MOST_PER_DIRECTORY = 8
_MOST = 256
_SIGNATURE_SIZE = 32


def listing(db: Transaction) -> list[Checkout]:
    """The most recently used first. A fork of an earlier revision lacks what some need."""
    query = f"SELECT name FROM snapshots WHERE branch = @branch AND NOT {VISIBLE}"
    kept = {name for (name,) in db.execute(query)}
    return [each for each in _all(db) if _snapshots(each).keys() <= kept]


def save(db: Transaction, checkout: Checkout, supplied: Mapping[bytes, Chunk] = {}) -> None:
    """The chunks of its new own copies are stored, or are in `supplied`."""
    waiting = [each for each in events(db, checkout) if each.revision > checkout.followed]
    _put_events(db, checkout, waiting)
    _pin(db, f" pull {checkout.id} ", _snapshots(checkout))
    _keep_own_copies(db, checkout, supplied)
    value, signature = msgspec.msgpack.encode(checkout), None
    if checkout.trusted:
        with contextlib.suppress(OSError):  # With nowhere for a key, folders must be named.
            signature = b"".join(map(trust.sign, _signed_texts(db, checkout, value)))
    records.put(db, _CHECKOUTS, checkout.id, value)
    records.put(db, _SIGNATURES, checkout.id, signature)


def add(db: Transaction, checkout: Checkout) -> None:
    """Save a new checkout. Others give way, or each download would keep its revision for ever.

    Those are the same directory's whose folders are gone, and any that were used too long ago.
    """
    save(db, checkout)
    others = [each for each in _all(db) if each.id != checkout.id and not each.holds_workspace]
    path = checkout.point and checkout.point.path
    siblings = [each for each in others if each.point and each.point.path == path]
    gone = [each for each in siblings if not os.path.isdir(each.local)]
    for each in gone + siblings[_MOST_PER_DIRECTORY - 1 :] + others[_MOST - 1 :]:
        forget(db, each)


def forget(db: Transaction, checkout: Checkout) -> None:
    for space in _CHECKOUTS, _SIGNATURES, _SCANS:
        records.put(db, space, checkout.id, None)
    _put_events(db, checkout, [])
    _pin(db, f" pull {checkout.id} ", {})
    _keep_own_copies(db, Checkout(checkout.id, b"", (0, 0)), {})


def accepted(checkout: Checkout) -> Checkout:
    """The user has named or trusted its folder. What a stranger planned to do there is dropped."""
    if checkout.trusted:
        return checkout
    journal = checkout.unfinished and replace(checkout.unfinished, moves=[], undo=None)
    return replace(checkout, trusted=True, unfinished=journal, pulls=[], scan=b"")


def own_chunk(db: Transaction, checkout: Checkout, chunk_hash: bytes) -> Chunk | None:
    value = records.get(db, _CHUNKS, f"{checkout.id} {chunk_hash.hex()}")
    return Chunk(chunk_hash, int.from_bytes(value[:4]), value[4:]) if value else None


def read_scan(db: Transaction, checkout: Checkout) -> bytes:
    return records.get(db, _SCANS, checkout.id) or b""


def save_scan(db: Transaction, checkout: Checkout, scan: bytes) -> None:
    records.put(db, _SCANS, checkout.id, scan)


def events(db: Transaction, checkout: Checkout) -> list[Event]:
    """What has happened to history that the checkout has yet to follow, oldest first."""
    value = records.get(db, _EVENTS, checkout.id)
    found = msgspec.msgpack.decode(value, type=list[Event]) if value else []
    head = read_head(db).revision if found else 0
    return [each for each in found if each.revision <= head]  # A fork may end earlier.


def note_rollback(db: Transaction, before: Revision, spans: list[Span], *, is_undo: bool) -> None:
    """An undo or a restore has just taken back `spans` of revisions, from the head `before`.

    If a push was among them, the next pull must not take the user's work out of their folder too.
    """
    revision = read_head(db).revision
    for checkout in listing(db) if revision != before else ():
        waiting = events(db, checkout)
        carrying = [e.revision for e in waiting if isinstance(e, Rollback) or e.carries_pushes]
        if any(s.is_within(spans) for s in [*checkout.sent, *(Sent(r, r) for r in carrying)]):
            _put_events(db, checkout, [*waiting, Rollback(revision, spans, is_undo)])


def note_restore(db: Transaction, before: Revision, target: Revision) -> None:
    """A restore has just taken the head `before` to `target`, which may be another branch's."""
    other, shared = db.locate(target)
    while other.branch != db.branch and other.origin:
        shared, other = other.origin.base, other.on(other.origin.parent)
    start = shared if other.branch == db.branch else db.first_revision
    note_rollback(db, before, [(start, before)], is_undo=False)


def note_merge(db: Transaction, before: Revision, source: int) -> None:
    """The branch `source` has just been merged into the head `before`."""
    revision, other = read_head(db).revision, db.on(source)
    theirs = {each.id: each for each in listing(other)} if revision != before else {}
    for checkout in listing(db) if theirs else ():
        if not (twin := theirs.get(checkout.id)) or not twin.base:
            continue
        top, view, held = twin.base.absolute + b"/", View(other, twin.base.revision), []
        for _, old, new in deltas(db, before, revision, WORKSPACE_DIR):
            version = new or old
            if version and version.path.startswith(top) and b"/.git/" not in version.path:
                path = version.path.removeprefix(top)
                had = twin.behind[path].node if path in twin.behind else view.at(version.path)
                if not differs(had, new.node) if had and new else not (had or new):
                    held += [] if path in twin.absent else [path]
        commits = {path: each.commit for path, each in twin.repositories.items() if each.commit}
        merged = Merged(revision, bool(twin.sent), held, commits)
        _put_events(db, checkout, [*events(db, checkout), merged])


def locate(view: View, point: Point) -> Point | None:
    """The same directory at another revision: the one with its path or, failing that, itself."""
    node = view.at(point.absolute)
    if node and node.kind is Kind.DIRECTORY:
        return Point(view.revision, node.id, point.path)
    if not view.node(point.directory):
        return None
    path = Paths(view).of_directory(point.directory)
    if not is_within(path, WORKSPACE_DIR):  # A pull does not follow it out of the workspace.
        return None
    return Point(view.revision, point.directory, path.removeprefix(WORKSPACE_DIR))


def abandoned(db: Transaction, keep: float) -> list[Checkout]:
    """Those whose directory left the workspace over `keep` seconds ago, too long ago to undo."""
    view = View(db, read_head(db).revision)
    query = (
        "SELECT time_ns FROM revisions WHERE branch = @branch AND revision >="
        " (SELECT max(died) FROM nodes WHERE branch = @branch AND id = ?) ORDER BY revision LIMIT 1"
    )
    found = []
    for each in _all(db):
        if each.point and not locate(view, each.point):
            row = db.execute(query, (each.point.directory,)).fetchone()
            if not row or row[0] <= time.time_ns() - keep * 1e9:
                found.append(each)
    return found


def release_history(db: Transaction, keep: float) -> None:
    """Let go of the revisions that no pull needs, as they also keep the rest of their trees."""
    for each in abandoned(db, keep):
        forget(db, each)
    view = View(db, read_head(db).revision)

    def latest(point: Point | None) -> Point | None:
        if point is None or not (now := locate(view, point)) or now.path != point.path:
            return point
        changes = deltas(db, point.revision, now.revision)
        versions = (each for _, *pair in changes for each in pair)
        touched = any(each and is_within(each.path, point.absolute) for each in versions)
        return point if touched or now.directory != point.directory else now

    for each in reversed(listing(db)):
        points = {point: latest(point) for point in {each.base, each.generated_base}}
        base, generated_base = points[each.base], points[each.generated_base]
        pulls = [pull for pull in each.pulls if pull.time_ns > time.time_ns() - keep * 1e9]
        if not each.unfinished:
            save(db, replace(each, base=base, generated_base=generated_base, pulls=pulls))


def _all(db: Transaction) -> list[Checkout]:
    found = []
    query = f"SELECT key, value {_IN_SPACE} ORDER BY rowid DESC"
    for key, value in db.execute(query, (_CHECKOUTS,)).fetchall():
        checkout = msgspec.msgpack.decode(value, type=Checkout)
        signatures = records.get(db, _SIGNATURES, key) or b""
        trusted = any(
            trust.is_signed(text, signatures[n * _SIGNATURE_SIZE :][:_SIGNATURE_SIZE])
            for n, text in enumerate(_signed_texts(db, checkout, value))
        )
        # Format 2 did not say which revisions were puts, so any up to the base may have been.
        if checkout.base and not (checkout.copied_ns or checkout.sent):
            checkout = replace(checkout, sent=[Sent(Revision(0), checkout.base.revision)])
        found.append(replace(checkout, trusted=trusted))
    return found


def _signed_texts(db: Transaction, checkout: Checkout, value: bytes) -> list[bytes]:
    """One that holds the workspace means only the folder around the file, wherever that goes."""
    (path,) = db.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()
    places = [None] if checkout.holds_workspace else trust.places(os.fsdecode(path))
    return [json.dumps([_CHECKOUTS, each]).encode() + value for each in places]


def _snapshots(checkout: Checkout) -> dict[str, int]:
    revisions = {each.revision for each in checkout.versions()} - {OWN_COPY}
    return {f" pull {checkout.id} {revision}": revision for revision in revisions}


def _pin(db: Transaction, prefix: str, revisions: dict[str, int]) -> None:
    rows = [(name, resolve(db, at), time.time_ns()) for name, at in revisions.items()]
    db.execute("DELETE FROM snapshots WHERE branch = @branch AND name GLOB ?", (f"{prefix}*",))
    db.executemany("INSERT INTO snapshots VALUES (@branch, ?, ?, ?)", rows)


def _put_events(db: Transaction, checkout: Checkout, waiting: list[Event]) -> None:
    prefix = f" event {checkout.id} "
    _pin(db, prefix, {f"{prefix}{r}": r for e in waiting for r in (e.revision - 1, e.revision)})
    records.put(db, _EVENTS, checkout.id, msgspec.msgpack.encode(waiting) if waiting else None)


def _keep_own_copies(db: Transaction, checkout: Checkout, supplied: Mapping[bytes, Chunk]) -> None:
    states = checkout, *(each.before for each in checkout.sent if each.before)
    wanted = {
        f"{checkout.id} {chunk_hash.hex()}": chunk_hash
        for state in states
        for version in state.versions()
        if version.revision == OWN_COPY and version.node and version.node.kind is Kind.FILE
        for chunk_hash, _ in content.extents(version.node.content)
        if chunk_hash != content.HOLE
    }
    bounds = _CHUNKS, f"{checkout.id} ", f"{checkout.id}!"
    kept = {key for (key,) in db.execute(f"SELECT key {_IN_SPACE} AND key > ? AND key < ?", bounds)}
    for key in kept - wanted.keys():
        records.put(db, _CHUNKS, key, None)
    for key in wanted.keys() - kept:
        if not (chunk := supplied.get(wanted[key]) or chunks.get(db, wanted[key])):
            raise damaged(f"chunk {wanted[key].hex()} is missing")
        records.put(db, _CHUNKS, key, chunk.size.to_bytes(4) + chunk.data)

"""What the workspace remembers about local folders, so that a pull knows what is new to them.

Each checkout is one row of `records`. The revisions that it refers to are kept by snapshots whose
names start with a space, which no user's can, and which no listing shows.
"""

import os
import time
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from computer_protocol.tree import ROOT, ROOTS, Kind, Node

from .diff import Change, deltas, is_within
from .revisions import VISIBLE, resolve
from .view import Transaction, View, read_head

_SPACE = "computerd.checkouts"
_RECORDS = f"FROM records WHERE branch = @branch AND space = '{_SPACE}'"
_MOST_PER_DIRECTORY = 8
_MOST = 256

# Enough of a local file's lstat to notice a change: its mode, size, mtime and inode.
Stamp: TypeAlias = tuple[int, int, int, int]


class Point(Struct, frozen=True):
    """A directory of the workspace at one revision. Its path has a slash before each name."""

    revision: int
    directory: int
    path: bytes


class Base(Struct, frozen=True):
    """The version of one path that both sides last had, if any, and a revision that holds it."""

    node: Node | None = None
    revision: int = 0


class Write(Struct, frozen=True):
    """One change to the local folder, to make only while `path` is still as `expected`.

    A "place" renames a file that was `staged`. If that holds the user's own work from another path,
    it `carries_work`.
    """

    action: Literal["remove", "rmdir", "mkdir", "chmod", "place"]
    path: bytes
    expected: Stamp | None = None
    mode: int = 0
    staged: Stamp | None = None
    carries_work: bool = False


class Journal(Struct, frozen=True):
    """A pull that is planned. `bases` has every path that it brings up to date, as it was."""

    target: Point
    generated: bool
    writes: list[Write]
    changes: list[Change]
    bases: dict[bytes, Base]
    skipped: dict[bytes, Base]


class Checkout(Struct, frozen=True):
    """A local folder that was last in step with `base`, or never if that is None.

    The paths in `behind`, which are relative, have older bases of their own. Generated files were
    last in step at `generated_base`. If `all_source`, git ignored nothing that was there then.
    """

    id: str
    local: bytes
    inode: tuple[int, int]
    base: Point | None = None
    generated_base: Point | None = None
    behind: dict[bytes, Base] = {}
    all_source: bool = False
    unfinished: Journal | None = None

    @property
    def point(self) -> Point | None:
        return self.base or (self.unfinished.target if self.unfinished else None)


def listing(db: Transaction) -> list[Checkout]:
    """The most recently used first. A fork of an earlier revision lacks what some need."""
    query = f"SELECT name FROM snapshots WHERE branch = @branch AND NOT {VISIBLE}"
    kept = {name for (name,) in db.execute(query)}
    return [each for each in _all(db) if _snapshots(each).keys() <= kept]


def save(db: Transaction, checkout: Checkout) -> None:
    rows = [(name, resolve(db, at), time.time_ns()) for name, at in _snapshots(checkout).items()]
    forget(db, checkout)
    db.executemany("INSERT INTO snapshots VALUES (@branch, ?, ?, ?)", rows)
    value = msgspec.msgpack.encode(checkout)
    db.execute("INSERT INTO records VALUES (@branch, ?, ?, ?)", (_SPACE, checkout.id, value))


def add(db: Transaction, checkout: Checkout) -> None:
    """Save a new checkout. Others give way, or each download would keep its revision for ever.

    Those are the same directory's whose folders are gone, and any that were used too long ago.
    """
    save(db, checkout)
    everything = _all(db)
    path = checkout.point and checkout.point.path
    siblings = [each for each in everything if each.point and each.point.path == path]
    gone = [each for each in siblings if each.id != checkout.id and not os.path.isdir(each.local)]
    for each in gone + siblings[_MOST_PER_DIRECTORY:] + everything[_MOST:]:
        forget(db, each)


def forget(db: Transaction, checkout: Checkout) -> None:
    db.execute(f"DELETE {_RECORDS} AND key = ?", (checkout.id,))
    query = "DELETE FROM snapshots WHERE branch = @branch AND name GLOB ?"
    db.execute(query, (f" pull {checkout.id} *",))


def locate(view: View, point: Point) -> Point | None:
    """The same directory at another revision: the one with its path or, failing that, itself."""
    node = view.node(ROOT)
    for name in point.path.split(b"/")[1:]:
        node = node and view.node(view.child(node.id, name))
    if node and node.kind is Kind.DIRECTORY:
        return Point(view.revision, node.id, point.path)
    if not view.node(point.directory):
        return None
    path, directory = b"", point.directory
    while directory not in ROOTS:
        directory, name = view.places(directory)[0]
        path = b"/" + name + path
    return Point(view.revision, point.directory, path)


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
        versions = (each for _, *pair in deltas(db, point.revision, now.revision) for each in pair)
        touched = any(each and is_within(each.path, point.path) for each in versions)
        return point if touched or now.directory != point.directory else now

    for each in reversed(listing(db)):
        points = {point: latest(point) for point in {each.base, each.generated_base}}
        base, generated_base = points[each.base], points[each.generated_base]
        save(db, msgspec.structs.replace(each, base=base, generated_base=generated_base))


def _all(db: Transaction) -> list[Checkout]:
    rows = db.execute(f"SELECT value {_RECORDS} ORDER BY rowid DESC")
    return [msgspec.msgpack.decode(value, type=Checkout) for (value,) in rows]


def _snapshots(checkout: Checkout) -> dict[str, int]:
    journal = checkout.unfinished
    points = checkout.base, checkout.generated_base, journal and journal.target
    revisions = {point.revision for point in points if point}
    revisions.update(base.revision for base in checkout.behind.values() if base.node)
    return {f" pull {checkout.id} {revision}": revision for revision in revisions}

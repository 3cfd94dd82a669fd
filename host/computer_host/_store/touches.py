"""Which revisions wrote along one path, at the cost of that path's own rows."""

from computer_protocol.tree import Node, Revision

from .changed import Changed
from .rows import ENTRIES_BY_NODE
from .schema import LIVE
from .view import Transaction, View

Names = tuple[bytes, ...]

_ENTRY = f"FROM {ENTRIES_BY_NODE} AND node = ?2 AND died > ?1 AND +born <= ?1"
_ENTRY += " AND +parent = ?3 AND +name = ?4"
_REVISIONS = "FROM revisions WHERE branch = @branch AND revision"


def last_touch(view: View, names: Names, trail: list[Node]) -> Revision:
    """The newest revision, up to the view's, that wrote the file or any name on its path.

    `trail` has the root, and the nodes along the path for as far as it exists.
    """
    where = "WHERE branch = @branch AND"
    queries = _for_entries(f"SELECT born {_ENTRY}", names, trail)
    if len(trail) > len(names):
        version = f"SELECT born FROM nodes {where} id = ?2 AND died > ?1 ORDER BY died LIMIT 1"
        queries.append((version, (trail[-1].id,)))
    else:
        removal = (
            f"SELECT died FROM entries {where} parent = ?2 AND died <= ?1 AND died < {LIVE}"
            " AND name = ?3 ORDER BY died DESC LIMIT 1"
        )
        queries.append((removal, (trail[-1].id, names[len(trail) - 1])))
    return max(_answers(view, queries), default=Revision(0))


def next_loss(view: View, names: Names, trail: list[Node]) -> Revision | None:
    """The first kept revision after the view's in which a node on the path has lost its name."""
    first = min(_answers(view, _for_entries(f"SELECT died {_ENTRY}", names, trail)), default=LIVE)
    return kept_after(view.db, Revision(first - 1))


def kept_before(db: Transaction, revision: Revision) -> Revision | None:
    query = f"SELECT max(revision) {_REVISIONS} < ?"
    found: Revision | None = db.execute(query, (revision,)).fetchone()[0]
    return found


def kept_after(db: Transaction, revision: Revision) -> Revision | None:
    query = f"SELECT min(revision) {_REVISIONS} > ?"
    found: Revision | None = db.execute(query, (revision,)).fetchone()[0]
    return found


def trades_names(db: Transaction, before: Revision, after: Revision) -> bool:
    """Whether some name went and some name came between two revisions, as a rename needs."""
    sides = Changed(db, before, after), Changed(db, after, before)
    return all(any(side.entries()) for side in sides)


_Query = tuple[str, tuple[int | bytes, ...]]


def _for_entries(query: str, names: Names, trail: list[Node]) -> list[_Query]:
    entries = zip(trail, trail[1:], names, strict=False)
    return [(query, (node.id, parent.id, name)) for parent, node, name in entries]


def _answers(view: View, queries: list[_Query]) -> list[Revision]:
    rows = (view.db.execute(query, (view.revision, *rest)).fetchone() for query, rest in queries)
    return [row[0] for row in rows if row]

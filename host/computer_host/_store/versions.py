"""Deletes versions of nodes, and lets go of the chunks that only they used."""

from collections import Counter
from collections.abc import Iterable, Iterator

from computer_protocol.content import chunks_of
from computer_protocol.tree import NodeId

from . import chunks
from .chunks import FILE_CONTENT
from .transaction import Transaction

_VERSIONS = "FROM nodes WHERE branch = @branch AND id = ?1"
_WITH_NEIGHBOURS = f"""
    SELECT died, {FILE_CONTENT} {_VERSIONS} AND died
    BETWEEN (SELECT coalesce(max(died), ?2) {_VERSIONS} AND died < ?2)
    AND (SELECT coalesce(min(died), ?3) {_VERSIONS} AND died > ?3) ORDER BY died"""


def count_runs(contents: Iterable[bytes]) -> Counter[bytes]:
    """For each chunk, how many unbroken runs of these versions use it."""
    runs: Counter[bytes] = Counter()
    previous: dict[bytes, int] = {}
    for content in contents:
        current = chunks_of(content)
        runs.update(current.keys() - previous.keys())
        previous = current
    return runs


def drop(db: Transaction, node_id: NodeId, first_died: int, last_died: int) -> None:
    """Delete a node's versions that died in a span. Only their two neighbours are looked at."""
    span = (node_id, first_died, last_died)
    neighbours = []

    def contents() -> Iterator[bytes]:
        for died, content in db.execute(_WITH_NEIGHBOURS, span):
            if not first_died <= died <= last_died:
                neighbours.append(content)
            yield content

    before = count_runs(contents())
    if ended := before - count_runs(neighbours):
        chunks.end_runs(db, node_id, ended)
    db.execute(f"DELETE {_VERSIONS} AND died BETWEEN ?2 AND ?3", span)


def runs_of(db: Transaction, node_id: NodeId) -> Counter[bytes]:
    """`count_runs` over all of a node's versions on this branch."""
    rows = db.execute(f"SELECT {FILE_CONTENT} {_VERSIONS} ORDER BY died", (node_id,))
    return count_runs(content for (content,) in rows)

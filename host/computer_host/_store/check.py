"""Looks for anything in a workspace file that breaks the format's rules."""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from computer_protocol import content as extents
from computer_protocol.chunking import Chunk, expand
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import HOME, ROOT, Kind, check_link_target, check_name

from .chunks import GARBAGE
from .schema import LIVE
from .versions import count_runs
from .view import read_head

_DIRECTORY = int(Kind.DIRECTORY)
_MOST_OF_A_KIND = 100

_UNNEEDED = f"""
    born > :head OR died < {LIVE} AND (died > :head OR
    NOT EXISTS (SELECT 1 FROM revisions WHERE revision >= born AND revision < died) AND
    NOT EXISTS (SELECT 1 FROM gaps WHERE born > kept_before AND died <= kept_after))"""

# Each query finds the rows that break one rule.
_FILE_RULES = {
    "node {} has two versions at once": """
        SELECT id FROM (SELECT id, born, died, lag(died) OVER (PARTITION BY id ORDER BY died) prior
        FROM nodes) WHERE born >= died OR born < prior""",
    "directory {} has the name {!r} twice at once": """
        SELECT parent, name FROM (SELECT parent, name, born, died,
        lag(died) OVER (PARTITION BY parent, name ORDER BY died) prior FROM entries)
        WHERE born >= died OR born < prior""",
    "a version of node {} does not fit the kept revisions": f"""
        SELECT id FROM nodes WHERE {_UNNEEDED}""",
    "the entry {1!r} in directory {0} does not fit the kept revisions": f"""
        SELECT parent, name FROM entries WHERE {_UNNEEDED}""",
    "revision {} is kept, and is also being collected": """
        SELECT revision FROM gaps JOIN revisions
        ON revision > kept_before AND revision < kept_after""",
    "chunk {} is kept by nothing": """
        SELECT lower(hex(hash)) FROM chunks c
        WHERE NOT EXISTS (SELECT 1 FROM uses WHERE chunk = c.id)
        AND NOT EXISTS (SELECT 1 FROM pins WHERE chunk = c.id)""",
    "chunks are pinned by lease {}, which has ended": f"""
        SELECT DISTINCT lease FROM pins
        WHERE lease != {GARBAGE} AND lease NOT IN (SELECT id FROM leases)""",
    "the snapshot {!r} names a revision that is not kept": """
        SELECT name FROM snapshots WHERE revision NOT IN (SELECT revision FROM revisions)""",
}

# The rules for one revision's tree, in which `n` is its nodes and `e` its entries.
_TREE = """
    WITH RECURSIVE
    n AS NOT MATERIALIZED (SELECT * FROM nodes WHERE +born <= :at AND died > :at),
    e AS NOT MATERIALIZED (SELECT * FROM entries WHERE +born <= :at AND died > :at),
    reached(id) AS (
        VALUES (:root), (:home) UNION SELECT node FROM reached JOIN e ON parent = reached.id)"""
_TREE_RULES = {
    "the entry {1!r} in directory {0} names a missing node": """
        SELECT parent, name FROM e WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = e.node)""",
    "the entry {1!r} is in {0}, which is not a directory": f"""
        SELECT parent, name FROM e
        WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = e.parent AND kind = {_DIRECTORY})""",
    "directory {} has {} names": f"""
        SELECT id, names FROM (SELECT id, (SELECT count(*) FROM e WHERE node = n.id) names
        FROM n WHERE kind = {_DIRECTORY}) WHERE names != (id NOT IN (:root, :home))""",
    "node {} has a link count of {}, and {} links": f"""
        SELECT * FROM (SELECT id, links, CASE kind WHEN {_DIRECTORY} THEN 2 + (
            SELECT count(*) FROM e CROSS JOIN n c ON c.id = e.node
            WHERE e.parent = n.id AND c.kind = {_DIRECTORY})
        ELSE (SELECT count(*) FROM e WHERE node = n.id) END found FROM n) WHERE links != found""",
    "node {} cannot be reached from the root": "SELECT id FROM n WHERE id NOT IN reached",
    "the root is missing": "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = :root)",
    "the revision counts {} files of {} bytes, not {} of {}": """
        SELECT files, bytes, counted, total FROM revisions,
        (SELECT count(*) counted, coalesce(sum(size), 0) total FROM n
        WHERE id NOT IN (:root, :home))
        WHERE revision = :at AND (files, bytes) != (counted, total)""",
}


def check(db: sqlite3.Connection) -> list[str]:
    if damage := [row[0] for row in db.execute("PRAGMA integrity_check") if row[0] != "ok"]:
        return [f"SQLite reports damage: {line}" for line in damage]
    if not db.execute("SELECT 1 FROM revisions").fetchone():
        return ["the workspace has no revisions"]
    head = read_head(db).revision
    problems = [*_broken(db, _FILE_RULES, "", head=head), *check_tree(db, head)]
    query = "SELECT min(name), revision FROM snapshots WHERE revision != ? GROUP BY revision"
    for name, revision in db.execute(query, (head,)).fetchall():
        problems += [f"in the snapshot {name!r}, {each}" for each in check_tree(db, revision)]
    for look in (_names, _contents, _chunks):
        problems += islice(look(db), _MOST_OF_A_KIND)
    return problems


def check_tree(db: sqlite3.Connection, revision: int) -> list[str]:
    return list(_broken(db, _TREE_RULES, _TREE, at=revision, root=ROOT, home=HOME))


def _broken(
    db: sqlite3.Connection, rules: dict[str, str], preamble: str, **values: int
) -> Iterator[str]:
    for message, query in rules.items():
        for row in db.execute(f"{preamble} {query} LIMIT {_MOST_OF_A_KIND}", values):
            yield message.format(*row)


def _names(db: sqlite3.Connection) -> Iterator[str]:
    for parent, name in db.execute("SELECT parent, CAST(name AS BLOB) FROM entries"):
        try:
            check_name(name)
        except ProtocolError as error:
            yield f"directory {parent}: {error}"


def _contents(db: sqlite3.Connection) -> Iterator[str]:
    """Set each owner's versions beside the chunks that it is marked as using."""
    content = "CAST(content AS BLOB)"
    rows = heapq.merge(
        db.execute(
            "SELECT owner, 'use', hash, size, runs FROM uses LEFT JOIN chunks ON id = chunk"
            " ORDER BY owner"
        ),
        db.execute(f"SELECT -id, '', node_kind, size, {content} FROM conflicts ORDER BY id DESC"),
        db.execute(f"SELECT id, '', kind, size, {content} FROM nodes ORDER BY id, died"),
        key=itemgetter(0),
    )
    for owner, group in groupby(rows, itemgetter(0)):
        try:
            _check_owner(group)
        except ProtocolError as error:
            yield f"node {owner}: {error}" if owner > 0 else f"conflict {-owner}: {error}"


def _check_owner(rows: Iterable[Any]) -> None:
    sizes: set[tuple[bytes, int]] = set()
    marked: dict[bytes | None, int] = {}

    def contents() -> Iterator[bytes]:
        for _, tag, *fields in rows:
            if tag == "use":  # These come first.
                sizes.add((fields[0], fields[1]))
                marked[fields[0]] = fields[2]
            else:
                yield _checked_extents(sizes, *fields)

    runs = count_runs(contents())
    for chunk_hash, count in marked.items():
        if chunk_hash is None:
            raise ProtocolError("it is marked as using a chunk that is not stored")
        if count != runs[chunk_hash]:
            raise ProtocolError(
                f"it is marked as using chunk {chunk_hash.hex()} {count} times, "
                f"and uses it {runs[chunk_hash]} times"
            )


def _checked_extents(held: set[tuple[bytes, int]], kind: int, size: int, content: bytes) -> bytes:
    if kind not in tuple(Kind):
        raise ProtocolError(f"{kind!r} is not a kind of node")
    if kind == Kind.SYMLINK:
        check_link_target(content)
    if size != (extents.size_of(content) if kind == Kind.FILE else len(content)):
        raise ProtocolError(f"its content is not {size} bytes long")
    if kind != Kind.FILE:
        return b""
    for chunk_hash, _ in extents.chunks_of(content).items() - held:
        raise ProtocolError(f"chunk {chunk_hash.hex()} is missing, or not marked as in use")
    return content


def _chunks(db: sqlite3.Connection) -> Iterator[str]:
    for row in db.execute("SELECT hash, size, CAST(data AS BLOB) FROM chunks"):
        try:
            expand(Chunk(*row))
        except ProtocolError as error:
            yield str(error)

"""Looks for anything in a workspace file that breaks the format's rules."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from computer_protocol import content as extents
from computer_protocol.chunking import Chunk, expand
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import (
    FIXED,
    FIXED_PLACES,
    ROOT,
    Kind,
    Revision,
    check_link_target,
    check_name,
)

from . import branches
from .check_branch import check_delta
from .chunks import GARBAGE
from .graph import Graph
from .schema import LIVE
from .transaction import MAIN, Transaction
from .versions import count_runs
from .view import read_head

_DIRECTORY = int(Kind.DIRECTORY)
_MOST_OF_A_KIND = 100

_UNNEEDED = f"""branch = @branch AND (born > :head OR died < {LIVE} AND (died > :head OR NOT EXISTS
    (SELECT 1 FROM revisions WHERE branch = @branch AND revision >= born AND revision < died) AND
    NOT EXISTS
    (SELECT 1 FROM gaps WHERE branch = @branch AND born > kept_before AND died <= kept_after)))"""
_NOT_KEPT = "NOT EXISTS (SELECT 1 FROM revisions r WHERE r.branch = @branch AND r.revision = {})"

# Each query finds the rows that break one rule.
_BRANCH_RULES = {
    "node {} has two versions at once": """
        SELECT id FROM (SELECT id, born, died, lag(died) OVER (PARTITION BY id ORDER BY died) prior
        FROM nodes WHERE branch = @branch) WHERE born >= died OR born < prior""",
    "directory {} has the name {!r} twice at once": """
        SELECT parent, name FROM (SELECT parent, name, born, died,
        lag(died) OVER (PARTITION BY parent, name ORDER BY died) prior
        FROM entries WHERE branch = @branch) WHERE born >= died OR born < prior""",
    "node {} has an owner or a group that is out of range": """
        SELECT id FROM nodes WHERE branch = @branch AND (uid | gid) >> 32""",
    "a version of node {} does not fit the kept revisions": f"""
        SELECT id FROM nodes WHERE {_UNNEEDED}""",
    "the entry {1!r} in directory {0} does not fit the kept revisions": f"""
        SELECT parent, name FROM entries WHERE {_UNNEEDED}""",
    "revision {} is kept, and is also being collected": """
        SELECT revision FROM gaps JOIN revisions USING (branch)
        WHERE branch = @branch AND revision > kept_before AND revision < kept_after""",
    "the snapshot {!r} names a revision that is not kept": f"""
        SELECT name FROM snapshots s
        WHERE branch = @branch AND {_NOT_KEPT.format("s.revision")}""",
    "revision {}, which the branch {!r} starts from, is not kept": f"""
        SELECT base, name FROM branches WHERE (parent = @branch OR id = @branch)
        AND id != {MAIN} AND {branches.STORED} AND {_NOT_KEPT.format("base")}""",
}
_FILE_RULES = {
    **{
        f"{table} has rows of branch {{}}, which does not exist": f"""
        SELECT DISTINCT branch FROM {table} WHERE branch NOT IN (SELECT id FROM branches)"""
        for table in ("nodes", "entries", "revisions", "conflicts", "snapshots", "records")
    },
    "the parent of the branch {!r} is missing": f"""
        SELECT name FROM branches b WHERE id != {MAIN} AND {branches.STORED} AND NOT EXISTS
        (SELECT 1 FROM branches WHERE id = b.parent AND id < b.id AND {branches.STORED})""",
    "conflict {} is resolved, and still has parts": """
        SELECT DISTINCT conflict FROM conflict_parts
        WHERE conflict NOT IN (SELECT id FROM conflicts)""",
    "chunk {} is kept by nothing": """
        SELECT lower(hex(hash)) FROM chunks c
        WHERE NOT EXISTS (SELECT 1 FROM uses WHERE chunk = c.id)
        AND NOT EXISTS (SELECT 1 FROM pins WHERE chunk = c.id)""",
    "chunks are pinned by lease {}, which has ended": f"""
        SELECT DISTINCT lease FROM pins
        WHERE lease != {GARBAGE} AND lease NOT IN (SELECT id FROM leases)""",
}

# The rules for one of main's trees, in which `n` is its nodes and `e` its entries.
_TREE = f"""
    WITH RECURSIVE
    n AS NOT MATERIALIZED
    (SELECT * FROM nodes WHERE branch = @branch AND +born <= :at AND died > :at),
    e AS NOT MATERIALIZED
    (SELECT * FROM entries WHERE branch = @branch AND +born <= :at AND died > :at),
    reached(id) AS (VALUES ({ROOT}) UNION SELECT node FROM reached JOIN e ON parent = reached.id)"""
_TREE_RULES = {
    "the entry {1!r} in directory {0} names a missing node": """
        SELECT parent, name FROM e WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = e.node)""",
    "the entry {1!r} is in {0}, which is not a directory": f"""
        SELECT parent, name FROM e
        WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = e.parent AND kind = {_DIRECTORY})""",
    "directory {} has {} names": f"""
        SELECT id, names FROM (SELECT id, (SELECT count(*) FROM e WHERE node = n.id) names
        FROM n WHERE kind = {_DIRECTORY}) WHERE names != (id != {ROOT})""",
    "node {} has a link count of {}, and {} links": f"""
        SELECT * FROM (SELECT id, links, CASE kind WHEN {_DIRECTORY} THEN 2 + (
            SELECT count(*) FROM e CROSS JOIN n c ON c.id = e.node
            WHERE e.parent = n.id AND c.kind = {_DIRECTORY})
        ELSE (SELECT count(*) FROM e WHERE node = n.id) END found FROM n) WHERE links != found""",
    "node {} cannot be reached from the root": "SELECT id FROM n WHERE id NOT IN reached",
    "the root is missing": f"SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM n WHERE id = {ROOT})",
    **{
        f"directory {node_id} is not in its fixed place": f"""SELECT 1 WHERE NOT EXISTS
        (SELECT 1 FROM e WHERE (node, parent, name) = ({node_id}, {parent}, x'{name.hex()}'))"""
        for node_id, (parent, name) in FIXED_PLACES.items()
    },
    "the revision counts {} files of {} bytes, not {} of {}": f"""
        SELECT files, bytes, counted, total FROM revisions,
        (SELECT count(*) counted, coalesce(sum(size), 0) total FROM n
        WHERE id NOT IN {tuple(FIXED)})
        WHERE branch = @branch AND revision = :at AND (files, bytes) != (counted, total)""",
}


def check(db: Transaction) -> list[str]:
    if damage := [row[0] for row in db.execute("PRAGMA integrity_check") if row[0] != "ok"]:
        return [f"SQLite reports damage: {line}" for line in damage]
    problems = list(_broken(db, _FILE_RULES, ""))
    for branch in branches.ids(db, deleted_too=True):
        where = f"on the branch {branches.name_of(db.on(branch))!r}, " if branch != MAIN else ""
        problems += [where + each for each in _check_branch(db.on(branch))]
    for look in (_names, _contents, _chunks):
        problems += islice(look(db), _MOST_OF_A_KIND)
    return problems


def _check_branch(db: Transaction) -> list[str]:
    if not db.execute("SELECT 1 FROM revisions WHERE branch = @branch").fetchone():
        return ["the workspace has no revisions"]
    head = read_head(db).revision
    problems = [*_broken(db, _BRANCH_RULES, "", head=head), *check_tree(db, head)]
    graph = Graph(db)
    query = "SELECT DISTINCT source_revision FROM ancestry WHERE source = @branch AND"
    problems += [
        f"revision {revision}, which a later merge needs, is not kept"
        for (revision,) in db.execute(f"{query} {_NOT_KEPT.format('source_revision')}").fetchall()
        if graph.is_needed(db.branch, revision)
    ]
    pinned = db.execute(
        "SELECT min(name), revision, what FROM ("
        " SELECT name, revision, 'the snapshot' what FROM snapshots WHERE branch = @branch"
        " UNION ALL SELECT name, base, 'the base of' FROM branches"
        " WHERE parent = @branch AND name NOT NULL) WHERE revision != ? GROUP BY revision",
        (head,),
    )
    for name, revision, what in pinned.fetchall():
        problems += [f"in {what} {name!r}, {each}" for each in check_tree(db, revision)]
    return problems


def check_tree(db: Transaction, revision: Revision) -> list[str]:
    if db.branch != MAIN:
        return list(islice(check_delta(db, revision), _MOST_OF_A_KIND))
    return list(_broken(db, _TREE_RULES, _TREE, at=revision))


def _broken(db: Transaction, rules: dict[str, str], preamble: str, **values: int) -> Iterator[str]:
    for message, query in rules.items():
        for row in db.execute(f"{preamble} {query} LIMIT {_MOST_OF_A_KIND}", values):
            yield message.format(*row)


def _names(db: Transaction) -> Iterator[str]:
    for parent, name in db.execute("SELECT parent, CAST(name AS BLOB) FROM entries"):
        try:
            check_name(name)
        except ProtocolError as error:
            yield f"directory {parent}: {error}"


def _contents(db: Transaction) -> Iterator[str]:
    """Set each owner's versions beside the chunks that it is marked as using."""
    content = "CAST(content AS BLOB)"
    rows = heapq.merge(
        db.execute(
            "SELECT owner, 'use', hash, size, runs FROM uses LEFT JOIN chunks ON id = chunk"
            " ORDER BY owner"
        ),
        db.execute(f"SELECT -id, 0, node_kind, size, {content} FROM conflicts ORDER BY id DESC"),
        db.execute(
            f"SELECT -id, 0, node_kind, size, {content} FROM conflict_parts"
            " WHERE node_kind != 0 ORDER BY id DESC"
        ),
        *(
            db.on(branch).execute(
                f"SELECT id, branch, kind, size, {content} FROM nodes"
                " WHERE branch = @branch ORDER BY id, died"
            )
            for (branch,) in db.execute("SELECT id FROM branches").fetchall()
        ),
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

    runs: Counter[bytes] = Counter()
    for tag, group in groupby(rows, itemgetter(1)):
        if tag == "use":  # These come first, and then each branch's versions.
            for _, _, chunk_hash, size, count in group:
                sizes.add((chunk_hash, size))
                marked[chunk_hash] = count
        else:
            runs += count_runs(_checked_extents(sizes, *row[2:]) for row in group)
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


def _chunks(db: Transaction) -> Iterator[str]:
    for row in db.execute("SELECT hash, size, CAST(data AS BLOB) FROM chunks"):
        try:
            expand(Chunk(*row))
        except ProtocolError as error:
            yield str(error)

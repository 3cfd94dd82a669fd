"""Each kind of damage, planted in a sound file, is found."""

import pytest

from computer_host import Workspace
from computer_host._store.schema import LIVE
from computer_protocol.tree import ROOT
from tests.history.trees import sql

# The file `d/f` is node 2, in directory 3. `old` is node 4, and is only in the snapshot.
DAMAGE = {
    "UPDATE nodes SET born = 0 WHERE id = 1": "node 1 has two versions at once",
    "INSERT INTO entries VALUES (0, 3, 4, CAST('f' AS BLOB), 1, 2)": "the name b'f' twice at once",
    "UPDATE nodes SET born = 99 WHERE id = 2": "a version of node 2 does not fit",
    "DELETE FROM snapshots; DELETE FROM revisions WHERE revision < 4": "b'old' in directory 1 does",
    "INSERT INTO gaps VALUES (0, 0, 1, 2)": "revision 1 is kept, and is also being collected",
    "DELETE FROM nodes WHERE id = 2": "the entry b'f' in directory 3 names a missing node",
    "UPDATE entries SET parent = 2 WHERE node = 5": "is in 2, which is not a directory",
    f"INSERT INTO entries VALUES (0, 1, {LIVE}, x'41', 4, 3)": "directory 3 has 2 names",
    "UPDATE nodes SET links = 2 WHERE id = 2": "node 2 has a link count of 2, and 1 links",
    "UPDATE entries SET parent = 3 WHERE node = 3": "node 3 cannot be reached from the root",
    "UPDATE entries SET name = x'61' WHERE node = 1": "not in its fixed place",
    "UPDATE nodes SET gid = -1 WHERE id = 2": "out of range",
    f"DELETE FROM nodes WHERE id = {ROOT}": "the root is missing",
    "DELETE FROM revisions": "no revisions",
    "UPDATE revisions SET bytes = 1 WHERE revision = 4": "counts 3 files of 1 bytes",
    "UPDATE entries SET name = CAST('a/b' AS BLOB) WHERE node = 2": "not a valid file name",
    "UPDATE nodes SET kind = 9 WHERE id = 2": "9 is not a kind of node",
    "UPDATE nodes SET size = 9 WHERE id = 2": "node 2: its content is not 9 bytes long",
    "UPDATE nodes SET content = x'00' WHERE id = 2": "extent list is cut short",
    "UPDATE nodes SET content = x'00' WHERE id = 5": "not a valid link target",
    "UPDATE chunks SET data = 'bad'": "does not match its hash",
    "DELETE FROM chunks": "is missing, or not marked as in use",
    "DELETE FROM uses WHERE owner = 2": "is kept by nothing",
    "INSERT INTO uses VALUES (2, 2, 1)": "1 times, and uses it 0 times",
    "INSERT INTO uses VALUES (1, 77, 1)": "node 77: it is marked as using chunk",
    "INSERT INTO uses VALUES (1, -7, 1)": "conflict 7: it is marked as using chunk",
    "INSERT INTO uses VALUES (77, 2, 1)": "using a chunk that is not stored",
    "UPDATE uses SET runs = 2": "2 times, and uses it 1 times",
    "INSERT INTO pins VALUES (1, 77)": "pinned by lease 77, which has ended",
    "DELETE FROM revisions WHERE revision = 2": "snapshot 's' names a revision that is not kept",
    "DELETE FROM nodes WHERE id = 4": "in the snapshot 's', the entry b'old' in directory 1 names",
    "DELETE FROM entries WHERE node = 4": "in the snapshot 's', node 4 cannot be reached",
    "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = replace(sql, 'born)', 'size)')"
    " WHERE name = 'nodes_born'": "SQLite reports damage",
}


@pytest.mark.parametrize(("damage", "problem"), DAMAGE.items(), ids=DAMAGE.values())
async def test_damage_is_found(tmp_path, damage, problem):
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.fs.write_text("d/f", "one")
        await ws.fs.write_text("old", "two")
        await ws.snapshot("s")
        await ws.fs.remove("old")
        await ws.fs.symlink("d", "link")
        assert await ws.check() == []
    sql(ws.path, *damage.split("; "))
    async with ws:
        assert problem in "\n".join(await ws.check())

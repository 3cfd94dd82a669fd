"""Makes each kind of conflict, by giving the real merge a stale commit."""

from computer_host._store.publish import Cause
from computer_host._sync.merge import merge
from computer_protocol import content
from computer_protocol.chunking import compress, hash_of
from computer_protocol.tree import CONTENT, NEW, STRAY, WORKSPACE, EntryChange, Kind, NodeChange
from tests import internals


async def commit_file(ws, node_id, changed, data, entries=()):
    chunk = compress(data, hash_of(data))
    extents = content.pack([(chunk.hash, chunk.size)])
    node = NodeChange(node_id, Kind.FILE, changed, b"stale", 0o644, 0, extents, 1)
    cause = Cause("background", "a stale commit")
    await internals.store(ws).edit(
        lambda edit: merge(edit, [node], entries), cause, {chunk.hash: chunk}
    )
    return (await ws.conflicts())[-1]


async def rewrite(ws, path, data):
    """A replica rewrites a file, not knowing what it now holds."""
    return await commit_file(ws, (await ws.fs.stat(path)).id, CONTENT, data)


async def write_to_replaced(ws, path, data):
    """A replica writes through a handle to a version that was replaced."""
    return await commit_file(ws, (await ws.fs.stat(path)).id, STRAY | CONTENT, data)


async def take_name(ws, name, data):
    """A replica makes a file in the root, not knowing that the name is taken."""
    node_id = (1 << 36) + await ws.revision()
    return await commit_file(
        ws, node_id, NEW, data, [EntryChange(WORKSPACE, name.encode(), 0, node_id)]
    )


async def cross_moves(ws):
    """The host moves `b` into `a` as a replica moves `a` into `b`."""
    for path in ("a", "x/b"):
        await ws.fs.mkdir(path, parents=True)
    a, b = [(await ws.fs.stat(path)).id for path in ("a", "x/b")]
    await ws.fs.rename("x/b", "a/b")
    move = [EntryChange(WORKSPACE, b"a", a, 0), EntryChange(b, b"a", 0, a)]
    await internals.store(ws).edit(
        lambda edit: merge(edit, [], move), Cause("background", "a stale move")
    )
    return (await ws.conflicts())[-1]

"""What a daemon must not be able to do to a workspace."""

import asyncio
import os
import sqlite3
from contextlib import closing

import msgspec
import pytest
import zstandard

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import Chunk, hash_of
from computer_protocol.content import HOLE, pack
from computer_protocol.tree import CONTENT, HOME, HOMES, MODE, ROOT, STRAY, WORKSPACE, Kind
from tests.support import eventually
from tests.untrusted.hostile import chunk, entry, extents, folder, node

FOLDER, FILE = 2, 3
raw = msgspec.msgpack.encode


def stored_chunks(ws):
    with closing(sqlite3.connect(ws.path)) as db:
        return db.execute("SELECT count(*), sum(size) FROM chunks").fetchone()


async def assert_unharmed(ws):
    assert await ws.revision() == 2
    assert await ws.conflicts() == []
    assert stored_chunks(ws) == (1, len("precious"))
    assert await ws.fs.read_text("folder/file") == "precious"
    await ws.fs.write_text("after", "still works")
    assert (await ws.exec("true")).exit_code == 0


def named(name):
    return raw(["proposal", [], [[WORKSPACE, name, 0, FILE]]])


def chunks(*items):
    return raw(["chunks", items, []])


ZEROS = bytes(limits.MAX_CHUNK)
BOMB = zstandard.compress(bytes(64 * limits.MIB), 1)
UNSIZED = zstandard.ZstdCompressor(write_content_size=False).compress(ZEROS)
HUGE = b"\xff\xff\xff\xff"

FRAMES = {
    "text": ("pong", "text frame"),
    "empty": (b"", "malformed"),
    "unknown tag": (raw(["root"]), "malformed"),
    "a host's message": (codec.encode(m.Shutdown()), "malformed"),
    "second welcome": (raw(["welcome", 1, "", "", "/", 0, b"", []]), "second welcome"),
    "nested in a field": (b"\x93\xa8proposal" + b"\x91" * 200_000, "malformed"),
    "nested after the fields": (b"\x93\xa4pong\x01" + b"\x91" * 200_000 + b"\0", "malformed"),
    "huge array header": (b"\x93\xa8proposal\xdd" + HUGE, "length <= 16384"),
    "huge outer header": (b"\xdd" + HUGE + b"\xa4pong\x01", "malformed"),
    "huge bytes header": (b"\x93\xa8proposal\x90\x91\x94\x01\xc6" + HUGE, "truncated"),
    "negative id": (raw(["list", [-1], 0, 0]), "malformed"),
    "id over 63 bits": (raw(["list", [1 << 63], 0, 0]), "malformed"),
    "too many hashes": (raw(["fetch", [bytes(32)] * 4097]), "length <= 4096"),
    "bad mode": (raw(["proposal", [[FILE, 1, MODE, b"", 0o10000, 0, b"", 1]], []]), "malformed"),
    "device": (raw(["proposal", [[FILE, 4, MODE, b"", 0, 0, b"", 1]], []]), "malformed"),
    **{
        f"name {name[:9]!r}": (named(name), "not a valid file name")
        for name in (b"", b".", b"..", b"a/b", b"/etc", b"a\0", b"n" * 256)
    },
    "wrong hash": (chunks([hash_of(b"precious"), 8, b"poisoned"]), "does not match"),
    "longer than stated": (chunks([hash_of(b"ab"), 1, b"ab"]), "does not match"),
    "shorter than stated": (chunks([hash_of(b"ab"), 9, b"ab"]), "does not expand"),
    "size over the limit": (chunks([hash_of(b""), 1 << 30, BOMB]), "malformed"),
    "bomb": (chunks([hash_of(ZEROS), len(ZEROS), BOMB]), "stated size"),
    "bomb of no stated size": (chunks([hash_of(ZEROS), len(ZEROS), UNSIZED]), "stated size"),
    "bomb after a sound frame": (
        chunks([hash_of(ZEROS), len(ZEROS), chunk(ZEROS).data + BOMB]),
        "does not expand",
    ),
    "many small bombs": (chunks(*[chunk(ZEROS)] * 16_384), "expand to 8589934592 bytes"),
}


@pytest.mark.parametrize("case", FRAMES)
async def test_a_bad_frame_is_refused(victim, peer, case):
    frame, reason = FRAMES[case]
    await peer.send(frame)
    assert reason in await peer.refused()
    await assert_unharmed(victim)


async def test_an_oversized_frame_is_refused_on_its_header(victim, peer):
    peer.runs_commands = False
    task = asyncio.create_task(victim.exec("true"))
    await peer.send(m.Started((await peer.heard.get()).id, 0, 0))
    peer.socket.transport.write(b"\x82\x7f" + (limits.MAX_FRAME + 1).to_bytes(8))
    result = await task
    assert result.status == "lost"
    assert "a frame is over the limit" in result.stderr
    await assert_unharmed(victim)


def new_file(a, content):
    return [node(a, content=content)], [entry(WORKSPACE, b"a", a)]


def new_link(a, target):
    return [node(a, Kind.SYMLINK, target)], [entry(WORKSPACE, b"a", a)]


# Each takes two ids that the daemon may use, and gives nodes and entries.
COMMITS = {
    "the host's id": (lambda a, b: new_file(99, b""), "outside the replica's range"),
    "another's id": (lambda a, b: new_file(a + (1 << 36), b""), "outside the replica's range"),
    "a taken id": (lambda a, b: new_file(FILE, b""), "outside the replica's range"),
    "unknown node": (lambda a, b: ([], [entry(WORKSPACE, b"a", a)]), "does not exist"),
    "unknown parent": (lambda a, b: ([], [entry(a, b"a", FILE)]), "does not exist"),
    "file as parent": (lambda a, b: ([], [entry(FILE, b"a", FILE)]), "not a directory"),
    "nameless": (lambda a, b: ([node(a)], []), "no name"),
    "node twice": (lambda a, b: ([node(a)] * 2, [entry(WORKSPACE, b"a", a)]), "twice"),
    "entry twice": (lambda a, b: ([], [entry(WORKSPACE, b"a", FILE)] * 2), "twice"),
    "named root": (lambda a, b: ([], [entry(FOLDER, b"a", WORKSPACE)]), "fixed directory"),
    "removed home": (lambda a, b: ([], [entry(HOMES, b"agent", 0, HOME)]), "fixed directory"),
    "replaced": (lambda a, b: ([node(a)], [entry(ROOT, b"workspace", a)]), "fixed directory"),
    "two parents": (
        lambda a, b: ([folder(a)], [entry(WORKSPACE, b"a", a), entry(FOLDER, b"a", a)]),
        "second name",
    ),
    "own parent": (lambda a, b: ([], [entry(FOLDER, b"a", FOLDER)]), "inside itself"),
    "cycle": (
        lambda a, b: ([folder(a), folder(b)], [entry(a, b"b", b), entry(b, b"a", a)]),
        "inside itself",
    ),
    "new kind": (lambda a, b: ([node(WORKSPACE, changed=MODE)], []), "kind"),
    "content in a directory": (
        lambda a, b: ([node(FOLDER, Kind.DIRECTORY, b"x", CONTENT)], []),
        "not a file",
    ),
    "empty target": (lambda a, b: new_link(a, b""), "link target"),
    "long target": (lambda a, b: new_link(a, b"t" * 4096), "link target"),
    "unsent chunk": (lambda a, b: new_file(a, extents(b"never sent")), "never stored"),
    "lying size": (lambda a, b: new_file(a, pack([(hash_of(b"precious"), 4)])), "misstates"),
    "unsent chunk in a conflict": (
        lambda a, b: ([node(FILE, content=extents(b"never sent"), changed=STRAY)], []),
        "never stored",
    ),
    "broken extents": (lambda a, b: new_file(a, extents(b"precious")[:-1]), "cut short"),
    "file over the limit": (lambda a, b: new_file(a, pack([(HOLE, 1 << 40)])), "over the limit"),
}


@pytest.mark.parametrize("case", COMMITS)
async def test_an_unsound_commit_is_refused_whole(victim, peer, case):
    make, reason = COMMITS[case]
    nodes, entries = make(next(peer.ids), next(peer.ids))
    good = next(peer.ids)
    nodes += [node(good, content=extents(b"good"))]
    entries += [entry(WORKSPACE, b"good", good)]
    assert await peer.commit(nodes, entries, [chunk(b"good")]) is None
    assert reason in await peer.refused()
    await assert_unharmed(victim)


async def test_a_sound_commit_is_stored_once_and_its_id_stays_taken(victim, peer):
    change = new_file(next(peer.ids), extents(b"good"))
    assert (await peer.commit(*change, [chunk(b"good")])).ack.sequence == 1
    assert await victim.fs.read_text("a") == "good"
    assert await peer.commit(*change) is None
    assert "already taken" in await peer.refused()


async def test_an_old_sequence_is_refused(victim, peer):
    await peer.commit()
    await peer.commit()
    await peer.send(m.Commit(1, 0, False, []))
    assert "comes after" in await peer.refused()
    await assert_unharmed(victim)


async def test_a_cycle_through_stored_directories_is_not_made(victim, peer):
    inner = next(peer.ids)
    await peer.commit([folder(inner)], [entry(FOLDER, b"inner", inner)])
    await peer.commit([], [entry(WORKSPACE, b"folder", 0, FOLDER), entry(inner, b"loop", FOLDER)])
    assert await victim.fs.read_text("folder/file") == "precious"
    assert [each.kind for each in await victim.conflicts()] == ["move"]


@pytest.mark.parametrize("quota", ["bytes", "files"])
async def test_a_commit_over_a_quota_is_rejected(victim, peer, quota):
    ids = [next(peer.ids) for _ in range(1 if quota == "bytes" else 5000)]
    content = pack([(HOLE, 2 << 20)]) if quota == "bytes" else b""
    nodes = [node(each, content=content) for each in ids]
    answer = await peer.commit(nodes, [entry(WORKSPACE, b"%d" % each, each) for each in ids])
    assert f"more {quota}" in answer.reason
    await assert_unharmed(victim)


async def stage(peer, mebibytes):
    for _ in range(2 * mebibytes):
        await peer.send(m.Chunks([chunk(os.urandom(limits.MAX_CHUNK))], []))


async def test_chunks_that_are_never_committed_are_bounded_across_reconnections(
    victim, hostile, peer
):
    await victim.sync()
    for _ in range(5):
        await stage(peer, 5)
        await peer.send(m.Offer([]), *[m.List([], [], 0, 0)] * 5)  # More than the host will queue.
        await victim.sync()
        peer.socket.transport.abort()
        peer = await hostile.peers.get()
        assert peer.resume.continuous
    assert 4 << 20 <= stored_chunks(victim)[1] <= 10 << 20
    await stage(peer, 5)
    assert "quota" in (await peer.commit()).reason
    await assert_unharmed(victim)


async def test_a_refused_daemon_leaves_no_staged_chunks(victim, peer):
    await stage(peer, 5)
    await eventually(lambda: stored_chunks(victim)[0] > 1)
    await peer.send(m.Chunks([Chunk(bytes(32), 1, b"x")], []))
    assert await peer.refused()
    await assert_unharmed(victim)


def chain(peer, depth):
    ids = [next(peer.ids) for _ in range(depth)]
    links = [
        entry(above, b"d", below) for above, below in zip([WORKSPACE, *ids], ids, strict=False)
    ]
    return ids[-1], [folder(each) for each in ids], links


async def test_commits_built_to_be_quadratic_are_stopped(victim, peer):
    foot, nodes, entries = chain(peer, limits.MAX_DEPTH - 4)
    assert (await peer.commit(nodes, entries)).ack
    pairs = [(next(peer.ids), next(peer.ids)) for _ in range(200)]
    moves = [entry(outer, b"inner", inner) for outer, inner in pairs]
    moves += [entry(foot, b"%d" % outer, outer) for outer, _ in pairs]
    folders = [folder(each) for pair in pairs for each in pair]
    assert "too costly" in (await peer.commit(folders, moves)).reason
    losses = [node(foot, changed=STRAY, base=b"%d" % number) for number in range(200)]
    assert "too costly" in (await peer.commit(losses)).reason
    assert (await victim.revision(), await victim.conflicts()) == (3, [])
    assert (await peer.commit(folders[:2], [moves[0], moves[200]])).ack


async def running(victim, peer, **options):
    peer.runs_commands = False
    task = asyncio.create_task(victim.exec("true", **options))
    return task, (await peer.heard.get()).id


@pytest.mark.parametrize("case", ["overran", "out of order"])
async def test_output_that_breaks_its_rules_loses_the_command(victim, peer, case):
    release = asyncio.Event()
    task, exec_id = await running(victim, peer, on_output=lambda _: release.wait())
    await peer.send(m.Started(exec_id, 0, 0))
    data = bytes(limits.MAX_STREAM_DATA)
    step = len(data) if case == "overran" else 0
    await peer.send(*(m.Output(exec_id, number * step, 1, data) for number in range(64)))
    assert case in await peer.refused()
    release.set()
    assert (await task).status == "lost"
    await assert_unharmed(victim)


async def test_a_revision_in_the_future_hides_nothing(victim, peer):
    task, exec_id = await running(victim, peer)
    await peer.send(m.Started(exec_id, limits.MAX_ID, 0))
    await peer.commit([node(FILE, changed=CONTENT, base=b"stale")])
    await peer.send(m.Exited(exec_id, "completed", 0, 0, m.Outcome(limits.MAX_ID, [], "")))
    result = await task
    assert (result.revision_before, result.revision_after) == (2, 3)
    assert await victim.read_conflict(*result.conflicts) == b"precious"

"""Floods cost the host a bounded amount of memory, and never hold its loop."""

import asyncio
import itertools
import json
import os
import sys
from pathlib import Path

import pytest
from websockets.frames import Frame, Opcode

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import hash_of
from computer_protocol.tree import WORKSPACE
from tests.untrusted.hostile import chunk, entry, node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

OUTCOME = m.Outcome(0, [], "")


def frame(data, opcode=Opcode.BINARY, fin=True):
    data = codec.encode(data) if isinstance(data, m.Message) else data
    return Frame(opcode, data, fin).serialize(mask=False)


def many(*messages):
    block = b"".join(map(frame, messages))
    return block * max(1, limits.MIB // len(block))


@pytest.fixture
async def flood(tmp_path, hostile):
    """Writes blocks at a host and never reads. Returns its report, and whether it hung up."""
    host = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.untrusted.flooded", tmp_path / "ws.db", hostile.url),
        cwd=Path(__file__).parents[2],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )

    async def pour(peer, make):
        while not peer.socket.transport.is_closing():
            peer.socket.transport.write(make())
            await peer.socket.drain()
            await asyncio.sleep(0)

    async def run(make, *, seconds):
        assert await host.stdout.readline()
        peer = await hostile.peers.get()
        peer.socket.transport.pause_reading()
        pouring = asyncio.create_task(pour(peer, make))
        hung_up = bool((await asyncio.wait([pouring], timeout=seconds))[0])
        host.stdin.write(b"\n")
        report = json.loads(await host.stdout.readline())
        pouring.cancel()
        await asyncio.gather(pouring, return_exceptions=True)
        peer.socket.transport.abort()
        print(report)
        assert (report["changed"], report["problems"]) == (False, [])
        assert report["longest_turn"] < 3
        return report["growth_mib"], hung_up

    yield run
    host.kill()
    await host.wait()


ENDURED = {
    "answers to nothing": lambda: many(
        *(m.Pong(7), m.Synced(7, OUTCOME), m.Started("x", 0, 0), m.Failed("x", 1, "")),
        *(m.Output("x", 0, 1, b"x"), m.Credit("x", 1), m.Exited("x", "killed", 0, 0, OUTCOME)),
    ),
    "fetches": lambda: many(m.Fetch([hash_of(b"precious")] * limits.MAX_HASHES)),
    "lists and offers": lambda: many(
        m.List(*[list(range(limits.MAX_HASHES))] * 2, limits.MAX_ID, limits.MAX_ID),
        m.Offer([hash_of(b"precious")] * limits.MAX_HASHES),
    ),
    "chunks": lambda: many(
        m.Chunks([chunk(os.urandom(4)) for _ in range(limits.MAX_FRAME_ITEMS)], []),
        m.Chunks([chunk(bytes(limits.MAX_CHUNK))] * 64, []),
    ),
    "commits": lambda: b"".join(frame(m.Commit(n, 0, False, [])) for n in range(1, 30_000)),
}


async def test_few_of_the_largest_frames_are_held_at_once(flood):
    forgotten = [1 << 40] * limits.MAX_WATCHED
    sequences = itertools.count(1)
    growth, _ = await flood(
        lambda: frame(m.Commit(next(sequences), 0, False, forgotten)), seconds=4
    )
    assert growth < 400


@pytest.mark.parametrize("case", ENDURED)
async def test_a_flood_of_lawful_messages_is_held_back(flood, case):
    block = ENDURED[case]()
    growth, _ = await flood(lambda: block, seconds=1)
    assert growth < 80


# What to send for ever, and the memory in MiB that it may cost.
REFUSED = {
    "oversized frame": (lambda: b"\x82\x7f" + (1 << 40).to_bytes(8) + bytes(limits.MIB), 20),
    "endless message": (
        lambda: frame(b"", fin=False) + frame(bytes(limits.MIB), Opcode.CONT, False) * 30,
        80,
    ),
    "empty fragments": (
        lambda: frame(b"", fin=False) + frame(b"", Opcode.CONT, False) * 100_000,
        80,
    ),
    "pings": (lambda: frame(bytes(125), Opcode.PING) * 10_000, 20),
    "wide text": (lambda: frame(m.Failed("x", 1, "x" * (limits.MAX_FRAME - 99) + "😀")), 250),
    "claims": (lambda: many(m.Claim([m.Writer("a", "bc")] * limits.MAX_WRITERS, [9])), 320),
    "large proposals": (lambda: many(m.Proposal([node(9, content=bytes(limits.MIB))], [])), 320),
    "small proposals": (
        lambda: many(m.Proposal([], [entry(WORKSPACE, b"a", 9)] * limits.MAX_FRAME_ITEMS)),
        320,
    ),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_an_unlawful_flood_is_cut_off(flood, case):
    make, most = REFUSED[case]
    block = make()
    growth, hung_up = await flood(lambda: block, seconds=60)
    assert hung_up
    assert growth < most

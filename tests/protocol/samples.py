"""One of every message, and inputs for the other vectors."""

from blake3 import blake3

from computer_protocol import messages as m
from computer_protocol.chunking import Chunk, hash_of
from computer_protocol.content import HOLE, digest, pack
from computer_protocol.tree import CONTENT, MTIME, Entry, EntryChange, Kind, Node, NodeChange

HELLO = hash_of(b"hello\n")
EXTENTS = pack([(HELLO, 6), (HOLE, 65_536)])
NONCE = bytes(range(8))
FIRST = 1 << 36
TIME = 1_600_000_000_123_456_789

MESSAGES = [
    m.Hello([3], "a1b2", 1 << 20),
    m.Welcome(3, "c3d4", "fuse", "/workspace", 7, NONCE, [1, 2]),
    m.Resume(True, 3, FIRST, 2 * FIRST - 1, [1, FIRST - 1], [b"/workspace/a"]),
    m.Refusal("no"),
    m.Ping(1),
    m.Pong(300),
    m.Changes(
        [Entry(1, b"caf\xe9", 3), Entry(1, b"old", 0)],
        [Node(3, Kind.FILE, 0o644, TIME, 65_542, EXTENTS, 1)],
        [4],
    ),
    m.Advance(8, NONCE, [1], m.Room((1 << 63) - 1, 1000), m.Ack(4, [(FIRST, 2)], 8)),
    m.List([1, 2], [3], 10_000, 65_536),
    m.Fetch([HELLO]),
    m.Chunks([Chunk(HELLO, 6, b"hello\n")], [hash_of(b"absent")]),
    m.Offer([HELLO]),
    m.Wanted([]),
    m.Proposal(
        [NodeChange(3, Kind.FILE, CONTENT | MTIME, digest(b""), 0o644, -1, EXTENTS, 1)],
        [EntryChange(1, b"a", 3, 0), EntryChange(2, b"b", 0, 3)],
    ),
    m.Commit(4, 7, False, [9], 7, [m.Behind(1, b"db", 5)]),
    m.Rejection(4, "the disk is full"),
    m.Barrier(2),
    m.Synced(2, m.Outcome(8, [m.Skipped(b"a/b", "it is too large")], "")),
    m.Start(
        "e5",
        [b"ls", b"-l"],
        b"src",
        {b"A": b"1"},
        True,
        m.Terminal(24, 80),
        1.5,
        0,
        False,
        m.Account(7, 8, [9]),
        {b"B": b"2"},
        m.Agent("claude", ["Bash"], ["Edit"], ["Read"]),
    ),
    m.Attach("e5", 70_000),
    m.Started("e5", 8, 0),
    m.Failed("e5", 2, "No such file or directory"),
    m.Input("e5", 0, b"y\n", True),
    m.Output("e5", 5, 2, b"\0\xff"),
    m.Credit("e5", 7),
    m.Signal("e5", 15, 10.0),
    m.Resize("e5", m.Terminal(50, 132)),
    m.Exited("e5", "timed_out", 143, 7, m.Outcome(8, [], "")),
    m.Shutdown(),
    m.Listen(b"PEM", b"JKS", b";", [("localhost", 80)], True),
    m.Opened("f6", "e5", "192.0.2.1", 22),
    m.Resolve("a7", "e5", "example.com"),
    m.Resolved("a7", 0xC0000201),
    m.Lookup([2], [3], 16, 4096, b"caf\xe9", 2048),
    m.Partial(2, b"caf\xe9"),
    m.Trail([2, 3]),
    m.Claim([m.Writer("e5", "ls -l"), m.Writer("e5/1", "Edit a", "write")], [3]),
    m.Survey(3, True),
    m.Activity(3, [m.Running(m.Writer("e5", "ls -l"), [3])], [m.Listening(80, "nginx", "e5")]),
    m.Prompted("e5", "Fix the tests"),
]


def generated(recipe):
    """The bytes that a vector describes, as docs/internals/protocol.md says."""
    if "seed" in recipe:
        return blake3(recipe["seed"].encode()).digest(recipe["length"])
    return bytes(recipe["length"])

"""A WriteBuffer reads as a bytearray does, through any run of writes, commits and answers."""

import os
import random
import tempfile

import trio
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from computer_protocol import limits
from computer_protocol.chunking import hash_of
from computer_protocol.content import HOLE, extents, size_of
from computerd.replica.cache import Cache
from computerd.replica.write_buffer import WriteBuffer

# Small numbers make pieces meet, and large ones cross chunks.
sizes = st.integers(0, 12) | st.builds(
    lambda chunks, nudge: max(0, chunks * limits.MIN_CHUNK + nudge),
    st.integers(0, 8),
    st.integers(-2, 2),
)


class Upload:
    def __init__(self, cache, stored):
        self.cache, self.stored, self.sent = cache, stored, {}

    async def add(self, chunk_hash, data):
        assert hash_of(data) == chunk_hash
        self.sent[chunk_hash] = data

    async def base_chunks(self, hashes):
        return self.cache.add({each: self.stored[each] for each in hashes})


class WriteBufferAgainstBytes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cache = Cache(tempfile.gettempdir(), 4 * limits.MIB)
        self.stored = {}  # Only the chunks of the confirmed version, as collection may leave it.
        self.buffer, self.model = WriteBuffer(b"", 0), bytearray()
        self.frozen = self.sealed = None

    @rule(start=sizes, size=sizes.filter(bool), seed=st.integers(0, 3))
    def write(self, start, size, seed):
        data = random.Random(seed).randbytes(size)
        self.buffer.write(self.cache, start, data)
        self.model = self.model.ljust(start, b"\0")
        self.model[start : start + size] = data

    @rule(size=sizes.filter(bool), seed=st.integers(0, 3))
    def append(self, size, seed):
        self.write(len(self.model), size, seed)

    @rule(size=sizes)
    def truncate(self, size):
        self.buffer.truncate(size)
        self.model = self.model[:size].ljust(size, b"\0")

    @precondition(lambda self: not self.frozen)
    @rule(resend=st.sampled_from([False, False, True]))
    def freeze(self, resend):
        self.buffer.resend |= resend
        self.frozen = self.buffer.freeze(), bytes(self.model)

    @precondition(lambda self: self.frozen and not self.sealed)
    @rule()
    def seal(self):
        (overlay, expected), upload = self.frozen, Upload(self.cache, self.stored)
        content = trio.run(overlay.seal, upload)
        known = upload.sent if overlay.resend else self.stored | upload.sent
        parts = [bytes(size) if key == HOLE else known[key] for key, size in extents(content)]
        assert size_of(content) == len(expected)
        assert hash_of(b"".join(parts)) == hash_of(expected)
        self.sealed = content, {key: known[key] for key, _ in extents(content) if key != HOLE}

    @precondition(lambda self: self.frozen)
    @rule()
    def confirm(self):
        if not self.sealed:
            self.seal()
        content, self.stored = self.sealed
        if not self.buffer.confirm(content):
            self.buffer = WriteBuffer(content, size_of(content))
        self.frozen = self.sealed = None

    @precondition(lambda self: self.frozen)
    @rule()
    def abandon(self):
        self.frozen = self.sealed = None

    @rule(start=sizes, size=sizes)
    def read_part(self, start, size):
        assert hash_of(self.read(start, start + size)) == hash_of(self.model[start : start + size])

    @invariant()
    def reads_as_the_model(self):
        assert self.buffer.size == len(self.model)
        assert hash_of(self.read(0, len(self.model) + 1)) == hash_of(self.model)

    def teardown(self):
        """No write may have reached bytes that the cache serves as a chunk."""
        for chunk_hash, where in self.cache.chunks.items():
            assert hash_of(where.read()) == chunk_hash

    def read(self, start, end):
        parts = []
        for source, offset, length in self.buffer.spans(start, end):
            if not isinstance(source, bytes):
                parts.append(os.pread(source.fd, length, offset))
            elif source == HOLE:
                parts.append(bytes(length))
            else:
                parts.append(self.stored[source][offset : offset + length])
        return b"".join(parts)


TestWriteBuffer = WriteBufferAgainstBytes.TestCase
TestWriteBuffer.settings = settings(
    max_examples=80,
    stateful_step_count=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

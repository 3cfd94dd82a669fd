"""What it costs to read a file again, counted in bytes."""

import os
import random

import pytest

from computer_protocol import limits
from computer_protocol import tree as wire
from computer_protocol.content import EXTENT_BYTES
from computer_protocol.local_files import has_content
from computerd.replica.cache import Cache
from computerd.shim import content
from computerd.shim.disk import DiskNode

SIZE = 12 * limits.MIB


class Stored:
    """A large file, and the node that a commit has just left of it."""

    def __init__(self, folder, fd):
        self.fd, self.rng = fd, random.Random(0)
        self.reader = content.Reader(Cache(str(folder), 64 * limits.MIB))
        self.node = DiskNode(wire.Node(2, wire.Kind.FILE, 0o644, 0, 0, b"", 1))
        self.node.places = ((self.node, b"f"),)
        self.append(SIZE)
        self.commit()

    def append(self, size):
        os.pwrite(self.fd, self.rng.randbytes(size), os.fstat(self.fd).st_size)

    def commit(self):
        """Returns how many bytes were copied, to be uploaded."""
        copy = self.reader.read(self.node, self.fd, os.fstat(self.fd).st_size)
        self.node.content, self.node.size = copy.content, copy.size
        return sum(where.size for where in copy.fresh.values())


@pytest.fixture
def stored(tmp_path):
    with open(tmp_path / "f", "w+b") as file:
        stored = Stored(tmp_path, file.fileno())
        yield stored
        stored.reader.check_deferred()


def test_appends_copy_about_what_was_appended(stored):
    copied, extents = 0, len(stored.node.content) // EXTENT_BYTES
    for _ in range(200):
        stored.append(3000)
        copied += stored.commit()
    assert copied < 4 * 200 * 3000
    assert len(stored.node.content) // EXTENT_BYTES < extents + 45
    assert has_content(stored.fd, stored.node.content)


def test_an_append_is_read_without_the_rest_which_is_checked_later(stored, monkeypatch):
    hashed, hash_of = [], content.hash_of
    monkeypatch.setattr(content, "hash_of", lambda data: hashed.append(len(data)) or hash_of(data))
    stored.append(100)
    stored.commit()
    assert sum(hashed) <= 2 * limits.MAX_CHUNK
    assert stored.reader.check_deferred() == []


def test_an_overwrite_under_an_append_fails_the_check_and_copies_one_chunk(stored):
    os.pwrite(stored.fd, b"overwritten", SIZE // 2)
    stored.append(100)
    stored.commit()
    assert stored.reader.check_deferred() == [stored.node]
    assert stored.commit() <= limits.MAX_CHUNK
    assert has_content(stored.fd, stored.node.content)

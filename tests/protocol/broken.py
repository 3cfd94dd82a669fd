"""The real daemon with one fault planted in it: `python broken.py FAULT`."""

import sys
from unittest.mock import patch

from msgspec.structs import replace

from computer_protocol import limits
from computer_protocol import messages as m
from computerd import main, server
from computerd.exec.registry import Registry
from computerd.replica import fetch
from computerd.replica.replica import Replica
from computerd.replica.sync import Sync


def stale_reads():
    def ingest(self, update, real=Replica.ingest):
        for changes in update.changes:
            changes.nodes[:] = [node for node in changes.nodes if node.id not in self.tree.nodes]
        real(self, update)

    return patch.object(Replica, "ingest", ingest)


def runs_twice():
    def handle(self, peer, message, real=Registry.handle):
        if isinstance(message, m.Start):
            self.forget_all()
        real(self, peer, message)

    return patch.object(Registry, "handle", handle)


def no_barrier():
    async def flush(self):
        return m.Outcome(0, [], "")

    return patch.object(Sync, "flush", flush)


def any_secret():
    return patch.object(server, "is_authorized", lambda headers, secret: bool(headers))


def no_window():
    return patch.object(limits, "STREAM_WINDOW", 1 << 40)


def unchecked_chunks():
    return patch.object(fetch, "expand", lambda chunk: chunk.data)


def no_base():
    def begin_commit(self, real=Replica.begin_commit):
        if begun := real(self):
            changes = begun[0].changes
            changes.update({node: replace(each, base=b"") for node, each in changes.items()})
        return begun

    return patch.object(Replica, "begin_commit", begin_commit)


if __name__ == "__main__":
    with globals()[sys.argv[1]]():
        main.main([])

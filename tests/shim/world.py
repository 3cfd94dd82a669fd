"""One random history of the real shim, syncers and store: python -m tests.shim.world.

Commands change the workspace and the home in the middle of scans and writes. Commits are rejected,
links are cut, events overflow, the host makes changes of its own, and the daemon is killed.

- A commit that meets no change by the host stores a tree that the disk has been through.
- A barrier stores one that is no older than the barrier.
- Once everyone rests, the disk and the host agree. So does a new daemon after a kill.

In every third history some paths are ephemeral, and the rules are for the rest of the disk.
"""

import argparse
import contextlib
import itertools
import math
import os
import random
import signal
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

from computer_host._files import operations, paths
from computer_protocol import limits, local_files
from computer_protocol.tree import HOME, WORKSPACE, Kind
from computerd import linux
from computerd.owners import GROUPS, USERS
from computerd.replica.cache import Cache
from computerd.replica.syncer import Capture, Captured, Change, Seal, Syncer
from computerd.shim import build, capture, content, disk, inotify, links, scanner, spill, writer
from computerd.shim.mirror import Mirror
from computerd.writers import Writers
from tests.simulation.daemon import Daemon
from tests.simulation.host import new_host

from .commands import OWNERS, SIZES, Commands, digest, state_of

_RACING_MODULES = (build, content, disk, inotify, links, local_files, scanner, writer)
_RACING_CALLS = {"open", "lstat", "fstat", "listdir", "pread", "read", "rename", "link", "rmdir"}
_EPHEMERAL = ("workspace/d", "workspace/a/d", "workspace/b/c", "home/d")


class RacingOs:
    """The os module, as the shim sees it here: commands may act before any of these calls."""

    def __init__(self, world):
        self._world = world

    def __getattr__(self, name):
        if name in _RACING_CALLS and self._world.commands:
            self._world.commands.interrupt()
        return getattr(os, name)


class ShimDaemon(Daemon):
    """The simulation's daemon, with a real directory in place of its model of a kernel."""

    def __init__(self, world, folder):
        super().__init__(world.host, os.path.basename(folder), lazy=False)
        self.ephemeral = [f"/{p.replace('home', 'home/agent')}".encode() for p in world.ephemeral]
        self._world, self.commands = world, world.commands
        chunks = SimpleNamespace(read=world.host.every_chunk.__getitem__)
        chunks.expecting = lambda states: contextlib.nullcontext()
        cache = Cache(f"{folder}/cache", 16 * limits.MIB)
        commands = capture.Commands(self.commands.sample, self.commands.while_paused)
        self.mirror = Mirror(
            f"{folder}/workspace", f"{folder}/cache", 1, cache, chunks, commands, Writers()
        )
        self.mirror.show(HOME, f"{folder}/home")
        self.replica, self.tree = self.mirror.replica, self.mirror.replica.tree
        self.syncer = Syncer(self.replica, False, lambda: self._now)
        self.expected = None  # The states that the commit in flight may lead to.

    @property
    def is_in_step(self):
        replica = self.replica
        return replica.revision == self.host.revision and not (replica.backlog or replica.yielding)

    def _perform(self, action, stream):
        commands = self.commands
        match action:
            case Capture(thorough):
                self._since = len(commands.states) - 1
                complete = self.mirror.is_captured() or self.mirror.capture(thorough)
                commands.note_state()
                if self.mirror.held_back:
                    return Captured.TORN
                return Captured.ALL if complete else Captured.PART
            case Change(work):
                self.mirror.change(work)
                commands.note_state()
                return None
            case Seal():
                self.expected = commands.states[self._since :] if self.is_in_step else None
        return (yield from super()._perform(action, stream))

    def _seal(self, commit, stream):
        yield from super()._seal(commit, stream)
        self._uncontested_at = None  # We have a check of our own.


class World:
    def __init__(self, seed, host, folder):
        self.rng, self.host, self.log = random.Random(seed), host, []
        self.ephemeral = _EPHEMERAL if seed % 3 == 2 else ()
        self.commands = self.daemon = None
        self.checked = self.pauses = 0
        self.has_edited = False
        self._folder, self._lives = folder, itertools.count()

    def run(self, steps):
        rng = self.rng
        actions = [self.work] * 4 + [self.barrier, self.commit] * 2 + [self.fault]
        actions += [self.host_edit] * rng.choice([0, 3])
        self.start()
        for _ in range(steps):
            action = rng.choice(actions)
            self.log.append(action.__name__.upper())
            action()
        self.rest()

    def start(self):
        folder = f"{self._folder}/{next(self._lives)}"
        for name in ("workspace", "home", "cache", "outside"):
            os.makedirs(f"{folder}/{name}")

        def log(*words):
            self.log.append(" ".join(map(str, words)))

        self.commands = Commands(self.rng, folder, f"{folder}/outside", log, self._is_stored)
        before, self._root = self.stored(), folder
        with mock.patch.object(linux, "mount_points", lambda: {folder.encode()}):
            self.daemon = ShimDaemon(self, folder)
        self.rest()
        assert self.stored() == before, "a new daemon changed the stored tree"

    def _is_stored(self, path):
        return not f"{path}/".startswith(tuple(f"{each}/" for each in self.ephemeral))

    def stop(self):
        if self.daemon:
            self.pauses += self.commands.pauses
            self.commands.close()
            mirror = self.daemon.mirror
            for top in mirror.replica.tree.tops.values():
                top.disk.close()
            for fd in {mirror.watcher.fd, mirror.outside.fd} - {-1}:
                os.close(fd)
        self.daemon = self.commands = None

    def work(self):
        for _ in range(self.rng.choice([1, 2, 8])):
            self.commands.act()

    def barrier(self):
        since, in_step = len(self.commands.states) - 1, self.daemon.is_in_step
        self._sync("flush")
        if in_step:
            self._check(self.commands.states[since:], "a barrier missed a write")

    def commit(self):
        self.daemon.syncer.commit_soon()
        self._sync("timer")

    def fault(self):
        daemon, fault = self.daemon, self.rng.choice(["reject", "cut", "kill", "overflow"])
        self.log.append(fault)
        if fault == "overflow":
            self.work()
            with mock.patch.object(inotify, "parse", _overflowing(inotify.parse)):
                self.commit()
            return
        daemon.stream.rejecting = fault == "reject"
        self._sync("flush", turns=self.rng.randrange(8) if fault != "reject" else 500)
        daemon.stream.rejecting = False
        if fault != "reject":
            daemon.disconnect()
            self._let_host_work()
        if fault == "kill":
            self.stop()
            self.start()
        else:
            self._sync("timer")

    def host_edit(self):
        rng, top = self.rng, self.rng.choice(["workspace", "workspace", "home"])
        stored = {path: facts for path, facts in self.stored().items() if path.startswith(top)}
        folders = [top, *(path for path, facts in stored.items() if facts[0] == "directory")]
        new = _for_host(f"{rng.choice(folders)}/{rng.choice('abcd')}")
        data, old = rng.randbytes(rng.choice(SIZES)), _for_host(rng.choice([*stored, f"{top}/a"]))
        name, *arguments = rng.choice(
            [
                ("write", new, self.host.content(data), None),
                ("write", old, self.host.content(data), None),
                ("mkdir", new, False, False),
                ("remove", old, True, False),
                ("rename", old, new),
                ("chmod", old, rng.choice([0o700, 0o750])),
                ("chown", old, USERS.stored(rng.choice(OWNERS))),
            ]
        )
        self.log.append(f"{name} {old} {new}")
        self.has_edited = True
        with contextlib.suppress(OSError):
            operation = _chown if name == "chown" else getattr(operations, name)
            self.host.edit(lambda edit: operation(edit, *arguments), confined=False)
        if rng.random() < 0.5:
            self._sync("command", push=True)

    def rest(self):
        for _ in range(2):  # The second stores whatever the host's changes put back.
            self._sync("flush", push=True, eagerness=0)
        self.commands.note_state()
        assert not self.daemon.mirror.skipped()
        self._check(self.commands.states[-1:], "the disk and the host differ")
        stored = self.stored(whole=True)
        assert self.has_edited or all(map(self._is_stored, stored)), "an ephemeral file is stored"
        disk = state_of(self._root, stored.__contains__)
        assert disk == stored, "what the host has in an ephemeral folder differs"

    def stored(self, whole=False):
        """As `commands.state_of` gives it."""
        found, first, host = {}, {}, self.host

        def visit(directory, prefix):
            for name, node in sorted(host.view.listing(directory), key=lambda each: each[0]):
                path, owner = prefix + name.decode(), (USERS[node.owner], GROUPS[node.group])
                if not (whole or self._is_stored(path)):
                    continue
                if node.kind is Kind.DIRECTORY:
                    found[path] = ("directory", owner, node.mode)
                    visit(node.id, f"{path}/")
                elif node.kind is Kind.SYMLINK:
                    found[path] = ("symlink", owner, node.content.decode())
                else:
                    data, same = host.data(node.kind, node.content), first.setdefault(node.id, path)
                    found[path] = ("file", owner, node.mode, digest(data), node.mtime_ns, same)

        visit(WORKSPACE, "workspace/")
        visit(HOME, "home/")
        return found

    def _sync(self, reason, turns=500, push=False, eagerness=None):
        daemon, commands = self.daemon, self.commands
        commands.eagerness = self.rng.choice([0, 0.03, 0.15]) if eagerness is None else eagerness
        daemon.connect()
        for turn in range(turns):
            if push or turn:
                daemon.stream.push()
            while daemon.stream.connection.to_daemon:
                daemon.receive_next()
            daemon.run(None if turn else reason)
            self._let_host_work()
            if not (daemon.busy or daemon.stream.connection.to_daemon):
                break
        else:
            assert turns < 500, "it never came to rest"
        commands.eagerness = 0

    def _let_host_work(self):
        daemon = self.daemon
        while daemon.stream.has_work:
            before = self.host.revision
            daemon.stream.handle_next()
            if self.host.revision != before and daemon.expected:
                self._check(daemon.expected, "a commit stored a tree that never was")

    def _check(self, states, problem):
        self.checked += 1
        if (stored := self.stored()) not in states:
            nearest = min(states, key=lambda state: len(state.items() ^ stored.items()))
            lines = [f"stored: {each}" for each in sorted(stored.items() - nearest.items())]
            lines += [f"disk:   {each}" for each in sorted(nearest.items() - stored.items())]
            raise AssertionError("\n".join([problem, *self.log[-40:], *lines]))


def _for_host(path):
    top, _, rest = path.partition("/")
    return f"~/{rest}" if top == "home" else f"/workspace/{rest}"


def _chown(edit, path, owner):
    edit.update(paths.existing(edit, path, follow=False)[1].id, owner=owner)


def _overflowing(parse):
    """The first events are lost, as when the kernel's queue is full."""
    lost = []

    def parse_some(blocks):
        events = list(parse(blocks))
        if lost or not events:
            return events
        lost.append(True)
        return [(-1, inotify.OVERFLOW, b"")]

    return parse_some


def _settings(world, folder):
    """Limits so low that a tiny tree meets them, and no real clock to change what happens."""
    rng, ticks = world.rng, itertools.count(step=0.004)
    yield capture, "time", SimpleNamespace(monotonic=lambda: next(ticks))
    yield content, "_LARGE", rng.choice([1, math.inf])
    yield spill, "_FILES_PER_CACHE_MIB", rng.choice([-1, 50])
    yield spill, "_SPARED", 0
    exact = _has_exact_ctimes(folder)
    yield disk, "_RACY_NS", -math.inf if exact else math.inf
    yield capture, "_QUICK_SWEEP", rng.choice([0, math.inf]) if exact else math.inf
    yield scanner, "_MOST_RECENT", rng.choice([2, 100])
    if rng.random() < 0.15:
        yield inotify, "open_queue", lambda: -1
    for module in _RACING_MODULES:
        yield module, "os", RacingOs(world)


def _has_exact_ctimes(folder):
    """From Linux 6.13, a change after a stat always moves the ctime."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        return len({(file.write(b"x"), os.fstat(file.fileno()).st_ctime_ns) for _ in range(9)}) == 9


def run(seed, steps=30):
    with contextlib.ExitStack() as stack:
        folder = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory()))
        world = World(seed, stack.enter_context(new_host()), folder)
        # Commands break the shim's leases, and here they share its process.
        stack.callback(signal.signal, signal.SIGIO, signal.signal(signal.SIGIO, signal.SIG_IGN))
        for module, name, value in list(_settings(world, folder)):
            stack.enter_context(mock.patch.object(module, name, value))
        stack.callback(world.stop)
        world.run(steps)
    return world


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.shim.world", description=__doc__)
    parser.add_argument("--histories", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    options, failed, checked = parser.parse_args(), [], 0
    for seed in range(options.seed, options.seed + options.histories):
        try:
            checked += run(seed).checked
        except AssertionError as error:
            failed.append(seed)
            print(f"seed {seed}: {error}\n", flush=True)
    print(f"{checked} stored trees checked; failed seeds: {failed or 'none'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

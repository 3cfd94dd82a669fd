"""One history: a host and some daemons, and the steps that can happen to them."""

import contextlib
import random
from itertools import count
from typing import NamedTuple

from computer_host._store.check import check
from computer_protocol.messages import Resume
from computer_protocol.tree import HOME, Kind

from . import checks
from .agent import Agent
from .daemon import Daemon
from .family import Family
from .host import new_host
from .kernel import Kernel, NothingToDoError
from .writes import Writes

_MOST_ROUNDS = 12
PLAIN = (b"a", b"b", b"c")
OF_UNITS = ((b"a.db", b"a.db-wal", b"c"), (b"a", b"b", b"PG_VERSION"))
EPHEMERAL = (
    (b"/workspace/c", b"/home/agent/c"),
    (b"/workspace/c", b"/workspace/a/c", b"/workspace/b/a/c"),
)


class Step(NamedTuple):
    """`action` is "actor.method". `salt` decides every choice that the method makes."""

    action: str
    daemon: int
    salt: int


class History(NamedTuple):
    """`lazy` has an item for each daemon."""

    lazy: tuple[bool, ...]
    steps: list[Step]
    inheritance: int = 0  # If not 0, the daemons are on a branch, and this decides what main has.
    names: tuple[bytes, ...] = PLAIN
    homes: int = 0  # So many daemons show the home from the start. The rest do after a cut.
    ephemeral: tuple[bytes, ...] = ()  # For every other daemon.


def play(history, watch=None):
    """Raises if anything goes wrong. `watch` is given the world after each step."""
    with new_host() as host:
        world = World(host, history.lazy, *history[2:])
        for step in history.steps:
            try:
                world.take(step)
            finally:
                if watch:
                    watch(world, step)
        try:
            world.finish()
        finally:
            if watch:
                watch(world, None)


def _picker(salt):
    def pick(choices):
        nonlocal salt
        if not choices:
            raise NothingToDoError
        salt, index = divmod(salt, len(choices))
        return choices[index]

    return pick


class World:
    def __init__(self, host, lazy, inheritance=0, names=PLAIN, homes=0, ephemeral=()):
        self._ephemeral = ephemeral
        self.writes = Writes(names)
        self.family = Family(host, self.writes)
        if inheritance:
            host = self.family.start_on_a_branch(
                _picker(random.Random(inheritance).getrandbits(256))
            )
        self.host = host
        self.agent = Agent(host, self.writes)
        self._home_agent = Agent(host, self.writes, HOME) if homes else None
        self._incarnations = count()
        self._words_backed_up = None
        self.kernels = [self._boot(each) for each in lazy]
        for daemon in self.daemons[:homes]:
            self._show_home(daemon)
        for daemon in self.daemons:
            self.commit(daemon)

    @property
    def daemons(self):
        return [kernel.daemon for kernel in self.kernels]

    def take(self, step):
        actor, method = step.action.split(".")
        kernel, pick = self.kernels[step.daemon % len(self.kernels)], _picker(step.salt)
        kernel.take_turn(step.salt >> 32)
        with contextlib.suppress(NothingToDoError):
            if actor == "world":
                getattr(self, method)(kernel.daemon, pick)
            elif actor == "family":
                getattr(self.family, method)(pick)
            else:
                agent = (step.salt >> 47 and self._home_agent) or self.agent
                with contextlib.suppress(OSError):  # A refusal such as ENOTEMPTY.
                    getattr(kernel if actor == "kernel" else agent, method)(pick)
        if actor in ("kernel", "world"):
            self._check(kernel.daemon)
            kernel.check_ephemeral()

    def finish(self):
        """Fix every fault, and see that all sides agree and that no write has vanished."""
        self.come_to_rest()
        for kernel in self.kernels:
            while kernel.handles:
                kernel.close(_picker(0))
            kernel.forget(_picker(0))
        for daemon in self.daemons:
            self.list_everything(daemon)
            daemon.report_floor()
            self._exchange(daemon)
            self._check(daemon)
            assert daemon.replica.floor() == self.host.revision, "an idle replica holds history"
        self.host.collect(wholly=True)
        self.family.check()
        assert (problems := check(self.host.db)) == [], f"damaged: {problems}"
        missing = self.writes.missing(checks.words_kept(self.host))
        assert not missing, f"vanished: {sorted(missing)}"

    def list_everything(self, daemon):
        while unlisted := [
            node.id
            for node in daemon.tree.nodes.values()
            if node.kind is Kind.DIRECTORY and not node.is_whole and node not in daemon.tree.floors
        ]:
            daemon.ask_for(unlisted, 100)
            self.commit(daemon)

    # The network.

    def sync(self, daemon, pick):
        self.commit(daemon)

    def rest(self, daemon, pick):
        self.come_to_rest()

    def run(self, daemon, pick):
        daemon.slow = not (daemon.lazy or pick(range(3)))
        daemon.run(pick(("flush", "timer", "timer", "command", "update")))

    def propose(self, daemon, pick):
        """Get a commit on its way, and perhaps stored, and leave its answer undelivered."""
        daemon.run()
        daemon.run()
        fate = pick(("sent", "stored", "answered"))
        while fate != "sent" and daemon.stream.connection.to_host:
            daemon.stream.handle_next()
        if fate == "answered":
            self._drain(daemon.stream)

    def to_host(self, daemon, pick):
        stream = pick([*daemon.older_streams, daemon.stream])
        for _ in range(pick((1, 2, 20))):
            stream.handle_next()

    def to_daemon(self, daemon, pick):
        daemon.receive_next()

    def push(self, daemon, pick):
        if daemon.connected:
            daemon.stream.push()
            if pick(range(4)):
                self._deliver(daemon)

    def report_floor(self, daemon, pick):
        daemon.report_floor()

    def collect(self, daemon, pick):
        if pick((True, False)):
            for each in self.daemons:
                each.report_floor()
                self._drain(each.stream)
        self.host.collect(wholly=bool(pick(range(4))))
        for each in self.daemons:
            if self._has_standing(each):
                checks.check_readable(each)

    # Faults.

    def drop(self, daemon, pick):
        daemon.disconnect()
        if self._home_agent:
            self._show_home(daemon)
        if pick((True, False)):
            daemon.connect()

    def connect(self, daemon, pick):
        daemon.connect()

    def reject(self, daemon, pick):
        daemon.stream.rejecting = True

    def crash(self, daemon, pick):
        self.writes.excused |= daemon.unsaved_words | daemon.sent_words
        daemon.disconnect()
        if pick((True, False)):
            self._drain(daemon.stream)
        self.host.expire(daemon.incarnation)
        self.kernels[self.daemons.index(daemon)] = self._boot(daemon.lazy)

    def restart_host(self, daemon, pick):
        for each in self.daemons:
            each.disconnect()
            each.stream.connection.to_host.clear()
            each.stream.push()
            each.older_streams.clear()

    def expire(self, daemon, pick):
        self.host.expire(daemon.incarnation)
        daemon.has_lease = False
        if pick(range(4)):
            daemon.disconnect()

    def back_up(self, daemon, pick):
        self.host.back_up()
        self._words_backed_up = checks.words_kept(self.host)

    def go_back_to_backup(self, daemon, pick):
        """What the host had acknowledged since the backup is given up with it."""
        if self._words_backed_up is None:
            return
        self.restart_host(daemon, pick)
        self.host.go_back_to_backup()
        self.family.forget()
        self.family.remember()
        unsaved = set().union(*(each.unsaved_words | each.sent_words for each in self.daemons))
        self.writes.excused |= self.writes.written - self._words_backed_up - unsaved
        for each in self.daemons:
            each.has_lease = False

    def _show_home(self, daemon):
        if HOME not in daemon.tree.tops:
            daemon.tree.add_top(HOME)

    def _boot(self, lazy):
        number = next(self._incarnations)
        ephemeral = () if number % 2 else self._ephemeral
        daemon = Daemon(self.host, f"daemon-{number}", lazy=lazy, ephemeral=ephemeral)
        daemon.connect()
        return Kernel(daemon, self.writes, lambda: self._exchange(daemon))

    def _drain(self, stream):
        while stream.has_work:
            stream.handle_next()

    def _deliver(self, daemon):
        while daemon.stream.connection.to_daemon:
            daemon.receive_next()

    def _exchange(self, daemon):
        self._drain(daemon.stream)
        self._deliver(daemon)

    def commit(self, daemon):
        """Finish what the sync loop is doing, and let it commit once more."""
        for _ in range(1 + daemon.busy):
            for _ in range(_MOST_ROUNDS * 4):
                daemon.connect()
                daemon.stream.push()
                self._exchange(daemon)
                daemon.run()
                if not daemon.busy:
                    break
            else:
                raise AssertionError("wedged: a commit never ends")

    def come_to_rest(self):
        for _ in range(_MOST_ROUNDS):
            if not (behind := [each for each in self.daemons if not self._is_at_rest(each)]):
                return
            for daemon in behind:
                if not daemon.has_lease:
                    daemon.disconnect()
                self.commit(daemon)
                self._check(daemon)
        raise AssertionError("wedged: the replicas never come to rest")

    def _is_at_rest(self, daemon):
        at_head = daemon.connected and daemon.replica.revision == self.host.revision
        return at_head and self._is_clean(daemon) and not daemon.busy

    def _has_standing(self, daemon):
        inbox = daemon.syncer.inbox
        joining = daemon.replica.yielding or any(isinstance(i, Resume) for i in inbox)
        return daemon.has_lease and daemon.syncer.has_joined and not joining

    def _is_clean(self, daemon):
        behind = daemon.syncer.is_behind()
        return self._has_standing(daemon) and not (daemon.tree.dirty or daemon.tree.sent or behind)

    def _check(self, daemon):
        checks.check_sound(daemon.tree)
        checks.check_border(daemon.tree)
        daemon.met_ephemeral.update(daemon.tree.near_ephemeral(*daemon.tree.tops.values()))
        if daemon.syncer.lazy and self._has_standing(daemon) and not daemon.syncer.is_behind():
            checks.check_nothing_hidden(daemon)
        if self._is_clean(daemon) and not daemon.busy:
            checks.check_current(daemon)

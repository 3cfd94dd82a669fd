"""The daemon's side of sync, as a state machine with no I/O.

Events come in as calls: `connect`, `disconnect`, `receive`, `request` and `commit_soon`. Work goes
out as actions, which `run` yields one at a time. A driver performs each action and then resumes
`run`. sync.py is the driver for trio and a real projection, and the simulation is the other.

The syncer is idle, or in a round on one connection. A round starts when updates have arrived,
when a command asks for one, or when changes have waited long enough. It goes:

    catch up   Restart if the host could not resume, fetch listings, and apply the updates.
    commit     Capture local changes, seal and send them, and await the answer, if a commit is due.
    catch up   Apply the answer. If the capture was partial, commit again.

If the connection ends, the round starts over on the next one. Only a commit that was sent and not
answered outlives its connection, as the host may have stored it: see `_commit`.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import NO_NODE, NodeId, Revision

from .pending import PendingCommit
from .replica import Replica, Update

COMMIT_DELAY = 0.4  # How long a change waits for others to share its commit.
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 30.0
_EAGER_ENTRIES = 10_000
_EAGER_BYTES = 12 * limits.MIB
_NOWHERE = (Revision(0), b"")


class Wait(NamedTuple):
    """Resume after the next event, or at this time. Resuming sooner does no harm."""

    deadline: float = math.inf


class Send(NamedTuple):
    messages: Iterable[m.Message]


class Capture(NamedTuple):
    """Bring local changes into the journal. Resume with a `Captured`."""

    thorough: bool


class Captured(Enum):
    ALL = auto()
    PART = auto()  # More must follow as soon as this much is committed.
    TORN = auto()  # The disk was never as the journal has it, so that must not be committed.


class Seal(NamedTuple):
    """Upload the chunks of the commit's files, and fill in each file's content."""

    commit: PendingCommit[Any]


class Change(NamedTuple):
    """Call `work`, which changes what commands see: `Replica.apply` or `Replica.restart`."""

    work: Callable[[], None]


T = TypeVar("T")
Action: TypeAlias = Wait | Send | Capture | Seal | Change
Actions: TypeAlias = Generator[Action, Any, T]
Streamed: TypeAlias = m.Changes | m.Partial | m.Advance | m.Rejection


class ConnectionLostError(Exception):
    """A driver throws this into `run` if the connection ends before an action is finished."""


@dataclass
class Request:
    """A wait for a round. `error` says why its commit was not stored."""

    flush: bool
    done: bool = False
    error: str = ""


@dataclass
class _Connection:
    resume: m.Resume
    frame_size: int
    up: bool = True
    changes: list[m.Changes] = field(default_factory=list)  # Of the update that is arriving.
    partial: list[m.Partial] = field(default_factory=list)
    asked: set[NodeId] = field(default_factory=set)  # Directories whose listings are on their way.
    rejection: m.Rejection | None = None


class Syncer:
    """A `lazy` replica, as under FUSE, lists a directory only when a command first looks at it.

    The shim's is not: it must hold every directory. They also differ in when updates are applied.
    FUSE's change only memory, so that is as they arrive. The shim's are writes to a disk, so they
    wait in the inbox for a round.
    """

    def __init__(self, replica: Replica[Any], lazy: bool, clock: Callable[[], float]) -> None:
        self.replica = replica
        self.lazy = lazy
        self.position = _NOWHERE  # The revision and nonce last received.
        self.inbox: deque[Update | m.Resume] = deque()  # A Resume here calls for a restart.
        self.in_round = False
        self.error = ""  # Why the last commit was not stored.
        self.due = math.inf  # When the next commit is.
        self._clock = clock
        self._connection = _Connection(m.Resume(False, 0, NO_NODE, NO_NODE), 0, up=False)
        self._requests: list[Request] = []
        self._acknowledged = 0
        self._has_new_workspace = False
        self._retry = 0.0

    @property
    def has_joined(self) -> bool:
        """Whether an update has arrived from the history that the host now has."""
        return self.position != _NOWHERE

    @property
    def is_current(self) -> bool:
        """Whether the replica has also taken in all that has arrived."""
        return self.has_joined and not self.inbox

    def watched(self) -> list[NodeId]:
        """The directories that a new connection must go on telling us about."""
        arriving = (item.directories() for item in self.inbox if isinstance(item, Update))
        return list(self.replica.watched.union(*arriving))

    def is_behind(self) -> bool:
        has_work = self._unlisted() or self.replica.tree.ephemeral.paths != self._ephemeral()
        return bool(self.inbox or (self.has_joined and has_work))

    def is_listing(self, directory: NodeId) -> bool:
        return directory in self._connection.asked

    def leave_workspace(self) -> None:
        """The next one must not see this one's ephemeral files."""
        self.position, self._has_new_workspace = _NOWHERE, True

    def connect(self, resume: m.Resume, frame_size: int) -> None:
        self._connection = _Connection(resume, frame_size)
        if not resume.continuous:
            self.inbox.append(resume)
            self.position = _NOWHERE

    def disconnect(self) -> None:
        self._connection.up = False

    def receive(self, message: Streamed) -> None:
        connection = self._connection
        match message:
            case m.Changes():
                connection.changes.append(message)
            case m.Partial():
                connection.partial.append(message)
            case m.Rejection():
                connection.rejection = message
            case m.Advance():
                self.inbox.append(update := Update(connection.changes, connection.partial, message))
                connection.changes, connection.partial = [], []
                connection.asked.difference_update(update.directories())
                self.position = message.revision, message.nonce
                if message.ack:
                    self._acknowledged = message.ack.sequence
                if self.lazy and self._ingest():
                    self.replica.apply()

    def request(self, flush: bool) -> Request:
        """Ask for a round that shows all that has arrived, and with `flush`, commits too."""
        self._requests.append(request := Request(flush))
        return request

    def commit_soon(self, delay: float = COMMIT_DELAY) -> None:
        """Commit within `delay`, or after a rejection, at the next retry."""
        self.due = min(self.due, self._clock() + max(delay, self._retry))

    def ask_for(self, request: m.List) -> list[m.List]:
        """What to send for a request of one directory: nothing, if an answer is on its way."""
        [directory] = request.directories
        if self.is_listing(directory):
            return []
        self._connection.asked.add(directory)
        self.replica.forgotten.discard(directory)
        return [request]

    def run(self) -> Actions[None]:
        """Yield actions for ever."""
        while True:
            while not self._connection.up:
                yield Wait()
            if not (self._requests or self.is_behind() or self._clock() >= self.due):
                yield Wait(self.due)
                continue
            requests, self._requests, self.in_round = self._requests, [], True
            try:
                yield from self._round(self._connection, requests)
            except ConnectionLostError:
                self._requests[:0] = requests
                self.due = 0.0
            else:
                for request in requests:
                    request.done, request.error = True, self.error
            self.in_round = False
            # Changes wait for an open database, and no event will say that it has closed. So poll.
            if self.replica.backlog.is_holding:
                self.commit_soon()

    def _round(self, connection: _Connection, requests: list[Request]) -> Actions[None]:
        replica = self.replica
        yield from self._catch_up(connection)
        # What is left in the backlog collides with a local change, and only a commit clears it.
        # So whoever waits to see the host's changes waits for a commit too.
        blocked = bool(requests and replica.backlog)
        urgent = blocked or any(each.flush for each in requests) or replica.yielding
        if not urgent and self._clock() < self.due:
            if replica.backlog:
                self.commit_soon()
            return
        captured = Captured.PART
        while captured is Captured.PART:
            self.due = math.inf
            captured = yield Capture(thorough=bool(requests))
            if captured is Captured.TORN:  # The projection says why, and asks for another try.
                self.error = ""
                return
            self.error = yield from self._commit(connection)
            if self.error:
                self._retry = min(_LONGEST_RETRY, self._retry * 2 or _FIRST_RETRY)
                self.due = self._clock() + self._retry
                return
            self._retry = 0.0
            # Catching up may restart the replica, which must then yield. So we clear this first.
            replica.yielding &= captured is Captured.PART
            yield from self._catch_up(connection, bool(replica.backlog or replica.tree.nameless()))

    def _catch_up(self, connection: _Connection, must_apply: bool = False) -> Actions[None]:
        """Apply what has arrived. An eager replica first lists the new directories in it."""
        replica = self.replica
        yield from _until(connection, lambda: self.has_joined)
        for resume in [item for item in self.inbox if isinstance(item, m.Resume)]:
            self._ingest()
            if replica.watched:  # A restart drops what looks clean, so find all that is not.
                yield Capture(thorough=True)
            if self._has_new_workspace:
                yield Change(partial(replica.set_ephemeral, frozenset()))
                self._has_new_workspace = False
            yield Change(partial(replica.restart, resume))
            self.inbox.popleft()
        if replica.tree.ephemeral.paths != self._ephemeral():
            yield Change(partial(replica.set_ephemeral, self._ephemeral()))
        must_apply |= self._ingest()
        while (unlisted := self._unlisted()[: limits.MAX_HASHES]) or must_apply:
            if must_apply and (not unlisted or len(replica.backlog.states) > _EAGER_ENTRIES):
                yield Change(replica.apply)  # This may leave more to list.
                must_apply = False
            else:
                yield from self._list(connection, *unlisted)
                must_apply = self._ingest()

    def _list(self, connection: _Connection, directory: NodeId, *likely: NodeId) -> Actions[None]:
        _check(connection)
        extras = (0, 0) if self.lazy else (_EAGER_ENTRIES, _EAGER_BYTES)
        yield Send(self.ask_for(m.List([directory], list(likely), *extras)))
        yield from _until(connection, lambda: directory not in connection.asked)

    def _unlisted(self) -> list[NodeId]:
        """Even a lazy replica lists its tops. After a restart, the kernel may still remember that
        a name in one is absent, and only the listing tells us which names to correct.
        """
        tops = [top.id for top in self.replica.tree.tops.values() if not top.loaded]
        return tops + (
            self.replica.backlog.wanted if self.lazy else self.replica.backlog.unlisted()
        )

    def _ephemeral(self) -> frozenset[bytes]:
        return frozenset(self._connection.resume.ephemeral)

    def _ingest(self) -> bool:
        """Move updates to the backlog, as far as any restart. Returns whether there were any."""
        moved = False
        while self.inbox and isinstance(update := self.inbox[0], Update):
            self.inbox.popleft()
            self.replica.ingest(update)
            moved = True
        return moved

    def _commit(self, connection: _Connection) -> Actions[str]:
        """Commit what is dirty. Returns why the host rejected it, if it did."""
        begun = self.replica.begin_commit()
        if begun is None:
            return ""
        pending, commit = begun
        self._acknowledged = -1
        try:
            _check(connection)
            yield Seal(pending)
            while not (yield from self._propose(connection, pending, commit)):
                # The commit is in doubt. The next handshake says whether it was stored. If it was,
                # we still need the answer, and the host gives that when it is sent again.
                while not (connection := self._connection).up:
                    yield Wait()
                resume = connection.resume
                if not (resume.continuous and resume.sequence == commit.sequence):
                    raise ConnectionLostError
                commit = replace(commit, forgotten=[])
        except ConnectionLostError:
            self.replica.abandon_commit()
            raise
        if self._acknowledged == commit.sequence or connection.rejection is None:
            return ""
        self.replica.abandon_commit()
        return connection.rejection.reason

    def _propose(
        self, connection: _Connection, pending: PendingCommit[Any], commit: m.Commit
    ) -> Actions[bool]:
        """Returns whether the host answered before the connection ended."""

        def is_answered() -> bool:
            return self._acknowledged == commit.sequence or connection.rejection is not None

        connection.rejection = None
        with contextlib.suppress(ConnectionLostError):
            _check(connection)
            yield Send(chain(pending.proposals(connection.frame_size), [commit]))
            yield from _until(connection, is_answered)
        return is_answered()


def _check(connection: _Connection) -> None:
    if not connection.up:
        raise ConnectionLostError


def _until(connection: _Connection, condition: Callable[[], bool]) -> Actions[None]:
    while not condition():
        _check(connection)
        yield Wait()

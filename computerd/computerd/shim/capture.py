"""Makes each commit the tree as it stood at one instant, as a power cut would leave it.

A scan takes time, and commands go on writing. If it read a database before a transaction and the
journal after, the pair would be corrupt. So we scan in rounds, as a virtual machine is migrated.
Each round reads what changed during the one before, and only the last has to be undisturbed:

1. A round is undisturbed if no event came while it ran, no thread is in the middle of a call
   whose event is still to come, and no process that could write without an event has run.
   When commands have finished or are asleep, that is the first round, and nobody is paused.
2. Otherwise, rounds go on while they get shorter.
3. Then the threads that have been running are paused for one more. Sleeping threads are left
   alone unless they wake and spoil the round, in which case they are paused for the next.

Two checks cost what is there and not what changed: that a large file which has grown is otherwise
the same, and that no file was changed through a link that has gone. They are deferred until the
pause is over. If one fails, the capture is taken again.
"""

import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from computer_protocol.limits import MIB

from ..writers import NOBODY
from . import threads
from .credit import Attribution
from .links import UnseenLinks
from .open_files import OpenFiles
from .pause import Stopper
from .scanner import Scanner
from .threads import Threads

_SHORT_ROUND = 0.01  # Not worth shortening before a pause.
# A burst of new work, as from an install, gets this long to end by itself if nobody is waiting.
_BURST_SECONDS, _BURST_CHANGES, _BURST_BYTES = 3.0, 200, 4 * MIB
# In the later half of a pause's rounds, every thread is stopped, by any means.
_PAUSED_ROUNDS = 8
_QUICK_SWEEP = 2000  # Files.
_ATTEMPTS = 3  # The last defers nothing.


class Result(Enum):
    INSTANT = auto()  # The journal leads to a tree that the disk has held.
    TORN = auto()  # Something that we cannot pause kept writing.
    OVERSIZE = auto()  # There is more than one commit can hold.


class Commands(NamedTuple):
    """The processes that write to the workspace."""

    sample: Callable[[], Threads]
    while_paused: Callable[[Callable[[Stopper], Result]], Result]


class _Round(NamedTuple):
    result: Result
    active: Threads


class Capture:
    def __init__(
        self,
        scanner: Scanner,
        links: UnseenLinks,
        open_files: OpenFiles,
        commands: Commands,
        attribution: Attribution,
    ) -> None:
        self.overhead = 0.0  # Seconds spent so far in pauses, or on unchanged files.
        self._tree = scanner.tree
        self._marks = scanner.marks
        self._watcher = scanner.watcher
        self._scanner = scanner
        self._reader = scanner.reader
        self._links = links
        self._open_files = open_files
        self._sample, self._while_paused = commands
        self._attribution = attribution
        self._may_sweep = True
        self._is_settled = False  # Whether the last round was undisturbed.

    def is_needed(self) -> bool:
        """Whether anything may have changed since the last."""
        unsure = self._marks or self._watcher.unwatched or self._scanner.failed
        if self._tree.ephemeral and self._attribution.has_suspects:  # See links.py.
            return True
        if unsure or self._watcher.drain() or self._links.are_possible():
            return True
        self._open_files.update(now := self._sample())
        if self._open_files.due or self._open_files.hidden_process_ran:
            return True
        self._attribution.look(now)
        # Someone may have written just before that look. Settling now would clear them of suspicion
        # for a change that is yet to be captured, so we check for events once more.
        if self._watcher.drain():
            return True
        self._attribution.settle()
        return False

    def run(self, urgent: bool) -> Result:
        """`urgent` says that someone is waiting."""
        self._marks.unseen_links |= bool(self._tree.ephemeral)
        journal = self._tree.dirty
        earlier, journal.writers, self._tree.writers = journal.writers, {}, NOBODY
        try:
            return self._find_changes(urgent)
        finally:
            if not self._is_settled:
                self._open_files.update(now := self._sample())
                self._attribution.look(now)
            closed, self._marks.closed = self._marks.closed, set()
            self._tree.writers = self._attribution.credit(journal, list(journal.writers), closed)
            journal.credit_first(earlier)
            if self._is_settled:
                self._attribution.settle()

    def _find_changes(self, urgent: bool) -> Result:
        for attempts_left in reversed(range(_ATTEMPTS)):
            self._reader.may_defer, self._may_sweep = attempts_left > 0, True
            result = self._run_unpaused(urgent)
            started = time.monotonic()
            if result is Result.TORN:
                result = self._while_paused(self._run_paused)
            confirmed = self._run_deferred_checks()
            self.overhead += time.monotonic() - started
            if confirmed:
                break
        return result

    def _run_deferred_checks(self) -> bool:
        for node in (wrong := self._reader.check_deferred()):
            self._marks.suspect.add(node)
            self._marks.add(*node.places[0])
        return self._links.confirm() and not wrong

    def _run_unpaused(self, urgent: bool) -> Result:
        began, last = time.monotonic(), float("inf")
        while True:
            journal, started = self._tree.dirty, time.monotonic()
            changes, size = len(journal), journal.bytes
            result = self._round(set(), set()).result
            if result is not Result.TORN:
                return result
            # A new file that was renamed during the round has yet to be found under either name.
            may_have_missed = urgent and self._watcher.drain()
            if not (journal or self._marks or may_have_missed or self._links.are_possible()):
                return Result.INSTANT  # Nothing will be committed, so nothing can be torn.
            took = time.monotonic() - started
            burst = len(journal) - changes > _BURST_CHANGES or journal.bytes - size > _BURST_BYTES
            patient = burst and not urgent and started - began < _BURST_SECONDS
            if not patient and (took < _SHORT_ROUND or took > last * 0.6):
                return result
            last = took

    def _run_paused(self, pause: Stopper) -> Result:
        tried: set[int] = set()
        due = {tid: thread for tid, thread in self._sample().items() if thread.is_running}
        for number in range(_PAUSED_ROUNDS):
            if insist := number >= _PAUSED_ROUNDS // 2:
                due = self._sample()
            pause.stop(due, insist)
            tried.update(due)
            result, due = self._round(pause.stopped, tried - pause.stopped)
            if result is not Result.TORN:
                break
        return result

    def _round(self, stopped: set[int], unstoppable: set[int]) -> _Round:
        open_files, scanner = self._open_files, self._scanner
        self._is_settled = False
        open_files.update(before := self._sample())
        scanner.mark_open_files(open_files.due)
        self._marks.unseen_links |= open_files.hidden_process_ran
        open_files.due, open_files.hidden_process_ran = {}, False
        if not (scanner.scan() and self._sweep()):
            return _Round(Result.OVERSIZE, {})
        if not self._marks:
            self._watcher.mark_scanned()
        # Sample the threads first, and check for events after. A thread that is at rest has raised
        # all its events, so none can slip in between. In the other order, one could.
        after = self._sample()
        active = {tid: t for tid, t in threads.active(before, after).items() if tid not in stopped}
        disturbed = self._may_have_written(active, unstoppable)  # By what they held before.
        if active and not disturbed:
            open_files.update(after)
            disturbed = self._may_have_written(active, unstoppable)
        if not disturbed:
            self._attribution.look(after)
        if disturbed or self._watcher.drain() or self._marks:
            return _Round(Result.TORN, active)
        self._is_settled = True
        return _Round(Result.INSTANT, active)

    def _sweep(self) -> bool:
        """Look for writes through unseen links. A large tree is swept in full only once."""
        if not self._links.are_possible():
            return True
        if self._may_sweep:
            started = time.monotonic()
            files = self._links.sweep()
            self.overhead += time.monotonic() - started
            self._may_sweep = files <= _QUICK_SWEEP or not self._reader.may_defer
        else:
            self._links.sweep_recent()
        return not self._marks or self._scanner.scan()

    def _may_have_written(self, active: Threads, unstoppable: set[int]) -> bool:
        """Whether any of these threads may have changed something that no event has told of."""
        unseen_links = self._links.are_possible()
        for tid, thread in active.items():
            held = self._open_files.held_by(thread.pid)
            if self._watcher.unwatched or any(held):
                return True
            # One that is under a debugger may never rest, so there we go by events alone.
            if tid not in unstoppable and (thread.is_running or held or unseen_links):
                return True
        return False

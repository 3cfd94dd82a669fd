"""Works out who made the changes that a capture found, which inotify does not say.

The suspects are the writers that have run since the last capture. Usually there is one. If not:

1. A file is the writer's that has it open for writing. If it was closed too while that writer kept
   it open, it may also be from a suspect that has written as much.
2. Or it is the writer's that was already changing it, and has written enough since.
3. Any other new content may be from each suspect that has written that many bytes, beyond what
   the first two rules and its own output account for. /proc counts them.
4. A removal, a move or a new mode leaves no such trace. It may be from a suspect under rule 3, one
   that keeps doing the like in that directory, one that had the file open or was changing it, or
   any that is not a server. A server is in the background, or is writing to one file for the third
   capture or more, as to a log.

A change with several suspects is credited to them all, and the host logs it as shared.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from computer_protocol.content import size_of
from computer_protocol.tree import CONTENT, NEW

from ..replica.tree import PLACED, Journal
from ..writers import NOBODY, UNKNOWN, Credit, Writer, Writers
from . import threads
from .disk import DiskNode
from .open_files import OpenFiles
from .spill import Spill
from .threads import Threads, read_proc

Place: TypeAlias = tuple[DiskNode, bytes]

_HABIT_SECONDS = 30.0
_MOST_HABITS = 2000  # From one capture. An install that changes more does not come back to them.
_BYTES_WRITTEN = re.compile(rb"wchar: (\d+)")


class _Process(NamedTuple):
    writer: Writer
    written: int | None  # With that of the children that it has waited for. None if hidden.


@dataclass
class Look:
    """What the writers were doing at one moment."""

    threads: Threads = field(default_factory=dict)
    processes: dict[int, _Process] = field(default_factory=dict)
    holders: dict[DiskNode, set[Writer]] = field(default_factory=dict)
    printed: dict[Writer, int] = field(default_factory=dict)
    has_exited: dict[Writer, bool] = field(default_factory=dict)  # For each running command.


class _Habit(NamedTuple):
    writer: Writer
    time: float
    is_repeated: bool


class Attribution:
    def __init__(self, writers: Writers, open_files: OpenFiles, spill: Spill) -> None:
        self.latest = Look()
        self._writers = writers
        self._open_files = open_files
        self._spill = spill
        self._settled = self.latest  # Every change from before this has been credited.
        self._habits: dict[Place | DiskNode, _Habit] = {}

    @property
    def has_suspects(self) -> bool:
        return bool(self._writers.running or self.latest.processes)

    def look(self, now: Threads) -> None:
        """`open_files` must have been updated from the same sample, or one that is as good."""
        last, look = self.latest, Look(now)
        look.has_exited = {each: each.has_exited for each in list(self._writers.running)}
        ran = {thread.pid for thread in threads.active(last.threads, now).values()}
        for pid in {thread.pid for thread in now.values()}:
            process = last.processes.get(pid)
            if process is None or pid in ran:
                writer = self._writers.of(pid)
                if process and writer is UNKNOWN:  # It has ended since the sample.
                    writer = process.writer
                process = _Process(writer, _bytes_written(pid))
            look.processes[pid] = process
            look.printed[process.writer] = process.writer.printed
            for inode in self._open_files.inodes_of(pid):
                for node in self._spill.with_inode(inode):
                    look.holders.setdefault(node, set()).add(process.writer)
        self.latest = look

    def settle(self) -> None:
        """Every change from before the latest look has been credited."""
        self._settled = self.latest

    def credit(
        self, journal: Journal[DiskNode], nodes: list[DiskNode], closed: set[DiskNode]
    ) -> Credit:
        """Credit the nodes that a capture has changed, and return all who were suspected."""
        spare = self._suspects()
        suspects = frozenset(spare)
        if len(suspects) < 2:
            found = dict.fromkeys(nodes, suspects)
        else:
            found = self._tell_apart(journal, nodes, spare)
            for node in closed.intersection(nodes):
                found[node] |= self._visitors(node, spare)
        journal.writers.update(found)
        if self.latest.processes and len(found) <= _MOST_HABITS:
            self._note_habits(journal, found)
        return suspects

    def _suspects(self) -> dict[Writer, float]:
        """Those who have run, each with the most bytes that it can have written to files."""
        before, now = self._settled, self.latest
        written: dict[Writer, float] = defaultdict(float)
        for pid in {thread.pid for thread in threads.active(before.threads, now.threads).values()}:
            was, process = before.processes.get(pid), now.processes.get(pid)
            if process:
                count = math.inf if process.written is None else process.written
                written[process.writer.credited()] += count
            if was:  # If it has ended, its count is now part of its parent's.
                written[was.writer.credited()] -= was.written or 0
        alive = {each.writer.credited() for each in now.processes.values()}
        for writer, count in written.items():
            if count < 0 or writer not in alive:  # It has ended, and taken its count with it.
                written[writer] = math.inf
            elif not writer.has_pipelines:  # A shell's output is its pipelines' too.
                written[writer] -= now.printed.get(writer, 0) - before.printed.get(writer, 0)
        for command, has_exited in now.has_exited.items():
            is_gone = has_exited or command.credited() not in alive
            if is_gone and not before.has_exited.get(command):
                written[command.credited()] = math.inf
        return written

    def _tell_apart(
        self, journal: Journal[DiskNode], nodes: list[DiskNode], spare: dict[Writer, float]
    ) -> dict[DiskNode, Credit]:
        places, found = _places(journal, nodes), {}
        sizes = {node: _least_written(node, journal.nodes.get(node, 0)) for node in nodes}
        for node in nodes:
            flags = journal.nodes.get(node, 0)
            if flags & NEW or sizes[node] or not flags & PLACED:  # Anyone may move or remove it.
                holders = (*self._settled.holders.get(node, ()), *self.latest.holders.get(node, ()))
                if owners := frozenset(each.credited() for each in holders).intersection(spare):
                    found[node] = owners
            if node not in found and (place := places.get(node)) and place[1] in place[0].children:
                habit = self._habit(place)
                if habit and spare.get(habit.writer, 0) >= max(sizes[node], 1):
                    found[node] = habit.writer.alone
        servers = {each for each in spare if each.background}
        for node, owners in found.items():
            if len(owners) == 1:
                [owner] = owners
                spare[owner] -= sizes[node]
                habit = self._habit(places[node]) if node in places else None
                if habit and habit.is_repeated and habit.writer is owner and not owner.has_exited:
                    servers.add(owner)
        likely = frozenset(spare.keys() - servers)
        for node in nodes:
            if node not in found and sizes[node]:
                able = frozenset(each for each, count in spare.items() if count >= sizes[node])
                found[node] = able or frozenset(spare)
                likely |= able
        former = _former_places(journal)
        for node in nodes:
            if node not in found:
                habit = self._habit(places[node][0]) if node in places else None
                is_usual = habit and habit.is_repeated and habit.writer in spare
                found[node] = likely | habit.writer.alone if habit and is_usual else likely
                found[node] |= self._users(node, former.get(node)).intersection(spare)
                found[node] = found[node] or frozenset(spare)
        return found

    def _users(self, node: DiskNode, place: Place | None) -> Credit:
        """Who was writing a file, and so may have rotated it or cleared it away."""
        habit = self._habit(place) if place else None
        holders = frozenset(each.credited() for each in self._settled.holders.get(node, ()))
        return holders | habit.writer.alone if habit else holders

    def _visitors(self, node: DiskNode, spare: dict[Writer, float]) -> Credit:
        """Who may have written to a file and closed it, while another had it open throughout."""
        if self._settled.holders.get(node, set()).isdisjoint(self.latest.holders.get(node, ())):
            return NOBODY
        return frozenset(each for each, count in spare.items() if count > 0)

    def _habit(self, key: Place | DiskNode) -> _Habit | None:
        habit = self._habits.get(key)
        return habit if habit and time.monotonic() - habit.time < _HABIT_SECONDS else None

    def _note_habits(self, journal: Journal[DiskNode], found: Mapping[DiskNode, Credit]) -> None:
        now, new = time.monotonic(), {}
        for node, place in _places(journal, list(found)).items():
            if len(found[node]) == 1:
                [writer] = found[node]
                for key in (place, place[0]) if journal.nodes.get(node, 0) & PLACED else (place,):
                    last = self._habit(key)
                    new[key] = _Habit(writer, now, last is not None and last.writer is writer)
        self._habits = {key: each for key, each in self._habits.items() if self._habit(key)} | new


def _places(journal: Journal[DiskNode], nodes: list[DiskNode]) -> dict[DiskNode, Place]:
    """Where each node is, or was until it was removed."""
    former = _former_places(journal)
    found = ((node, node.places[0] if node.places else former.get(node)) for node in nodes)
    return {node: place for node, place in found if place}


def _former_places(journal: Journal[DiskNode]) -> dict[DiskNode, Place]:
    return {node: place for place, node in journal.entries.items() if node}


def _least_written(node: DiskNode, flags: int) -> int:
    if not (flags & CONTENT and node.places and node.size):
        return 0
    return node.size if flags & NEW else max(1, node.size - size_of(node.content))


def _bytes_written(pid: int) -> int | None:
    match = _BYTES_WRITTEN.search(read_proc(f"/proc/{pid}/io"))
    return int(match[1]) if match else None

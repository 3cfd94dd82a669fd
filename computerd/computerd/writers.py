"""Says whose a process is, so that each change is credited to the command that made it.

Every command starts a session, and what it starts stays in that session unless it asks for its own.
Such a process belongs with its nearest ancestor that we know. If it has none left, it is a daemon
by choice, and a writer by itself.

An interactive shell is one command for hours, and its user runs many things in it. The shell gives
each of them a process group. One that is not in the terminal's foreground, as after `server &`, is
a writer by itself too. So is each of an agent's tool calls: see `tool_calls.py`.
"""

import contextlib
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final, Literal, TypeAlias

from computer_protocol import limits
from computer_protocol import messages as m

from .processes import sessions, sessions_and_groups, status_of

_LONGEST_TITLE = 2000
_SPARE_RECORDS = 32
_IGNORED_BY_SHELLS = 1 << signal.SIGTSTP - 1 | 1 << signal.SIGTTOU - 1


class Writer:
    """A command with all that it started, or a program that runs on by itself."""

    def __init__(self, id: str, title: str, background: bool) -> None:
        self.id = id
        self.title = title[:_LONGEST_TITLE]
        self.background = background
        self.command = self  # What the host knows it by: the shell or agent that it works for.
        self.alone: Credit = frozenset([self])  # Who gets the credit for what it changes now.
        self.has_exited = False
        self.prompted_at = time.monotonic()  # When it was started, or last given input.
        self.printed = 0  # Bytes that it wrote to its output, and so to no file.
        # On a terminal, gives the process group that is in the foreground, or else 0.
        self.foreground: Callable[[], int] | None = None
        self.has_pipelines = False
        self.part_of: Writer | None = None
        self.call: Literal["", "command", "write"] = ""  # For a tool call, its kind of step.
        # For an agent, gives the tool call that has started a session, if one has.
        self.owner_of: Callable[[int], Writer | None] | None = None

    def credited(self) -> "Writer":
        """Whose its changes are, as things now stand."""
        return self.part_of or self

    def named(self) -> m.Writer:
        return m.Writer(self.id, self.title, "" if self.background else self.call)


Credit: TypeAlias = frozenset[Writer]  # Those who made a change, or may have.

NOBODY: Final[Credit] = frozenset()
UNKNOWN: Final = Writer("", "an unknown writer", background=True)


class _Pipeline(Writer):
    """What an interactive shell runs for one command line, in a process group of its own."""

    def __init__(self, shell: Writer, group: int) -> None:
        super().__init__(secrets.token_hex(12), "", background=True)
        self.command, self._group = shell, group
        self._in_background = False

    def credited(self) -> Writer:
        with contextlib.suppress(ProcessLookupError):  # One that has ended stays as it last was.
            foreground = self.command.foreground() if self.command.foreground else 0
            with contextlib.suppress(PermissionError):
                os.killpg(self._group, 0)
            self._in_background = foreground != self._group
            if self._in_background and not self.title:  # By now it has its program's name.
                self.title = process_name(status_of(self._group))
        return self if self._in_background else self.command


class Writers:
    def __init__(self) -> None:
        self.running: dict[Writer, None] = {}  # Commands whose end the host has yet to hear of.
        self._by_leader: dict[int, Writer] = {}  # Of a session, or of a pipeline's group.
        self._most_records = _SPARE_RECORDS
        self._by_own_thread: dict[int, Writer] = {}

    @contextlib.contextmanager
    def acting_for(self, command: Writer) -> Iterator[None]:
        """Credit a command with what this thread of the daemon's does on the mount."""
        self._by_own_thread[thread := threading.get_native_id()] = command
        try:
            yield
        finally:
            del self._by_own_thread[thread]

    def adopt(self, leader: int, command: Writer) -> None:
        """A command's process has started. It may have written before we learnt its id."""
        if (early := self._by_leader.get(leader)) and early.prompted_at >= command.prompted_at:
            early.part_of = command
        self._record(leader, command)

    def of(self, pid: int) -> Writer:
        """Takes a process or a thread. FUSE gives 0 for one that is outside our namespace."""
        if not pid:
            return UNKNOWN
        if command := self._by_own_thread.get(pid):
            return command
        try:
            session = os.getsid(pid)
            writer = self._by_leader.get(session) or self._trace(pid, session)
            if writer.foreground and (group := os.getpgid(pid)) != session:
                return self._by_leader.get(group) or self._find_pipeline(writer, session, group)
        except OSError:
            return UNKNOWN
        return writer

    def command_of(self, pid: int) -> Writer:
        """The same, but what an interactive shell or an agent runs counts as that command."""
        writer = self.of(pid)
        return (writer.part_of or writer).command

    def look_around(self) -> Collection[int]:
        """Learn whose each session is, before that can no longer be told. Returns them all."""
        for pid in (found := sessions()).values():
            self.of(pid)
        return found.keys()

    def _trace(self, pid: int, session: int) -> Writer:
        top, status = session, status_of(pid)
        unknown: dict[int, None] = {}
        while top not in self._by_leader:
            unknown[top] = None
            parent = int(status.get(b"PPid", 0))
            if parent in (0, 1, os.getpid()) or not (above := status_of(parent)):
                self._record(
                    top, Writer(secrets.token_hex(12), process_name(status), background=True)
                )
            else:
                top, status = os.getsid(parent), above
        writer = self._by_leader.get(top, UNKNOWN)
        for leader in reversed(unknown):
            writer = (writer.owner_of and writer.owner_of(leader)) or writer
            self._record(leader, writer)
        return writer

    def _find_pipeline(self, command: Writer, session: int, group: int) -> Writer:
        """Other programs create groups too, as `timeout` does, and those stay their command's."""
        if not is_interactive_shell(status_of(session)):
            return self._record(group, command)
        command.has_pipelines = True
        return self._record(group, _Pipeline(command, group))

    def _record(self, leader: int, writer: Writer) -> Writer:
        if len(self._by_leader) > self._most_records:  # Process ids are used again, in time.
            for ended in set(self._by_leader) - sessions_and_groups():
                self._by_leader.pop(ended, None)
            self._most_records = 2 * len(self._by_leader) + _SPARE_RECORDS
        self._by_leader[leader] = writer
        return writer


def name_writers(credit: Iterable[Writer]) -> list[m.Writer]:
    """The likeliest comes first: a command that has just ended, or else the last to be prompted."""
    writers = sorted(
        {each.credited() for each in credit},
        key=lambda each: (each.background, not each.has_exited, -each.prompted_at),
    )
    return [each.named() for each in writers[: limits.MAX_WRITERS]]


def is_interactive_shell(status: dict[bytes, bytes]) -> bool:
    return int(status.get(b"SigIgn", b"0"), 16) & _IGNORED_BY_SHELLS == _IGNORED_BY_SHELLS


def process_name(status: dict[bytes, bytes]) -> str:
    return status.get(b"Name", b"a program").decode(errors="replace")

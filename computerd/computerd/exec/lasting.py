"""What long-running programs need: to have their ports found, to be waited for, and to stop."""

import contextlib
import os
import signal
from collections.abc import Collection, Iterable
from graphlib import TopologicalSorter

import trio

from ..processes import Family, status_of
from ..writers import is_interactive_shell

_LISTEN = b"0A"
_LONGEST_START = 10.0
_REST, _BUSY_SHARE = 0.5, 0.05  # It is at rest once it wants so little of a processor for so long.
_POLL = 0.025


def listening(pids: Iterable[int]) -> dict[int, int]:
    """Each TCP port that one of these listens on, with the first that does."""
    ports = {}
    for name in "tcp", "tcp6":
        with contextlib.suppress(OSError), open(f"/proc/net/{name}", "rb") as table:
            for row in map(bytes.split, table):
                if row[3] == _LISTEN:
                    ports[f"socket:[{int(row[9])}]"] = int(row[1].rpartition(b":")[2], 16)
    found: dict[int, int] = {}
    for pid in sorted(pids) if ports else ():
        with contextlib.suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError, KeyError):
                    found.setdefault(ports[os.readlink(f"/proc/{pid}/fd/{fd}")], pid)
    return found


async def until_ready(family: Family) -> None:
    """A service does not say when it has started. It listens, or else it comes to rest."""
    since, effort = trio.current_time(), 0.0
    with trio.move_on_after(_LONGEST_START):
        while (pids := family.pids()) and not await trio.to_thread.run_sync(listening, pids):
            if abs((now := _effort(pids)) - effort) > _REST * _BUSY_SHARE:
                since, effort = trio.current_time(), now
            elif trio.current_time() - since > _REST:
                return
            await trio.sleep(_POLL)


def _effort(pids: Collection[int]) -> float:
    """The seconds for which their threads have had a processor, or waited for one."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/schedstat", "rb") as figures:
                    total += sum(map(int, figures.read().split()[:2]))
    return total / 1e9


async def stop_gently(family: Family, number: int) -> None:
    """Signal them all, and return once none is left.

    When a terminal's leader ends, the kernel hangs up on the rest, in the middle of their tidying.
    So a parent that the signal would end at once, such as `sh -c`, is frozen until they are done.
    """
    members = {pid: status_of(pid) for pid in family.pids()}
    parents = {pid: int(status.get(b"PPid", 0)) for pid, status in members.items()}
    frozen = {pid for pid in members.keys() & parents.values() if not _heeds(members[pid], number)}
    _signal(frozen, signal.SIGSTOP)
    # Parents go first. A shell that saw its child end first would start its next command.
    order = TopologicalSorter({pid: [parent] for pid, parent in parents.items()}).static_order()
    for pid in order:
        if pid in frozen or pid not in members:
            continue
        # Such a shell ignores SIGTERM, and one that was stopped by Ctrl-Z would not see it.
        _signal([pid], signal.SIGHUP if is_interactive_shell(members[pid]) else number)
        _signal([pid], signal.SIGCONT)
    while True:
        now = {pid: status_of(pid) for pid in family.pids()}
        living = {pid: each for pid, each in now.items() if each.get(b"State", b"Z")[:1] != b"Z"}
        if not living:
            return
        done = frozen - {int(status.get(b"PPid", 0)) for status in living.values()}
        _signal(done, number)
        _signal(done, signal.SIGCONT)
        frozen -= done
        await trio.sleep(_POLL)


def _heeds(status: dict[bytes, bytes], number: int) -> bool:
    masks = int(status.get(b"SigCgt", b"0"), 16) | int(status.get(b"SigIgn", b"0"), 16)
    return bool(masks & 1 << number - 1)


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)

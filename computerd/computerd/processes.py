"""Finds and signals the processes that commands started."""

import contextlib
import os
import signal
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import trio

from .threads import start_in_thread

_KILL_WAIT = 1.0
_READ_WAIT = 0.5


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int


class Family:
    """A command's session, and the sessions that its living descendants have started.

    A process that has left both its session and its parent is a daemon by choice, and is spared.
    """

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._sessions = {leader}

    def pids(self) -> set[int]:
        return {each.pid for each in self._members()}

    def _members(self) -> list[_Process]:
        processes = _processes()
        own = [each for each in processes if each.session in self._sessions]
        return _with_descendants(own, processes)

    def signal(self, number: int) -> bool:
        """False if there is nothing left to signal."""
        members = self._members()
        self._sessions = {each.session for each in members}
        # A group's signal cannot be outforked. The leader's goes first, or it might exit as if
        # nothing had happened, on seeing its child end.
        for group in sorted({each.group for each in members}, key=self._leader.__ne__):
            with contextlib.suppress(OSError):
                os.killpg(group, number)
        return bool(members)

    async def outlast(self, seconds: float, number: int) -> None:
        """Keep signalling until nothing is left, or the time is up."""
        with trio.move_on_after(seconds):
            while self.signal(number):
                await trio.sleep(0.01)


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Every process that descends from the daemon, which adopts orphans."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # The usual case, and far cheaper to learn this way.
        return []
    processes, daemon = _processes(), os.getpid()
    children = [each for each in processes if each.parent == daemon and each.pid not in spared]
    return [each.pid for each in _with_descendants(children, processes)]


def signal_descendants(number: int, spared: Collection[int]) -> bool:
    """False if there is nothing to signal."""
    pids = descendants(spared)
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
    return bool(pids)


async def kill_descendants(spared: Collection[int]) -> None:
    with trio.move_on_after(_KILL_WAIT):
        while signal_descendants(signal.SIGKILL, spared):
            await trio.sleep(0.005)


def sessions() -> dict[int, int]:
    """One process of each."""
    return {each.session: each.pid for each in reversed(_processes())}


def sessions_and_groups() -> set[int]:
    """Those that have a process."""
    return {leader for each in _processes() for leader in (each.session, each.group)}


def working_directories() -> list[bytes]:
    return _targets(f"/proc/{pid}/cwd" for pid in _pids())


def files_open_for_writing() -> list[bytes]:
    """The paths of those that other processes have."""
    links = []
    for pid in set(_pids()) - {os.getpid()}:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for each in descriptors:
                with contextlib.suppress(OSError):
                    if opened_for(each.path) & stat.S_IWUSR:
                        links.append(each.path)
    return _targets(links)


def opened_for(link: str) -> int:
    """How a descriptor in /proc/PID/fd was opened, in the bits S_IRUSR and S_IWUSR."""
    mode = stat.S_IMODE(os.lstat(link).st_mode)
    if mode != 0o777:  # Linux shows it in the link's mode, and gVisor does not.
        return mode
    with open(link.replace("/fd/", "/fdinfo/"), "rb") as info:
        access = int(info.read().partition(b"flags:")[2].split()[0], 8) & os.O_ACCMODE
    return {os.O_RDONLY: stat.S_IRUSR, os.O_WRONLY: stat.S_IWUSR}.get(access, mode)


def _targets(links: Iterable[str]) -> list[bytes]:
    found = []
    for link in links:
        with contextlib.suppress(OSError):
            found.append(os.readlink(link.encode()))
    return found


def _pids() -> Iterable[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def how_started(pid: int) -> tuple[bytes, bytes]:
    """Its arguments and its environment, or none if they cannot be had at once.

    Reading them takes a lock that the process may hold while it waits for the mount. Our caller
    may be the thread that serves the mount, so another does the reading.
    """

    def read() -> tuple[bytes, bytes]:
        return Path(f"/proc/{pid}/cmdline").read_bytes(), Path(f"/proc/{pid}/environ").read_bytes()

    try:
        return start_in_thread(read).result(_READ_WAIT)
    except (OSError, RuntimeError):  # The wait is over, or there is no room for a thread.
        return b"", b""


def status_of(pid: int | str) -> dict[bytes, bytes]:
    """The fields of its `status` in /proc, or none if it has gone."""
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            return {key: value.strip() for key, _, value in (row.partition(b":") for row in status)}
    except OSError:
        return {}


def _with_descendants(roots: Iterable[_Process], processes: list[_Process]) -> list[_Process]:
    children = defaultdict(list)
    for each in processes:
        children[each.parent].append(each)
    found = list(roots)
    for each in found:
        found += children.pop(each.pid, ())
    return list(dict.fromkeys(found))


def _processes() -> list[_Process]:
    found = []
    for pid in _pids():
        # Not `stat`, which waits for a process that is in exec, and that may wait for the mount.
        with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb", buffering=0) as status:
            if parent := status.read(512).partition(b"\nPPid:")[2].split():
                found.append(_Process(pid, int(parent[0]), os.getpgid(pid), os.getsid(pid)))
    return found

"""Holds the sandbox's commands to their limits: it stops the one that went over, and says why.

The kernel's own means would not do that. Out of memory, it may pick the daemon. Out of processes,
it only fails the next fork, whoever makes it. A limit on address space stops Node and the JVM from
starting. So we look often, and the more often the nearer a limit is. Where the host could set up a
control group, that stands a little further out, for whatever outruns us.
"""

import contextlib
import logging
import os
import signal
import time
from typing import NamedTuple

import trio

from computer_protocol.limits import GIB, MIB

from ..config import Config
from ..processes import Family, descendants
from ..projection import Projection
from ..threads import run_in_thread
from . import usage
from .capacity import Capacity
from .command import Command
from .registry import Registry

log = logging.getLogger("computerd")

_SOONEST, _LATEST = 0.01, 0.2
_FASTEST = 4 * GIB  # The bytes that commands might take in a second.
_WALK_EVERY = 5.0


class _Excess(NamedTuple):
    reason: str
    shares: dict[int, int]  # Each process's part in it.


class Guard:
    def __init__(
        self, config: Config, registry: Registry, projection: Projection, capacity: Capacity
    ) -> None:
        self._capacity = capacity
        self._limits = config.limits
        self._cache_dir = config.cache_dir
        self._shown = projection.paths
        self._registry = registry
        self._helpers = projection.helper_pids
        self._room = 0  # The bytes left under the nearest limit.
        self._saw_processes = True
        self._stored = 0  # In scratch files, at the last walk.
        self._walked, self._free = 0.0, 0  # When that was, and what the disks then had free.
        self._sizes: dict[usage.Inode, int] = {}
        self._written: dict[int, int] = {}

    async def run(self) -> None:
        while True:
            # With no process, only a command can make one. An idle sandbox then costs nothing.
            if not (self._registry.running() or self._saw_processes):
                await self._registry.one_started.wait()
                await trio.sleep(self._pause())
            started = time.monotonic()
            self._saw_processes = bool(self._registry.running())
            if excess := await run_in_thread(self._look):
                await self._stop(excess)
            else:
                await trio.sleep(max(self._pause(), 2 * (time.monotonic() - started)))

    def _pause(self) -> float:
        return min(max(self._room / _FASTEST, _SOONEST), _LATEST)

    def _look(self) -> _Excess | None:
        self._room = _FASTEST
        pids = descendants(self._helpers)
        self._saw_processes |= bool(pids)
        return self._memory(pids) or self._processes(pids) or self._disk(pids)

    def _memory(self, pids: list[int]) -> _Excess | None:
        if not (limit := self._limits.get("memory")):
            return None
        for exact in False, True:  # The first costs far less, and is never too low.
            shares = {pid: usage.memory(pid, exact) for pid in pids}
            if (used := sum(shares.values())) <= limit:
                self._room = min(self._room, limit - used)
                self._capacity.show_use(used)
                return None
        return _Excess(f"out of memory (the limit is {limit // MIB} MiB)", shares)

    def _processes(self, pids: list[int]) -> _Excess | None:
        if not (limit := self._limits.get("processes")):
            return None
        if sum((shares := {pid: usage.threads(pid) for pid in pids}).values()) <= limit:
            return None
        return _Excess(f"too many processes and threads (the limit is {limit})", shares)

    def _disk(self, pids: list[int]) -> _Excess | None:
        if not (limit := self._limits.get("disk")):
            return None
        # A walk is slow, so it waits until the disks have lost enough for the limit to be in reach.
        free = sum(each.f_bfree * each.f_frsize for each in map(os.statvfs, ("/", "/dev")))
        before, room = self._stored, max(0, limit - self._stored) - (self._free - free)
        self._room = min(self._room, room) if pids else self._room
        is_fresh = not pids or time.monotonic() - self._walked < _WALK_EVERY
        if room >= 0 and (before <= limit or free == self._free) and is_fresh:
            return None
        projection = self._registry.projection
        through_fuse = projection.lazy and bool(projection.sync.replica.tree.ephemeral)
        written = {pid: usage.written(pid, through_fuse) for pid in pids}
        others = [self._cache_dir, *map(os.fsdecode, list(self._shown.values()))]
        ephemeral, folders = projection.ephemeral_use()
        folders += [each for each in self._limits["scratch"] if each not in others]
        found = usage.scratch(folders, others, pids)
        shares = {pid: size - self._written.get(pid, 0) for pid, size in written.items()}
        for inode, pid in found.writers.items():  # tmpfs and fallocate write to no disk.
            shares[pid] += max(0, found.sizes.get(inode, 0) - self._sizes.get(inode, 0))
        self._stored, self._sizes = ephemeral + sum(found.sizes.values()), found.sizes
        self._walked, self._free, self._written = time.monotonic(), free, written
        # What is over stays until somebody removes it, so only more growth stops a command. And
        # whoever wrote it may have ended, in which case it is nobody's that is still running.
        if self._stored <= max(limit, before) or 2 * sum(shares.values()) < self._stored - before:
            return None
        reason = f"too much outside /workspace (the limit on scratch disk is {limit // MIB} MiB)"
        return _Excess(f"{reason}: remove some files", shares)

    async def _stop(self, excess: _Excess) -> None:
        """The command that has the largest part, or what an earlier one has left running."""
        shares, parts = dict(excess.shares), dict[Command | int, int]()
        for command in self._registry.commands():
            if command.family and not command.exited.is_set():
                parts[command] = sum(shares.pop(pid, 0) for pid in command.family.pids())
        for pid, share in shares.items():
            with contextlib.suppress(ProcessLookupError):
                session = os.getsid(pid)
                parts[session] = parts.get(session, 0) + share
        culprit = max(parts, key=parts.__getitem__, default=None)
        if culprit is None or 4 * len(parts) * parts[culprit] < sum(excess.shares.values()):
            return  # Whoever went over has ended since we looked, and the rest are bystanders.
        if isinstance(culprit, Command):
            culprit.stop_for(f"stopped: {excess.reason}")
            family = culprit.family
        elif family := Family(culprit) if culprit else None:
            log.warning("stopped a background process: %s", excess.reason)
        if family:
            await family.outlast(1, signal.SIGKILL)

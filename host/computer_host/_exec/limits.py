"""What the commands of a sandbox, a container or a pod may use."""

import contextlib
import functools
import math
import os
import re
import sys
from typing import Literal, Self, TypeAlias

from msgspec import Struct

from computer_protocol.limits import MIB

from .._common.options import typed

Size: TypeAlias = int | str | None
Processes: TypeAlias = int | Literal["auto", "none"] | None

_LEAST_MEMORY = 128 * MIB  # The daemon alone takes over half of this.
_LEAST_DISK = 16 * MIB
_LEAST_PROCESSES = 32
_A_SIZE = "bytes or a size such as '2g'"


class Limits(Struct, frozen=True):
    """`defaults` names those that nobody chose, and that are sized from the host."""

    memory: int | None = None
    cpus: float | None = None
    processes: int | None = None
    disk: int | None = None
    defaults: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls, memory: Size, cpus: float | None, processes: Processes, disk: Size = None
    ) -> Self:
        """Each may be None or "none", and `memory` and `processes` "auto"."""
        defaults = tuple(
            name
            for name, given in (("memory", memory), ("processes", processes))
            if given == "auto"
        )
        if memory == "auto":
            memory = default_memory()
        most = default_processes() if processes == "auto" else processes
        count = None if most == "none" else most
        typed(cpus, "cpus", int | float | None, "a number")
        typed(count, "processes", int | None, "a whole number")
        if cpus is not None and not 0.01 <= cpus < math.inf:
            raise ValueError(f"cpus must be a number, 0.01 or more, not {cpus!r}")
        if count is not None and count < _LEAST_PROCESSES:
            raise ValueError(f"processes must be {_LEAST_PROCESSES} or more, not {count!r}")
        return cls(
            parse_size(memory, "memory", _LEAST_MEMORY),
            cpus,
            count,
            parse_size(disk, "disk", _LEAST_DISK),
            defaults,
        )

    def chosen(self) -> dict[str, float]:
        """Those that somebody asked for."""
        values = {name: getattr(self, name) for name in ("memory", "cpus", "processes", "disk")}
        return {
            name: value for name, value in values.items() if value and name not in self.defaults
        }

    def out_of_memory(self) -> str:
        if limit := self.chosen().get("memory"):
            return f"out of memory (the limit is {limit // MIB} MiB)"
        return "out of memory"


@functools.cache
def default_memory() -> int:
    """Half of the host's, or of its container's. The rest is for whatever else runs there."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    caps = _numbers("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    return max(_LEAST_MEMORY, min([total, *caps]) // 2 // MIB * MIB)


@functools.cache
def default_processes() -> int:
    """Enough for a parallel build, and at most a quarter of what the kernel has for everyone."""
    caps = _numbers("/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max")
    return min([max(4096, 256 * (os.cpu_count() or 1)), *(each // 4 for each in caps)])


def parse_size(given: Size, name: str, least: int) -> int | None:
    if typed(given, name, int | float | str | None, _A_SIZE) in (None, "none"):
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(given).lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not least <= size < 1 << 60:
        raise ValueError(f"{name} must be {_A_SIZE}, from '{spelled(least)}', not {given!r}")
    return size


def spelled(size: int) -> str:
    """As `parse_size` reads it."""
    for power, unit in (30, "g"), (20, "m"), (10, "k"):
        if not size % (1 << power):
            return f"{size >> power}{unit}"
    return str(size)


def _numbers(*paths: str) -> list[int]:
    found = []
    for path in paths if sys.platform == "linux" else ():
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            found.append(int(file.read()))
    return found

"""What the commands of a sandbox, a container or a pod may use."""

import math
import re
from dataclasses import dataclass
from typing import Self

from computer_protocol.limits import MIB

from .._common.options import typed

_LEAST_MEMORY = 128 * MIB  # The daemon alone takes over half of this.
_LEAST_DISK = 16 * MIB
_LEAST_PROCESSES = 32


@dataclass(frozen=True)
class Limits:
    memory: int | None
    cpus: float | None
    processes: int | None
    disk: int | None = None

    @classmethod
    def parse(
        cls,
        memory: int | str | None,
        cpus: float | None,
        processes: int | None,
        disk: int | str | None = None,
    ) -> Self:
        typed(disk, "disk", int | float | str | None, "bytes or a size such as '2g'")
        typed(memory, "memory", int | float | str | None, "bytes or a size such as '2g'")
        typed(cpus, "cpus", int | float | None, "a number")
        typed(processes, "processes", int | None, "a whole number")
        if cpus is not None and not 0.01 <= cpus < math.inf:
            raise ValueError(f"cpus must be a number, 0.01 or more, not {cpus!r}")
        if processes is not None and processes < _LEAST_PROCESSES:
            raise ValueError(f"processes must be {_LEAST_PROCESSES} or more, not {processes!r}")
        return cls(
            _bytes(memory, "memory", _LEAST_MEMORY),
            cpus,
            processes,
            _bytes(disk, "disk", _LEAST_DISK),
        )

    def out_of_memory(self) -> str:
        return "out of memory" + (
            f" (the limit is {self.memory // MIB} MiB)" if self.memory else ""
        )


def _bytes(given: int | str | None, name: str, least: int) -> int | None:
    if given is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(given).lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < least:
        raise ValueError(
            f"{name} must be bytes or a size such as '2g', from '{least // MIB}m', not {given!r}"
        )
    return size

"""Tells whether the kernel killed a command for the container's want of memory."""

import contextlib
import functools
import os

from computer_protocol.limits import MIB

# The count of kills and the limit, in cgroups v2 and v1.
_FILES = (
    ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory.max"),
    ("/sys/fs/cgroup/memory/memory.oom_control", "/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
_UNLIMITED = 1 << 60


class MemoryWatch:
    """Made just before a command starts."""

    def __init__(self) -> None:
        self._kills = _count_kills()

    def offer(self, pid: int) -> None:
        """Have the kernel pick this process, and its children, before the daemon."""
        if _files():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
                score.write("1000")

    def notice(self) -> bytes:
        """A line for the stderr of a command that failed, if memory ran out while it ran."""
        if _count_kills() <= self._kills:
            return b""
        detail = b" (the limit is %d MiB)" % (limit // MIB) if (limit := container_limit()) else b""
        return b"computerd: out of memory%s, so the kernel killed a process\n" % detail


def container_limit() -> int | None:
    """The bytes that the container's control group allows."""
    limit = _read(files[1]).strip() if (files := _files()) else b""
    return int(limit) if limit.isdigit() and int(limit) < _UNLIMITED else None


@functools.cache
def _files() -> tuple[str, str] | None:
    """Only a container's first process has a control group to itself."""
    return next((pair for pair in _FILES if os.getpid() == 1 and os.path.exists(pair[0])), None)


def _count_kills() -> int:
    files = _files()
    lines = _read(files[0]).splitlines() if files else []
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""

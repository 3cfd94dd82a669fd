"""Says what the commands' threads are doing, so that the shim can tell whether any has run."""

import contextlib
import os
import re
import time
from typing import NamedTuple, TypeAlias

_STATUS = re.compile(
    rb"\nState:\t(.).*\nTracerPid:\t(\d+)(?:.*\nvoluntary_ctxt_switches:\t(\d+)\n\S+\t(\d+))?",
    re.DOTALL,
)
_ON_ITS_WAY = b"RD"  # Running, or in a wait that ends by itself, as for the disk.


class Thread(NamedTuple):
    """Two samples of a thread that is at rest are equal only if it did not run between them."""

    pid: int
    state: bytes
    traced: bool
    switches: int

    @property
    def is_running(self) -> bool:
        return self.state in _ON_ITS_WAY


Threads: TypeAlias = dict[int, Thread]  # By thread id.


def sample(pids: list[int]) -> Threads:
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for tid in map(int, os.listdir(f"/proc/{pid}/task")):
                if thread := sample_thread(pid, tid):
                    found[tid] = thread
    return found


def sample_thread(pid: int, tid: int) -> Thread | None:
    if match := _STATUS.search(read_proc(f"/proc/{pid}/task/{tid}/status")):
        state, tracer, voluntary, forced = match.groups()
        # gVisor counts no switches. There no two samples are equal, as any thread may have run.
        switches = int(voluntary) + int(forced) if voluntary else time.monotonic_ns()
        return Thread(pid, state, tracer != b"0", switches)
    return None


def active(before: Threads, after: Threads) -> Threads:
    """The threads that have run, or may have, from one sample to the next."""
    ended = {tid: thread for tid, thread in before.items() if tid not in after}
    return ended | {
        tid: now for tid, now in after.items() if now.is_running or now != before.get(tid)
    }


def read_proc(path: str) -> bytes:
    """A short file of /proc, or nothing if its process has gone or is hidden from us."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 1 << 14)
        finally:
            os.close(fd)
    except OSError:
        return b""

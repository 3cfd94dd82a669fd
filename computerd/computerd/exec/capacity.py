"""Shows commands a machine the size of their limits, so that programs size themselves to fit.

Each kind of program asks in its own way:

- `nproc`, Go, Node, Rust and the JVM count the processors that they may run on.
- glibc, and so `getconf` and Python, reads a list of processors in /sys.
- `free`, Node and psutil read /proc/meminfo.
- The JVM asks the kernel for the host's memory, unless a control group is mounted.

So commands are kept to some processors, those files are covered with stand-ins, and the JVM is told
by a variable. A sandbox has its stand-ins bound already. In a container we bind them, if we may.
"""

import contextlib
import math
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from computer_protocol.limits import MIB

from .. import linux, seccomp
from ..config import Config
from .memory import container_limit

_PROCESSORS = "/sys/devices/system/cpu"
_SMALL_HEAP = 128 * MIB
_USED = (b"Active", b"Active(anon)", b"AnonPages", b"Committed_AS")
_UNCHANGED = (b"Hugepagesize", b"VmallocTotal")


class Capacity:
    def __init__(self, config: Config) -> None:
        self._limits = limits = config.limits
        self._cache_dir = config.cache_dir
        self._host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._memory: int = min(limits.get("memory", 0), self._host_memory)
        self._processors: list[int] = []
        self._used = -1
        self._meminfo = self._current = None
        if "cpus" in limits:
            allowed = sorted(os.sched_getaffinity(0))
            self._processors = choose(allowed, math.ceil(limits["cpus"]), limits["places"])
            self._show_processors()
        if self._memory:
            self._rows = re.findall(rb"(.+): +(\d+)(.*)", Path("/proc/meminfo").read_bytes())
            self._meminfo = self._stand_in("/proc/meminfo")
            if "stand_ins" in limits:  # A container has the real one.
                self._current = self._stand_in("/sys/fs/cgroup/memory.current")
            self.show_use(0)

    def environment(self, env: Mapping[bytes, bytes]) -> Mapping[bytes, bytes]:
        """With a bound on the JVM's heap, if it needs one. It prints a line to say that it has."""
        # By itself it takes a quarter of what it sees, which is safe within twice that.
        if not self._memory or (container_limit() or self._host_memory) * 0.45 < self._memory:
            return env
        heap = max(self._memory // 4, min(self._memory // 2, _SMALL_HEAP))  # As in a container.
        options = b"-XX:ErgoHeapSizeLimit=%dm %s" % (
            heap // MIB,
            env.get(b"JAVA_TOOL_OPTIONS", b""),
        )
        return {**env, b"JAVA_TOOL_OPTIONS": options.strip()}

    def confine(self) -> None:
        """Keep the calling thread, and all that it starts, to the commands' processors."""
        if self._processors:
            with contextlib.suppress(OSError):  # They have been taken from us since.
                os.sched_setaffinity(0, self._processors)
        if self._limits.get("pinned"):  # No control group holds the limit, so this has to.
            seccomp.freeze_affinity()

    def show_use(self, used: int) -> None:
        """Takes the bytes that commands hold."""
        used = min(used, self._memory) // MIB * MIB
        if used == self._used:
            return
        self._used = used
        sizes = dict.fromkeys(_USED, used)
        sizes |= dict.fromkeys((b"MemTotal", b"CommitLimit"), self._memory)
        sizes |= dict.fromkeys((b"MemFree", b"MemAvailable"), self._memory - used)
        lines = []
        for name, real, unit in self._rows:
            value = int(real) if name in _UNCHANGED else sizes.get(name, 0) >> 10
            lines.append(b"%-16s%11d%s\n" % (name + b":", value, unit))  # Always the same length.
        _rewrite(self._meminfo, b"".join(lines))
        _rewrite(self._current, b"%d\n" % used)

    def _show_processors(self) -> None:
        listed = ",".join(map(str, self._processors)).encode() + b"\n"
        kept = []
        for block in Path("/proc/cpuinfo").read_bytes().split(b"\n\n"):
            number = re.match(rb"processor\s*: (\d+)", block)
            if not number or int(number[1]) in self._processors:
                kept.append(block)
        files = {f"{_PROCESSORS}/online": listed, f"{_PROCESSORS}/present": listed}
        for path, content in (files | {"/proc/cpuinfo": b"\n\n".join(kept)}).items():
            _rewrite(self._stand_in(path), content)
        if folder := self._limits.get("stand_ins"):  # psutil counts cores by these.
            for link in Path(folder + _PROCESSORS).glob("cpu[0-9]*"):
                if int(link.name.removeprefix("cpu")) not in self._processors:
                    link.unlink()

    def _stand_in(self, path: str) -> int | None:
        """A descriptor for writing what shows at `path`, or None if the kernel's own must stay."""
        if folder := self._limits.get("stand_ins"):
            return os.open(folder + path, os.O_WRONLY)
        with tempfile.NamedTemporaryFile(dir=self._cache_dir) as file:
            os.chmod(file.name, 0o444)
            with contextlib.suppress(OSError):
                linux.mount(file.name, path, linux.MS_BIND)
                return os.dup(file.fileno())
        return None


def choose(allowed: Sequence[int], count: int, places: Sequence[int]) -> list[int]:
    """The processors at these places, counting round, and the next ones where two fall together."""
    order = [*places, *range(places[0], places[0] + len(allowed))]
    return sorted(list(dict.fromkeys(allowed[place % len(allowed)] for place in order))[:count])


def _rewrite(fd: int | None, content: bytes) -> None:
    """In place, since a mount holds on to the file and not to its name."""
    if fd is not None:
        with contextlib.suppress(OSError):  # On a full disk, the last figures stay.
            os.ftruncate(fd, os.pwrite(fd, content, 0))

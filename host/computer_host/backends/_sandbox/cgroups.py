"""Puts a sandbox in a control group, where this machine lets us create one.

The daemon itself holds commands to their memory and processes: see its exec/guard.py. The group is
the kernel's backstop for those, with room for the daemon, and the only way to share a processor.
"""

import contextlib
import glob
import os
import re
import secrets
import shutil
import subprocess
import time

from computer_protocol.limits import MIB

from ..._exec.limits import Limits

ROOT = "/sys/fs/cgroup"
SPARE_PROCESSES = 160  # The daemon's own threads.

_SPARE_MEMORY = 512 * MIB
_PERIOD = 100_000
_STALE = 60.0
_JOIN = 'while [ "$1" != -- ]; do echo $$ >"$1" || exit; shift; done; shift; exec "$@"'
# systemd accepts a limit that it cannot set, so this lists those that a scope really has.
_PROBE = f"""cd "{ROOT}$(sed -n s/^0:://p /proc/self/cgroup)" || exit
for each in memory cpu pids; do grep -qs '^[0-9]' $each.max && echo $each; done"""


class ControlGroup:
    """`wrapper` goes before a command line to run it inside. `controllers` are those that hold."""

    def __init__(self, limits: Limits) -> None:
        self.wrapper: list[str] = []
        self.controllers: set[str] = set()
        self._folders: list[str] = []
        memory = limits.memory and limits.memory + _SPARE_MEMORY
        pids = limits.processes and limits.processes + SPARE_PROCESSES
        quota = limits.cpus and round(limits.cpus * _PERIOD)
        wanted = {k: int(v) for k, v in (("memory", memory), ("cpu", quota), ("pids", pids)) if v}
        if wanted and os.path.exists(f"{ROOT}/cgroup.controllers"):
            # Asking takes as long as the rest of a start, so not for what can be held without it.
            if limits.chosen().keys() - {"disk"} or (pids and not has_own_process_limit()):
                self._ask_systemd(wanted)
        elif wanted:
            self._create(wanted)

    def remove(self) -> None:
        for folder in self._folders:
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _create(self, wanted: dict[str, int]) -> None:
        """cgroups v1: a group below our own, in each controller's hierarchy."""
        files = {"memory": "memory.limit_in_bytes", "cpu": "cpu.cfs_quota_us", "pids": "pids.max"}
        with open("/proc/self/cgroup") as table:
            rows = [line.rstrip("\n").split(":", 2) for line in table]
        own = {name: path for _, names, path in rows for name in names.split(",")}
        joined = []
        for name in wanted.keys() & own.keys():
            with contextlib.suppress(OSError):
                _remove_stale(parent := f"{ROOT}/{name}{own[name]}")
                os.mkdir(folder := f"{parent}/computerd-{secrets.token_hex(6)}")
                self._folders.append(folder)
                with open(f"{folder}/{files[name]}", "r+") as file:
                    file.write(str(wanted[name]))
                joined.append(f"{folder}/cgroup.procs")
                self.controllers.add(name)
        self.wrapper = ["/bin/sh", "-c", _JOIN, "sh", *joined, "--"] if joined else []

    def _ask_systemd(self, wanted: dict[str, int]) -> None:
        """cgroups v2, whose tree is systemd's to manage."""
        if not (program := shutil.which("systemd-run")):
            return
        names = {"memory": "MemoryMax={}", "pids": "TasksMax={}", "cpu": "CPUQuota={}%"}
        values = wanted | ({"cpu": wanted["cpu"] * 100 // _PERIOD} if "cpu" in wanted else {})
        # The sandbox's environment is cleared, and systemd-run needs these to find its manager.
        kept = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
        wrapper = ["/usr/bin/env", *(f"{k}={os.environ[k]}" for k in kept if k in os.environ)]
        wrapper += [
            program,
            *(["--user"] if os.geteuid() else []),
            "--scope",
            "--quiet",
            "--collect",
        ]
        wrapper += [f"--property={names[name].format(value)}" for name, value in values.items()]
        # By default, newer versions stop the whole scope when the kernel kills one process in it.
        for more in ["--property=OOMPolicy=continue"], []:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                probe = [*wrapper, *more, "--", "/bin/sh", "-c", _PROBE]
                said = subprocess.run(probe, capture_output=True, text=True, timeout=10).stdout
                if held := wanted.keys() & said.split():
                    self.wrapper, self.controllers = [*wrapper, *more, "--"], held
                    return


def has_own_process_limit() -> bool:
    """Whether RLIMIT_NPROC holds a sandbox.

    Root is exempt from it, and before Linux 5.14 it counted the user's processes outside too.
    """
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return os.getuid() != 0 and kernel >= (5, 14)


def _remove_stale(parent: str) -> None:
    """Those of hosts that crashed. The kernel refuses to remove one that is in use."""
    for folder in glob.glob(f"{glob.escape(parent)}/computerd-*"):
        with contextlib.suppress(OSError):
            if time.time() - os.stat(folder).st_mtime > _STALE:
                os.rmdir(folder)

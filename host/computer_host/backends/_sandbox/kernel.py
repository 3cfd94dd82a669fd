"""The sandbox's /proc and /sys: what programs ask of the kernel, and nothing private of the host's.

/sys is a folder of our own, with the host's processors bound into it. /proc is the kernel's, with
stand-ins over the files that describe the host. Both are read-only, and whole under their own
paths, so a recursive bind shows them in another root.
"""

import glob
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from ..._exec.limits import Limits

# Laid out as / is. The daemon writes the limits, and their use, into these: see its capacity.py.
STAND_INS = "/.computerd-cache/kernel"

_PROCESSORS = "/sys/devices/system/cpu"
_ALL_PROCESSORS = "/sys/devices/system/.cpu"
_HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
_LISTS = ("online", "present")
# These name the host's keys, disks, file servers, devices and processes, or time its keystrokes.
_PRIVATE = (
    *("keys", "partitions", "diskstats", "swaps", "mdstat", "fs", "spl", "scsi", "acpi", "asound"),
    *("bus", "driver", "interrupts", "sched_debug"),
)
# A sandbox that root starts is the owner of these. The last is each processor's serial number.
_ROOTS_OWN = (
    *("/proc/timer_list", "/proc/vmallocinfo", "/proc/kpage*"),
    f"{_PROCESSORS}/cpu[0-9]*/topology/ppin",
)
_LOOPBACK = {"address": "00:00:00:00:00:00", "ifindex": "1", "mtu": "65536", "operstate": "unknown"}
_EMPTY_FOLDERS = ("/sys/block", "/sys/dev/block", "/sys/bus/pci/devices", "/sys/class/power_supply")
_CPU_PERIOD = 100_000


def arguments(root: str, limits: Limits) -> list[str]:
    """Write the stand-ins under `root`, and return the options of bubblewrap that show them."""
    folder = root + STAND_INS
    covers = _covers(limits)
    for path, text in (_own_files(limits) | covers | {"/empty": ""}).items():
        os.makedirs(os.path.dirname(folder + path), exist_ok=True)
        Path(folder + path).write_text(text)
    shown = {_PROCESSORS: _ALL_PROCESSORS if limits.cpus else _PROCESSORS, _HUGE_PAGES: _HUGE_PAGES}
    for path in *_EMPTY_FOLDERS, _PROCESSORS, *shown.values():
        os.makedirs(folder + path, exist_ok=True)
    if limits.cpus:
        _link_processors(folder + _PROCESSORS)

    options = ["--proc", "/proc", "--remount-ro", "/proc", "--ro-bind", f"{folder}/sys", "/sys"]
    for source, target in shown.items():
        options += ["--ro-bind-try", source, target]
    for path in filter(os.path.exists, covers):
        options += ["--ro-bind", folder + path, path]
    private = [f"/proc/{name}" for name in _PRIVATE]
    if os.geteuid() == 0:
        private += [path for pattern in _ROOTS_OWN for path in glob.glob(pattern)]
    for path in filter(os.path.exists, private):
        empty = folder + ("/sys/block" if os.path.isdir(path) else "/empty")
        options += ["--ro-bind", empty, path.replace(_PROCESSORS, shown[_PROCESSORS])]
    return options


def _link_processors(folder: str) -> None:
    """A link for each, so that the daemon can remove those that commands do not get."""
    for path in glob.glob(f"{_PROCESSORS}/*"):
        if (name := os.path.basename(path)) not in _LISTS:
            os.symlink(f"{_ALL_PROCESSORS}/{name}", f"{folder}/{name}")
    for name in _LISTS:
        Path(folder, name).touch()


def _own_files(limits: Limits) -> dict[str, str]:
    """The limits are spelled as in cgroups v2, whatever holds them."""
    quota = round(limits.cpus * _CPU_PERIOD) if limits.cpus else "max"
    group = {
        "cgroup.controllers": "cpu memory pids",
        "cpu.max": f"{quota} {_CPU_PERIOD}",
        "memory.max": limits.memory or "max",
        "memory.high": "max",
        "memory.current": 0,
        "pids.max": limits.processes or "max",
    }
    folders: dict[str, Mapping[str, object]] = {
        "/sys/fs/cgroup": group,
        "/sys/class/net/lo": _LOOPBACK,
    }
    return {
        f"{folder}/{name}": f"{value}\n"
        for folder, files in folders.items()
        for name, value in files.items()
    }


def _covers(limits: Limits) -> dict[str, str]:
    """What shows in place of the kernel's own files."""
    kernel = os.uname()
    covers = {
        "/proc/cmdline": "\n",
        # The real one names the user and the machine that built the kernel.
        "/proc/version": f"Linux version {kernel.release} {kernel.version}\n",
        "/proc/sys/kernel/random/boot_id": f"{uuid.uuid4()}\n",
    }
    if limits.memory:
        covers["/proc/meminfo"] = Path("/proc/meminfo").read_text()
    if limits.cpus or kernel.machine != "x86_64":  # A board, such as a Raspberry Pi, has a serial.
        covers["/proc/cpuinfo"] = re.sub(
            r"(?m)^Serial\s.*\n", "", Path("/proc/cpuinfo").read_text()
        )
    return covers

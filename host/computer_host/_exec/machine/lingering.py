"""The keeper of a `computer exec` waits a little for the next from the same shell or script.

A machine starts with its keeper's rights and limits. So the keeper serves only a process that
stands just as its first caller did, and asks the kernel about that, not the process.
"""

import asyncio
import contextlib
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ..._common.errors import BackendError
from . import spawning, warmth

_RIGHTS = re.compile(r"(?m)^(?:[UG]id|Groups|Umask|Cap|NoNewPrivs|Seccomp|\w+_allowed).*")
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")


class _Standing(NamedTuple):
    parent: int
    rest: object


class Lingering:
    """`first` is the connection of the call that started this keeper."""

    def __init__(self, first: socket.socket) -> None:
        self._began_ns = time.time_ns()
        self._standing: _Standing | None = None
        with contextlib.suppress(OSError, AttributeError):  # It has gone, or there are no pidfds.
            standing = _standing_of(first)
            self._parent = os.pidfd_open(standing.parent)
            self._standing = standing

    async def next_call(self) -> socket.socket | None:
        """None if none comes in time, the callers' parent ends, or another kind of call comes."""
        with contextlib.suppress(OSError, BackendError), contextlib.ExitStack() as stack:
            if not (self._standing and (place := warmth.take_place())):
                return None
            stack.enter_context(place)
            os.chdir("/")
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path := spawning.lingering_path(self._standing.parent))
            stack.callback(os.unlink, path)
            listener.listen()
            listener.setblocking(False)
            await _until_readable(listener.fileno(), self._parent)
            with listener.accept()[0] as call:
                if _standing_of(call) == self._standing and not self._is_outdated():
                    call.sendall(b".")
                    return call.dup()
        return None

    def _is_outdated(self) -> bool:
        """Whether a package has been installed, or our own code edited."""
        paths = [getattr(each, "__file__", None) for each in list(sys.modules.values())]
        paths += [each for each in sys.path if each.endswith("-packages")]
        return any(os.stat(each).st_ctime_ns > self._began_ns for each in paths if each)


async def _until_readable(*descriptors: int) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    for each in descriptors:
        loop.add_reader(each, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), warmth.LIFETIME)
    finally:
        for each in descriptors:
            loop.remove_reader(each)


def _standing_of(call: socket.socket) -> _Standing:
    """Raises OSError for a process that we may not look into, as it is confined apart from us."""
    pid = struct.unpack("3i", call.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def read(name: str) -> str:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())

    label = ""
    with contextlib.suppress(OSError):  # There may be no AppArmor or SELinux.
        label = read("attr/current")
    links = ["exe", "root", *(f"ns/{name}" for name in _NAMESPACES)]
    rest = (
        [os.readlink(f"/proc/{pid}/{name}") for name in links],
        warmth.settled(dict(each.partition("=")[::2] for each in read("environ").split("\0"))),
        read("cmdline").split("\0")[:2],  # The interpreter, and the script.
        _RIGHTS.findall(read("status")),
        (label, read("cgroup"), read("limits"), os.getpriority(os.PRIO_PROCESS, pid)),
    )
    return _Standing(int(read("stat").rpartition(")")[2].split()[1]), rest)

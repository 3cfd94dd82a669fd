"""Makes the mount, and sees that it is removed however the daemon ends.

There is one mount, and its root is the first folder. Any other folder that is shown lies in the
*annex*, a directory in that root which can be looked up and is never listed. From there it is bound
onto its own path. An ordinary user may mount FUSE, through fusermount3, but may not bind. So for
such a daemon the path becomes a symlink into the annex.
"""

import contextlib
import ctypes
import errno
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence

import pyfuse3

from .. import linux
from ..config import ANNEX, ConfigError

_FORCE, _DETACH = 1, 2


class Mount:
    """Must be made before any thread starts, as it forks."""

    def __init__(self, operations: pyfuse3.Operations, path: str, others: Sequence[str]) -> None:
        """`others` are the paths at which more folders may come to be shown."""
        self._path = path
        self._others = others
        for other in others:
            detach(other)  # Left by a daemon whose machine went down.
        options = {"default_permissions", "fsname=computerd", "subtype=computerd"}
        if os.geteuid() == 0:  # Root's commands may become other users.
            options.add("allow_other")
        with tempfile.TemporaryFile() as complaints:  # libfuse gives its reasons only on stderr.
            stderr = os.dup(2)
            os.dup2(complaints.fileno(), 2)
            try:
                pyfuse3.init(operations, path, options)
            except RuntimeError:
                complaints.seek(0)
                reason = " ".join(complaints.read().decode(errors="replace").split())
                raise ConfigError(f"the mount was refused ({reason})") from None
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
        self.fd = _find_device()
        self.watchdog = self._start_watchdog()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.watchdog, signal.SIGKILL)
        self._remove()

    def _remove(self) -> None:
        for other in self._others:
            with contextlib.suppress(OSError):  # The watchdog has only the kernel to ask.
                detach(other, os.fsencode(other) in linux.mount_points(b"fuse.computerd"))
        path = os.fsencode(self._path)
        failed = all(linux.libc.umount2(path, flags) for flags in (_FORCE | _DETACH, _DETACH))
        # Only a daemon with no privileges runs a program, since a command may have replaced it.
        if failed and ctypes.get_errno() == errno.EPERM:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(["fusermount3", "-uzq", self._path], timeout=5, check=False)

    def _start_watchdog(self) -> int:
        """Fork a process that aborts the mount if the daemon is killed.

        A thread that is invalidating a name waits, unkillably, for any request in that directory.
        If the daemon dies just then, nothing answers the request, and the thread keeps the
        connection open for ever. Forcing the unmount fails the request, and frees them both.
        """
        daemon = os.getpid()
        if pid := os.fork():
            return pid
        try:
            os.closerange(0, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGUSR1)
            while os.getppid() == daemon and signal.sigwaitinfo([signal.SIGUSR1]).si_pid != daemon:
                pass
            self._remove()
        finally:
            os._exit(0)


def attach(source: bytes, path: bytes) -> tuple[bytes, bytes]:
    """Make `path` lead to a folder in the annex. Returns the path to use, and the real one.

    The loop must be free to serve the mount.
    """
    fd = os.open(path, linux.OPEN_DIRECTORY)  # A command may have put a symlink there.
    try:
        with contextlib.suppress(OSError):
            linux.mount(source, f"/proc/self/fd/{fd}", linux.MS_BIND)
            return path, path
    finally:
        os.close(fd)
    try:
        os.rmdir(path)
        os.symlink(source, path)
    except OSError:  # It holds files, or its parent is not ours to change.
        return source, source
    return path, source


def detach(path: str, is_bound: bool = False) -> None:
    """Undo `attach`, if that was done."""
    if is_bound:
        linux.checked(linux.libc.umount2(os.fsencode(path), _DETACH))
    with contextlib.suppress(OSError):
        if ANNEX in os.readlink(os.fsencode(path)):
            os.unlink(path)
            os.mkdir(path)


def _find_device() -> int:
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}") == "/dev/fuse":
                return int(name)
    raise ConfigError("the mount's descriptor is not in /proc/self/fd")

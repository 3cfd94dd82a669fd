"""The duties of PID 1: it takes the signals, and it alone waits for children.

The daemon is PID 1 itself because the kernel shields that process from signals sent inside its
namespace. No command can kill it, however broadly it aims.
"""

import contextlib
import ctypes
import os
import resource
import signal
import struct
from collections.abc import Callable, Iterator

import trio

from . import linux
from .config import ConfigError

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_SIGNALS = (*_STOPPING, *_FORWARDED, signal.SIGCHLD)
_SIGNAL_INFO = struct.Struct("IiiI")  # Number, errno, code and sender.
_SI_USER, _SI_KERNEL = 0, 128
_DESCRIPTORS = 16_384  # Each command takes three, and each segment of the cache one.


def harden() -> None:
    """Call before any thread starts, so that all of them leave signals to `Init`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # The shim's leases raise it.
    linux.prctl(linux.PR_SET_NAME, b"computerd")
    linux.prctl(linux.PR_SET_DUMPABLE, 0)  # Hides our environment, memory and descriptors.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    os.chdir("/")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with contextlib.suppress(OSError):
                os.set_inheritable(int(name), False)


def hide_command_line() -> None:
    """Show as plain "computerd", or `pgrep -f python` would list the daemon among the commands."""
    with open("/proc/self/stat", "rb") as status:
        start, end = map(int, status.read().rpartition(b")")[2].split()[45:47])
    title = b"computerd\0"
    if end - start > len(title):  # The kernel stops at the first NUL, unless the last byte is one.
        ctypes.memmove(start, title.ljust(end - start), end - start)


def enter_sandbox() -> None:
    """Take a mount namespace of our own for FUSE, as bubblewrap's is not ours to mount in.

    With no capabilities that fails. So then does the mount, and the shim is used.
    """
    linux.libc.unshare(linux.CLONE_NEWNS)
    for name in ("null", "zero", "full", "random", "urandom", "tty", "fuse"):
        # Root's sandbox owns the host's device nodes, and could change their modes.
        is_ours = os.path.exists(path := f"/dev/{name}") and os.stat(path).st_uid == os.getuid()
        if is_ours and not os.statvfs(path).f_flag & os.ST_RDONLY:
            try:
                linux.make_read_only(path)
            except OSError:
                problem = f"commands could change the host's {path}"
                raise ConfigError(f"{problem}: run as another user") from None


def _read_signals(fd: int) -> Iterator[tuple[int, ...]]:
    """A record is 128 bytes in Linux and 130 in gVisor, so there is room for one at a time."""
    with contextlib.suppress(BlockingIOError):
        for _ in _SIGNALS:  # No more can be pending, and a flood must not hold up the loop.
            yield _SIGNAL_INFO.unpack_from(os.read(fd, 255))


class Init:
    def __init__(self) -> None:
        self._waiting: dict[int, Callable[[int], None]] = {}
        self._starting = 0
        self._early: dict[int, int] = {}

    def expect_child(self) -> None:
        """A child is being started, and may exit before we learn its pid."""
        self._starting += 1

    def adopt(self, pid: int | None, on_exit: Callable[[int], None]) -> None:
        """Follows `expect_child`. `on_exit` gets a wait status. `pid` is None if none started."""
        if pid in self._early:
            on_exit(self._early.pop(pid))
        elif pid is not None:
            self._waiting[pid] = on_exit
        self._starting -= 1
        if not self._starting:
            self._early.clear()

    async def run(self, stop: Callable[[], None], forward: Callable[[int], None]) -> None:
        mask = linux.signal_set(_SIGNALS)
        fd = linux.checked(linux.libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))
        while True:
            await trio.lowlevel.wait_readable(fd)
            for number, _, code, sender in _read_signals(fd):
                from_outside = sender == 0 and code in (_SI_USER, _SI_KERNEL)
                if number == signal.SIGCHLD:
                    self._reap()
                elif os.getpid() == 1 and not from_outside:
                    continue
                elif number in _STOPPING:
                    stop()
                else:
                    forward(number)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if os.WIFSTOPPED(status):  # The shim has paused it, and will let it go.
                    continue
                if pid in self._waiting:
                    self._waiting.pop(pid)(status)
                elif self._starting:
                    self._early[pid] = status

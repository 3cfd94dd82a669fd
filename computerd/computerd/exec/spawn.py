"""Starts a process with none of the daemon's privileges, and without stalling the mount.

Capabilities belong to a thread, so children come from threads that have given theirs up. They
call libc's posix_spawn through ctypes, which lets go of the GIL: the child may touch the mount
before it execs, and the loop that serves the mount must be free to answer.
"""

import contextlib
import ctypes
import errno
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import trio

from computer_protocol.messages import Account

from .. import linux
from ..init import Init
from ..linux import libc
from ..owners import GROUPS, USERS
from ..projection import Projection
from ..writers import Writer
from .root import Root, show_authority, working_in

T = TypeVar("T")

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE, SYS_CHROOT,
# AUDIT_WRITE and SETFCAP: what root needs to install packages.
_ROOT_KEEPS = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 18, 29, 31))
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_LONGEST_ARGUMENT = (128 << 10) - 1
_SYSTEM_PATH = b"/usr/local/bin:/usr/bin:/bin"
_FOR_IDS = "`computer doctor` says how to get a range of ids"
_OPAQUE = 512  # Bytes enough for either of posix_spawn's structures.


class ProgramError(OSError):
    """The program could not be run, where a plain OSError is about the directory."""


@dataclass(frozen=True)
class Launch:
    """`stdio` holds three descriptors, or the path of a terminal to use for all three."""

    argv: Sequence[bytes]
    cwd: bytes
    env: Mapping[bytes, bytes]
    stdio: tuple[int, int, int] | bytes
    account: Account | None


class Spawner:
    """`confine` is called in each thread that starts commands, which inherit what it does there.

    With a `root`, those threads live in it.
    """

    def __init__(
        self, init: Init, projection: Projection, confine: Callable[[], None], root: Root | None
    ) -> None:
        self._init = init
        self._private_fds = projection.private_fds  # Closed before anything can wait on the mount.
        self._writers = projection.writers
        self._root = root
        self._building = trio.Lock()
        self._new_threads = partial(ThreadPoolExecutor, 64, "spawn", _settle, (root, confine))
        self._threads = self._new_threads()
        self._attributes = ctypes.create_string_buffer(_OPAQUE)
        libc.posix_spawnattr_init(self._attributes)
        libc.posix_spawnattr_setsigmask(self._attributes, linux.signal_set(()))
        libc.posix_spawnattr_setsigdefault(
            self._attributes, linux.signal_set(signal.valid_signals())
        )
        libc.posix_spawnattr_setflags(self._attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)

    async def prepare(self, command: Writer) -> None:
        """Call before a command starts, once it has been shown the host's changes."""
        if not (root := self._root):
            return

        def build() -> None:
            with self._writers.acting_for(command):
                root.build()

        def check() -> bool:
            with self._writers.acting_for(command):
                show_authority()
            return root.is_whole()

        async with self._building:
            if not (root.is_built and await self.look(check)):
                builder = ThreadPoolExecutor(1, "root")
                try:
                    await _in_thread(builder, build)
                finally:
                    builder.shutdown(wait=False)
                self._threads.shutdown(wait=False)
                self._threads = self._new_threads()
                await self.look(check)

    async def look(self, work: Callable[[], T]) -> T:
        """Run `work` in a thread that sees the files that commands see."""
        return await _in_thread(self._threads, work)

    async def spawn(self, launch: Launch, on_exit: Callable[[int], None]) -> int:
        """Start a process in a session of its own, and return its pid."""

        def work() -> int:
            with _running_as(launch.account):
                if not self._root:
                    return self._spawn(launch)
                with working_in(launch.cwd):
                    return self._spawn(replace(launch, cwd=b"."))

        pid = None
        self._init.expect_child()
        try:
            return (pid := await self.look(work))
        finally:
            self._init.adopt(pid, on_exit)

    def _spawn(self, launch: Launch) -> int:
        argv = list(launch.argv)
        program = _find(argv[0], launch.env.get(b"PATH", b""), launch.cwd)
        if argv[:2] == [b"bash", b"-c"]:  # PATH may not lead to it, or the image may have none.
            program = program or _find(b"bash", _SYSTEM_PATH, launch.cwd)
            if not program:  # BusyBox goes by the name that it is called by.
                program, argv[0] = b"/bin/sh", b"sh"
            if len(argv) == 3 and len(argv[2]) > _LONGEST_ARGUMENT:
                argv[2:] = _in_parts(argv[2])
        code, pid = self._call(program, argv, launch) if program else (errno.ENOENT, 0)
        if code == errno.ENOEXEC and program:  # A script with no #! line.
            code, pid = self._call(b"/bin/sh", [b"sh", program, *argv[1:]], launch)
        if not code:
            return pid
        os.stat(os.path.join(launch.cwd, b"."))  # If the directory is at fault, this says how.
        raise ProgramError(code, os.strerror(code))

    def _call(self, program: bytes, argv: list[bytes], launch: Launch) -> tuple[int, int]:
        actions = ctypes.create_string_buffer(_OPAQUE)
        libc.posix_spawn_file_actions_init(actions)
        try:
            for fd in self._private_fds:
                libc.posix_spawn_file_actions_addclose(actions, fd)
            if isinstance(launch.stdio, bytes):  # Opening it makes it the controlling terminal.
                libc.posix_spawn_file_actions_addopen(actions, 0, launch.stdio, os.O_RDWR, 0)
                libc.posix_spawn_file_actions_adddup2(actions, 0, 1)
                libc.posix_spawn_file_actions_adddup2(actions, 0, 2)
            else:
                for target, fd in enumerate(launch.stdio):
                    libc.posix_spawn_file_actions_adddup2(actions, fd, target)
            libc.posix_spawn_file_actions_addchdir_np(actions, launch.cwd)
            env = [b"%s=%s" % pair for pair in launch.env.items()]
            pid = ctypes.c_int()
            code = libc.posix_spawn(
                ctypes.byref(pid), program, actions, self._attributes, _strings(argv), _strings(env)
            )
            return code, pid.value
        finally:
            libc.posix_spawn_file_actions_destroy(actions)


async def _in_thread(threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    token, done = trio.lowlevel.current_trio_token(), trio.Event()
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    try:
        threads.submit(run)
    except RuntimeError:  # The process limit leaves no room for a thread. The work is queued.
        if future.cancel():
            raise ProgramError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
    future.add_done_callback(lambda _: token.run_sync_soon(done.set))
    await done.wait()
    return future.result()


def check_account(account: Account) -> None:
    if not (account.user == 0 or USERS.is_usable(account.user)):
        raise OSError(errno.EINVAL, f"this machine has no user {account.user}; {_FOR_IDS}")
    if not (account.group == 0 or GROUPS.is_usable(account.group)):
        raise OSError(errno.EINVAL, f"this machine has no group {account.group}; {_FOR_IDS}")


@contextlib.contextmanager
def _running_as(account: Account | None) -> Iterator[None]:
    if not (account and USERS.has_others):
        yield
        return
    try:
        groups = list(filter(GROUPS.is_usable, account.groups))
        linux.set_thread_ids(account.user, account.group, groups)
        yield
    finally:
        linux.set_thread_ids(0, 0, ())


def _in_parts(script: bytes) -> list[bytes]:
    """Arguments to `bash -c` that run a script too long to be one."""
    parts = [script[at : at + _LONGEST_ARGUMENT] for at in range(0, len(script), _LONGEST_ARGUMENT)]
    joined = b"".join(b"${%d}" % (index + 1) for index in range(len(parts)))
    return [b'eval "set --; %s"' % joined, b"bash", *parts]


def _find(name: bytes, folders: bytes, cwd: bytes) -> bytes | None:
    if b"/" in name:
        return name
    for folder in folders.split(b":"):
        path = os.path.join(cwd, folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None


def _strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(items) + 1))(*items, None)


def _settle(root: Root | None, confine: Callable[[], None]) -> None:
    """Make a new thread like a command."""
    if root:
        root.enter()
    confine()
    keep = _ROOT_KEEPS if os.geteuid() == 0 else 0
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    for bit in range(64):
        if not keep >> bit & 1:
            # Without SETPCAP the bounding set stays, but no_new_privs puts it out of reach.
            with contextlib.suppress(OSError):
                linux.prctl(linux.PR_CAPBSET_DROP, bit)
    linux.limit_capabilities(keep)  # With nothing inheritable, nothing is ambient either.

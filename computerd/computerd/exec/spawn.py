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
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import trio

from .. import linux
from ..init import Init
from ..linux import libc

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE, SYS_CHROOT,
# AUDIT_WRITE and SETFCAP: what root needs to install packages.
_ROOT_KEEPS = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 18, 29, 31))
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_LONGEST_ARGUMENT = (128 << 10) - 1
_SYSTEM_PATH = b"/usr/local/bin:/usr/bin:/bin"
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


class Spawner:
    """`private_fds` are closed before anything that could wait on the mount.

    `confine` is called in each thread that starts commands, which inherit what it does there.
    """

    def __init__(self, init: Init, private_fds: Sequence[int], confine: Callable[[], None]) -> None:
        self._init = init
        self._private_fds = private_fds
        self._threads = ThreadPoolExecutor(64, "spawn", _drop_privileges, (confine,))
        self._attributes = ctypes.create_string_buffer(_OPAQUE)
        libc.posix_spawnattr_init(self._attributes)
        libc.posix_spawnattr_setsigmask(self._attributes, linux.signal_set(()))
        libc.posix_spawnattr_setsigdefault(
            self._attributes, linux.signal_set(signal.valid_signals())
        )
        libc.posix_spawnattr_setflags(self._attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)

    async def spawn(self, launch: Launch, on_exit: Callable[[int], None]) -> int:
        """Start a process in a session of its own, and return its pid."""
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        pid = None
        self._init.expect_child()
        try:
            future = self._submit(launch)
            future.add_done_callback(lambda _: token.run_sync_soon(done.set))
            await done.wait()
            pid = future.result()
            return pid
        finally:
            self._init.adopt(pid, on_exit)

    def _submit(self, launch: Launch) -> Future[int]:
        future: Future[int] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._spawn(launch))
                except Exception as error:
                    future.set_exception(error)

        try:
            self._threads.submit(work)
        except RuntimeError:  # The process limit leaves no room for a thread. The work is queued.
            if future.cancel():
                raise ProgramError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
        return future

    def _spawn(self, launch: Launch) -> int:
        argv = list(launch.argv)
        program = _find(argv[0], launch.env.get(b"PATH", b""), launch.cwd)
        if argv[:2] == [b"bash", b"-c"]:  # PATH may not lead to it, or the image may have none.
            program = program or _find(b"bash", _SYSTEM_PATH, launch.cwd) or b"/bin/sh"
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


def _drop_privileges(confine: Callable[[], None]) -> None:
    confine()
    keep = _ROOT_KEEPS if os.geteuid() == 0 else 0
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    for bit in range(64):
        if not keep >> bit & 1:
            # Without SETPCAP the bounding set stays, but no_new_privs puts it out of reach.
            with contextlib.suppress(OSError):
                linux.prctl(linux.PR_CAPBSET_DROP, bit)
    linux.limit_capabilities(keep)  # With nothing inheritable, nothing is ambient either.

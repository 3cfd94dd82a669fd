"""Puts right the system calls that a pause cuts short.

To the call that a thread is in, a stop looks like a signal. The kernel starts most calls again,
but two kinds would show:

- `epoll_wait` and a few others fail with EINTR. We have the kernel start those again too.
- A transfer that had begun returns early: `dd if=/dev/zero` would get a short block, and write a
  short file. We have the thread make the call again for the remainder, and add up the two counts.

This edits registers, and knows those of x86-64. On other processors a call ends as it would after
Ctrl-Z and `fg`.
"""

import contextlib
import errno
import os
import socket
import stat
from typing import NamedTuple

from . import ptrace

_MACHINE = os.uname().machine
# clone, clone3 and vfork, and the calls that only wait for the disk: fsync and its kin.
WRITING_NOTHING = {
    "x86_64": {56, 435, 58, 74, 75, 26, 162, 277, 306},
    "aarch64": {220, 435, 82, 83, 227, 81, 84, 267},
}.get(_MACHINE, set())

_READ, _WRITE, _CLOSE, _SENDTO, _RECVFROM, _GETRANDOM = 0, 1, 3, 44, 45, 318
# Places in the kernel's user_regs_struct.
_RESULT, _CALL, _CODE_SEGMENT, _ARGUMENTS = 10, 15, 17, (14, 13, 12, 7)
_LONG_MODE = 0x33  # A 32-bit program numbers its calls differently.
_RESTART_UNLESS_HANDLED = -514  # ERESTARTNOHAND: a real signal's handler still gets its EINTR.
_MEMORY_DEVICES = 1  # The major number of /dev/zero and /dev/urandom.


class _Buffer(NamedTuple):
    """The registers that hold a call's buffer and its length."""

    address: int
    length: int


class Remainder:
    """The rest of a transfer. The thread stops as it enters that call, and as it leaves it."""

    def __init__(self, tid: int, first: ptrace.Registers, buffer: _Buffer) -> None:
        self._tid = tid
        self._first = first
        self._entered = False
        again = type(first)(*first)
        again[buffer.address] += first[_RESULT]
        again[buffer.length] -= first[_RESULT]
        again[_RESULT] = _RESTART_UNLESS_HANDLED
        ptrace.set_registers(tid, again)

    def advance(self, at_call: bool) -> bool:
        """Call at each stop. Returns whether there is another to wait for."""
        if at_call and not self._entered:
            self._entered = True
            return True
        if at_call:  # Otherwise a real signal came first, and the short count stands.
            self._first[_RESULT] += max(0, ptrace.registers(self._tid)[_RESULT])
        ptrace.set_registers(self._tid, self._first)
        return False


def repair(tid: int, may_follow: bool) -> Remainder | None:
    """Fix the call that a stopped thread is leaving. With a result, the thread must be followed."""
    if _MACHINE != "x86_64":
        return None
    values = ptrace.registers(tid)
    if values[_CODE_SEGMENT] != _LONG_MODE or values[_CALL] < 0:
        return None
    if values[_RESULT] == -errno.EINTR and values[_CALL] != _CLOSE:
        values[_RESULT] = _RESTART_UNLESS_HANDLED
        ptrace.set_registers(tid, values)
    elif may_follow and values[_RESULT] > 0:
        buffer = _buffer_filled_in_full(tid, values)
        if buffer and values[_RESULT] < values[buffer.length]:
            return Remainder(tid, values, buffer)
    return None


def _buffer_filled_in_full(tid: int, values: ptrace.Registers) -> _Buffer | None:
    """The buffer of a call that would have transferred all of it, had it been left alone."""
    call, (first, second, third, fourth) = values[_CALL], _ARGUMENTS
    if call == _GETRANDOM:
        return _Buffer(first, second)
    whole = call in (_WRITE, _SENDTO)
    if call == _RECVFROM:
        whole = values[fourth] == socket.MSG_WAITALL
    elif call == _READ:
        with contextlib.suppress(OSError):
            status = os.stat(f"/proc/{tid}/fd/{values[first]}")
            whole = stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == _MEMORY_DEVICES
    return _Buffer(second, third) if whole else None

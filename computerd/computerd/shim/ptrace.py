"""The few ptrace requests that a pause needs. Only the thread that seized a tracee may make them.

Those about a stopped thread raise ProcessLookupError if it is not stopped.
"""

import ctypes
import signal
from typing import NamedTuple, TypeAlias

from ..linux import checked, libc

_GETREGS, _SETREGS, _DETACH, _SYSCALL = 12, 13, 17, 24
_GETSIGINFO, _SEIZE, _INTERRUPT = 0x4202, 0x4206, 0x4207
_TRACESYSGOOD, _EVENT_STOP = 1, 128

Registers: TypeAlias = "ctypes.Array[ctypes.c_long]"


class Stop(NamedTuple):
    at_call: bool  # It is entering or leaving a system call.
    signal: int  # One that it was about to receive, and loses unless we pass it on.


def seize(tid: int) -> bool:
    """Ask a thread to stop. False if it has ended, has a tracer, or is not ours to trace."""
    try:
        _request(_SEIZE, tid, _TRACESYSGOOD)
        _request(_INTERRUPT, tid)
    except OSError:
        return False
    return True


def stop_of(tid: int) -> Stop:
    """Why it stopped. `waitpid` cannot tell us, since the daemon's reaper takes those reports."""
    info = (ctypes.c_int * 32)()
    _request(_GETSIGINFO, tid, ctypes.addressof(info))
    number, code = info[0], info[2]
    at_call = number == signal.SIGTRAP and code == signal.SIGTRAP | 0x80
    return Stop(at_call, 0 if at_call or code >> 8 == _EVENT_STOP else number)


def registers(tid: int) -> Registers:
    """x86-64 only."""
    values = (ctypes.c_long * 27)()
    _request(_GETREGS, tid, ctypes.addressof(values))
    return values


def set_registers(tid: int, values: Registers) -> None:
    _request(_SETREGS, tid, ctypes.addressof(values))


def run_to_call(tid: int) -> None:
    _request(_SYSCALL, tid)


def detach(tid: int, number: int) -> None:
    _request(_DETACH, tid, number)


def _request(request: int, tid: int, data: int = 0) -> None:
    checked(libc.ptrace(ctypes.c_long(request), ctypes.c_long(tid), None, ctypes.c_void_p(data)))

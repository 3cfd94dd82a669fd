"""Filters on system calls. Each binds the calling thread, and all that descends from it."""

import ctypes
import errno
import struct
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from . import linux


class _Calls(NamedTuple):
    clone: int
    unshare: int
    bpf: int
    perf_event_open: int
    sched_setaffinity: int
    prlimit: int


# An operation, how many steps to skip if true and if false, and an operand.
_Step: TypeAlias = tuple[int, int, int, int]


# By AUDIT_ARCH: x86-64, i386, AArch64 and ARM.
_ARCHITECTURES = {
    0xC000003E: _Calls(56, 272, 321, 298, 203, 302),
    0x40000003: _Calls(120, 310, 357, 336, 241, 340),
    0xC00000B7: _Calls(220, 97, 280, 241, 122, 261),
    0x40000028: _Calls(120, 337, 386, 364, 241, 369),
}
_CLONE3, _CLONE_NEWUSER, _X32_BIT = 435, 0x10000000, 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # Offsets in struct seccomp_data.
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def forbid_user_namespaces() -> None:
    """Keep a container's commands out of them, as they could mount there. Call before any thread.

    Docker's own filter does that, but it relaxes for a container that has CAP_SYS_ADMIN, as one
    with FUSE must; it then allows bpf and perf_event_open too. Podman's never forbids them.
    """
    _install(_namespace_rules)


def forbid_limiting_others() -> None:
    """Root shares the daemon's user id, so it could leave the daemon no descriptors, or no time."""
    low, high = _FIRST_ARGUMENT + 16, _FIRST_ARGUMENT + 20  # The pointer to the new limit.
    _install(
        lambda calls: [
            (_IF_EQUAL, 0, 7, calls.prlimit),
            *((_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 5, 0, 0)),
            *((_LOAD, 0, 0, low), (_IF_EQUAL, 0, 2, 0)),
            *((_LOAD, 0, 0, high), (_IF_EQUAL, 1, 0, 0)),
            (_RETURN, 0, 0, _FAIL | errno.EPERM),
            (_RETURN, 0, 0, _ALLOW),
        ]
    )


def freeze_affinity() -> None:
    """Asking for other processors does nothing. It seems to succeed, or OpenMP would give up."""
    _install(
        lambda calls: [
            (_IF_EQUAL, 0, 1, calls.sched_setaffinity),
            (_RETURN, 0, 0, _FAIL | 0),
            (_RETURN, 0, 0, _ALLOW),
        ]
    )


def _install(rules_for: Callable[[_Calls], list[_Step]]) -> None:
    """The rules start with the call's number loaded."""
    steps = []
    for architecture, calls in _ARCHITECTURES.items():
        rules = [(_LOAD, 0, 0, _NUMBER), (_AND, 0, 0, 0xFFFFFFFF ^ _X32_BIT), *rules_for(calls)]
        steps += [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 0, len(rules), architecture), *rules]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.checked(linux.libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), program))


def _namespace_rules(calls: _Calls) -> list[_Step]:
    return [
        # A filter cannot read clone3's flags. On ENOSYS, C libraries fall back to clone.
        (_IF_EQUAL, 0, 1, _CLONE3),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_IF_EQUAL, 5, 0, calls.bpf),
        (_IF_EQUAL, 4, 0, calls.perf_event_open),
        (_IF_EQUAL, 1, 0, calls.clone),
        (_IF_EQUAL, 0, 3, calls.unshare),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_ANY_BIT, 0, 1, _CLONE_NEWUSER),
        (_RETURN, 0, 0, _FAIL | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]

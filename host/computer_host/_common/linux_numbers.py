"""Commands run on Linux, and a host on macOS numbers some signals and errors differently."""

import errno

SIGKILL = 9
SIGTERM = 15
ENOEXEC = 8
ESHUTDOWN = 108

_SIGNALS = {
    "SIGBUS": 7,
    "SIGUSR1": 10,
    "SIGUSR2": 12,
    "SIGCHLD": 17,
    "SIGCONT": 18,
    "SIGSTOP": 19,
    "SIGTSTP": 20,
    "SIGURG": 23,
    "SIGIO": 29,
    "SIGSYS": 31,
}

# Why a command cannot start in a directory: Linux's number, and this system's.
DIRECTORY_ERRORS = {2: errno.ENOENT, 13: errno.EACCES, 20: errno.ENOTDIR, 40: errno.ELOOP}


def signal_number(signal: int) -> int:
    """A constant of the `signal` module goes by its name. A bare number is taken as Linux's."""
    return _SIGNALS.get(getattr(signal, "name", ""), int(signal))

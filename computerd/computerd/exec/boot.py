"""Gives a system's empty /run the folders that an init would create.

A server that does not start as root cannot create its own, as PostgreSQL's socket needs.
"""

import contextlib
import os
import stat

from computer_protocol.limits import MIB
from computer_protocol.system import BOOT_RULES, RunFolder, run_folders

from ..linux import OPEN_DIRECTORY

_LOCKS = RunFolder(b"lock", 0o1777, b"0", b"0")  # /var/lock leads there.


def fill_run() -> None:
    """For a thread whose root is the tree, with nothing mounted on it yet."""
    folders = [_LOCKS]
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(BOOT_RULES)):
            folders += run_folders(_read(f"{BOOT_RULES}/{name}")) if name.endswith(".conf") else ()
    for each in folders:
        with contextlib.suppress(OSError):  # It exists, or this machine has no such user.
            os.mkdir(path := b"/run/" + each.name)
            fd = os.open(path, OPEN_DIRECTORY)
            try:
                os.fchown(fd, _id_of(each.user, "/etc/passwd"), _id_of(each.group, "/etc/group"))
                os.fchmod(fd, each.mode)
            finally:
                os.close(fd)


def _id_of(name: bytes, table: str) -> int:
    """Root's, if there is no such name."""
    if name in (b"-", b"0", b"root"):
        return 0
    rows = (line.split(b":") for line in _read(table).splitlines())
    number = next((row[2] for row in rows if len(row) > 2 and row[0] == name), name)
    return int(number) if number.isdigit() and len(number) < 10 else 0


def _read(path: str) -> bytes:
    """Empty unless it is a file: a FIFO would hold up every command."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, MIB) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
        finally:
            os.close(fd)
    return b""

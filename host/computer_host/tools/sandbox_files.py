"""Commands that read and write any file in a machine. Each exits with an errno."""

import errno
import os

from .. import ExecResult

# Reading a FIFO or a device might never end, so only a regular file counts as being there.
_READ = """
[ -d "$1" ] && exit 21; [ -f "$1" ] || exit 2; [ -r "$1" ] || exit 13
if [ "$2" ]; then head -c "$2"; else cat; fi <"$1" || exit 5
"""
_WRITE = """
mkdir -p -- "$(dirname -- "$1")" && cat >"$1" && exit
[ -d "$1" ] && exit 21; exit 13
"""


def reading(path: str, most: int | None = None, *, in_home: bool = False) -> list[str]:
    """Prints the file, or its first `most` bytes. With `in_home`, `path` follows $HOME."""
    script = f'set -- "$HOME$1" "$2"{_READ}' if in_home else _READ
    return ["sh", "-c", script, "sh", path, str(most or "")]


def writing(path: str) -> list[str]:
    """Stores its input as the file, and creates the file's parents."""
    return ["sh", "-c", _WRITE, "sh", path]


def check(result: ExecResult, path: str) -> None:
    """Raise the OSError that one of these commands ended with, if any."""
    if result.status != "completed":
        raise OSError(errno.EIO, f"The transfer did not finish ({result.status})", path)
    if result.exit_code:
        raise OSError(result.exit_code, os.strerror(result.exit_code), path)

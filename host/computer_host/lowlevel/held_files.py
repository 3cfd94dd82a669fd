"""Files that say "this process is alive". The kernel drops their lock however the process ends."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def hold(path: Path, text: str = "", *, mode: int = 0o600) -> Iterator[None]:
    """Keep a locked file with this text at `path` for the length of the block."""
    descriptor, staged = tempfile.mkstemp(dir=path.parent, prefix=".held-")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.fchmod(descriptor, mode)
        os.write(descriptor, text.encode())
        os.rename(staged, path)  # So no reader finds it unlocked or empty.
        yield
    finally:
        Path(staged).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        os.close(descriptor)


def read_held(path: Path) -> str | None:
    """The text of a file that a live process holds. One that a dead process left is removed."""
    try:
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
            path.unlink()
    except FileNotFoundError:
        pass
    return None

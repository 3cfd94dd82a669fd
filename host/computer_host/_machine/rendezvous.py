"""Where the processes that use one workspace find each other: a folder that only their user opens.

Every claim here is a file lock, which the kernel drops however its process ends. So what a crash
leaves behind blocks nobody.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from .._common.held_files import hold, read_held


class Rendezvous:
    def __init__(self, path: str, workspace_id: str) -> None:
        self.workspace_id = workspace_id
        # Not $TMPDIR or $XDG_RUNTIME_DIR: MCP clients start their servers without those.
        self._folder = Path(f"/tmp/computerd-{os.getuid()}")
        self._key = hashlib.sha256(os.fsencode(f"{workspace_id}:{path}")).hexdigest()[:24]

    def file(self, suffix: str) -> Path:
        """This workspace's file of one kind. Raises OSError if the folder cannot be trusted."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        status = self._folder.lstat()
        if (status.st_uid, status.st_mode & 0o77) != (os.getuid(), 0) or stat.S_ISLNK(
            status.st_mode
        ):
            raise OSError(errno.EACCES, "This folder must be yours alone", str(self._folder))
        return self._folder / f"{self._key}.{suffix}"

    @contextlib.contextmanager
    def own(self) -> Iterator[None]:
        """Be the machine's one owner. Raises BlockingIOError while another process is."""
        with open(path := self.file("lock"), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(lock.fileno()).st_nlink:  # The last owner removed it as we opened it.
                raise BlockingIOError
            try:
                yield
            finally:
                self.file("socket").unlink(missing_ok=True)
                path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def announce(self, name: str) -> Iterator[list[str]]:
        """Say that this process runs a sandbox, and give the names of the others that do.

        Each speaks before it looks, so of two that start together, one at least sees the other.
        """
        with hold(ours := self.file(f"{os.urandom(4).hex()}.sandbox"), name):
            yield self.sandboxes(but=ours)

    def sandboxes(self, but: Path | None = None) -> list[str]:
        found = self._folder.glob(f"{self._key}.*.sandbox")
        return [name for path in found if path != but and (name := read_held(path))]

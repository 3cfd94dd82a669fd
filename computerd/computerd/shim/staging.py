"""A private directory on a folder's filesystem, where things are built and set aside."""

import contextlib
import errno
import os
import secrets
import shutil
from itertools import count

from ..linux import OPEN_DIRECTORY

_IN_FOLDER = ".computerd-staging"


class StagingDirectory:
    """It lives with the cache if a rename can reach the folder from there, and inside if not."""

    def __init__(self, cache_dir: str, folder: str) -> None:
        self.name_in_folder = b""
        self.path = os.path.join(cache_dir, f"computerd-staging-{secrets.token_hex(6)}")
        if not _can_rename(cache_dir, folder):
            self.name_in_folder = _IN_FOLDER.encode()
            self.path = os.path.join(folder, _IN_FOLDER)
            self.remove()
        os.mkdir(self.path, 0o700)
        self.fd = os.open(self.path, OPEN_DIRECTORY)
        self._numbers = count()

    def new_name(self) -> bytes:
        return b"%d" % next(self._numbers)

    def ensure(self) -> None:
        """Create it again if a command has removed it."""
        if os.fstat(self.fd).st_nlink == 0 or not os.path.isdir(self.path):
            os.makedirs(self.path, 0o700, exist_ok=True)
            fd = os.open(self.path, OPEN_DIRECTORY)
            os.dup2(fd, self.fd, inheritable=False)
            os.close(fd)

    def discard(self, name: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            try:
                os.unlink(name, dir_fd=self.fd)
            except IsADirectoryError:
                os.rmdir(name, dir_fd=self.fd)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _can_rename(source: str, target: str) -> bool:
    """The kernel says EXDEV before it looks for the file, so none need exist."""
    name = secrets.token_hex(8)
    try:
        os.rename(os.path.join(source, name), os.path.join(target, name))
    except OSError as error:
        return error.errno == errno.ENOENT
    return False

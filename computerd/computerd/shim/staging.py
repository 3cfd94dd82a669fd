"""A private directory on a folder's filesystem, where things are built and set aside."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from functools import partial
from itertools import count

from ..linux import OPEN_DIRECTORY

_IN_FOLDER = ".computerd-staging"
_IGNORE = ".gitignore"


class StagingDirectory:
    """It lives with the cache if a rename can reach the folder from there, and inside if not.

    Inside, commands can see it. So there it exists only while it is in use, and git ignores it.
    """

    def __init__(self, cache_dir: str, folder: str) -> None:
        self.name_in_folder = b""
        self.path = os.path.join(cache_dir, f"computerd-staging-{secrets.token_hex(6)}")
        if not _can_rename(cache_dir, folder):
            self.name_in_folder = _IN_FOLDER.encode()
            self.path = os.path.join(folder, _IN_FOLDER)
            self.remove()
        self.fd = self._create()
        self._numbers = count()

    def new_name(self) -> bytes:
        """Creates the directory again if it was put away, or a command has removed it."""
        if os.fstat(self.fd).st_nlink == 0 or not os.path.isdir(self.path):
            fd = self._create()
            os.dup2(fd, self.fd, inheritable=False)
            os.close(fd)
        return b"%d" % next(self._numbers)

    def put_away(self) -> None:
        """Take it out of the folder, if nothing is in it."""
        if self.name_in_folder:
            with contextlib.suppress(OSError):
                if set(os.listdir(self.path)) <= {_IGNORE}:
                    with _unnoticed(os.path.dirname(self.path)):
                        self.remove()

    def discard(self, name: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            try:
                os.unlink(name, dir_fd=self.fd)
            except IsADirectoryError:
                os.rmdir(name, dir_fd=self.fd)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _create(self) -> int:
        if not self.name_in_folder:
            os.makedirs(self.path, 0o700, exist_ok=True)
            return os.open(self.path, OPEN_DIRECTORY)
        with _unnoticed(os.path.dirname(self.path)):
            os.makedirs(self.path, 0o700, exist_ok=True)
        fd = os.open(self.path, OPEN_DIRECTORY)
        # A full disk must not stop a removal, which needs staging and would make room.
        with (
            contextlib.suppress(OSError),
            open(_IGNORE, "x", opener=partial(os.open, mode=0o600, dir_fd=fd)) as file,
        ):
            file.write("*\n")
        return fd


@contextlib.contextmanager
def _unnoticed(folder: str) -> Iterator[None]:
    """Change the folder's entries even if it is read-only, and leave its mode and time alone."""
    before = os.stat(folder)
    if is_locked := not os.access(folder, os.W_OK, effective_ids=True):
        os.chmod(folder, before.st_mode | stat.S_IWUSR)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Only its owner may.
            if is_locked:
                os.chmod(folder, before.st_mode)
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def _can_rename(source: str, target: str) -> bool:
    """The kernel says EXDEV before it looks for the file, so none need exist."""
    name = secrets.token_hex(8)
    try:
        os.rename(os.path.join(source, name), os.path.join(target, name))
    except OSError as error:
        return error.errno == errno.ENOENT
    return False

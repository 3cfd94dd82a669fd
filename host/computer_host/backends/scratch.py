"""A sandbox's root directory on the host's disk. One left by a crash is removed by the next."""

import contextlib
import fcntl
import os
import stat
import subprocess
import tempfile
import threading

from .._common.errors import BackendError

_PREFIX = "computerd-sandbox-"


class Scratch:
    def __init__(self) -> None:
        # /tmp is often kept in memory, and this may have to hold a whole workspace.
        usable = not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK)
        parent = "/var/tmp" if usable else tempfile.gettempdir()
        # What a crash left may be a million files, and a new sandbox should not wait for those.
        threading.Thread(target=_remove_abandoned, args=(parent,), daemon=True).start()
        try:
            self._outer = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
            self._lock = os.open(self._outer, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            # Commands may open up the inner directory, but never see the private one around it.
            self.path = os.path.join(self._outer, "root")
            os.mkdir(self.path)
        except OSError as error:
            raise BackendError(f"cannot create a scratch folder; set TMPDIR: {error}") from error

    def remove(self) -> None:
        lock, self._lock = self._lock, -1
        if lock >= 0:
            _remove(self._outer)
            os.close(lock)


def _remove_abandoned(parent: str) -> None:
    for name in os.listdir(parent):
        if not name.startswith(_PREFIX):
            continue
        path = os.path.join(parent, name)
        with contextlib.suppress(OSError):
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(lock)
                # One with no root yet is still being made, and is about to be locked.
                if status.st_uid == os.getuid() and stat.S_IMODE(status.st_mode) == 0o700:
                    os.lstat("root", dir_fd=lock)
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(path)
            finally:
                os.close(lock)


def _remove(path: str) -> None:
    """rm, unlike shutil.rmtree, copes with any depth. Neither it nor chmod follows a link."""

    def run(*command: str) -> bool:
        return subprocess.run([*command, path], stderr=subprocess.DEVNULL).returncode == 0

    if not run("rm", "-rf", "--"):
        run("chmod", "-R", "u+rwx", "--")
        run("rm", "-rf", "--")

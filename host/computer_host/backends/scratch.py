"""A sandbox's root directory on the host's disk. One left by a crash is removed by the next."""

import contextlib
import fcntl
import os
import stat
import subprocess
import tempfile
import threading

from .._common.errors import BackendError
from .._exec.machine import kept_trees

_PREFIX = "computerd-sandbox-"
# rm, unlike shutil.rmtree, copes with any depth. Neither it nor chmod follows a link.
# The shim leaves a system's files with owners in the user's range of ids, which unshare can map.
# A kept tree is renamed first, so that no sandbox can take one that is being removed.
_REMOVE = f"""
[ ! -e "$1/{kept_trees.NAME}" ] || mv -- "$1/{kept_trees.NAME}" "$1/going" || exit
rm -rf -- "$1" || {{ chmod -R u+rwx -- "$1"; rm -rf -- "$1"; }} ||
    unshare --map-root-user --map-auto rm -rf -- "$1"
"""
_WAIT = f"""
left=$3
while [ -L "$2" ] && [ -e "$1/{kept_trees.WORKSPACE}" ] && [ $((left -= 1)) -ge 0 ]
do sleep 1; done
rm -f -- "$2"
"""


class Scratch:
    """`held` is for whatever else the machine has until this is removed."""

    def __init__(self) -> None:
        self.held = contextlib.ExitStack()
        parent = _parent()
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

    def keep(self, tree: str, database: str, workspace_id: str) -> None:
        """Hold a shim's files for the branch's next sandbox, for a time, and then `remove`."""
        link = ""
        with contextlib.suppress(OSError, BackendError):
            os.rename(tree, os.path.join(self._outer, kept_trees.NAME))
            os.symlink(database, os.path.join(self._outer, kept_trees.WORKSPACE))
            os.symlink(self._outer, link := kept_trees.new_link(database, workspace_id))
        self.remove(link)

    def remove(self, after_link: str = "") -> None:
        """Returns at once, as a copy of a large workspace takes seconds to delete."""
        self.held.close()
        lock, self._lock = self._lock, -1
        if lock >= 0:
            try:
                remover = _start_removing(self._outer, lock, after_link)
            finally:
                os.close(lock)
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                threading.Thread(target=remover.wait, daemon=True).start()


def erase_kept(database: str) -> None:
    """The trees that were kept for its branches, and any whose holder has died."""
    folders = kept_trees.give_up(database)
    with contextlib.suppress(OSError):
        for parent in *map(os.path.dirname, filter(os.path.exists, folders)), _parent():
            _remove_abandoned(parent)


def _parent() -> str:
    # /tmp is often kept in memory, and this may have to hold a whole workspace.
    usable = not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if usable else tempfile.gettempdir()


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
                    _start_removing(path, lock).wait()
            finally:
                os.close(lock)


def _start_removing(path: str, lock: int, link: str = "") -> "subprocess.Popen[bytes]":
    """The remover holds the lock, and outlives this process if it has to."""
    return subprocess.Popen(
        ["sh", "-c", (_WAIT if link else "") + _REMOVE, "sh", path, link, str(kept_trees.LIFETIME)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        pass_fds=[lock],
        start_new_session=True,
    )

"""Finds the files that shim sandboxes have left for the next on their branch.

Each such tree is a second copy of private data. It lies in a scratch folder of its own, and a link
in the machines' folder names that. A small process holds the folder's lock, and removes it when its
time is up, or when the link or the workspace file has gone.
"""

import contextlib
import fcntl
import glob
import os
import secrets
import time

from computer_protocol.chunking import hash_of

from ..._common.errors import BackendError
from .spawning import folder

LIFETIME = 900
MOST = 4  # For each user.
NAME = "kept"  # In its scratch folder. Whoever renames it first has it.
WORKSPACE = "workspace"  # Beside it, a link to the workspace file.

_ERASE_WAIT = 60.0


def new_link(database: str, workspace_id: str) -> str:
    """A name for one more. The oldest make way for it."""
    with contextlib.suppress(FileNotFoundError):  # Another process is doing the same.
        links = sorted(_links(), key=lambda each: os.lstat(each).st_mtime_ns, reverse=True)
        for link in links[MOST - 1 :]:
            os.unlink(link)
    return f"{_prefix(database, workspace_id, _boot())}{secrets.token_hex(6)}"


def take(database: str, workspace_id: str, target: str) -> None:
    """Move the branch's tree there, if it has one."""
    for link in _links(database, workspace_id, _boot()):
        with contextlib.suppress(OSError):
            scratch = os.readlink(link)
            os.unlink(link)
            if _is_held(scratch):  # Otherwise its name may be another user's by now.
                os.rename(os.path.join(scratch, NAME), target)


def give_up(database: str) -> list[str]:
    """Have the holders remove those of all its branches, and wait. Returns where they were."""
    folders = []
    with contextlib.suppress(BackendError):  # With no machines' folder, there are none.
        for link in _links(database):
            with contextlib.suppress(OSError):
                folders.append(os.readlink(link))
                os.unlink(link)
    deadline = time.monotonic() + _ERASE_WAIT
    while any(map(_is_held, folders)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return folders


def _boot() -> str:
    """After a loss of power, a file may look as it did and yet have lost its content."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()
    return ""


def _links(*of: str) -> list[str]:
    return glob.glob(f"{glob.escape(_prefix(*of))}*")


def _prefix(*of: str) -> str:
    return f"{folder()}/kept-" + "".join(f"{hash_of(os.fsencode(it)).hex()[:20]}-" for it in of)


def _is_held(scratch: str) -> bool:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, lock := os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW))
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(lock).st_uid == os.getuid()
    return False

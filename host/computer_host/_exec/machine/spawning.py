"""Starts a keeper for this process. One serves all the machines that a program starts.

This imports little, so that the keeper can do its own imports while its caller does the rest.
"""

import contextlib
import functools
import os
import socket
import stat
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Literal

from ..._common.errors import BackendError

_LARGEST_LOG = 1 << 20
_MOST_NAMES = 32
_WELCOME_WAIT = 1.0
# The fork makes it nobody's child, so that it outlives a program whose whole tree is killed.
_BOOT = (
    "import gc, os; os.fork() and os._exit(0); gc.disable(); "
    "from computer_host._keeper import main; main()"
)

# The command line says which it is. Its next call is another process, where a program's is itself.
caller: Literal["program", "exec", "other command"] = "program"

_private: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()
_keepers: dict[tuple[int, int], socket.socket] = {}  # By process and user, as both can change.
_ordering = threading.Lock()


def folder_path() -> str:
    """Where this user's machines have their sockets.

    Someone else may have taken the first name, as happens when they have our id in a user
    namespace. A folder that is already ours comes before a free name, so that all calls agree.
    """
    # $TMPDIR and $XDG_RUNTIME_DIR will not do: MCP clients start their servers without those.
    parent = "/tmp" if os.access("/tmp", os.W_OK) else os.environ.get("TMPDIR", "/tmp")
    first = os.path.join(os.path.abspath(parent), f"computerd-{os.getuid()}")
    names = [first, *(f"{first}-{number}" for number in range(1, _MOST_NAMES))]
    free = []
    for path in names:
        try:
            status = os.lstat(path)
        except OSError:
            free.append(path)
            continue
        # In a namespace, the owners that it has no id for all look like one user.
        if status.st_uid == os.getuid() and os.access(path, os.W_OK):
            return path
    return free[0] if free else first


def folder() -> str:
    """The same, once it exists and is known to be private."""
    path = folder_path()
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
    except OSError as error:
        raise BackendError(f"calls find their machine in {path}: {error.strerror}") from None
    if (status.st_uid, status.st_mode & 0o77) != (os.getuid(), 0) or stat.S_ISLNK(status.st_mode):
        raise BackendError(f"calls find their machine in {path}, which must be yours alone")
    return path


def log_path() -> str:
    return f"{folder()}/keeper.log"


def lingering_path(parent: int) -> str:
    return f"{folder()}/lingering-{parent}"


def prepare() -> None:
    """Have a keeper start now, so that the first command does not wait for its imports."""
    with _ordering, contextlib.suppress(BackendError):  # That command would report it.
        _keeper()


@functools.cache
def prepare_if_alone() -> None:
    """The same, for a call that has yet to look for its machine, if this user has none at all."""
    with contextlib.suppress(BackendError, OSError):
        for name in os.listdir(folder()):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if name.endswith(".socket") and not probe.connect_ex(f"{folder()}/{name}"):
                    return
        prepare()


def tell_keeper(send: Callable[[socket.socket], None]) -> None:
    with _ordering:
        try:
            send(_keeper())
        except ConnectionError:  # It has been killed since its last order.
            _keepers.pop((os.getpid(), os.getuid())).close()
            # If this one dies too, the caller's connection finds the end.
            with contextlib.suppress(ConnectionError):
                send(_keeper())


def _keeper() -> socket.socket:
    if (key := (os.getpid(), os.getuid())) not in _keepers:
        _keepers[key] = _call_lingering() or _spawn()
    return _keepers[key]


def _call_lingering() -> socket.socket | None:
    """The keeper that the last `computer exec` of our parent's has left, if it will have us."""
    if caller != "exec":
        return None
    path = lingering_path(os.getppid())
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as call:
        call.settimeout(_WELCOME_WAIT)
        try:
            call.connect(path)
        except ConnectionRefusedError:  # It was killed.
            os.unlink(path)
        if call.recv(1):
            call.settimeout(None)
            return call.dup()
    return None


def import_path() -> list[str]:
    """A keeper imports the same computerd as this program, and shows commands the same packages."""
    return [os.path.abspath(each) for each in sys.path]


def _spawn() -> socket.socket:
    ours, theirs = socket.socketpair()
    try:
        with theirs, open(log_path(), "ab") as log:
            if log.tell() > _LARGEST_LOG:
                log.truncate(0)
            parent = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, caller],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(import_path())},
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the caller, which then leaves in order.
            )
    except OSError as error:
        ours.close()
        raise BackendError(f"could not start the machine's keeper: {error}") from error
    threading.Thread(target=parent.wait, daemon=True).start()
    keep_from_children(ours)
    return ours


def keep_from_children(sock: socket.socket) -> None:
    """Its closing says that this process has ended, which a forked child must not delay."""
    _private.add(sock)


def _after_fork() -> None:
    with open(os.devnull, "rb") as nothing:
        for sock in _private:
            if sock.fileno() >= 0:  # The number stays taken, as the object will close it one day.
                os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_after_fork)

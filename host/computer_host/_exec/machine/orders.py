"""Starts a keeper for this process, and hands it each machine to keep.

One keeper serves all the machines that a program starts, so only the first waits for Python.
"""

import contextlib
import os
import socket
import struct
import subprocess
import sys
import threading

from msgspec import Struct

from ..._common.errors import BackendError
from . import wire
from .rendezvous import Address, Claim, folder

_LENGTH = struct.Struct(">I")
_LARGEST_LOG = 1 << 20
# The fork makes it nobody's child, so that it outlives a program whose whole tree is killed.
_BOOT = (
    "import gc, os; os.fork() and os._exit(0); gc.disable(); "
    "from computer_host._keeper import main; main()"
)


class Order(Struct, frozen=True):
    """A machine starts as if in its first caller, with its PATH, proxy, TMPDIR and folder."""

    address: Address
    environment: dict[str, str]
    directory: str
    import_path: list[str]

    def enter(self) -> None:
        """Make this process like that caller."""
        if self.environment != os.environ:
            os.environ.update(self.environment)
            for name in os.environ.keys() - self.environment.keys():
                del os.environ[name]
            if tempfile := sys.modules.get("tempfile"):
                tempfile.tempdir = None  # type: ignore[attr-defined]
        sys.path[:] = self.import_path
        with contextlib.suppress(OSError):
            os.chdir(self.directory)


_keepers: dict[tuple[int, int], socket.socket] = {}  # By process and user, as both can change.
_ordering = threading.Lock()


def log_path() -> str:
    return f"{folder()}/keeper.log"


def prepare() -> None:
    """Have a keeper start now, so that the first command does not wait for its imports."""
    with _ordering, contextlib.suppress(BackendError):  # That command would report it.
        _keeper()


def _keeper() -> socket.socket:
    if (key := (os.getpid(), os.getuid())) not in _keepers:
        _keepers[key] = _spawn()
    return _keepers[key]


def place(claim: Claim) -> socket.socket:
    """Give the claim to a keeper. Returns the connection that it will serve first."""
    directory = "/"
    with contextlib.suppress(OSError):
        directory = os.getcwd()
    order = wire.encode(Order(claim.address, dict(os.environ), directory, _import_path()))
    ours, theirs = socket.socketpair()

    def send(keeper: socket.socket) -> None:
        descriptors = [claim.lock, claim.listener.fileno(), theirs.fileno()]
        socket.send_fds(keeper, [_LENGTH.pack(len(order))], descriptors)
        keeper.sendall(order)

    with _ordering, theirs, contextlib.closing(claim):
        try:
            send(_keeper())
        except ConnectionError:  # It has been killed since its last order.
            _keepers.pop((os.getpid(), os.getuid())).close()
            with contextlib.suppress(ConnectionError):  # `ours` then finds the end.
                send(_keeper())
    return ours


def take(orders: socket.socket) -> tuple[Order, Claim, socket.socket] | None:
    """The keeper's side of `place`. None once the program that started it has ended."""
    header, descriptors, _, _ = socket.recv_fds(orders, _LENGTH.size, 3)
    if len(descriptors) != 3:
        return None
    for each in descriptors:
        os.set_inheritable(each, False)
    size = _LENGTH.unpack(header)[0]
    lock, listener, first = descriptors[0], *(socket.socket(fileno=fd) for fd in descriptors[1:])
    if len(frame := orders.recv(size, socket.MSG_WAITALL)) < size:
        os.close(lock)
        return None
    order: Order = wire.decoder(Order)(frame)
    return order, Claim(order.address, lock, listener), first


def _import_path() -> list[str]:
    """A keeper imports the same computerd as this program, and shows commands the same packages."""
    return [os.path.abspath(each) for each in sys.path]


def _spawn() -> socket.socket:
    ours, theirs = socket.socketpair()
    try:
        with theirs, open(log_path(), "ab") as log:
            if log.tell() > _LARGEST_LOG:
                log.truncate(0)
            parent = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(_import_path())},
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the caller, which then leaves in order.
            )
    except OSError as error:
        ours.close()
        raise BackendError(f"could not start the machine's keeper: {error}") from error
    threading.Thread(target=parent.wait, daemon=True).start()
    wire.keep_from_children(ours)
    return ours

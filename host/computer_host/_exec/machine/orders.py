"""Hands a machine to this process's keeper."""

import contextlib
import os
import socket
import struct
import sys

from msgspec import Struct

from . import spawning, wire
from .rendezvous import Address, Claim

_LENGTH = struct.Struct(">I")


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


def place(claim: Claim) -> socket.socket:
    """Give the claim to a keeper. Returns the connection that it will serve first."""
    directory = "/"
    with contextlib.suppress(OSError):
        directory = os.getcwd()
    order = wire.encode(Order(claim.address, dict(os.environ), directory, spawning.import_path()))
    ours, theirs = socket.socketpair()

    def send(keeper: socket.socket) -> None:
        descriptors = [claim.lock, claim.listener.fileno(), theirs.fileno()]
        socket.send_fds(keeper, [_LENGTH.pack(len(order))], descriptors)
        keeper.sendall(order)

    with theirs, contextlib.closing(claim):
        spawning.tell_keeper(send)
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

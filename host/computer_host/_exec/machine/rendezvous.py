"""Where the calls on one branch find its machine: a socket in a folder that only their user opens.

The right to serve that socket is a file lock, which the kernel drops however its process ends. So
what a crash leaves behind blocks nobody.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import socket
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from computer_protocol.chunking import hash_of

from ..._common.errors import BackendError
from .spawning import folder

_LONGEST_SOCKET_PATH = 100


@contextlib.contextmanager
def _shortened(path: str) -> Iterator[str]:
    """Another path to the same place, if this one is too long for a socket."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    parent = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{parent}/{os.path.basename(path)}"
    finally:
        os.close(parent)


def _short(*parts: object) -> str:
    return hash_of(ascii(parts).encode()).hex()[:20]


class Address(Struct, frozen=True):
    """A branch. `path` is the workspace file's real one, and `workspace_id` the branch's.

    `key` names the branch in its file, wherever that is moved. With a `remote`, this is the address
    of that daemon's machine, and not of the branch's own.
    """

    path: str
    branch: str
    workspace_id: str
    key: str
    remote: str = ""

    @classmethod
    def of(cls, path: str, branch: str, workspace_id: str) -> "Address":
        status = os.stat(path)
        return cls(path, branch, workspace_id, _short(workspace_id, status.st_dev, status.st_ino))

    def for_remote(self, url: str) -> "Address":
        return replace(self, remote=f"-{_short(url)}")

    def with_remotes(self) -> "list[Address]":
        """This, and those of the remote daemons that are being used on the branch."""
        found = (re.fullmatch(rf"{self.key}(-\w+)\.socket", name) for name in os.listdir(folder()))
        return [self, *(replace(self, remote=each[1]) for each in found if each)]

    def file(self, suffix: str) -> str:
        return f"{folder()}/{self.key}{self.remote}.{suffix}"

    def may_be_served(self) -> bool:
        with contextlib.suppress(BackendError):
            return os.path.exists(self.file("socket"))
        return False

    def connect(self) -> socket.socket | None:
        """None if nobody listens. This does not wait for the machine to answer."""
        with _shortened(self.file("socket")) as path:
            sock = socket.socket(socket.AF_UNIX)
            sock.setblocking(False)
            if not sock.connect_ex(path):
                return sock
        sock.close()
        return None

    def claim(self) -> "Claim | None":
        """None while another process has the claim."""
        try:
            with contextlib.ExitStack() as on_error:
                lock = os.open(self.file("lock"), os.O_RDWR | os.O_CREAT, 0o600)
                on_error.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(lock).st_nlink:  # Its last holder removed it as we opened it.
                    return None
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self.file("socket"))
                listener = on_error.enter_context(socket.socket(socket.AF_UNIX))
                with _shortened(self.file("socket")) as path:
                    listener.bind(path)
                listener.listen(socket.SOMAXCONN)
                on_error.pop_all()
        except BlockingIOError:
            return None
        except OSError as error:
            raise BackendError(f"cannot serve a machine in {folder()}: {error.strerror}") from None
        return Claim(self, lock, listener)


class Claim(Struct, frozen=True):
    """Calls can connect from the moment that it is made, and wait for a keeper to accept them."""

    address: Address
    lock: int
    listener: socket.socket

    def close(self) -> None:
        """Let go of this process's copy."""
        self.listener.close()
        os.close(self.lock)


class ServedClaim:
    """A claim in its keeper, which calls `accept` with each connection."""

    def __init__(self, claim: Claim, accept: Callable[[socket.socket], object]) -> None:
        self._claim = claim
        self._address = claim.address
        self._accept = accept

    def listen(self) -> None:
        def take() -> None:
            with contextlib.suppress(OSError):
                self._accept(self._claim.listener.accept()[0])

        self._claim.listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._claim.listener, take)

    def mend(self) -> None:
        """A cleaner of /tmp may remove either file, and calls would then not find the machine."""
        if self._has_lock():
            if os.path.exists(self._address.file("socket")):
                return
            os.unlink(self._address.file("lock"))  # Or our own lock would refuse the new claim.
        if claim := self._address.claim():
            self._close()
            self._claim = claim
            self.listen()

    def release(self) -> None:
        if self._has_lock():  # Otherwise the files may be another keeper's by now.
            for suffix in "socket", "lock":
                with contextlib.suppress(OSError, BackendError):
                    os.unlink(self._address.file(suffix))
        self._close()

    def _close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._claim.listener)
        self._claim.close()

    def _has_lock(self) -> bool:
        with contextlib.suppress(OSError, BackendError):
            return os.path.samestat(os.fstat(self._claim.lock), os.stat(self._address.file("lock")))
        return False

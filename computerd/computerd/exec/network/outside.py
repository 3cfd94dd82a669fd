"""A second network namespace, where the TCP that commands send away arrives, and ends.

Every address is local there, and nothing leads out. Only our sockets can answer: the route back is
for those that are bound to the device. So the kernel's own refusal of a connection gets nowhere,
and the client waits while the host decides. UDP has no route but to the name server, and so fails
at once.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from ipaddress import ip_interface, ip_network

from ... import linux
from .netlink import LOCAL_TABLE, LOOPBACK, Netlink

# RFC 7335 keeps these for the inside of one host, so no server has them.
NAME_SERVER, OWN_ADDRESS = "192.0.0.1", "192.0.0.2"
_OWN_IPV6 = "fdc0:7e5d:91b3::2"
_NEAR, _FAR = 64, 65  # The indexes of the pair's ends.
_TCP_TABLE = 100
_CLONE_NEWNET = 0x40000000
_TRANSPARENT: dict[int, tuple[int, int]] = {
    socket.AF_INET: (socket.IPPROTO_IP, 19),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 75),
}


def take_network(sysctl_fd: int) -> None:
    """Leave bubblewrap's network namespace, which is not ours to set up. Call before any thread.

    `sysctl_fd` is a writable /proc/sys, which shows whatever namespace its reader is in.
    """
    with contextlib.suppress(OSError):
        linux.checked(linux.libc.unshare(_CLONE_NEWNET))
        with contextlib.closing(Netlink()) as netlink:
            netlink.bring_up(LOOPBACK)
        setting = os.open("net/ipv4/ip_unprivileged_port_start", os.O_WRONLY, dir_fd=sysctl_fd)
        with open(setting, "wb", buffering=0) as file:
            file.write(b"0")


class Outside:
    """Raises OSError where the kernel, or the daemon's capabilities, do not allow it."""

    def __init__(self) -> None:
        self.families = [socket.AF_INET]
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as stack:
            self._near = _current()
            kept.callback(os.close, self._near)
            near = stack.enter_context(contextlib.closing(Netlink()))
            _enter(self._near)  # Before we leave, make sure that we may come back.
            linux.checked(linux.libc.unshare(_CLONE_NEWNET))
            stack.callback(_enter, self._near)
            self._far = _current()
            kept.callback(os.close, self._far)  # Which takes the pair along.
            far = stack.enter_context(contextlib.closing(Netlink()))
            near.add_veth(_NEAR, _FAR, self._far)
            far.bring_up(LOOPBACK)
            far.bring_up(_FAR)
            near.bring_up(_NEAR)
            far.loosen_source_check(_FAR)
            far.add_address(_FAR, ip_interface(NAME_SERVER))
            _add_routes(near, far, f"{OWN_ADDRESS}/30", "0.0.0.0/0")
            with contextlib.suppress(OSError):  # The kernel may have no IPv6.
                _add_routes(near, far, _OWN_IPV6, "::/0")
                self.families.append(socket.AF_INET6)
            kept.pop_all()

    def close(self) -> None:
        os.close(self._near)
        os.close(self._far)

    def open_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """One that commands can hear, and that may speak for any address."""
        with self._inside():
            made = socket.socket(family, kind, protocol)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.setsockopt(*_TRANSPARENT[family], 1)
        return made

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        _enter(self._far)
        try:
            yield
        finally:
            _enter(self._near)


def _add_routes(near: Netlink, far: Netlink, own: str, everywhere: str) -> None:
    address, rest = ip_interface(own), ip_network(everywhere)
    near.add_address(_NEAR, address)
    far.add_route(LOOPBACK, rest, LOCAL_TABLE, is_local=True)
    far.add_route(LOOPBACK, ip_network(address.ip), LOCAL_TABLE)
    far.add_route(_FAR, ip_network(address.ip), LOCAL_TABLE, metric=2)
    near.add_route(_NEAR, rest, _TCP_TABLE)
    near.add_tcp_rule(address.version, _TCP_TABLE)


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _enter(namespace: int) -> None:
    linux.checked(linux.libc.setns(namespace, _CLONE_NEWNET))

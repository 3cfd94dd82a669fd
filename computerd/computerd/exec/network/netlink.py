"""Configures the network namespace that it was opened in, as `ip` would. See rtnetlink(7)."""

import os
import socket
import struct
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network

LOOPBACK = 1
LOCAL_TABLE = 255

_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_RULE = 16, 20, 24, 32
_REQUEST, _ACKNOWLEDGE, _CREATE = 0x1, 0x4, 0x400
_UP, _NO_ARP = 0x1, 0x80
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
# With no ARP, a device sends each frame to its own address. So both ends of a pair have this one.
_HARDWARE_ADDRESS = b"\x02\0\0\0\0\x01"
_MTU = 65_000


class Netlink:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def close(self) -> None:
        self._socket.close()

    def add_veth(self, index: int, peer_index: int, peer_namespace: int) -> None:
        """Each end is eth0 in its namespace."""
        address, name, mtu, link_info, namespace_fd = 1, 3, 4, 18, 28
        kind, data, peer = 1, 2, 1
        either = _field(name, b"eth0\0") + _field(address, _HARDWARE_ADDRESS) + _number(mtu, _MTU)
        other = _field(peer, _link(peer_index) + either + _number(namespace_fd, peer_namespace))
        info = _field(link_info, _field(kind, b"veth") + _field(data, other))
        self._ask(_NEW_LINK, _link(index) + either + info)

    def bring_up(self, index: int) -> None:
        self._ask(_NEW_LINK, _link(index, _UP if index == LOOPBACK else _UP | _NO_ARP))

    def loosen_source_check(self, index: int) -> None:
        """A new namespace takes `rp_filter` from the host's, and the higher value counts."""
        by_family, settings, rp_filter, loose = 26, 1, 8, 2
        setting = _field(socket.AF_INET, _field(settings, _number(rp_filter, loose)))
        self._ask(_NEW_LINK, _link(index) + _field(by_family, setting))

    def add_address(self, index: int, address: IPv4Interface | IPv6Interface) -> None:
        local, no_duplicate_detection = 2, 0x2
        about = _FAMILIES[address.version], address.network.prefixlen, no_duplicate_detection
        head = struct.pack("BBBxI", *about, index)
        self._ask(_NEW_ADDRESS, head + _field(local, address.ip.packed))

    def add_route(
        self,
        index: int,
        network: IPv4Network | IPv6Network,
        table: int,
        *,
        metric: int = 1,
        is_local: bool = False,
    ) -> None:
        destination, device, priority, static = 1, 4, 6, 4
        scope, kind = (254, 2) if is_local else (253, 1)  # Of this host, or else on the link.
        about = _FAMILIES[network.version], network.prefixlen, table, static, scope, kind
        fields = _field(destination, network.network_address.packed) + _number(device, index)
        self._ask(
            _NEW_ROUTE, struct.pack("BBxxBBBB4x", *about) + fields + _number(priority, metric)
        )

    def add_tcp_rule(self, version: int, table: int) -> None:
        """TCP that the usual tables have no route for tries this one."""
        priority, protocol, to_table, after_main = 6, 22, 1, 40_000
        head = struct.pack("B3xBxxB4x", _FAMILIES[version], table, to_table)
        fields = _number(priority, after_main) + _field(protocol, bytes([socket.IPPROTO_TCP]))
        self._ask(_NEW_RULE, head + fields)

    def _ask(self, kind: int, body: bytes) -> None:
        flags = _REQUEST | _ACKNOWLEDGE | _CREATE
        self._socket.send(struct.pack("IHH8x", 16 + len(body), kind, flags) + body)
        if code := -struct.unpack_from("i", self._socket.recv(4096), 16)[0]:
            raise OSError(code, os.strerror(code))


def _link(index: int, flags: int = 0) -> bytes:
    return struct.pack("4xiII", index, flags, flags)


def _field(kind: int, data: bytes) -> bytes:
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def _number(kind: int, value: int) -> bytes:
    return _field(kind, struct.pack("I", value))

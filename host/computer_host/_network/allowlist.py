"""Which URLs and addresses `fetch_url` and commands may reach. Nothing here opens a connection."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import unquote

import httpx

from .._common.errors import ComputerError

Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

_PORTS = {"http": 80, "https": 443}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Public by Python's tables, or by older ones: Azure's host service, and protocol assignments.
_SPECIAL = [ipaddress.ip_network(each) for each in ("168.63.129.16/32", "192.0.0.0/24")]
_ANY = "any-host-wildcard"


class RefusedError(ComputerError):
    """The URL is not one, or is not allowed."""


@dataclass(frozen=True)
class _Rule:
    """With no scheme, either. With no port, the scheme's own. `host` may be * or start with *."""

    scheme: str | None
    host: str
    port: int | None
    path: str

    def allows(self, url: httpx.URL) -> bool:
        host = host_of(url)
        return (
            self.scheme in (None, url.scheme)
            and (host.endswith(self.host[1:]) if self.host[0] == "*" else host == self.host)
            and port_of(url) == (self.port or _PORTS[url.scheme])
            and (not self.path or _is_under(url.path, self.path))
        )

    def names(self, address: Address) -> bool:
        """Whether the rule spells out this address, and so was meant to reach it."""
        if self.host == "localhost":
            return address.is_loopback
        try:
            return ipaddress.ip_address(self.host) == address
        except ValueError:
            return False


class Allowlist:
    def __init__(self, urls: Sequence[str], private_networks: Sequence[str] = ()) -> None:
        self._urls = list(urls)
        self._rules = [_rule(url) for url in urls]
        self._private = [ipaddress.ip_network(each) for each in private_networks]

    @property
    def has_paths(self) -> bool:
        return any(rule.path for rule in self._rules)

    def allows(self, url: httpx.URL) -> bool:
        return any(rule.allows(url) for rule in self._rules)

    def servers(self) -> list[tuple[str, int]]:
        """Each entry's host, which may start with *, with each port that the entry allows."""
        return [
            (rule.host, rule.port or usual)
            for rule in self._rules
            for scheme, usual in _PORTS.items()
            if rule.scheme in (None, scheme)
        ]

    def spells_out_scheme(self, url: httpx.URL) -> bool:
        return any(rule.scheme and rule.allows(url) for rule in self._rules)

    def check_url(self, text: str, base: httpx.URL | None = None) -> httpx.URL:
        """The URL as it will be requested, if it is allowed."""
        if not self.allows(url := parse_url(text, base)):
            allowed = ", ".join(self._urls)
            raise RefusedError(f"{str(url)[:500]} is not allowed. The allowed URLs are: {allowed}")
        return url

    def check_address(self, url: httpx.URL, address: Address) -> None:
        if not (
            is_public(address)
            or any(address in network for network in self._private)
            or any(rule.allows(url) and rule.names(address) for rule in self._rules)
        ):
            raise RefusedError(f"{host_of(url)} is not allowed, because its address is private.")


async def resolve(host: str, port: int) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ipaddress.ip_address(each[4][0]) for each in found))


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text) if base else httpx.URL(text.strip())
    except (httpx.InvalidURL, ValueError) as error:
        raise RefusedError(f"{text[:200]!r} is not a valid URL: {error}") from None
    has_host = re.fullmatch(rb"[\w.:-]{1,254}", url.raw_host)
    if url.scheme not in _PORTS or not has_host or not 0 < port_of(url) < 65536:
        raise RefusedError(f"{text[:200]!r} is not a whole http:// or https:// URL.")
    if url.userinfo:
        raise RefusedError("A URL with a user name or a password is not allowed.")
    return url


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFF_FFFF))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        if address not in _GLOBAL_UNICAST:
            return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def host_of(url: httpx.URL) -> str:
    return url.raw_host.decode().lower().removesuffix(".")


def port_of(url: httpx.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def _rule(text: str) -> _Rule:
    scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
    wild = re.match(r"\*(?=$|[.:/])", rest)
    problem = ValueError(
        f"{text!r} cannot be in a URL allowlist: write it like https://example.com/docs/, "
        "example.com, *.example.com or *"
    )
    try:
        # A scheme with no default port, so that a port which is written down is kept.
        url = httpx.URL(f"any://{_ANY + rest[1:] if wild else rest}")
    except httpx.InvalidURL:
        raise problem from None
    host, path = host_of(url), re.sub(r"/\*{0,2}$", "", url.path)
    if scheme.lower() not in ("", *_PORTS) or not host or url.userinfo or url.query or url.fragment:
        raise problem
    if "*" in unquote(host) + path:
        raise problem
    return _Rule(scheme.lower() or None, host.replace(_ANY, "*") if wild else host, url.port, path)


def _is_under(path: str, prefix: str) -> bool:
    # Servers differ on %2e%2e, %252e, backslashes and "..;", so any of them might climb out.
    climbs = any(part.startswith("..") for part in re.split(r"[/\\]", unquote(path)))
    return not climbs and (path == prefix or path.startswith(prefix + "/"))

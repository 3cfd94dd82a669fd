"""Which servers commands may reach."""

import ipaddress
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import httpx

from .._common.secret import Secret
from .allowlist import Address, Allowlist, RefusedError, host_of, port_of
from .hints import not_allowed
from .substitution import Secrets


class Policy:
    """With no `hosts`, everything is allowed. A secret's hosts always are."""

    def __init__(
        self,
        hosts: Sequence[str] | None,
        secrets: Mapping[str, Secret],
        private_networks: Sequence[str] = (),
    ) -> None:
        entries = [*(hosts or ()), *(host for each in secrets.values() for host in each.hosts)]
        for entry in entries:
            if Allowlist([entry]).has_paths:
                raise ValueError(
                    f"{entry!r} has a path, which HTTPS hides from the proxy: give only the host"
                )
        self.secrets = Secrets(secrets)
        self._allowlist = None if hosts is None else Allowlist(entries, private_networks)
        self._servers = self._allowlist.servers() if self._allowlist else []
        self.hosts = {host for host, _ in self._servers}

    def loopback_servers(self) -> list[tuple[str, int]]:
        """The ports on the host's own loopback that are spelled out."""
        return sorted({each for each in self._servers if is_loopback(each[0])})

    def allows_name(self, name: str) -> bool:
        """On some port."""
        return not self._allowlist or any(fnmatchcase(name, each) for each in self.hosts)

    def check_host(self, url: httpx.URL) -> None:
        if self._allowlist and not self._allowlist.allows(url):
            raise RefusedError(not_allowed(host_of(url), port_of(url)))

    def check_address(self, url: httpx.URL, address: Address) -> None:
        try:
            if self._allowlist:
                self._allowlist.check_address(url, address)
        except RefusedError as error:
            raise RefusedError(
                f"{error} Its owner can allow that range with `computer config --allow-private "
                "RANGE`, or private_networks="
            ) from None

    def tunnel_to(self, url: httpx.URL) -> httpx.URL:
        """A CONNECT names no scheme. It is taken for HTTPS, unless only plain HTTP is allowed."""
        plain = url.copy_with(scheme="http", port=port_of(url))
        if self.secrets.for_url(url):
            return url
        allowed = self._allowlist
        only_plain = allowed and allowed.allows(plain) and not allowed.allows(url)
        return plain if only_plain or self.secrets.for_url(plain) else url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

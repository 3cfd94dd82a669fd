"""What a backend's commands may reach: the options `network`, `secrets` and `private_networks`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from .._common.errors import BackendError
from .._common.extras import require
from .._common.secret import Secret, checked_hosts, checked_secrets, placeholder

if TYPE_CHECKING:
    from .._network.proxy import Proxy

Network: TypeAlias = bool | Sequence[str]
Secrets: TypeAlias = Mapping[str, Secret] | None


class Access:
    """`is_open` says that the machine's own network is there for commands, with no proxy."""

    def __init__(self, network: Network, secrets: Secrets, private_networks: Sequence[str]) -> None:
        if not isinstance(network, bool | list | tuple | set | frozenset):
            raise TypeError(f"network must be True, False or a list of hosts, not {network!r}")
        self.is_open = network is True
        self.hosts = () if isinstance(network, bool) else checked_hosts(network, "network")
        self.secrets = checked_secrets(secrets)
        self.env = {name: placeholder(name) for name in self.secrets}
        self.has_proxy = bool(self.hosts or self.secrets)
        self.is_offline = not (self.is_open or self.has_proxy)
        private = checked_hosts(private_networks, "private_networks")
        if self.has_proxy:
            for module in "httpx", "cryptography":
                require(module, extra="network", error=BackendError)
            from .._network.policy import Policy

            self._policy = Policy(None if self.is_open else self.hosts, self.secrets, private)

    def __str__(self) -> str:
        """For a model."""
        hosts = [*self.hosts, *(host for each in self.secrets.values() for host in each.hosts)]
        names = ["any public host" if each == "*" else each for each in dict.fromkeys(hosts)]
        reach = f"with HTTP and HTTPS access to only {', '.join(names)}"
        if self.is_open or self.is_offline:
            reach = "with network access" if self.is_open else "with no network"
        for name, secret in self.secrets.items():
            reach += f". ${name} is a credential that works in headers to {', '.join(secret.hosts)}"
        return reach

    def create_proxy(self) -> "Proxy | None":
        """It blocks."""
        if not self.has_proxy:
            return None
        from .._network.proxy import Proxy

        return Proxy(self._policy)


def uncontrolled_access(
    network: Network, secrets: Secrets, private_networks: Sequence[str]
) -> Access:
    """For a daemon whose own network is not ours to take away."""
    access = Access(network, secrets, private_networks)
    if access.is_offline:
        raise ValueError(
            "this backend cannot take its machine's network away: close that with a firewall or a "
            "network policy, and give network= the hosts that commands may reach through the proxy"
        )
    return access

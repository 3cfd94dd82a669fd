"""What a backend's commands may reach: the options `network`, `secrets` and `private_networks`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

from msgspec import Struct, field

from .._common.errors import BackendError
from .._common.extras import require
from .._common.secret import Secret, checked_hosts, checked_secrets, placeholder

if TYPE_CHECKING:
    from .policy import Policy
    from .proxy import Proxy

Network: TypeAlias = bool | Sequence[str]
Secrets: TypeAlias = Mapping[str, Secret] | None


class Access(Struct, frozen=True):
    """`is_open` says that the machine's own network is there for commands, with no proxy.

    While one of the `agents` runs, every command can read its login and its conversations.
    """

    is_open: bool = False
    hosts: tuple[str, ...] = ()
    secrets: dict[str, Secret] = field(default_factory=dict)
    private_networks: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()

    @classmethod
    def parse(cls, network: Network, secrets: Secrets, private_networks: Sequence[str]) -> Self:
        if not isinstance(network, bool | list | tuple | set | frozenset):
            raise TypeError(f"network must be True, False or a list of hosts, not {network!r}")
        access = cls(
            network is True,
            () if isinstance(network, bool) else checked_hosts(network, "network"),
            checked_secrets(secrets),
            checked_hosts(private_networks, "private_networks"),
        )
        if access.has_proxy or access.private_networks:
            access.policy()  # It refuses an entry that is malformed.
        return access

    @property
    def has_proxy(self) -> bool:
        return bool(self.hosts or self.secrets)

    @property
    def is_offline(self) -> bool:
        return not (self.is_open or self.has_proxy)

    @property
    def placeholders(self) -> dict[str, str]:
        """The variables that commands get in place of the secrets."""
        return {name: placeholder(name) for name in self.secrets}

    def __str__(self) -> str:
        """For a model."""
        hosts = [*self.hosts, *(host for each in self.secrets.values() for host in each.hosts)]
        names = ["any public host" if each == "*" else each for each in dict.fromkeys(hosts)]
        reach = f"with network access to only {', '.join(names)}"
        if self.is_open or self.is_offline:
            reach = "with network access" if self.is_open else "with no network"
        for name, secret in self.secrets.items():
            reach += f". ${name} is a credential that works in headers to {', '.join(secret.hosts)}"
        return reach

    def __or__(self, other: "Access") -> "Access":
        """With the other's hosts and secrets too. Only a new machine can open the network."""
        secrets = dict(self.secrets)
        for name, secret in other.secrets.items():
            known = secrets.get(name)
            hosts = known.hosts if known and known.value == secret.value else ()
            secrets[name] = Secret(secret.value, hosts=_union(hosts, secret.hosts))
        return Access(
            self.is_open,
            _union(self.hosts, other.hosts),
            secrets,
            _union(self.private_networks, other.private_networks),
            _union(self.agents, other.agents),
        )

    def without(self, flags: Sequence[str]) -> "Access":
        """Less the hosts and secrets that `grants` names by these."""
        secrets = {}
        for name, secret in self.secrets.items():
            if hosts := [each for each in secret.hosts if f"--secret={name}@{each}" not in flags]:
                secrets[name] = Secret(secret.value, hosts=hosts)
        return Access(
            self.is_open,
            tuple(each for each in self.hosts if f"--allow={each}" not in flags),
            secrets,
            tuple(each for each in self.private_networks if f"--allow-private={each}" not in flags),
            self.agents,
        )

    def grants(self) -> dict[str, str]:
        """Each host and secret, as the option that asks for it, with any value that is hidden."""
        found = {f"--allow={each}": "" for each in self.hosts}
        found |= {f"--allow-private={each}": "" for each in self.private_networks}
        for name, secret in self.secrets.items():
            found |= {f"--secret={name}@{host}": secret.value for host in secret.hosts}
        return found | {f"({each}'s own files)": "" for each in self.agents}

    def policy(self) -> "Policy":
        for module in "httpx", "cryptography":
            require(module, extra="network", error=BackendError)
        from .policy import Policy

        return Policy(None if self.is_open else self.hosts, self.secrets, self.private_networks)

    def create_proxy(self) -> "Proxy":
        """It blocks."""
        from .proxy import Proxy

        return Proxy(self.policy())


def uncontrolled_access(
    network: Network, secrets: Secrets, private_networks: Sequence[str]
) -> Access:
    """For a daemon whose own network is not ours to take away."""
    access = Access.parse(network, secrets, private_networks)
    if access.is_offline:
        raise ValueError(
            "this backend cannot take its machine's network away: close that with a firewall or a "
            "network policy, and give network= the hosts that commands may reach through the proxy"
        )
    return access


def _union(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))

"""A credential that commands can use and cannot see."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from .options import typed

_SHORTEST = 8  # It is replaced wherever a response has it, so a short one would garble them.


@dataclass(frozen=True)
class Secret:
    """`value` is sent only in request headers to `hosts`, which are written as in an allowlist.

    That is over HTTPS, unless an entry starts with `http://`.
    """

    value: str = field(repr=False)
    _: KW_ONLY
    hosts: Sequence[str]

    def __post_init__(self) -> None:
        if not isinstance(self.value, str):  # No error may quote it.
            raise TypeError(f"a secret's value must be a str, not {type(self.value).__name__}")
        if not re.fullmatch(f"[!-~][ -~]{{{_SHORTEST - 2},}}[!-~]", self.value):
            raise ValueError(
                f"a secret's value must be {_SHORTEST} or more printable ASCII characters, with no "
                "space or line break at either end"
            )
        object.__setattr__(self, "hosts", checked_hosts(self.hosts, "a secret's hosts"))
        if not self.hosts or any(re.match(r"(\w+://)?\*(?!\.)", host) for host in self.hosts):
            raise ValueError("a secret needs the names of its hosts: it cannot go to every host")


def placeholder(name: str) -> str:
    """It is the same in every sandbox, so one that was saved in a file goes on working."""
    return f"computerd-secret-{name}-placeholder"


def checked_hosts(hosts: Sequence[str], name: str) -> tuple[str, ...]:
    typed(hosts, name, list | tuple | set | frozenset, "a list such as ['api.example.com']")
    return tuple(typed(each, f"each of {name}", str, "a string") for each in hosts)


def checked_secrets(secrets: Mapping[str, Secret] | None) -> dict[str, Secret]:
    if not isinstance(secrets, Mapping | None):
        raise TypeError(f"secrets must be a dict, not {type(secrets).__name__}")
    for name, secret in (secrets or {}).items():
        if not isinstance(secret, Secret):
            raise TypeError(f"secrets[{name!r}] must be a Secret(value, hosts=[...])")
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
            raise ValueError(f"a secret's name must be a variable's, such as TOKEN, not {name!r}")
    return dict(secrets or {})

"""A machine as plain data: enough to start one, and to tell whether a running one will do."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from computer_protocol.system import MACHINES_OWN

from .._common.options import checked_env
from .._common.root import LENT, expanded
from .._network.access import Access
from .limits import Limits, spelled

LIGHT = ("shell", "javascript")  # These kinds run straight on the store, with no machine.

_PLACES = {
    "sandbox": "on Linux with the host's installed programs",
    "container": "in a Linux container of the image {image}",
    "kubernetes": "in a Linux container of the image {image}",
    "remote": "on a remote Linux machine",
}
# These options of a backend show the host to commands, so they are grants.
_REACHING = ("run_args", "template")
# These say only how long to wait, so two calls may differ in them.
_TIMEOUTS = ("idle_timeout", "start_timeout")

_SCRATCH = (
    *("/tmp", "/run"),
    *(f"/var/cache/{name}" for name in ("apt", "apk", "dnf", "libdnf5", "yum", "zypp", "pacman")),
)

SystemState: TypeAlias = Literal["", "installed", "building"]


class Spec(Struct, frozen=True):
    """`kind` is the backend's default id, and `place` the options that only that kind takes.

    Each bind is a source, a target, and whether it is writable. `variables` are the machine's own,
    which every caller's commands get. `system` is no option: the runner reads it from the tree.
    """

    kind: str
    place: dict[str, Any] = field(default_factory=dict)
    mount: str = "auto"
    keep_home: bool = False
    access: Access = field(default_factory=Access)
    binds: tuple[tuple[str, str, bool], ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    max_bytes: int | None = None
    max_files: int | None = None
    system: SystemState = ""
    ephemeral: tuple[str, ...] = ()
    services: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Spec({' '.join(self.flags())})"

    @property
    def env(self) -> dict[str, str]:
        return self.variables | self.access.placeholders

    @property
    def is_offline(self) -> bool:
        return self.access.is_offline and not self.place.get("run_args")

    @property
    def shares_loopback(self) -> bool:
        """Whether its ports are the host's own."""
        return self.kind == "sandbox" and self.access.is_open

    @property
    def outlives_host(self) -> bool:
        return self.kind == "remote"

    @property
    def bind_targets(self) -> tuple[str, ...]:
        return tuple(target for _, target, _ in self.binds)

    def unstored(self) -> list[bytes]:
        """The absolute paths at which nothing that commands make is stored."""
        # With no system, the daemon has only these folders, and the rest is unstored as it is.
        shown = ("/workspace/", "~/") if self.keep_home else ("/workspace/",)
        paths = [each for each in self.ephemeral if self.system or each.startswith(shown)]
        if self.system:
            paths += [*MACHINES_OWN, LENT, *self.bind_targets]
        if self.system == "installed":
            paths += _SCRATCH
        return list(map(expanded, paths))

    def describe(self) -> str:
        """What a model is told that commands can do here."""
        text = f"bash {_PLACES[self.kind].format_map(self.place)}"
        if self.access.has_proxy or self.kind in ("sandbox", "container"):  # Else we cannot know.
            text += f", {self.access}"
        if self.keep_home:
            text += ". Its home directory is kept too"
        if self.ephemeral:
            text += f". These are ephemeral, and unsaved like /tmp: {', '.join(self.ephemeral)}"
        return text

    def check_variables(self) -> None:
        if both := checked_env(self.variables).keys() & self.access.secrets.keys():
            raise ValueError(f"{min(both)} is both a secret and a variable that commands can see")

    def grants(self) -> dict[str, str]:
        """All that lets a command reach outside, as options, each with any value that is hidden.

        Ephemeral folders count too, so that no call's files go unstored without its asking.
        """
        found = {"--network": ""} if self.access.is_open else {}
        found |= self.access.grants()
        found |= {f"--ephemeral={path}": "" for path in self.ephemeral}
        for source, target, writable in self.binds:
            found[f"--bind={source}:{target}:{'rw' if writable else 'ro'}"] = ""
        found |= {f"--env={name}": value for name, value in self.variables.items()}
        return found | {f"{k}=...": repr(v) for k, v in self.place.items() if v and k in _REACHING}

    def location(self) -> dict[str, str]:
        """What says where it runs, in the same form."""
        found = {f"--backend={self.kind}": ""}
        for name, value in self.place.items():
            if name == "secret":
                found["$RPC_CLIENT_SECRET"] = value
            elif value and name not in (*_REACHING, *_TIMEOUTS):
                found[f"--{'remote' if name == 'url' else name}={value}"] = ""
        return found

    def bounds(self, *, chosen: bool) -> dict[str, float]:
        """Its limits and quotas, by their options' names: all, or only those that were `chosen`."""
        found = self.limits.chosen()
        if not chosen:
            found |= {name: getattr(self.limits, name) for name in self.limits.defaults}
        quotas = {"quota": self.max_bytes, "max_files": self.max_files}
        return found | {name: value for name, value in quotas.items() if value is not None}

    def flags(self) -> list[str]:
        """The options that describe it, with no secret's or variable's value."""
        flags = [each for each in self.location() if each != "--backend=sandbox"]
        if self.mount != "auto":
            flags.append(f"--mount={self.mount}")
        if self.keep_home:
            flags.append("--keep-home")
        bounds = [bound_flag(*each) for each in self.bounds(chosen=False).items()]
        return [*flags, *self.grants(), *bounds, *(f"--service={name}" for name in self.services)]


def bound_flag(name: str, value: float) -> str:
    if name == "max_files":
        return f"{name}={value}"
    return f"--{name}={spelled(int(value)) if name in ('memory', 'disk', 'quota') else value}"

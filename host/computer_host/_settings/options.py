"""Backend options as the command line spells them, and the machine that they describe."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from .._common.ephemeral import ephemeral_paths
from .._common.options import check_program_name
from .._common.secret import Secret
from .._exec.limits import Limits, parse_size
from .._exec.spec import LIGHT, Spec
from .._network.access import Access

SECRET_VARIABLE = "RPC_CLIENT_SECRET"

_OURS = ("sandbox", "container")  # Their network is ours to close.
_IMAGES = ("container", "kubernetes")
_LAUNCHED = ("sandbox", *_IMAGES)
_MACHINES = (*_LAUNCHED, "remote")
_ALL = (*_MACHINES, *LIGHT)


class Setting(NamedTuple):
    """`kinds` are the backends that take it. `value` is what its value is called, or the choices
    for it. A flag has none. A `harmless` one opens nothing of the host, and so needs no trust.
    """

    kinds: tuple[str, ...]
    value: str | tuple[str, ...]
    help: str
    repeats: bool = False
    harmless: bool = False


# The command line is made from this, in this order.
SETTINGS = {
    "backend": Setting(
        _ALL, _ALL, "Where commands run. By default the sandbox, or what the options below imply."
    ),
    "image": Setting(_IMAGES, "IMAGE", "Use a container of this image, which has computerd."),
    "engine": Setting(
        ("container",), "PROGRAM", "docker or podman, if not the first with the image."
    ),
    "namespace": Setting(("kubernetes",), "NAME", "Use a pod of --image, in this namespace."),
    "remote": Setting(("remote",), "URL", f"Dial this daemon, with ${SECRET_VARIABLE}."),
    "listen": Setting(("remote",), "URL", "Wait at this address for a daemon to dial in."),
    "mount": Setting(
        _LAUNCHED,
        ("auto", "fuse", "shim"),
        "How commands are shown /workspace.  [default: auto]",
        harmless=True,
    ),
    "network": Setting(_OURS, "", "Let commands reach the whole network."),
    "allow": Setting(
        _MACHINES, "HOST", "Let commands reach this host, as in *.example.com.", repeats=True
    ),
    "allow_private": Setting(
        _MACHINES,
        "RANGE",
        "Let allowed hosts have private addresses in this range, as in 10.1.0.0/16.",
        repeats=True,
    ),
    "secret": Setting(
        _MACHINES,
        "NAME@HOST",
        "Let commands send this shell's $NAME to HOST, and never see it.",
        repeats=True,
    ),
    "keep_home": Setting(
        _MACHINES, "", "Store commands' home directory in the workspace.", harmless=True
    ),
    "ephemeral": Setting(
        _MACHINES,
        "PATH",
        "Never store what commands make here, as in target or ~/.cache.",
        repeats=True,
        harmless=True,
    ),
    "bind": Setting(
        ("sandbox",),
        "PATH[:TARGET][:rw]",
        "Show the sandbox a path of this machine, read-only unless :rw.",
        repeats=True,
    ),
    "memory": Setting(
        _LAUNCHED,
        "SIZE",
        "Limit commands' memory, as in 2g, or none.  [default: half]",
        harmless=True,
    ),
    "cpus": Setting(_LAUNCHED, "NUMBER", "Limit commands to this many processors.", harmless=True),
    "processes": Setting(
        _OURS, "NUMBER", "Limit commands' processes and threads, or none.", harmless=True
    ),
    "disk": Setting(
        ("sandbox",), "SIZE", "Limit what the sandbox keeps outside /workspace.", harmless=True
    ),
    "quota": Setting(_ALL, "SIZE", "Limit the size of the workspace's files.", harmless=True),
    "service": Setting(
        _MACHINES, "NAME=COMMAND", "Run this for as long as the machine is up.", repeats=True
    ),
    "env": Setting(
        _ALL,
        "NAME[=VALUE]",
        "Set a variable for commands, or pass on one of this shell's.",
        repeats=True,
    ),
}
KINDS = {kind: {name for name, each in SETTINGS.items() if kind in each.kinds} for kind in _ALL}


class Option(NamedTuple):
    """One use of an option. A flag has no value."""

    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{flag(self.name)}={self.value}" if self.setting.value else flag(self.name)

    @property
    def setting(self) -> Setting:
        return SETTINGS[self.name]

    @property
    def subject(self) -> tuple[str, str]:
        """Of two options with the same subject, the later replaces the earlier."""
        if self.name in ("env", "service"):
            return self.name, self.value.partition("=")[0]
        if self.name == "bind":
            return self.name, _bind(self.value)[1]
        return self.name, self.value if self.setting.repeats else ""

    def absence(self) -> str:
        """What it needs from this machine or shell, if that is not there."""
        if self.name == "bind" and not os.path.exists(source := _bind(self.value)[0]):
            return f"there is nothing at {source!r}"
        name = {
            "secret": self.value.partition("@")[0],
            "env": "" if "=" in self.value else self.value,
            "remote": SECRET_VARIABLE,
            "listen": SECRET_VARIABLE,
        }.get(self.name)
        return f"it needs ${name}, which is not set" if name and name not in os.environ else ""


class Options:
    def __init__(self, options: Iterable[Option] = ()) -> None:
        self._options = {each.subject: each for each in options}

    @classmethod
    def parse(cls, given: Iterable[Option]) -> "Options":
        """What a user has typed. Paths are made absolute, as others will read them elsewhere."""
        options = []
        for option in given:
            if option.name == "secret" and not re.fullmatch(r"[A-Za-z_]\w*@.+", option.value):
                # It is not quoted, as it may be the secret itself.
                raise ValueError(
                    "--secret takes a variable's name and a host, as in KEY@example.com"
                )
            if option.name == "service":
                if not option.value.partition("=")[2].strip():
                    raise ValueError("--service takes a name and a command, as in 'web=npm start'")
                check_program_name(option.subject[1])
            if absence := option.absence():
                raise ValueError(f"{option}: {absence}")
            options.append(Option(option.name, absolute(option)))
        parsed = cls(options)
        if parsed.has("network") and parsed.has("allow"):
            raise ValueError("--network allows every host, so give either that or --allow")
        return parsed

    def __iter__(self) -> Iterator[Option]:
        return iter(self._options.values())

    def __len__(self) -> int:
        return len(self._options)

    def has(self, name: str) -> bool:
        return bool(self.all(name))

    def all(self, name: str) -> list[str]:
        return [each.value for each in self if each.name == name]

    def get(self, name: str) -> str | None:
        return next(iter(self.all(name)), None)

    @property
    def kind(self) -> str:
        return self._named_kind() or "sandbox"

    @property
    def quota(self) -> int | None:
        given = self.get("quota")
        if given == "none":
            raise ValueError("a quota is a size such as '2g'; `computer config --unset` drops one")
        return parse_size(given, "quota", 1)

    def over(self, saved: "Options") -> "Options":
        """These, and whichever of the saved ones apply to the kind of backend that results."""
        kind = self._named_kind() or saved.kind
        if (kind, saved.kind) == ("container", "kubernetes") and not self.has("backend"):
            kind = "container" if self.has("engine") else "kubernetes"  # --image suits both.
        applying = set(KINDS[kind])
        if self.has("remote") or self.has("listen"):
            applying -= {"remote", "listen"}
        if self.has("network") or self.has("allow"):
            applying -= {"allow" if self.has("network") else "network"}
        if kind != saved.kind:
            applying -= {"backend"}
        return Options([*(each for each in saved if each.name in applying), *self])

    def spec(self) -> Spec:
        """Raises ValueError for options that do not go together. A backend checks the rest."""
        kind = self.kind
        if stray := [each for each in self if each.name not in KINDS[kind]]:
            raise ValueError(f"{flag(stray[0].name)} does not apply to the {kind} backend")
        if "image" in KINDS[kind] and not self.has("image"):
            raise ValueError(f"the {kind} backend needs --image")
        place = {each.name: each.value for each in self if each.name in _PLACE}
        if kind == "remote":
            if not place:
                raise ValueError("the remote backend needs --remote URL or --listen URL")
            place = {"url" if name == "remote" else name: value for name, value in place.items()}
            place["secret"] = os.environ[SECRET_VARIABLE]
        return Spec(
            kind,
            place,
            self.get("mount") or "auto",
            self.has("keep_home"),
            self.access(),
            tuple(map(_bind, self.all("bind"))),
            variables(self.all("env")),
            self._limits(),
            self.quota,
            ephemeral=ephemeral_paths(self.all("ephemeral")),
            services=self.services(),
        )

    def services(self) -> dict[str, str]:
        return {name: line for name, _, line in (e.partition("=") for e in self.all("service"))}

    def access(self) -> Access:
        hosts: dict[str, list[str]] = {}
        for each in self.all("secret"):
            name, _, host = each.partition("@")
            hosts.setdefault(name, []).append(host)
        secrets = {}
        for name, each_hosts in hosts.items():
            try:
                secrets[name] = Secret(os.environ[name], hosts=each_hosts)
            except ValueError as error:
                raise ValueError(f"--secret {name}: {error}") from None
        # The network of a pod or a remote machine is not ours to close, so it counts as open.
        is_open = self.has("network") or not (self.kind in _OURS or self.has("allow"))
        allowed = () if is_open else tuple(self.all("allow"))
        return Access(is_open, allowed, secrets, tuple(self.all("allow_private")))

    def _limits(self) -> Limits:
        usual = "auto" if "processes" in KINDS[self.kind] else "none"
        cpus, processes = self.get("cpus") or "none", self.get("processes") or usual
        try:
            share = None if cpus == "none" else float(cpus)
        except ValueError:
            raise ValueError(f"--cpus takes a number, or none, not {cpus!r}") from None
        if not re.fullmatch(r"auto|none|\d+", processes, re.ASCII):
            raise ValueError(f"--processes takes a whole number, or none, not {processes!r}")
        return Limits.parse(
            self.get("memory") or usual,
            share,
            "auto" if processes == "auto" else None if processes == "none" else int(processes),
            self.get("disk"),
        )

    def _named_kind(self) -> str | None:
        implied = {"remote": "remote", "listen": "remote", "namespace": "kubernetes"}
        implied |= {"image": "container", "engine": "container"}
        return self.get("backend") or next((v for k, v in implied.items() if self.has(k)), None)


_PLACE = ("image", "engine", "namespace", "remote", "listen")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def variables(given: Iterable[str]) -> dict[str, str]:
    """Each is NAME=VALUE, or the name of one of this process's."""
    pairs = (each.partition("=") for each in given)
    return {name: value if equals else os.environ[name] for name, equals, value in pairs}


def absolute(option: Option) -> str:
    """Its value, in a form that means the same from any folder."""
    if option.name == "bind":
        source, target, writable = _bind(option.value)
        return f"{source}:{target}:{'rw' if writable else 'ro'}"
    if option.name == "engine" and "/" in option.value:
        return os.path.abspath(option.value)
    return option.value


def as_json(options: Options) -> Mapping[str, object]:
    def value(option: Option) -> object:
        if option.setting.repeats:
            return options.all(option.name)
        return option.value if option.setting.value else True

    return {each.name: value(each) for each in options}


def _bind(text: str) -> tuple[str, str, bool]:
    if not (found := re.fullmatch(r"(.+?)(?::(/.*?))?(?::(ro|rw))?", text, re.DOTALL)):
        raise ValueError("--bind takes PATH[:/TARGET][:rw]")
    source = os.path.abspath(os.path.expanduser(found[1]))
    return source, os.path.abspath(found[2] or source), found[3] == "rw"

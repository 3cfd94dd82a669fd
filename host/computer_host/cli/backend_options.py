"""The options that choose where commands run."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import click

from .. import ComputerError, backends
from .._machine.channel import Options
from .common import warn

_SECRET_VARIABLE = "RPC_CLIENT_SECRET"

# Each backend's class, and the options that it takes besides --env and those of every daemon.
_BACKENDS = {
    "sandbox": (
        "SandboxBackend",
        {"mount", "network", "bind", "memory", "cpus", "processes", "disk"},
    ),
    "container": (
        "ContainerBackend",
        {"image", "engine", "mount", "network", "memory", "cpus", "processes"},
    ),
    "kubernetes": ("KubernetesBackend", {"image", "namespace", "mount", "memory", "cpus"}),
    "remote": ("RemoteBackend", {"remote", "listen"}),
    "shell": ("ShellBackend", set()),
    "javascript": ("JavaScriptBackend", set()),
}
_OF_EVERY_DAEMON = {"keep_home", "allow", "allow_private", "secret"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {
        "type": click.Choice(list(_BACKENDS)),
        "help": "Where commands run. By default the sandbox, or what the options below imply.",
    },
    "image": {"metavar": "IMAGE", "help": "Use a container of this image, which has computerd."},
    "engine": {"metavar": "PROGRAM", "help": "docker or podman, if not the first with the image."},
    "namespace": {"metavar": "NAME", "help": "Use a pod of --image, in this namespace."},
    "remote": {"metavar": "URL", "help": f"Dial this daemon, with ${_SECRET_VARIABLE}."},
    "listen": {"metavar": "URL", "help": "Wait at this address for a daemon to dial in."},
    "mount": {
        "type": click.Choice(["auto", "fuse", "shim"]),
        "help": "How commands are shown /workspace.  [default: auto]",
    },
    "network": {"is_flag": True, "help": "Let commands reach the whole network."},
    "allow": {
        "metavar": "HOST",
        "multiple": True,
        "help": "Let commands reach this host, as in *.example.com. May be repeated.",
    },
    "allow_private": {
        "metavar": "RANGE",
        "multiple": True,
        "help": "Let allowed hosts have private addresses in this range, as in 10.1.0.0/16.",
    },
    "secret": {
        "metavar": "NAME@HOST",
        "multiple": True,
        "help": "Let commands send this shell's $NAME to HOST, and never see it. May be repeated.",
    },
    "keep_home": {"is_flag": True, "help": "Store commands' home directory in the workspace."},
    "bind": {
        "metavar": "PATH[:TARGET][:rw]",
        "multiple": True,
        "help": "Show the sandbox a path of this machine, read-only unless :rw. May be repeated.",
    },
    "memory": {"metavar": "SIZE", "help": "Limit commands' memory, as in 2g."},
    "cpus": {"type": float, "help": "Limit commands to this many processors."},
    "processes": {"type": int, "help": "Limit commands to this many processes and threads."},
    "disk": {"metavar": "SIZE", "help": "Limit what the sandbox keeps outside /workspace."},
}


def _environment(context: click.Context, option: click.Option, given: list[str]) -> dict[str, str]:
    env = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here; give NAME=VALUE")
        env[name] = value if equals else os.environ[name]
    return env


_env_option = click.option(
    "-e",
    "--env",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_environment,
    help="Set a variable for commands, or pass on one of this shell's. May be repeated.",
)


class Choice:
    """A call's backend options. `options` spells each meaning one way, to compare two calls'."""

    def __init__(self, given: Options) -> None:
        self._given = given
        self.options = {"backend": _implied(given), **given} if given else {}
        if self.options.get("mount") == "auto":
            del self.options["mount"]
        if "bind" in self.options:
            with _as_usage_error():
                self.options["bind"] = [_spelled_out(each) for each in self.options["bind"]]

    def create(self) -> backends.Backend:
        """The backend, on the workspace's one machine if it can be. See `_machine/shared.py`."""
        from .._machine.shared import SharedBackend
        from ..backends.daemon import DaemonBackend

        with _as_usage_error():
            backend = _create(self._given)
        if not isinstance(backend, DaemonBackend):
            return backend
        name = click.get_current_context().command.name or ""
        return SharedBackend(backend, self.options, name=name, can_own=name != "exec", warn=warn)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, ComputerError) as error:
        raise click.UsageError(str(error)) from None


def backend_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand these options, and pass it the `backend` that they describe.

    One that has an `env` parameter is passed the variables itself, in place of its backend.
    One that has a `choice` parameter is passed that, and creates the backend if it needs one.
    """
    parameters = inspect.signature(command).parameters

    @functools.wraps(command)
    def choose(**options: Any) -> None:
        values = {name: options.pop(f"backend_{name}") for name in _OPTIONS}
        given = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value not in (None, ()) and value is not False
        }
        if "env" not in parameters and (env := options.pop("env")):
            given["env"] = [f"{name}={value}" for name, value in sorted(env.items())]
        if "choice" in parameters:
            command(choice=Choice(given), **options)
        else:
            command(backend=Choice(given).create(), **options)

    decorated: Callable[..., None] = choose
    for name, settings in reversed(_OPTIONS.items()):
        decorated = click.option(_flag(name), f"backend_{name}", **settings)(decorated)
    return _env_option(decorated)


def _implied(given: dict[str, Any]) -> str:
    if "remote" in given or "listen" in given:
        return "remote"
    if "namespace" in given:
        return "kubernetes"
    return "container" if "image" in given or "engine" in given else "sandbox"


def _create(options: Options) -> backends.Backend:
    given = dict(options)
    kind = given.pop("backend", None) or _implied(given)
    env = dict(each.split("=", 1) for each in given.pop("env", ()))
    class_name, accepted = _BACKENDS[kind]
    if stray := sorted(set(given) - accepted - (_OF_EVERY_DAEMON if accepted else set())):
        raise ValueError(f"{_flag(stray[0])} does not apply to the {kind} backend")
    if "image" in accepted and "image" not in given:
        raise ValueError(f"the {kind} backend needs --image")
    if "allow" in given:
        if "network" in given:
            raise ValueError("--network allows every host, so give either that or --allow")
        given["network"] = given.pop("allow")
    if "allow_private" in given:
        given["private_networks"] = given.pop("allow_private")
    if "secret" in given:
        given["secrets"] = _secrets(given.pop("secret"))
    if kind == "remote":
        if "remote" not in given and "listen" not in given:
            raise ValueError("the remote backend needs --remote URL or --listen URL")
        if not (secret := os.environ.get(_SECRET_VARIABLE)):
            raise ValueError(f"set ${_SECRET_VARIABLE} to the daemon's secret")
        given.update(url=given.pop("remote", None), secret=secret)
    for bind in given.pop("bind", ()):
        option, source, target = _parse_bind(bind)
        given.setdefault(option, {})[source] = target
    backend: backends.Backend = getattr(backends, class_name)(**given, env=env)
    return backend


def _secrets(given: list[str]) -> "dict[str, backends.Secret]":
    hosts: dict[str, list[str]] = {}
    for each in given:
        name, _, host = each.partition("@")
        if not host or not name.isidentifier():  # It is not quoted, as it may be the value.
            raise ValueError("--secret takes a variable's name and a host, as in TOKEN@example.com")
        if name not in os.environ:
            raise ValueError(f"--secret {name}@... takes its value from ${name}, which is not set")
        hosts.setdefault(name, []).append(host)
    return {name: backends.Secret(os.environ[name], hosts=each) for name, each in hosts.items()}


def as_flags(options: Options, *, hide_values: bool = False) -> list[str]:
    """The command line that gives these options. Variables' values may be secret."""
    flags = []
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            shown = each.partition("=")[0] if hide_values and name == "env" else each
            flags.append(_flag(name) if each is True else f"{_flag(name)}={shown}")
    return flags


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _spelled_out(bind: str) -> str:
    option, *paths = _parse_bind(bind)
    return ":".join([*map(os.path.abspath, paths), "ro" if option == "binds" else "rw"])


def _parse_bind(text: str) -> tuple[str, str, str]:
    found = re.fullmatch(r"(.+?)(?::(/.*?))?(?::(ro|rw))?", text, re.DOTALL)
    source = os.path.expanduser(found[1]) if found else ""
    if not found or not os.path.exists(source):
        raise ValueError(f"--bind takes PATH[:/TARGET][:rw], and there is nothing at {source!r}")
    return "writable_binds" if found[3] == "rw" else "binds", source, found[2] or source

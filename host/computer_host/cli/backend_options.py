"""The options that choose where commands run."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .._common.errors import ComputerError
from .._exec.machine.messages import Caller, Role
from .._settings.options import KINDS, SECRET_VARIABLE, Option, Options, flag, variables
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store.identity import peek
from .common import chosen, explained, warn, with_workspace

if TYPE_CHECKING:
    from .. import Workspace

T = TypeVar("T")

_ROLES: dict[str, Role] = {"mcp": "tools", "up": "up"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {
        "type": click.Choice(list(KINDS)),
        "help": "Where commands run. By default the sandbox, or what the options below imply.",
    },
    "image": {"metavar": "IMAGE", "help": "Use a container of this image, which has computerd."},
    "engine": {"metavar": "PROGRAM", "help": "docker or podman, if not the first with the image."},
    "namespace": {"metavar": "NAME", "help": "Use a pod of --image, in this namespace."},
    "remote": {"metavar": "URL", "help": f"Dial this daemon, with ${SECRET_VARIABLE}."},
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
    "memory": {
        "metavar": "SIZE",
        "help": "Limit commands' memory, as in 2g, or none.  [default: half]",
    },
    "cpus": {"metavar": "NUMBER", "help": "Limit commands to this many processors."},
    "processes": {"metavar": "NUMBER", "help": "Limit commands' processes and threads, or none."},
    "disk": {"metavar": "SIZE", "help": "Limit what the sandbox keeps outside /workspace."},
    "quota": {"metavar": "SIZE", "help": "Limit the size of the workspace's files."},
    "env": {
        "metavar": "NAME[=VALUE]",
        "multiple": True,
        "help": "Set a variable for commands, or pass on one of this shell's. May be repeated.",
    },
}


def machine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand these options, and pass it the `options` that were used."""

    @functools.wraps(command)
    def collect(**parameters: Any) -> None:
        given = []
        for name in _OPTIONS:
            value = parameters.pop(f"backend_{name}")
            if isinstance(value, tuple):
                given += [Option(name, each) for each in value]
            elif value not in (None, False):
                given.append(Option(name, "" if value is True else value))
        with as_usage_error():
            options = Options.parse(given)
        command(options=options, **parameters)

    decorated: Callable[..., None] = collect
    for name, settings in reversed(_OPTIONS.items()):
        spellings = ["-e", "--env"] if name == "env" else [flag(name)]
        decorated = click.option(*spellings, f"backend_{name}", **settings)(decorated)
    return decorated


def backend_options(command: Callable[..., None]) -> Callable[..., None]:
    """The same, passed as a `call` whose variables are its own, and not the machine's."""

    @functools.wraps(command)
    def split(options: Options, **parameters: Any) -> None:
        others = Options(each for each in options if each.name != "env")
        command(call=call_with(others, variables(options.all("env"))), **parameters)

    return machine_options(split)


def call_with(options: Options, env: dict[str, str]) -> Call:
    def tell(beyond: tuple[str, ...]) -> None:
        if name != "up":
            warn(f"joined a machine that has more than the saved settings: {' '.join(beyond)}")

    name = click.get_current_context().command.name or ""
    caller = Caller(name, os.getpid(), _ROLES.get(name, "person"))
    return Call(caller, options, env, tell)


def with_call(call: Call, work: Callable[["Workspace"], Awaitable[T]], **more: Any) -> T:
    """Run `work` on the chosen workspace, with the call's options laid over the saved settings."""
    from .._settings.backend import SavedBackend

    path = os.path.realpath(chosen().workspace)
    backend, found = SavedBackend(call), peek(path, chosen().branch)
    with as_usage_error():  # Before a file is created for it.
        backend.adopt(Saved.decode(path, found and found.settings))
    quota = call.options.quota
    return with_workspace(work, create=True, backends=[backend], max_bytes=quota, **more)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    except ComputerError as error:
        raise explained(error) from None

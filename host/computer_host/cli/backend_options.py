"""The options that choose where commands run."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .._common.ephemeral import ephemeral_path
from .._exec.machine.messages import Caller, Role
from .._settings.options import SETTINGS, Option, Options, flag, variables
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store.identity import peek
from .common import chosen, warn, with_workspace

if TYPE_CHECKING:
    from .. import Workspace

T = TypeVar("T")

_ROLES: dict[str, Role] = {"mcp": "tools", "up": "up"}


def machine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand these options, and pass it the `options` that were used."""

    @functools.wraps(command)
    def collect(**parameters: Any) -> None:
        given = []
        for name in SETTINGS:
            value = parameters.pop(f"backend_{name}")
            if isinstance(value, tuple):
                given += [Option(name, each) for each in value]
            elif value not in (None, False):
                given.append(Option(name, "" if value is True else value))
        with as_usage_error():
            options = Options.parse(map(as_meant, given))
        command(options=options, **parameters)

    decorated: Callable[..., None] = collect
    for name, setting in reversed(SETTINGS.items()):
        decorated = click.option(
            *(["-e", "--env"] if name == "env" else [flag(name)]),
            f"backend_{name}",
            type=click.Choice(setting.value) if isinstance(setting.value, tuple) else None,
            metavar=setting.value if isinstance(setting.value, str) else None,
            is_flag=not setting.value,
            multiple=setting.repeats,
            help=f"{setting.help} May be repeated." if setting.repeats else setting.help,
        )(decorated)
    return decorated


def as_meant(option: Option) -> Option:
    """An ephemeral path may start in a subfolder, or be what the shell made of `~` or `$PWD`."""
    if option.name != "ephemeral":
        return option
    path = option.value
    for local, there in (chosen().checkout, "/workspace"), (os.path.expanduser("~"), "~"):
        if local and f"{path}/".startswith(f"{local}/"):
            return Option(option.name, ephemeral_path(there + path.removeprefix(local)))
    return Option(option.name, ephemeral_path(path if path[:1] == "~" else chosen().path(path)))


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


def with_call(call: Call, work: Callable[["Workspace"], Awaitable[T]]) -> T:
    """Run `work` on the chosen workspace, with the call's options laid over the saved settings."""
    from .._settings.backend import SavedBackend
    from ..backends._from_spec import check

    path = os.path.realpath(chosen().workspace)
    found = peek(path, chosen().branch)
    with as_usage_error():  # Before a file is created for it.
        check(call.spec(Saved.decode(path, found and found.settings)))
    quota = call.options.quota
    return with_workspace(work, create=True, backends=[SavedBackend(call)], max_bytes=quota)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from None

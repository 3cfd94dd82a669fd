"""`computer config`: settings that are saved in the workspace file."""

import os
import shlex
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from .._common.errors import ComputerError
from .._exec.machine import messages as k
from .._exec.machine.connection import ask_once
from .._exec.machine.rendezvous import Address
from .._settings.options import SETTINGS, Option, Options, absolute, as_json, flag
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store import settings
from .._store.identity import peek
from .._store.transaction import Transaction
from .backend_options import as_meant, as_usage_error, machine_options
from .common import (
    chosen,
    explained,
    json_option,
    print_json,
    printable,
    program,
    warn,
    with_workspace,
)

if TYPE_CHECKING:
    from .. import Workspace

_LIVE = ("allow", "allow_private", "secret", "service")  # A running machine takes these at once.
_TRIED = ("bind", "keep_home", "mount", "cpus", "processes")


@click.command("config")
@click.option(
    "--unset",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="Drop a setting, one entry of it, or `all`. May be repeated.",
)
@click.option(
    "--trust", is_flag=True, help="Accept the settings and folders that someone else saved."
)
@json_option
@machine_options
def config_command(options: Options, unset: Sequence[str], trust: bool, as_json: bool) -> None:
    """Show the saved settings, or save these options and keep the rest.

    They hold for every branch, and for exec, shell, up, mcp, serve and programs. A secret is saved
    by its variable's name, and never its value.

    \b
    computer config --allow packages.example.com --memory 8g
    computer config --unset allow=packages.example.com
    """
    with as_usage_error():
        unset = list(map(_as_saved, unset))
        if options and not os.path.lexists(chosen().workspace):
            _check(options)

    async def configure(ws: "Workspace") -> None:
        for folder in await ws.fs.untrusted_folders(accept=trust):
            if trust:
                warn(f"pull and push may now use {folder}")
            else:
                warn(f"someone else has tied this workspace to {folder}; --trust accepts that")
        if not (options or unset or trust):
            return _show(await _read(ws), as_json)
        await _try_out(ws, options, unset)
        before, after = await save(ws, options, unset, trust)
        _show(after, as_json)
        old, new = set(before.options), set(after.options)
        for option in old - new:
            if not (unset or any(each.subject == option.subject for each in new)):
                warn(f"dropped {option}, which does not go with the new settings")
        for path in options.all("ephemeral"):
            if not path.startswith(("/workspace/", "~")) and not await ws.system():
                warn(f"{path} is outside /workspace, where without a system nothing is stored")
            elif path.startswith("/workspace/") and await ws.fs.exists(path):
                remove = f"`{program()} rm -r {shlex.quote(path)}`"
                warn(f"what is already at {path} stays stored until it is removed, as by {remove}")
        return await _tell_machines(ws, before, after, options)

    with_workspace(configure, create=bool(options))


async def save(
    ws: "Workspace", given: Options, unset: Sequence[str] = (), trust: bool = False
) -> tuple[Saved, Saved]:
    """Returns the settings as they were, and as they are."""
    path = str(ws.path)

    def change(db: Transaction) -> tuple[Saved, Saved]:
        text = settings.read(db)
        try:
            before = Saved.decode(path, text)
        except ComputerError:
            if "all" not in unset:
                raise
            before = Saved(path, Options())
        with as_usage_error():
            kept = Saved(path, _without(before.options, unset))
        # Our signature covers all that is saved, so it must not be put on a stranger's grants.
        may_sign = trust or before.is_trusted or not kept.grants()
        if given and not may_sign:
            before.require_trust()
        with as_usage_error():
            options = given.over(kept.options)
            _check(options)
        after = Saved(
            path, options, before.signatures if list(options) == list(before.options) else ()
        )
        after = after.signed() if may_sign else after
        settings.write(db, after.encode(), options.quota)
        return before, after

    return await ws._open_store().write(change)


async def _read(ws: "Workspace") -> Saved:
    return Saved.decode(str(ws.path), await ws._open_store().read(settings.read))


async def _try_out(ws: "Workspace", given: Options, unset: Sequence[str]) -> None:
    """Some options are wrong only on this machine or together, which only a sandbox can tell."""
    if not any(map(given.has, _TRIED)):
        return
    (saved := await _read(ws)).require_trust()
    with as_usage_error():
        options = _available(given.over(_without(saved.options, unset)))
        _check(options)
    if options.kind != "sandbox" or (list(options) == [Option("keep_home")]):
        return
    shape = Options(each for each in options if each.name in _TRIED)
    if (problem := await _why_no_start(shape)) and not await _why_no_start(Options()):
        raise click.UsageError(str(explained(problem).message))


async def _why_no_start(options: Options) -> ComputerError | None:
    import tempfile

    from .. import Workspace
    from .._settings.backend import SavedBackend

    backend = SavedBackend(Call(options=options))
    with tempfile.TemporaryDirectory() as folder:
        try:
            async with Workspace(f"{folder}/ws.db", backends=[backend]) as ws:
                await ws.ready()
        except ComputerError as error:
            return error
    return None


def _check(options: Options) -> None:
    """What was saved earlier may need a variable that this shell lacks. That is no fault here."""
    from ..backends._from_spec import check

    if not any(each.absence() for each in options if each.name in ("remote", "listen")):
        check(_available(options).spec())


def _available(options: Options) -> Options:
    return Options(each for each in options if not each.absence())


def _as_saved(unset: str) -> str:
    name, equals, value = unset.lstrip("-").partition("=")
    return f"{name}={as_meant(Option(name, value)).value}" if equals else unset


def _without(options: Options, unset: Sequence[str]) -> Options:
    dropped: set[Option] = set()
    for each in unset:
        spelling, equals, value = each.partition("=")
        if (name := spelling.lstrip("-").replace("-", "_")) not in (*SETTINGS, "all"):
            known = ", ".join(sorted(flag(name)[2:] for name in SETTINGS))
            raise ValueError(f"there is no setting {spelling!r}. They are: {known}")
        named = [option for option in options if name in (option.name, "all")]
        found = [option for option in named if not equals or _is_entry(option, value)]
        if equals and not found:
            saved = " ".join(map(str, named)) or "none"
            raise ValueError(f"{flag(name)}={value} is not saved. Of those, there is: {saved}")
        dropped.update(found)
    return Options(option for option in options if option not in dropped)


def _is_entry(option: Option, value: str) -> bool:
    """An entry may be named in full, or by its variable or its folder."""
    if option.name == "bind":
        paths = absolute(Option("bind", value)).split(":")[0], option.subject[1]
        return option.value.startswith(f"{paths[0]}:") or value == paths[1]
    return value in (option.value, option.subject[1]) or (
        option.name == "secret" and option.value.startswith(f"{value}@")
    )


def _show(saved: Saved, in_json: bool) -> None:
    if in_json:
        print_json({**as_json(saved.options), "trusted": saved.is_trusted})
        return
    for option in saved.options:
        click.echo(printable(f"{flag(option.name)} {option.value}".rstrip()))
    if not saved.options:
        click.echo("Nothing is saved.")
    for option in saved.options:
        if absence := option.absence():
            warn(f"{option} cannot be used from here: {absence}")
    if not saved.is_trusted:
        warn("you have not saved or trusted these. If they are safe, run `computer config --trust`")


async def _tell_machines(ws: "Workspace", before: Saved, after: Saved, given: Options) -> None:
    old, new = set(before.options), set(after.options)
    added = Options([*given, *(each for each in after.options if each not in old)])
    dropped = [str(each) for each in old - new]
    amend = partial(k.Amend, access=added.access(), dropped=dropped, services=added.services())
    later = sorted({flag(each.name) for each in old ^ new if each.name not in _LIVE})
    for branch in await ws.branches():
        if not (identity := peek(str(ws.path), branch.name)):
            continue
        whose = "the running machine" if branch.name == "main" else f"{branch.name}'s machine"
        restart = f"`{program(branch.name)} down` stops it, and the next has the new settings"
        for address in Address.of(str(ws.path), branch.name, identity.workspace_id).with_remotes():
            try:
                is_running = await ask_once(address, amend)
            except (ComputerError, ValueError) as error:
                warn(f"{whose} cannot take the change, as {error}. {restart}")
                continue
            if is_running and later:
                warn(f"{whose} needs a restart for {', '.join(later)}: {restart}")
            elif is_running and (old != new or any(map(given.has, _LIVE))):
                warn(f"{whose} has the new settings")

"""`computer up`, `status` and `down`: keep, describe and stop the branch's machine."""

import asyncio
import contextlib
import signal
import textwrap
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import click

from .._exec.machine import messages as k
from .._exec.machine.connection import ask_once
from .._exec.machine.rendezvous import Address
from .._settings.options import Options
from .backend_options import call_with, machine_options, with_call
from .common import failure, json_option, print_json, printable, program, with_workspace

if TYPE_CHECKING:
    from .. import Workspace

_LOOK_EVERY = 1.0


@click.command("up")
@click.option("--foreground", is_flag=True, help="Stay here until stopped, as for a service.")
@machine_options
def up_command(options: Options, foreground: bool) -> None:
    """Start the branch's machine, and keep it up until `computer down`.

    Without this, a machine ends with the last call that uses it. With it, servers, /tmp and the
    warm cache last from one call to the next.
    """

    async def up(ws: "Workspace") -> None:
        if not ws.backends[0].has_machine:
            raise failure(f"the {ws.backends[0].id} backend has no machine to keep up")
        before = await _describe(ws)
        await ws.ready()
        if before and before.is_up:
            click.echo("The machine is already up.")
        else:
            click.echo(f"The machine is up. `{program()} down` stops it.")
            if foreground:
                await _stay(ws)

    with_call(call_with(options, {}), up)


@click.command("status")
@json_option
def status_command(as_json: bool) -> None:
    """Say where the workspace is, who uses its machine and what that is running."""

    async def look(ws: "Workspace") -> tuple[str, k.Facts | None]:
        return str(ws.path), await _describe(ws)

    path, facts = with_workspace(look)
    if as_json:
        print_json({"workspace": path, "up": bool(facts), **(_as_json(facts) if facts else {})})
        return
    lines = [f"The workspace is {path}"]
    lines += _as_lines(facts) if facts else [f"No machine is up. `{program()} up` starts one."]
    for line in lines:
        click.echo(printable(line))


@click.command("down")
@click.option("--force", is_flag=True, help="Stop it even if some changes cannot be stored.")
def down_command(force: bool) -> None:
    """Store the machine's changes, and stop it with all that runs on it."""

    async def down(ws: "Workspace") -> list[str]:
        if not (facts := await _describe(ws)):
            return ["No machine is up."]
        await _ask(ws, lambda number: k.Stop(number, force))
        callers = [each for each in facts.callers if each.role != "up" and each.name != _EXEC]
        return [
            "The machine is down.",
            *(f"{c} starts another at its next command." for c in callers),
        ]

    for line in with_workspace(down):
        click.echo(printable(line))


_EXEC = "`computer exec`"


async def _ask(ws: "Workspace", question: Callable[[int], k.Question]) -> k.Answer | None:
    return await ask_once(Address(str(ws.path), ws.branch_name, ws.id), question)


async def _describe(ws: "Workspace") -> k.Facts | None:
    return answer.facts if (answer := await _ask(ws, k.Describe)) else None


async def _stay(ws: "Workspace") -> None:
    signalled = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    while not signalled.is_set():
        if not ((facts := await _describe(ws)) and facts.is_up):
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(signalled.wait(), _LOOK_EVERY)
    await _ask(ws, lambda number: k.Stop(number, False))


def _since(facts: k.Facts) -> datetime:
    return datetime.fromtimestamp(facts.since).astimezone()


def _as_json(facts: k.Facts) -> dict[str, object]:
    starter = facts.starter.name.removeprefix("`computer ").removesuffix("`")
    return {
        "owner": "up" if facts.is_up else starter,
        "pid": facts.pid,
        "since": _since(facts),
        "callers": [{"name": each.name.strip("`"), "pid": each.pid} for each in facts.callers],
        "options": facts.flags,
        "mount": facts.projection or None,
        "commands": facts.commands,
        "unstored": facts.holds_unstored,
    }


def _as_lines(facts: k.Facts) -> list[str]:
    until = "its last caller ends"
    if facts.is_up:
        until = f"`{program()} down`"
    elif facts.holds_unstored:
        until = "it has stored its changes, for which it has had no room"
    return [
        f"The machine is up, since {_since(facts):%Y-%m-%d %H:%M}, until {until}.",
        f"  keeper   process {facts.pid}",
        *(f"  caller   {each}" for each in facts.callers),
        f"  options  {' '.join(facts.flags) or 'none'}",
        f"  mount    {facts.projection or 'none yet: the next command starts the sandbox'}",
        *(f"  running  {textwrap.shorten(c, 100, placeholder='...')}" for c in facts.commands),
    ]

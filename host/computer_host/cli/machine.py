"""`computer up`, `status` and `down`: keep, describe and stop the branch's machine."""

import asyncio
import signal
import textwrap
from datetime import datetime
from typing import TYPE_CHECKING

import click

from .._common.tasks import running
from .._exec.machine import messages as k
from .._exec.machine.connection import Connection, ask_once
from .._exec.machine.rendezvous import Address
from .._settings.options import Options
from .backend_options import call_with, machine_options, with_call
from .common import answer, failure, json_option, printable, program, with_workspace

if TYPE_CHECKING:
    from .. import Workspace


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
        before = await _describe(_address(ws))
        await ws.ready()
        if before and before.is_up:
            click.echo("The machine is already up.")
        else:
            click.echo(f"The machine is up. `{program()} down` stops it.")
        if foreground:
            await _stay(_address(ws))

    with_call(call_with(options, {}), up)


@click.command("status")
@json_option
def status_command(as_json: bool) -> None:
    """Say where the workspace is, who uses its machine and what that is running."""

    async def look(ws: "Workspace") -> tuple[str, list[k.Facts | None]]:
        return str(ws.path), [await _describe(each) for each in _address(ws).with_remotes()]

    path, (facts, *others) = with_workspace(look)
    remotes = [each for each in others if each]
    lines = [f"The workspace is {path}"]
    lines += (
        _as_lines("The", facts) if facts else [f"No machine is up. `{program()} up` starts one."]
    )
    lines += [line for each in remotes for line in _as_lines("A remote", each)]
    own = {"workspace": path, "up": bool(facts), **(_as_json(facts) if facts else {})}
    answer(as_json, own | {"remote": [*map(_as_json, remotes)]}, lines)


@click.command("down")
@click.option("--force", is_flag=True, help="Stop it even if some changes cannot be stored.")
def down_command(force: bool) -> None:
    """Store the machine's changes, and stop it with all that runs on it."""

    async def down(ws: "Workspace") -> list[str]:
        lines = []
        for address in _address(ws).with_remotes():
            if facts := await _describe(address):
                await ask_once(address, lambda number: k.Stop(number, force))
                lasting = [
                    each for each in facts.callers if each.name not in ("up", "exec", "shell")
                ]
                lines.append(
                    "The remote machine is let go." if address.remote else "The machine is down."
                )
                lines += [f"{each} starts another at its next command." for each in lasting]
        return lines or ["No machine is up."]

    for line in with_workspace(down):
        click.echo(printable(line))


def _address(ws: "Workspace") -> Address:
    return Address.of(str(ws.path), ws.branch_name, ws.id)


async def _describe(address: Address) -> k.Facts | None:
    return reply.facts if (reply := await ask_once(address, k.Describe)) else None


async def _stay(address: Address) -> None:
    """A service manager restarts what fails, so only an orderly stop ends this with 0."""
    if not (sock := address.connect()):
        raise failure("the machine has gone")
    connection, signalled = await Connection(lambda _: None).greet(sock, address), asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    async with running(signalled.wait(), connection.closed.wait()) as endings:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    connection.close()
    if signalled.is_set():
        await ask_once(address, lambda number: k.Stop(number, False))
    elif not connection.was_stopped:
        raise failure("the machine's keeper has gone")


def _since(facts: k.Facts) -> datetime:
    return datetime.fromtimestamp(facts.since).astimezone()


def _as_json(facts: k.Facts) -> dict[str, object]:
    return {
        "owner": "up" if facts.is_up else facts.starter.name,
        "pid": facts.pid,
        "since": _since(facts),
        "callers": [{"name": each.name, "pid": each.pid} for each in facts.callers],
        "options": facts.flags,
        "mount": facts.projection or None,
        "commands": facts.commands,
        "unstored": facts.holds_unstored,
    }


def _as_lines(which: str, facts: k.Facts) -> list[str]:
    until = "its last caller ends"
    if facts.is_up:
        until = f"`{program()} down`"
    elif facts.holds_unstored:
        until = "it has stored its changes, for which it has had no room"
    return [
        f"{which} machine is up, since {_since(facts):%Y-%m-%d %H:%M}, until {until}.",
        f"  keeper   process {facts.pid}",
        *(f"  caller   {each}" for each in facts.callers),
        f"  options  {' '.join(facts.flags) or 'none'}",
        f"  mount    {facts.projection or 'none yet: the next command starts the sandbox'}",
        *(f"  running  {textwrap.shorten(c, 100, placeholder='...')}" for c in facts.commands),
    ]

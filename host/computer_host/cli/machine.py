"""`computer up`, `status` and `down`: keep, describe and stop the branch's machine."""

import asyncio
import signal
from datetime import datetime
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from .._common.tasks import running
from .._exec.machine import messages as k
from .._exec.machine.connection import Connection, ask_once
from .._exec.machine.rendezvous import Address
from .._exec.programs import Programs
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
    """Say where the workspace is, who uses its machine, what that runs, and on which ports."""

    async def look(
        ws: "Workspace",
    ) -> tuple[str, list[k.Facts | None], list[k.Program], list[k.Listener]]:
        machines = [await _describe(each) for each in _address(ws).with_remotes()]
        own = Programs(_address(ws))
        return str(ws.path), machines, await own.all(), await own.listening()

    path, (facts, *others), programs, ports = with_workspace(look)
    remotes = [each for each in others if each]
    lines = [f"The workspace is {path}"]
    lines += (
        _as_lines("The", facts, any(not (each.ending or each.is_service) for each in programs))
        if facts
        else [f"No machine is up. `{program()} up` starts one."]
    )
    lines += [*map(_program_line, programs), *map(_port_line, ports)]
    if any(each.ending for each in programs):
        lines.append(f"`{program()} attach NAME` shows the last screen of one that has ended.")
    lines += [line for each in remotes for line in _as_lines("A remote", each)]
    own = {"workspace": path, "up": bool(facts), **(_as_json(facts) if facts else {})}
    more = {"programs": [*map(_program_json, programs)], "ports": [*map(_port_json, ports)]}
    answer(as_json, own | more | {"remote": [*map(_as_json, remotes)]}, lines)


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
                    each
                    for each in facts.callers
                    if each.name not in ("up", "exec", "shell", "run")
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


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time).astimezone()


def _as_json(facts: k.Facts) -> dict[str, object]:
    return {
        "owner": "up" if facts.is_up else facts.starter.name,
        "pid": facts.pid,
        "since": _moment(facts.since),
        "callers": [{"name": each.name, "pid": each.pid} for each in facts.callers],
        "options": facts.flags,
        "mount": facts.projection or None,
        "commands": facts.commands,
        "unstored": facts.holds_unstored,
    }


def _program_json(each: k.Program) -> dict[str, object]:
    ending = each.ending
    return {
        "name": each.name,
        "command": each.summary,
        "service": each.is_service,
        "state": "running" if not ending else "lost" if ending.exit_code is None else "exited",
        "exit_code": ending.exit_code if ending else None,
        "since": _moment(each.since),
        "until": _moment(each.until) if each.until else None,
        "watchers": each.watchers,
        "ports": [{"port": port, "host_port": host_port} for host_port, port in each.ports],
    }


def _program_line(each: k.Program) -> str:
    state = f"since {_moment(each.since):%H:%M}"
    if each.ending and each.ending.exit_code is not None and each.until:
        state = f"exited with {each.ending.exit_code} at {_moment(each.until):%H:%M}"
    elif each.ending:
        state = "lost with its machine"
    elif each.watchers:
        state += f", {each.watchers} attached"
    kind = "ended" if each.ending else "service" if each.is_service else "program"
    return f"  {kind:8} {each.name} ({state}): {_short(each.summary)}"


def _port_json(each: k.Listener) -> dict[str, object]:
    return asdict(each) | {"program": each.program or None}


def _port_line(each: k.Listener) -> str:
    way = f"`{program()} forward {each.port}` opens it"
    if each.host_port:
        way = f"http://127.0.0.1:{each.host_port}"
    return f"  port     {each.port} ({each.program or each.process}): {way}"


def _short(command: str) -> str:
    line = " ".join(command.split())
    return line if len(line) <= 100 else f"{line[:97]}..."


def _as_lines(which: str, facts: k.Facts, has_programs: bool = False) -> list[str]:
    until = "its last program or caller ends" if has_programs else "its last caller ends"
    if facts.is_up:
        until = f"`{program()} down`"
    elif facts.holds_unstored:
        until = "it has stored its changes, for which it has had no room"
    return [
        f"{which} machine is up, since {_moment(facts.since):%Y-%m-%d %H:%M}, until {until}.",
        f"  keeper   process {facts.pid}",
        *(f"  caller   {each}" for each in facts.callers),
        f"  options  {' '.join(facts.flags) or 'none'}",
        f"  mount    {facts.projection or 'none yet: the next command starts the sandbox'}",
        *(f"  running  {_short(each)}" for each in facts.commands),
    ]

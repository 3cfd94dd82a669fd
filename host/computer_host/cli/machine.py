"""`computer up`, `status` and `down`: one machine that the workspace's other calls join."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import textwrap
from datetime import datetime

import click

from .. import Workspace
from .._machine.channel import UP, Machine
from .._machine.guest import Guest, find_machine
from .._machine.rendezvous import Rendezvous
from .._machine.shared import SharedBackend
from ..backends import Backend
from .backend_options import as_flags, backend_options
from .common import failure, json_option, print_json, printable, program, with_workspace

# The arguments come on standard input, since any user can read a command line.
_DETACHED = "import json, sys; from computer_host.cli import main; main(json.load(sys.stdin))"
_LOOK_EVERY = 2.0


@click.command("up")
@click.option("--foreground", is_flag=True, help="Stay here until stopped, as for a service.")
@backend_options
def up_command(backend: Backend, foreground: bool) -> None:
    """Start a machine that stays up until `computer down`.

    `exec`, `shell`, `mcp` and `serve` then run their commands on it, and share its servers, locks,
    /tmp and warm cache, unless they are given other backend options.
    """
    if not isinstance(backend, SharedBackend):
        raise failure(f"the {backend.id} backend has no machine to keep up")

    async def up(ws: Workspace) -> None:
        if machine := await find_machine(_place(ws)):
            _report_existing(machine, backend)
        else:
            await (_own(ws, backend) if foreground else _detach(ws, backend))

    with_workspace(up, create=True, backends=[backend])


@click.command("status")
@json_option
def status_command(as_json: bool) -> None:
    """Say whether a machine is up, who owns it and what it is running."""

    async def look(ws: Workspace) -> tuple[Machine | None, list[str]]:
        return await find_machine(_place(ws)), _place(ws).sandboxes()

    machine, sandboxes = with_workspace(look)
    others = [each for each in sandboxes if not machine or each != machine.name]
    facts = _facts(machine) if machine else {}
    if as_json:
        print_json({"up": bool(machine), **facts, "other_sandboxes": others})
        return
    if not machine:
        lines = ["No machine is up. `computer up` starts one."]
    else:
        lines = [
            f"The machine is up, since {facts['since']:%Y-%m-%d %H:%M}.",
            f"  owner    {machine.name}",
            f"  options  {' '.join(as_flags(machine.options, hide_values=True)) or 'none'}",
            f"  mount    {machine.projection or 'none yet: the next command starts the sandbox'}",
            *(
                f"  running  {textwrap.shorten(each, 100, placeholder='...')}"
                for each in machine.commands
            ),
        ]
    for line in (*lines, *(f"{each} has a sandbox of its own." for each in others)):
        click.echo(printable(line))


@click.command("down")
@click.option("--force", is_flag=True, help="Stop it even if some changes cannot be stored.")
def down_command(force: bool) -> None:
    """Store the machine's changes, and stop it with all that runs on it."""

    async def down(ws: Workspace) -> str:
        if not (machine := await find_machine(_place(ws))):
            return "No machine is up."
        await Guest(_place(ws), machine, dependant=False).stop_machine(force)
        if machine.owner == UP:
            return "The machine is down."
        return f"The sandbox is stopped. {machine.name} starts another at its next command."

    click.echo(with_workspace(down))


def _place(ws: Workspace) -> Rendezvous:
    return Rendezvous(str(ws.path), ws.id)


def _facts(machine: Machine) -> dict[str, object]:
    return {
        "owner": machine.owner,
        "pid": machine.pid,
        "since": datetime.fromtimestamp(machine.since).astimezone(),
        "options": as_flags(machine.options, hide_values=True),
        "mount": machine.projection or None,
        "commands": machine.commands,
    }


def _report_existing(machine: Machine, backend: SharedBackend) -> None:
    if machine.owner != UP:
        raise failure(f"{machine.name} owns this workspace's machine: stop that first")
    if not machine.admits(backend.options):
        raise failure(f"a machine is up with other options: run `{program()} down` first")
    click.echo("The machine is already up.")


async def _own(ws: Workspace, backend: SharedBackend) -> None:
    await backend.runner.choose()
    if not (owner := backend.runner.owner):  # Another call was quicker.
        if not (machine := await find_machine(_place(ws))):
            raise failure("could not become the machine's owner")
        _report_existing(machine, backend)
        return
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, owner.dismissed.set)
    opened = ws.path.stat()
    await ws.ready()
    click.echo(f"The machine is up. `{program()} down` stops it.")
    # Once the file has been moved or removed, no call could find this machine to stop it.
    while not owner.dismissed.is_set() and os.path.exists(ws.path):
        if not os.path.samestat(opened, ws.path.stat()):
            break
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(owner.dismissed.wait(), _LOOK_EVERY)


async def _detach(ws: Workspace, backend: SharedBackend) -> None:
    """Run `computer up --foreground` in a session of its own, and pass on how its start went."""
    import subprocess

    arguments = ["-w", str(ws.path), "-b", ws.branch_name, "up", "--foreground"]
    arguments += as_flags(backend.options)
    with _place(ws).file("log").open("a+", errors="replace") as log:
        earlier = log.tell()
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _DETACHED],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        assert child.stdin and child.stdout
        with child.stdin, child.stdout:
            json.dump(arguments, child.stdin)
            child.stdin.close()
            news = await asyncio.to_thread(child.stdout.readline)
        log.seek(earlier)
        click.echo(log.read(), err=True, nl=False)
    if not news:
        raise click.exceptions.Exit(child.wait() or 1)
    click.echo(news, nl=False)

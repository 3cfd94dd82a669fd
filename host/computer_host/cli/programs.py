"""`computer run`, `attach`, `stop` and `forward`: programs that outlive their terminal."""

import dataclasses
import errno
import os
import shlex
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

import click
from msgspec.structs import replace

from .. import _agents
from .._common.options import check_program_name
from .._exec.backend import Request
from .._exec.commands import Commands
from .._exec.machine import messages as k
from .._exec.machine.rendezvous import Address
from .._exec.output import OutputLog
from .._exec.programs import Programs
from .._exec.request import make_request
from .._exec.spec import LIGHT
from .._settings.terms import Call
from .._store.identity import peek
from . import ports as port_options
from . import terminal
from .attaching import attend, conclude, say_how_to_return
from .backend_options import as_usage_error, backend_options
from .common import chosen, failure, printable, program, run_to_end, warn, with_workspace
from .run import Pipes, user_option, with_commands

T = TypeVar("T")

_NOT_FOUND, _NOT_RUNNABLE = 127, 126


class Launch(NamedTuple):
    """What `run` is about to start. `title` is what the log and `status` call it, if not `argv`."""

    argv: tuple[str, ...]
    call: Call
    plan: k.Plan
    title: str = ""


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="PROGRAM...", nargs=-1, required=True)
@click.option("-d", "--detach", is_flag=True, help="Start it, print its name, and return.")
@click.option("--name", metavar="NAME", help="What to call it. By default, the program's name.")
@port_options.option
@click.option("-C", "--cwd", metavar="PATH", help="Start in this directory of the workspace.")
@user_option
@backend_options
def run_command(
    command: tuple[str, ...],
    detach: bool,
    name: str | None,
    ports: tuple[tuple[int, int], ...],
    cwd: str | None,
    user: str | None,
    call: Call,
) -> None:
    """Run a program on a terminal that outlives yours. The machine stays while it runs.

    Ctrl-\\ leaves it running, and so does closing the terminal. `computer attach` comes back to it.
    In a pipeline it is a plain filter. One argument with spaces in it is a bash command line.

    `claude` and `codex` are the agents that you have installed, set up to work here: each tool call
    is a step that you can undo, and your API key is lent as a secret.

    \b
    computer run claude
    computer run -p 5173 -- npm run dev
    computer run -d --name tests -- pytest
    """
    if name is not None:
        with as_usage_error():
            check_program_name(name)
    port_options.require_free(ports)
    launch = _adjusted(Launch(command, call, k.Plan(name or "", ports)), user or "")
    request = _request(launch, chosen().path(cwd or "") or None, user, detach)

    async def run(commands: Commands) -> k.Program | int:
        if (kind := next(iter(commands.runners))) in LIGHT:
            raise failure(f"the {kind} backend has no machine to keep it: use `computer exec`")
        programs = commands.programs()
        if detach:
            click.echo((started := await programs.start(request, launch.plan)).name)
            _say_ports(started)
            say_how_to_return(started)
            return 0
        if request.terminal:
            return await _on_terminal(programs, request, launch.plan)
        return await _as_filter(programs, request, launch.plan)

    try:
        result = with_commands(launch.call, run)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        failure(f"{error.filename}: {error.strerror}").show()
        result = _NOT_FOUND if "not found" in str(error.strerror) else _NOT_RUNNABLE
    raise click.exceptions.Exit(result if isinstance(result, int) else conclude(result))


@click.command("attach")
@click.argument("name", required=False)
def attach_command(name: str | None) -> None:
    """Come back to a program, with its screen. Ctrl-\\ leaves it again.

    Of one that has ended, this shows the last screen and exits with its exit code.
    """

    async def attach(programs: Programs) -> k.Program | int:
        shown, size = terminal.Terminal(), terminal.size() if terminal.is_interactive() else None
        which = _only(await programs.all()) if name is None else name
        watch = await programs.watch(which, OutputLog(0, shown.show), size)
        had_ended = watch.program.ending
        if isinstance(result := await attend(watch, shown), int):
            say_how_to_return(watch.program)
        elif had_ended and had_ended.exit_code is not None:
            warn(f"{which} has exited with {had_ended.exit_code}")
        return result

    result = with_programs(attach)
    raise click.exceptions.Exit(result if isinstance(result, int) else conclude(result))


@click.command("stop")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def stop_command(names: tuple[str, ...]) -> None:
    """Stop a program, with all that it started: SIGTERM, and SIGKILL after 10 seconds."""

    running = {each.id for each in with_programs(Programs.all) if not each.ending}
    for name in dict.fromkeys(names):
        code = conclude(stopped := with_programs(partial(Programs.stop, name=name)))
        if stopped.id not in running:
            click.echo(printable(f"{name} had ended already, with {code}."))
        elif code == 128 + signal.SIGKILL:
            click.echo(printable(f"{name} did not stop when asked, and was killed."))
        else:
            click.echo(printable(f"{name} has stopped."))


@click.command("forward")
@click.argument(
    "ports",
    metavar=f"{port_options.METAVAR}...",
    nargs=-1,
    required=True,
    callback=port_options.parse,
)
def forward_command(ports: tuple[tuple[int, int], ...]) -> None:
    """Open a port of the running machine on this one's loopback, until Ctrl-C.

    A HOST_PORT of 0 takes any that is free.
    """

    def tell(host_port: int, port: int) -> None:
        click.echo(port_options.described(host_port, port).capitalize())

    if not with_programs(lambda programs: programs.forward(ports, tell)):
        raise failure(f"no machine is up: `{program()} run -p PORT` starts a server with its port")
    warn("the machine has stopped")


def with_programs(work: Callable[[Programs], Awaitable[T]]) -> T:
    path, branch = os.path.realpath(chosen().workspace), chosen().branch
    if not (found := peek(path, branch)):  # Opening it says why, or else upgrades it.
        return with_workspace(lambda ws: work(ws._open_commands().programs()))

    async def run() -> T:
        return await work(Programs(Address.of(path, branch, found.workspace_id)))

    return run_to_end(run())


def _adjusted(launch: Launch, user: str) -> Launch:
    if launch.argv[0] in _agents.NAMES:
        from . import agents

        call, plan = agents.set_up(launch.argv, launch.call, launch.plan, user)
        return launch._replace(call=call, plan=plan)
    if len(launch.argv) == 1 and shlex.quote(line := launch.argv[0]) != line:
        word = next((each for each in line.split() if "=" not in each), "")
        plan = replace(launch.plan, stem=word)
        return launch._replace(argv=("bash", "-c", line), plan=plan, title=line)
    return launch


def _request(launch: Launch, cwd: str | None, user: str | None, detach: bool) -> Request:
    has_terminal = detach or terminal.is_interactive()
    variables = terminal.variables() if terminal.is_interactive() else {}
    request = make_request(
        launch.argv,
        cwd=cwd,
        env={name: value for name, value in variables.items() if name not in launch.call.env},
        terminal=terminal.size() if has_terminal else None,
        background=detach,
        user=user,
    )
    return dataclasses.replace(request, summary=launch.title or request.summary)


async def _on_terminal(programs: Programs, request: Request, plan: k.Plan) -> k.Program | int:
    shown = terminal.Terminal()
    watch = await programs.run(request, plan, OutputLog(0, shown.show))
    _say_ports(watch.program)
    if isinstance(result := await attend(watch, shown), int):
        say_how_to_return(watch.program)
    return result


async def _as_filter(programs: Programs, request: Request, plan: k.Plan) -> k.Program:
    pipes = Pipes(no_stdin=False, forwarded=(signal.SIGINT, signal.SIGTERM))  # It outlives SIGHUP.
    watch = await programs.run(request, plan, OutputLog(0, pipes.show))
    _say_ports(watch.program)
    try:
        return await pipes.follow(watch)
    finally:
        await watch.detach()


def _say_ports(started: k.Program) -> None:
    for pair in started.ports:
        warn(port_options.described(*pair))


def _only(programs: list[k.Program]) -> str:
    """A service is meant only if there is nothing else."""
    started = [each for each in programs if not each.is_service] or programs
    names = list(dict.fromkeys(each.name for each in started))
    if not names:
        raise failure(f"no program is running: `{program()} run -- PROGRAM` starts one")
    if len(names) > 1:
        raise failure(f"say which program: {', '.join(names)}")
    return names[0]

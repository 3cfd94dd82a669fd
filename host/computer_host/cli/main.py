"""The command group. Each subcommand's module is imported only when it is needed."""

import signal
from importlib import import_module

import click

from .. import ComputerError

# For each job, its subcommands: the module that defines `<name>_command`, and a line of help.
# Those lines are here so that `--help` imports none of the modules.
_JOBS = {
    "Work on a project": {
        "init": ("init", "Copy this checkout or folder into a new workspace."),
        "run": ("programs", "Run an agent or a program, on a terminal that outlives yours."),
        "pull": ("pull", "Bring the workspace's commits and changes into your folder."),
        "push": ("pull", "Send it yours."),
    },
    "Review and undo": {
        "log": ("history", "List the steps."),
        "diff": ("history", "Show what changed."),
        "undo": ("history", "Reverse one step, and keep all later work."),
        "snapshot": ("history", "Name the present state."),
        "restore": ("history", "Put the workspace or one path back as it was."),
        "serve": ("serve", "Do all that in a browser."),
    },
    "Try attempts side by side": {
        "branch": ("branches", "Create, list or delete branches."),
        "merge": ("branches", "Bring another branch's changes into this one."),
        "conflicts": ("conflicts", "Show and resolve what lost a merge."),
    },
    "Run commands": {
        "exec": ("run", "Run one command."),
        "shell": ("shell", "Open a shell."),
        "attach": ("programs", "Come back to a program, with its screen."),
        "stop": ("programs", "Stop a program."),
        "forward": ("programs", "Open a port of the sandbox on this machine."),
        "mcp": ("mcp", "Serve tools to an MCP client."),
    },
    "Read and copy files": {
        "ls": ("files", "List a directory."),
        "cat": ("files", "Print files."),
        "rm": ("files", "Remove files."),
        "put": ("transfer", "Copy a file or tree in."),
        "get": ("transfer", "Copy a file or tree out."),
        "share": ("share", "Print a link to a copy of a file."),
    },
    "Set the machine up": {
        "config": ("config", "Show or save settings: hosts, secrets, limits and services."),
        "system": ("system", "Install a whole Linux system, from any image."),
        "up": ("machine", "Start the machine, and keep it up."),
        "status": ("machine", "Show its callers, programs and ports."),
        "down": ("machine", "Store its changes, and stop it."),
        "image": ("image", "Add computerd to a container image."),
        "doctor": ("health", "Try what works here, and say how to fix the rest."),
    },
    "Look after the workspace file": {
        "fork": ("history", "Copy it, even while it is in use."),
        "check": ("health", "Check it for damage."),
        "gc": ("history", "Drop old history, and return its space to the disk."),
    },
}
_MODULES = {name: module for job in _JOBS.values() for name, (module, _) in job.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f".{_MODULES[cmd_name]}", __package__)
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, job in _JOBS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in job.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in ("exec", "shell", "run", "up") and not ctx.resilient_parsing:
            from .._exec.machine import spawning

            spawning.prepare_if_alone()
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        """This is where every expected error becomes a message, and exit code 1."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print "Aborted!" and exit as for an error.
            raise click.exceptions.Exit(128 + signal.SIGINT) from None
        except BrokenPipeError:
            raise  # click exits quietly.
        except (ComputerError, OSError, ValueError) as error:
            from .common import explained

            raise explained(error) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-w",
    "--workspace",
    metavar="FILE",
    envvar="COMPUTER_WORKSPACE",
    show_envvar=True,
    help="The workspace file. By default ./workspace.db, or else the nearest that `init` made.",
)
@click.option(
    "-b",
    "--branch",
    metavar="NAME",
    envvar="COMPUTER_BRANCH",
    default="main",
    show_default=True,
    show_envvar=True,
    help="The branch to work on.",
)
@click.version_option(package_name="computerd")
def main(workspace: str | None, branch: str) -> None:
    """A computer for AI agents: a sandbox in which every step can be undone.

    \b
    computer init        copy this checkout into a workspace
    computer run claude  let an agent work on it
    computer pull        bring its work home
    """

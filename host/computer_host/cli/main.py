"""The command group. Each subcommand's module is imported only when it is needed."""

import signal
from importlib import import_module

import click

from .. import ComputerError

# Subcommand -> the module that defines it, as `<name>_command`.
_MODULES = {
    "init": "init",
    "config": "config",
    "system": "system",
    "exec": "run",
    "shell": "shell",
    "run": "programs",
    "attach": "programs",
    "stop": "programs",
    "forward": "programs",
    "up": "machine",
    "status": "machine",
    "down": "machine",
    "ls": "files",
    "cat": "files",
    "put": "transfer",
    "get": "transfer",
    "pull": "pull",
    "push": "pull",
    "rm": "files",
    "log": "history",
    "diff": "history",
    "undo": "history",
    "snapshot": "history",
    "restore": "history",
    "fork": "history",
    "branch": "branches",
    "merge": "branches",
    "conflicts": "conflicts",
    "share": "share",
    "check": "health",
    "gc": "history",
    "doctor": "health",
    "image": "image",
    "mcp": "mcp",
    "serve": "serve",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f".{_MODULES[cmd_name]}", __package__)
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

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
    """Work with a workspace: files in one SQLite file, and Linux commands that run on them.

    \b
    computer put ./project            copy a tree in
    computer exec -- make -C project  run a command in a sandbox
    computer get project/out ./out    copy its results out
    """

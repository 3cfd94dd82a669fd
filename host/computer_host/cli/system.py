"""`computer system`: shows the system that commands run in, and installs, builds or removes one."""

import contextlib
import os
from collections.abc import Callable, Iterator

import click
import msgspec

from .. import Installed, Output, System, SystemProgress, Workspace
from .._settings.backend import SavedBackend
from .common import (
    human_size,
    json_option,
    print_json,
    printable,
    program,
    warn,
    with_workspace,
)
from .progress import bar


@click.command("system")
@click.argument("source", required=False)
@click.option("--dockerfile", metavar="FILE", help="Build the system from this.")
@click.option("--context", metavar="DIR", help="What COPY reads. By default, the file's folder.")
@click.option("--build-arg", "args", metavar="NAME[=VALUE]", multiple=True, help="Set an ARG.")
@click.option("--target", metavar="STAGE", help="Build this stage, and not the last.")
@click.option("--no-cache", is_flag=True, help="Run even the instructions that are unchanged.")
@click.option("--remove", is_flag=True, help="Go back to having no system.")
@click.option("--force", is_flag=True, help="Even replace files that a command is writing.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@json_option
def system_command(
    source: str | None,
    dockerfile: str | None,
    context: str | None,
    args: tuple[str, ...],
    target: str | None,
    no_cache: bool,
    remove: bool,
    force: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """Show the system that commands run in, or install one. /workspace and the home stay.

    SOURCE is an image in a registry, such as debian:12, or else an OCI layout, an archive from
    `docker save`, or a tar of a root.
    """
    if (jobs := [source is not None, dockerfile is not None, remove].count(True)) > 1:
        raise click.UsageError("Give only one of SOURCE, --dockerfile and --remove.")
    if dockerfile is None and (context or args or target or no_cache):
        raise click.UsageError("--context, --build-arg, --target and --no-cache need --dockerfile.")

    async def build(ws: Workspace, dockerfile: str) -> None:
        had = await _has_system(ws)
        with _progress(quiet) as progress:
            done = await ws.build_system(
                dockerfile,
                context=context,
                args=_values_of(args),
                target=target,
                cache=not no_cache,
                force=force,
                progress=progress,
                on_output=None if quiet else _pass_on,
            )
        _tell(done, "Built", had, not as_json)

    async def work(ws: Workspace) -> None:
        if remove:
            removed = await ws.remove_system(force=force)
            if not as_json:
                click.echo("Removed the system" if removed else "There is no system to remove")
        elif source is not None:
            await install(ws, source, force=force, quiet=quiet, says=not as_json)
        elif dockerfile is not None:
            await build(ws, dockerfile)
        elif not as_json:
            _show(await ws.system())
        if as_json:
            print_json(msgspec.to_builtins(await ws.system()))

    backends = [] if dockerfile is None else [SavedBackend()]
    with_workspace(work, create=bool(jobs) and not remove, backends=backends)


async def install(
    ws: Workspace, source: str, *, force: bool = False, quiet: bool = False, says: bool = True
) -> None:
    had = await _has_system(ws)
    with _progress(quiet) as progress:
        done = await ws.install_system(source, force=force, progress=progress)
    _tell(done, "Installed", had, says)
    if had and says and done.changed:
        click.echo(f"To take this back: {program()} undo {done.revision}")


async def _has_system(ws: Workspace) -> bool:
    return await ws.root.exists("/.computerd")  # Its description may be damaged.


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[SystemProgress], None]]:
    with bar(quiet) as draw:

        def show(now: SystemProgress) -> None:
            if now.kind in ("run", "reuse") and not quiet:
                start, end = "\r\x1b[K" if draw else "", " (reused)" if now.kind == "reuse" else ""
                click.echo(f"{start}{printable(now.subject)}{end}", err=True)
            elif draw:
                sizes = f"{human_size(now.bytes)} of {human_size(now.total_bytes)}"
                draw(now.bytes / max(1, now.total_bytes), f"{now.kind}ing, {sizes}")

        yield show


def _values_of(args: tuple[str, ...]) -> dict[str, str]:
    """A name alone has the value of that variable here, as for `docker build`."""
    pairs = [each.partition("=") for each in args]
    return {
        name: value if equals else os.environ[name]
        for name, equals, value in pairs
        if equals or name in os.environ
    }


def _pass_on(output: Output) -> None:
    click.echo(output.data, nl=False, err=True)


def _tell(done: Installed, verb: str, had: bool, says: bool) -> None:
    for each in done.skipped:
        warn(f"left out {each.path}: {each.reason}")
    if not says:
        return
    if not done.changed:
        click.echo(printable(f"The system is already {done.system.source}"))
        return
    downloaded = (
        f" ({human_size(done.downloaded_bytes)} downloaded)" if done.downloaded_bytes else ""
    )
    click.echo(printable(f"{verb} {done.system.source}{downloaded}"))
    if had:
        click.echo("It replaced the old system, with all that was installed there.")


def _show(system: System | None) -> None:
    if system is None:
        click.echo(f"There is no system. To install one: {program()} system debian:12")
        return
    rows = [("Source", system.source), ("Digest", system.digest), ("User", system.user or "root")]
    for label, value in rows + [("Env", f"{name}={text}") for name, text in system.env.items()]:
        click.echo(printable(f"{label:<7} {value}"))

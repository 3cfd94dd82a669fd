"""`computer check` and `doctor`."""

import asyncio
import os
import platform
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from typing import Any, Literal

import click

from .. import BackendError, ComputerError, Workspace, backends
from .._exec.limits import default_memory, default_processes
from .._store.connections import SQLITE_VERSION
from ..backends._container.engine import find_engine
from ..backends._sandbox import failures
from .common import answer, counted, human_size, json_option, print_json, printable, with_workspace

_TRIAL_LIMIT = 60.0


@click.command("check")
@json_option
def check_command(as_json: bool) -> None:
    """Check the workspace file for damage. Exits with 1 if there is any."""
    problems = with_workspace(Workspace.check)
    summary = counted(len(problems), "problem") if problems else "The workspace is sound."
    answer(as_json, problems, [*problems, summary])
    raise click.exceptions.Exit(1 if problems else 0)


@dataclass(frozen=True)
class _Finding:
    """`needed` says that the default set-up cannot do without it."""

    name: str
    works: bool
    needed: bool
    detail: str
    remedy: str = ""


@click.command("doctor")
@json_option
def doctor_command(as_json: bool) -> None:
    """Try what works on this machine, and say how to fix the rest.

    It uses a temporary workspace. Exits with 1 if files or commands do not work.
    """
    findings = asyncio.run(_examine())
    if as_json:
        print_json(findings)
    else:
        for each in findings:
            mark, colour = ("ok", "green") if each.works else ("no", "yellow")
            if each.needed and not each.works:
                mark, colour = "FAIL", "red"
            fix, *script = each.remedy.splitlines() or [""]
            lines = [*each.detail.splitlines(), *([f"Fix: {fix}"] if fix else [])]
            text = ("\n" + " " * 17).join(map(printable, lines))
            click.echo(f"{click.style(f'{mark:<5}', fg=colour)}{each.name:<12}{text}")
            if script:  # Not indented, so that it can be pasted into a shell.
                click.echo("\n".join(["", *map(printable, script), ""]))
    raise click.exceptions.Exit(1 if any(f.needed and not f.works for f in findings) else 0)


async def _examine() -> list[_Finding]:
    with tempfile.TemporaryDirectory(prefix="computer-doctor-") as folder:
        path = os.path.join(folder, "doctor.db")
        files = await _try_files(path)
        sandbox = await _try_sandbox(path)
        limits = await _try_limits(path) if sandbox.works else []
        system = [await _try_system(folder)] if sandbox.works else []
        fuse = await _try_fuse(path, sandbox.works)
        return [files, sandbox, fuse, *limits, *system, await _try_engine()]


async def _try_files(path: str) -> _Finding:
    try:
        async with Workspace(path, backends=[]) as ws:
            await ws.fs.write_text("in", "from the host")
            problem = "; ".join(await ws.check())
    except (ComputerError, OSError) as error:
        problem = str(error)
    if problem:
        return _Finding("files", False, True, problem, "set TMPDIR to a local disk that has room")
    versions = f"Python {platform.python_version()}, SQLite {SQLITE_VERSION}"
    return _Finding("files", True, True, versions)


async def _try_sandbox(path: str) -> _Finding:
    if not (problem := await _run_trial(path, "shim")):
        return _Finding("sandbox", True, True, "ran a command in bubblewrap, on the shim")
    detail, _, remedy = problem.partition("\nFix: ")
    return _Finding("sandbox", False, sys.platform == "linux", detail, remedy)


async def _try_fuse(path: str, has_sandbox: bool) -> _Finding:
    if not has_sandbox:
        return _Finding("fuse", False, False, "not tried, as it needs the sandbox")
    if not (problem := await _run_trial(path, "fuse")):
        return _Finding("fuse", True, False, "ran a command on a kernel FUSE mount")
    cause, remedy = failures.without_fuse()
    problem = problem if remedy == failures.MAY_NOT_MOUNT else cause
    return _Finding("fuse", False, False, f"{problem}\nCommands will use the shim.", remedy)


async def _try_system(folder: str) -> _Finding:
    """In an empty one, a command that is not found has got as far as any could."""
    from ..backends._sandbox import ids

    if remedy := ids.advice():
        problem = "there is no range of ids, so a system has no user but root"
        return _Finding("system", False, False, problem, remedy)
    with tarfile.open(root := os.path.join(folder, "root.tar"), "w") as archive:
        archive.add(folder, "etc", recursive=False)
    try:
        async with asyncio.timeout(_TRIAL_LIMIT), Workspace(f"{root}.db") as ws:
            await ws.install_system(root)
            await ws.exec(["true"], user=65534)
    except (ComputerError, OSError) as error:
        problem, remedy = str(error).partition("\nFix: ")[0], failures.MAY_NOT_MOUNT
        if "has no " in problem:
            problem = "the range of ids could not be used, so a system has no user but root"
            remedy = "run where newuidmap may gain privileges, or in a container with more ids"
        return _Finding("system", False, False, problem or "a trial did not end", remedy)
    return _Finding("system", True, False, "made a root, and became another user in it")


async def _try_limits(path: str) -> list[_Finding]:
    """One sandbox with all of them, and if that is refused, one with each."""
    memory = human_size(default_memory())
    usual = f"By default: {memory} of memory, and {default_processes():,} processes"
    limits = {"memory": "1g", "cpus": 1, "processes": 256, "disk": "1g"}
    if not await _run_trial(path, "shim", **limits):
        detail = f"memory, cpus, processes and disk can be enforced\n{usual}"
        return [_Finding("limits", True, False, detail)]
    findings = [_Finding("limits", True, False, usual)]
    for name, value in limits.items():
        detail, _, remedy = (await _run_trial(path, "shim", **{name: value})).partition("\nFix: ")
        if detail and name == "processes":
            detail += "\nThe default is only watched for, and a fork loop may outrun that."
        findings.append(_Finding(name, not detail, False, detail or "can be limited", remedy))
    return findings


async def _run_trial(path: str, mount: Literal["fuse", "shim"], **options: Any) -> str:
    """Pass a file to a command and back. Returns what went wrong, if anything did."""
    try:
        backend = backends.SandboxBackend(mount=mount, **options)
        async with asyncio.timeout(_TRIAL_LIMIT), Workspace(path, backends=[backend]) as ws:
            result = await ws.exec(["cp", "in", mount])
            if result.exit_code != 0:
                return f"a trial command ended with {result.exit_code}: {result.stderr}"
            if await ws.fs.read_bytes(mount) != await ws.fs.read_bytes("in"):
                return "a trial command's file came back changed"
    except TimeoutError:
        return f"a trial command had not ended after {_TRIAL_LIMIT:.0f} s"
    except (ComputerError, OSError) as error:
        return str(error)
    return ""


async def _try_engine() -> _Finding:
    needed = sys.platform != "linux"  # With no sandbox, a container is where commands run.
    try:
        _, version = await find_engine(None)
    except BackendError as error:
        problem = str(error)
        if "permission denied" in problem.lower():
            remedy = 'sudo usermod -aG docker "$USER", and log in again. That is as good as root'
        elif "does not work" in problem:
            remedy = (
                "start it: open Docker Desktop, `colima start`, `podman machine start` "
                "or `sudo systemctl start docker`; or correct DOCKER_HOST"
            )
        else:
            problem = "neither docker nor podman is on PATH"
            remedy = "for ContainerBackend, install Docker, Colima or Podman"
        return _Finding("containers", False, needed, problem, remedy)
    return _Finding("containers", True, needed, f"{version} answers; see `computer image --help`")

"""The programs that last on the machine, and the ports that it listens on."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel

from .._exec.machine.messages import Program
from .branches import OpenBranch
from .common import Open
from .ports import Ports
from .responses import Json

router = APIRouter(tags=["commands"])


class NewShell(BaseModel, extra="forbid"):
    rows: int = 24
    columns: int = 80


@dataclass(frozen=True)
class ListedProgram:
    """One that `is_own` is a shell of this console's. One that has ended is listed until seen."""

    name: str
    summary: str
    running: bool
    is_own: bool


@dataclass(frozen=True)
class Port:
    """Whoever has the `url` can reach the port, until the console stops."""

    port: int
    process: str
    url: str


@dataclass(frozen=True)
class Machine:
    """`terminal` says whether the first backend can give one, and `lasting` whether it keeps it."""

    terminal: bool
    lasting: bool
    programs: list[ListedProgram]
    ports: list[Port]


@router.get("/programs", response_model=Machine)
async def list_programs(branch: Open, request: Request) -> Json:
    """Programs, oldest first, and listening ports. This starts no machine."""
    ws, terminals = branch.ws, branch.terminals
    origins: Ports = request.app.state.ports
    found, listeners = await asyncio.gather(terminals.programs.all(), terminals.listening())
    # A name leads to the program that is running under it, or else to the last that did.
    by_name = {each.name: each for each in sorted(found, key=lambda each: not each.ending)}
    programs = [_listed(branch, each) for each in found if by_name[each.name] is each]
    processes = {each.port: each.process for each in listeners}
    ports = [Port(n, processes[n], origins.url(ws.branch_name, n)) for n in sorted(processes)]
    has_terminal = bool(ws.backends) and ws.backends[0].has_machine
    return Json(Machine(has_terminal, bool(terminals.machine), programs, ports))


@router.post("/programs", response_model=ListedProgram)
async def start_shell(branch: Open, body: NewShell) -> Json:
    """Start a shell that lasts until the console stops."""
    return Json(_listed(branch, await branch.terminals.start_shell(body.rows, body.columns)))


@router.delete("/programs", status_code=204)
async def stop_program(branch: Open, name: str) -> None:
    """Stop a program, as `computer stop` does."""
    programs = branch.terminals.programs
    if all(each.name != name for each in await programs.all()):
        raise HTTPException(404, f"There is no program named {name}.")
    await programs.stop(name)


def _listed(branch: OpenBranch, program: Program) -> ListedProgram:
    is_own = branch.terminals.is_own(program)
    return ListedProgram(program.name, program.summary, not program.ending, is_own)

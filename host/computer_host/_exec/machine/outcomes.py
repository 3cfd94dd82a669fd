"""How programs ended, kept until somebody has seen it. A machine may end with its last program.

Each is a file beside the machine's socket. It is first written at the start, so one with no ending,
whose program no keeper knows, was lost with its keeper.
"""

import contextlib
import glob
import os

from msgspec import Struct

from . import messages as k
from . import wire
from .rendezvous import Address

_MOST = 100


class Outcome(Struct, frozen=True):
    program: k.Program
    lines: bytes = b""


_decode = wire.decoder(Outcome)


def keep(address: Address, outcome: Outcome) -> None:
    path = _path(address, outcome.program.id)
    with open(f"{path}.new", "wb") as file:
        file.write(wire.encode(outcome))
    os.replace(file.name, path)


def make_room(address: Address, newcomer: k.Program) -> None:
    """The oldest go, and a service's last run."""
    programs = [each.program for each in read(address)]
    ended = [each for each in programs if each.ending]
    earlier = [each for each in programs if each.is_service and each.name == newcomer.name]
    for each in ended[:-_MOST] + earlier:
        forget(address, each.id)


def read(address: Address) -> list[Outcome]:
    """The oldest comes first."""
    found: list[Outcome] = []
    for path in glob.glob(_path(address, "*")):
        with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            found.append(_decode(file.read()))
    return sorted(found, key=lambda each: each.program.since)


def forget(address: Address, program_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path(address, program_id))


def _path(address: Address, program_id: str) -> str:
    return address.file(f"{program_id}.program")

"""Ports as the command line spells them."""

import re
import socket
from collections.abc import Iterable

import click

from .common import failure

METAVAR = "[HOST_PORT:]PORT"


def parse(
    context: click.Context, parameter: click.Parameter, given: Iterable[str]
) -> tuple[tuple[int, int], ...]:
    """A parameter's callback, which gives pairs of the host's port and the machine's."""
    pairs = []
    for each in given:
        found = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", each, re.ASCII)
        host_port, port = (int(found[1] or found[2]), int(found[2])) if found else (0, 0)
        if not 0 < port <= 65_535 or host_port > 65_535:
            raise click.BadParameter(f"give PORT, or HOST_PORT:PORT, up to 65535, not {each!r}")
        pairs.append((host_port, port))
    return tuple(dict.fromkeys(pairs))


option = click.option(
    "-p",
    "--forward",
    "ports",
    metavar=METAVAR,
    multiple=True,
    callback=parse,
    help="Reach a server in the sandbox from this machine's loopback. May be repeated.",
)


def require_free(pairs: Iterable[tuple[int, int]]) -> None:
    for host_port, port in pairs:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", host_port))
            except OSError as error:
                raise failure(
                    f"cannot open port {host_port}: {error.strerror}. "
                    f"Give another as HOST_PORT:{port}, or 0:{port} for any"
                ) from None


def described(host_port: int, port: int) -> str:
    return f"port {port} is at http://127.0.0.1:{host_port}"

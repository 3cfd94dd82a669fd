"""What every subcommand shares: opening the workspace, errors and output."""

import asyncio
import contextlib
import dataclasses
import gc
import json
import logging
import os
import re
import select
import shlex
import sys
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Sequence,
)
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from .._common.errors import RefusedError
from .._common.root import WORKSPACE_DIR, is_within
from . import finding

if TYPE_CHECKING:
    from .. import Workspace
    from ..backends import Backend
    from ..fs import FileView

T = TypeVar("T")

_BLOCK = 256 << 10
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at_option = click.option(
    "--at", metavar="REF", help="Read from this snapshot or revision, not from the newest."
)


class Chosen(NamedTuple):
    """`checkout` is the folder that `init` was run for, and `subfolder` the part that we are in."""

    workspace: str
    branch: str
    checkout: str | None = None
    subfolder: str = ""

    @classmethod
    def at(cls, project: finding.Project, branch: str) -> "Chosen":
        below = os.path.relpath(os.getcwd(), project.checkout)
        is_inside = below.split("/")[0] not in (".", "..", ".git", ".computer")
        return cls(project.workspace, branch, project.checkout, below if is_inside else "")

    def path(self, given: str = "") -> str:
        """A path of the workspace. One that is relative starts in the subfolder."""
        return os.path.join(self.subfolder, given) if given else self.subfolder


def chosen() -> Chosen:
    root = click.get_current_context().find_root()
    if root.obj is None:
        named, branch = root.params["workspace"], root.params["branch"]
        project = None if named or os.path.lexists(finding.NAME) else finding.find(os.getcwd())
        root.obj = Chosen.at(project, branch) if project else Chosen(named or finding.NAME, branch)
    found: Chosen = root.obj
    return found


def _from_subfolder(given: str) -> str:
    return chosen().path(given) if given else given


# The type of an argument that names a path of the workspace.
WORKSPACE_PATH = click.types.FuncParamType(_from_subfolder)


def with_workspace(
    work: Callable[["Workspace"], Awaitable[T]],
    *,
    create: bool = False,
    backends: "Sequence[Backend]" = (),
    **options: Any,
) -> T:
    """Run `work` on the chosen workspace."""
    from .. import Workspace

    path, branch, *_ = chosen()

    async def run() -> T:
        async with Workspace(path, branch=branch, backends=backends, **options) as ws:
            return await work(ws)

    if not create:
        _require(path)
    return run_to_end(run())


def with_files(at: str | None, work: Callable[["FileView", "FileView"], Awaitable[T]]) -> T:
    """Run `work` on one revision's `fs` and `root`, with a third fewer imports than a Workspace."""
    from .._store.store import Quota, Store
    from ..fs import FileView

    path, branch, *_ = chosen()

    async def run() -> T:
        store = Store(os.path.realpath(path), Quota(), branch=branch)
        await store.open()
        try:
            view = partial(FileView, lambda: store, await store.revision() if at is None else at)
            return await work(view(), view(confined=False))
        finally:
            await store.close()

    _require(path)
    return run_to_end(run())


async def view_for(path: str, files: "FileView", root: "FileView") -> "FileView":
    """`root` for a path in a system or the home. `files` explains any other that is outside."""
    whole = os.path.normpath(path)
    if not os.path.isabs(whole) or is_within(os.fsencode(whole), WORKSPACE_DIR):
        return files
    parent = os.path.dirname(whole)
    return root if await root.exists(whole if parent == "/" else parent) else files


def _require(path: str) -> None:
    if not os.path.lexists(path):
        raise failure(
            f"there is no workspace at {path}: run `computer init`, or choose one with -w FILE"
        )


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    if not gc.isenabled():  # `computer_cli` turned it off for the imports, which are now done.
        gc.freeze()
        gc.enable()
    logging.getLogger("computer_host").addHandler(_WARNINGS)
    try:
        return asyncio.run(work)
    finally:
        logging.getLogger("computer_host").removeHandler(_WARNINGS)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).splitlines():
            warn(line)


_WARNINGS = _Warnings(logging.WARNING)


def program(branch: str | None = None) -> str:
    """How a command that we suggest has to start, to reach the same branch."""
    branch = branch or chosen().branch
    return "computer" if branch == "main" else printable(f"computer -b {shlex.quote(branch)}")


def parse_duration(
    context: click.Context, option: click.Parameter, text: str | None
) -> float | None:
    """An option's callback, which turns a duration such as 15m into seconds."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw]?)", text)):
        raise click.BadParameter(f"{text!r} is not a duration such as 90s, 15m, 2h or 7d")
    return float(found[1]) * _SECONDS[found[2]]


def failure(message: str) -> click.ClickException:
    return click.ClickException(printable(message))


def explained(error: Exception) -> click.ClickException:
    if isinstance(error, OSError):
        where = f": {os.fsdecode(error.filename)}" if error.filename else ""
        return failure(f"{error.strerror or error}{where}")
    if isinstance(error, RefusedError):
        from .. import ForceNeededError  # Late, as `computer exec` never opens the store.

        if isinstance(error, ForceNeededError):
            return failure(f"{error.reason}, or add --force")
    # Its further lines may hold a fix, or a daemon's last log lines.
    return click.ClickException("\n".join(map(printable, str(error).split("\n"))))


def warn(message: str) -> None:
    click.echo(f"computer: {printable(message)}", err=True)


def printable(text: str) -> str:
    """Escape control characters and bytes that are not UTF-8, so that none can steer a terminal."""
    return text if text.isprintable() else "".join(map(_escape, text))


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def human_size(size: float) -> str:
    for unit in "B", "KiB", "MiB", "GiB":
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.{0 if unit == 'B' else 1}f} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def copy_to_stdout(pieces: AsyncGenerator[bytes, None]) -> None:
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            sys.stdout.buffer.write(piece)
    sys.stdout.buffer.flush()


async def stdin_blocks() -> AsyncIterator[bytes]:
    """Standard input as it comes. A daemon thread reads it, as a read cannot be cancelled."""
    loop = asyncio.get_running_loop()
    blocks: asyncio.Queue[tuple[bytes | OSError, threading.Event]] = asyncio.Queue()

    def read() -> None:
        block: bytes | OSError = b"."
        while block and isinstance(block, bytes):
            try:
                select.select([0], [], [])  # It may have been left non-blocking.
                block = os.read(0, _BLOCK)
            except OSError as error:
                block = error
            taken = threading.Event()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(blocks.put_nowait, (block, taken))
            taken.wait()

    if sys.stdin is None:  # It was closed, so descriptor 0 is now some other file.
        return
    threading.Thread(target=read, daemon=True).start()
    while True:
        block, taken = await blocks.get()
        taken.set()
        if isinstance(block, OSError):
            raise block
        if not block:
            return
        yield block


def answer(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print the value for a program, or else the lines for a person."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            click.echo(printable(line))


def print_json(value: object) -> None:
    def plain(item: Any) -> object:
        if isinstance(item, datetime):
            return item.isoformat()
        return dataclasses.asdict(item) if dataclasses.is_dataclass(type(item)) else str(item)

    # As ASCII, so a name that is not UTF-8 comes through as os.fsdecode spells it.
    click.echo(json.dumps(value, default=plain, indent=2))

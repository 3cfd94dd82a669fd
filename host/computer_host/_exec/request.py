"""Checks a caller's command, and puts it in a daemon's words."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from computer_protocol import messages as m

from .._common.authors import new_step_id
from .._common.durations import Duration, seconds
from .._common.errors import BackendError
from .._common.options import checked_env, typed
from .._common.root import ROOT_PATH
from .backend import Request

if TYPE_CHECKING:
    from .._files.paths import PathArg

# Linux takes 128 KiB in one argument, and 2 MiB in all.
_LARGEST_START = 2 << 20


def make_request(
    command: "str | Sequence[PathArg]",
    *,
    cwd: "PathArg | None",
    stdin: bool = True,
    env: Mapping[str, str] | None = None,
    terminal: tuple[int, int] | None = None,
    timeout: Duration | None = None,
    input: Any = None,
    background: bool = False,
    user: str | int | None = None,
) -> Request:
    if isinstance(command, bytes) or not isinstance(command, Sequence):
        raise TypeError(f"command must be a str or a list of them, not {type(command).__name__}")
    checked = command if isinstance(command, str) else tuple(map(os.fsdecode, command))
    if checked == ():
        raise ValueError("command is an empty list: it needs at least the program's name")
    summary = checked if isinstance(checked, str) else shlex.join(checked)
    directory = None if cwd is None else os.fsdecode(cwd)
    if "\0" in summary or "\0" in (directory or ""):
        raise ValueError("a command and its cwd cannot contain a NUL character")
    variables = checked_env(env)
    if terminal:
        check_terminal_size(*terminal)
    limit = None if timeout is None else seconds(timeout, "timeout")
    exec_id = new_step_id()
    who = "" if user is None else str(typed(user, "user", str | int, "a name or a number"))
    return Request(
        exec_id,
        checked,
        directory,
        variables,
        stdin,
        terminal,
        limit,
        input,
        summary,
        background,
        who,
    )


def check_terminal_size(rows: int, columns: int) -> None:
    if not (1 <= rows <= 65_535 and 1 <= columns <= 65_535):
        raise ValueError(f"a terminal cannot have {rows} rows and {columns} columns")


def start_message(request: Request) -> m.Start:
    if request.input is not None:
        raise ValueError("input= is for the JavaScript backend: use stdin= for a command")
    argv = ("bash", "-c", request.command) if isinstance(request.command, str) else request.command
    cwd = request.cwd or ""
    if cwd == ROOT_PATH or cwd.startswith(f"{ROOT_PATH}/"):  # The mount point may be elsewhere.
        cwd = cwd.removeprefix(ROOT_PATH).lstrip("/")
    arguments, env = [os.fsencode(argument) for argument in argv], _encoded(request.env)
    terminal = m.Terminal(*request.terminal) if request.terminal else None
    return m.Start(
        request.id,
        arguments,
        os.fsencode(cwd),
        env,
        request.stdin,
        terminal,
        request.timeout,
        0,
        request.background,
    )


def with_defaults(start: m.Start, variables: Mapping[str, str]) -> m.Start:
    """With these variables too, unless it sets them itself."""
    env = _encoded(variables) | start.env
    if sum(map(len, (*start.argv, *env, *env.values()))) > _LARGEST_START:
        raise BackendError("the command and its environment are over 2 MiB: pass the data as stdin")
    return replace(start, env=env)


def _encoded(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

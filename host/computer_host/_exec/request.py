"""Checks a caller's command, and puts it in a daemon's words."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from computer_protocol import messages as m

from .._common.durations import Duration, seconds
from .._common.errors import BackendError
from .._common.options import checked_env
from .._common.root import ROOT_PATH
from .backend import Request
from .process import check_terminal_size

if TYPE_CHECKING:
    from .._files.paths import PathArg

# Linux takes 128 KiB in one argument, and 2 MiB in all.
_LARGEST_START = 2 << 20


def make_request(
    command: "str | Sequence[PathArg]",
    *,
    cwd: "PathArg | None",
    env: Mapping[str, str] | None,
    stdin: bool,
    terminal: tuple[int, int] | None,
    timeout: Duration | None,
    input: Any,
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
    exec_id = os.urandom(12).hex()
    return Request(exec_id, checked, directory, variables, stdin, terminal, limit, input, summary)


def start_message(request: Request, defaults: Mapping[str, str]) -> m.Start:
    argv = ("bash", "-c", request.command) if isinstance(request.command, str) else request.command
    cwd = request.cwd or ""
    if cwd == ROOT_PATH or cwd.startswith(f"{ROOT_PATH}/"):  # The mount point may be elsewhere.
        cwd = cwd.removeprefix(ROOT_PATH).lstrip("/")
    env = {
        os.fsencode(name): os.fsencode(value) for name, value in {**defaults, **request.env}.items()
    }
    arguments = [os.fsencode(argument) for argument in argv]
    if sum(map(len, (*arguments, *env, *env.values()))) > _LARGEST_START:
        raise BackendError("the command and its environment are over 2 MiB: pass the data as stdin")
    terminal = m.Terminal(*request.terminal) if request.terminal else None
    return m.Start(
        request.id, arguments, os.fsencode(cwd), env, request.stdin, terminal, request.timeout, 0
    )

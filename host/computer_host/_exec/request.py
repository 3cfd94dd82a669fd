"""Checks a caller's command."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._common.durations import Duration, seconds
from .._common.options import checked_env
from .backend import Request
from .process import check_terminal_size

if TYPE_CHECKING:
    from .._files.paths import PathArg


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

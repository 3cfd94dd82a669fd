"""Joins this process's terminal to a program that lasts, until that ends or the user leaves."""

import asyncio
import contextlib
import os
import re
import shlex
import signal

from .. import _agents
from .._common.errors import SyncError
from .._common.tasks import running
from .._exec.machine import messages as k
from .._exec.programs import Watch
from . import terminal
from .common import program as computer
from .common import stdin_blocks, warn
from .run import LOST, catching

DETACH_KEY = "Ctrl-\\"

# As it is usually sent, and as the kitty and xterm keyboard protocols send it, with any lock on.
_KEYS = re.compile(
    rb"\x1b\[20[01]~|\x1c|\x1b\[(?:92(?::\d*)*;(?:5|69|133|197)(?::1)?u|27;5;92~|92;5~)"
)
_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_LEAVING = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_MOST_UNREAD = 64  # Blocks of input. Past that it is dropped, so that the key to detach is seen.


async def attend(watch: Watch, shown: terminal.Terminal) -> k.Program | int:
    """Returns the program once it has ended, or else the exit code for having left it."""
    typed: asyncio.Queue[bytes] = asyncio.Queue(_MOST_UNREAD)
    with shown.lent():
        try:
            async with running(_type(watch, typed)) as tasks:
                ends: list[asyncio.Task[k.Program | int]] = [
                    tasks.spawn(watch.wait()),
                    tasks.spawn(_read_keys(typed)),
                    tasks.spawn(_follow_signals(watch)),
                ]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                return next(each for each in ends if each.done()).result()
        finally:
            await watch.detach()


def say_how_to_return(program: k.Program) -> None:
    name = shlex.quote(program.name)
    with contextlib.suppress(OSError):  # The terminal may have gone.
        warn(f"{name} runs on. `{computer()} attach {name}` shows it, and `stop {name}` ends it")


def conclude(program: k.Program) -> int:
    """Say what there is to say of a program that has ended, and return the exit code to use."""
    assert program.ending
    ending = program.ending
    for each in ending.skipped:
        warn(f"{each.path} was not stored: {each.reason}")
    for conflict in ending.conflicts:
        warn(f"{conflict.path} was also changed elsewhere; see `{computer()} conflicts`")
    if program.plan.companion.startswith(_agents.__name__):
        from . import agents

        agents.summarise(program)
    for line in program.report:
        warn(line)
    if ending.unsaved:
        raise SyncError(f"the changes of {program.name} are not stored: {ending.unsaved}")
    if ending.exit_code is None:
        warn(f"the machine ended before {program.name} did")
    return LOST if ending.exit_code is None else ending.exit_code


async def _read_keys(typed: "asyncio.Queue[bytes]") -> int:
    if not terminal.is_interactive():  # A script may type, but the end of its input means nothing.
        if not os.isatty(0):
            async for block in stdin_blocks():
                await typed.put(block)
        await asyncio.Event().wait()
    is_pasting = False
    with contextlib.suppress(OSError):
        async for block in stdin_blocks():
            for key in _KEYS.finditer(block):
                if key[0] in (_PASTE_START, _PASTE_END):
                    is_pasting = key[0] == _PASTE_START
                elif not is_pasting or key[0] == block:
                    await _offer(typed, block[: key.start()])
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(typed.join(), 3)
                    return 0
            await _offer(typed, block)
    return 128 + signal.SIGHUP


async def _offer(typed: "asyncio.Queue[bytes]", block: bytes) -> None:
    with contextlib.suppress(TimeoutError):
        if block:
            await asyncio.wait_for(typed.put(block), 1)


async def _type(watch: Watch, typed: "asyncio.Queue[bytes]") -> None:
    while True:
        await watch.write(await typed.get())
        typed.task_done()


async def _follow_signals(watch: Watch) -> int:
    caught: asyncio.Queue[int] = asyncio.Queue()
    leaving = [each for each in _LEAVING if signal.getsignal(each) is not signal.SIG_IGN]
    with catching([signal.SIGWINCH, *leaving], caught):
        while True:
            if terminal.is_interactive():  # At first too, as it may have changed since it was read.
                await watch.resize(*terminal.size())
            if (number := await caught.get()) != signal.SIGWINCH:
                return 128 + number

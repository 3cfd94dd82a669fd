"""This process's terminal, lent to a program in the sandbox and then put back as it was."""

import asyncio
import contextlib
import os
import termios
import threading
import tty
from collections.abc import Iterator

from .. import Output
from .._exec.screen.modes import Modes
from .._exec.screen.sequences import Splitter, as_text
from .run import write_all

_SAVE_TITLE, _RESTORE_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def size() -> tuple[int, int]:
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(1)
        return rows or 24, columns or 80
    return 24, 80


def variables() -> dict[str, str]:
    """Those that tell a program what this terminal can do."""
    return {name: os.environ[name] for name in ("TERM", "COLORTERM") if os.environ.get(name)}


class Terminal:
    """It notes what the output switches on, since the program may never get to switch that off."""

    def __init__(self) -> None:
        self._modes = Modes()
        self._splitter = Splitter()
        self._is_terminal = os.isatty(1)
        self._writing = threading.Lock()
        self._is_lent = True
        self._has_saved_title = self._is_mid_line = False

    async def show(self, output: Output) -> None:
        await asyncio.to_thread(self._write, output.data)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Every key goes to the program, Ctrl-C included."""
        saved = termios.tcgetattr(0) if is_interactive() else None
        if saved:
            tty.setraw(0, termios.TCSANOW)  # Keeps what was typed ahead.
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # The terminal may have gone.
                self._put_back()
            with contextlib.suppress(termios.error):
                if saved:
                    termios.tcsetattr(0, termios.TCSADRAIN, saved)

    def _write(self, data: bytes) -> None:
        with self._writing:
            if not self._is_lent:
                return
            data = self._splitter.whole(data)
            if not self._is_terminal:
                write_all(1, as_text(data))
                return
            self._modes.scan(data)
            if self._modes.has_title and not self._has_saved_title:
                data, self._has_saved_title = _SAVE_TITLE + data, True
            self._follow_cursor(data)
            write_all(1, data)

    def _follow_cursor(self, data: bytes) -> None:
        if not self._modes.alternate and (
            text := as_text(data[-4096:].rpartition(b"\x1b[?1049l")[2])
        ):
            self._is_mid_line = not text.rstrip(b"\r").endswith(b"\n") and text != b"\r"

    def _put_back(self) -> None:
        with self._writing:
            self._is_lent = False
            if self._is_terminal:
                title = _RESTORE_TITLE * self._has_saved_title
                write_all(1, self._modes.undo().encode() + title + b"\r\n" * self._is_mid_line)

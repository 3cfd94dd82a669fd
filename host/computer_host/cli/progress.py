"""The progress bar of a transfer, an undo or a merge."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator

import click

from ..fs import Progress
from .common import counted, human_size

_BAR_AFTER = 0.5
_BAR_WIDTH = 24
_FILE_WEIGHT = 32 << 10  # A file takes about as long as this many bytes do.


@contextlib.contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[Progress], None] | None]:
    with bar(quiet) as draw:

        def show(now: Progress) -> None:
            assert draw
            done = now.bytes + now.files * _FILE_WEIGHT
            draw(
                done / max(1, now.total_bytes + now.total_files * _FILE_WEIGHT),
                f"{human_size(now.bytes)} of {human_size(now.total_bytes)}, "
                f"{now.files:,} of {counted(now.total_files, 'file')}",
            )

        yield show if draw else None


@contextlib.contextmanager
def changes_bar() -> Iterator[Callable[[Progress], None] | None]:
    with bar(quiet=False) as draw:

        def show(now: Progress) -> None:
            assert draw
            words = f"{now.files:,} of {counted(now.total_files, 'change')}"
            draw(now.files / max(1, now.total_files), words)

        yield show if draw else None


@contextlib.contextmanager
def bar(quiet: bool) -> Iterator[Callable[[float, str], None] | None]:
    """Draws a share and some words on the terminal, if there is one, once the work proves long."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    next_draw = first_draw = time.monotonic() + _BAR_AFTER

    def draw(share: float, words: str) -> None:
        nonlocal next_draw
        if time.monotonic() < next_draw:
            return
        next_draw = time.monotonic() + 0.1
        line = f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%} {words}"
        click.echo(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", nl=False, err=True)

    try:
        yield draw
    finally:
        if next_draw != first_draw:
            click.echo("\r\x1b[K", nl=False, err=True)

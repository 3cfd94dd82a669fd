"""How far long work has come."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Progress:
    """A transfer counts files and links. An undo or merge adds directories, and has no bytes."""

    files: int
    bytes: int
    total_files: int
    total_bytes: int


ProgressHandler: TypeAlias = Callable[[Progress], Awaitable[None] | None]

"""What installing a system tells its caller, on the way and at the end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._common.results import Skipped
from .description import System


@dataclass(frozen=True)
class SystemProgress:
    """An image is being downloaded or unpacked, or a Dockerfile's instruction is run or reused.

    `subject` is the image or the instruction. Only an image has bytes.
    """

    kind: Literal["download", "unpack", "run", "reuse"]
    subject: str
    bytes: int = 0
    total_bytes: int = 0


@dataclass(frozen=True)
class Installed:
    """`revision` is the newest. If nothing `changed`, the workspace had this system already.

    `skipped` is what the image has, and the workspace did not get.
    """

    system: System
    revision: int
    changed: bool
    downloaded_bytes: int = 0
    skipped: tuple[Skipped, ...] = ()


SystemProgressHandler: TypeAlias = Callable[[SystemProgress], Awaitable[None] | None]


async def report(handler: SystemProgressHandler | None, progress: SystemProgress) -> None:
    if handler and isinstance(taking := handler(progress), Awaitable):
        await taking

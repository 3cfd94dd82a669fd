"""What commands and syncs give back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["completed", "timed_out", "killed", "lost"]
Stream: TypeAlias = Literal["stdout", "stderr"]
FileKind: TypeAlias = Literal["file", "directory", "symlink"]
ConflictKind: TypeAlias = Literal[
    "content",
    "name",
    "directory",
    "move",
    "removal",
    "database",
    "repository",
    "generated",
    "system",
]


@dataclass(frozen=True)
class Conflict:
    """A version of `path` that lost to a concurrent change, and is kept.

    `kind` says how: both sides changed the file ("content"), both took the name ("name"), a
    directory lost its name and now stands at `other_path` ("directory"), or a move to
    `other_path` could not be made ("move"). An undo or merge may also have kept a file that it
    would have removed ("removal").

    Four kinds hold many files, whose sizes `size` adds up: a whole "database", a "repository", all
    that lost in one "generated" folder, and a whole "system", whose path is `/`. Only that
    has a `reason`.

    `base_size` is that of the version which both sides started from, if that is known.
    """

    id: int
    path: str
    kind: ConflictKind
    revision: int
    size: int
    other_path: str | None = None
    base_size: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class Skipped:
    """A path in the container that could not be stored, and why."""

    path: str
    reason: str


@dataclass(frozen=True)
class NetworkRequest:
    """A server that a command asked for. If it was not `allowed`, `reason` says why.

    `port` is 0 for a name whose lookup was refused.
    """

    host: str
    port: int
    allowed: bool
    reason: str = ""


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. `dropped` counts bytes that this reader missed before it."""

    stream: Stream
    data: bytes
    dropped: int = 0


OutputHandler: TypeAlias = Callable[[Output], Awaitable[None] | None]


@dataclass(frozen=True)
class ExecResult:
    """How a command ended. Unless it is "lost", all that it wrote is stored, except `skipped`.

    `restarted` says that the backend's previous container died before this command, so
    background processes, and what they had not yet synced, are gone.
    """

    id: str
    status: Status
    exit_code: int | None
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    truncated: bool
    revision_before: int
    revision_after: int
    value: Any = None
    conflicts: tuple[Conflict, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    restarted: bool = False
    requests: tuple[NetworkRequest, ...] = ()

    @cached_property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def __repr__(self) -> str:
        return (
            f"ExecResult(status={self.status!r}, exit_code={self.exit_code}, "
            f"stdout={self.stdout[:500]!r}, stderr={self.stderr[-500:]!r})"
        )

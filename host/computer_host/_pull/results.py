from dataclasses import dataclass, field

from .._common.results import Skipped
from .._store.diff import Change


@dataclass(frozen=True)
class PullConflict:
    """A path that both sides changed in ways that cannot be combined. `reason` is a sentence."""

    path: str
    reason: str


@dataclass(frozen=True)
class Pull:
    """The `changes` made in the folder `local`, by their paths in the workspace.

    If there are `conflicts`, none was made. A dry run lists the changes that do not conflict, and
    has their diff in `patch`. `skipped` paths are not safe to write.
    """

    changes: tuple[Change, ...]
    conflicts: tuple[PullConflict, ...]
    skipped: tuple[Skipped, ...]
    local: str
    patch: bytes = field(default=b"", repr=False)

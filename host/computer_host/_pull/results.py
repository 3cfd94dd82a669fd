from dataclasses import dataclass, field
from typing import Literal

from computer_protocol.tree import Revision

from .._common.results import Skipped
from .._store.diff import Change


@dataclass(frozen=True)
class PullConflict:
    """Why a pull or a push changed nothing. `reason` is a sentence about `path`.

    An "overlap" is for `keep` to settle, and a "hook" for `allow_hooks`. What is "blocked" is
    a repository or a database in a state that only the user can resolve.
    """

    path: str
    reason: str
    kind: Literal["overlap", "hook", "blocked"] = "overlap"


@dataclass(frozen=True)
class PulledCommit:
    """A commit that the receiving branch has gained. `repository` is a path in the workspace."""

    id: str
    subject: str
    repository: str


@dataclass(frozen=True)
class Pull:
    """What a pull changed in the folder `local`, or a push in the workspace's directory `path`.

    Paths are those of the workspace. If there are `conflicts`, nothing changed. A dry run lists
    what does not conflict, and has the diff in `patch`. `skipped` paths are not safe to copy.
    `commits` come oldest first. A push that changed the workspace has the `revision` to undo.
    """

    changes: tuple[Change, ...]
    conflicts: tuple[PullConflict, ...]
    skipped: tuple[Skipped, ...]
    local: str
    patch: bytes = field(default=b"", repr=False)
    commits: tuple[PulledCommit, ...] = ()
    notes: tuple[str, ...] = ()
    path: str = ""
    revision: Revision | None = None

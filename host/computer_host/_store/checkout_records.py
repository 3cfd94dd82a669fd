"""What the workspace remembers about a local folder. docs/internals/format.md says where.

Paths inside a checkout are relative to its top, with no leading slash.
"""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from computer_protocol.tree import Node, NodeId, Revision

from .._common.root import WORKSPACE_DIR
from .diff import Change, Span

# As a `Base`'s revision: none holds this version, so the checkout keeps its own copy of the chunks.
OWN_COPY: Final = Revision(-1)

# Enough of a local file's lstat to notice a change: its mode, size, mtime and inode.
Stamp: TypeAlias = tuple[int, int, int, int]
Staged: TypeAlias = tuple[int, bytes] | None  # A mode and an object's id, in git's index.


class Point(Struct, frozen=True):
    """A directory of the workspace at one revision. Its path is what it adds to `/workspace`."""

    revision: Revision
    directory: NodeId
    path: bytes

    @property
    def absolute(self) -> bytes:
        return WORKSPACE_DIR + self.path


class Base(Struct, frozen=True):
    """A version of one path, if there is one, and a revision that holds it."""

    node: Node | None = None
    revision: Revision = Revision(0)


class GitBase(Struct, frozen=True):
    """Where a repository's two copies were last in step.

    Both had the work in `commit`, and the user was on `branch`. The folder has also had the
    `other_commits`, from branches since merged into this one. The rest is what the workspace was
    last given, which tells the agent's changes to it from the user's.
    """

    commit: bytes | None = None
    branch: bytes | None = None
    other_commits: tuple[bytes, ...] = ()
    refs: dict[bytes, bytes] = {}
    settings: dict[bytes, bytes] = {}  # Digests, by file.
    index: Stamp | None = None
    mid_operation: bool = False


class Write(Struct, frozen=True):
    """One change to the local folder, to make only while `path` is still as `expected`.

    A "place" renames a file that was `staged`. If that holds the user's own work from another path,
    it `carries_work`.
    """

    action: Literal["remove", "rmdir", "mkdir", "chmod", "place"]
    path: bytes
    expected: Stamp | None = None
    mode: int = 0
    staged: Stamp | None = None
    carries_work: bool = False


class Move(Struct, frozen=True):
    """A change to a local repository: its HEAD, which is on `branch`, and its index."""

    path: bytes
    branch: bytes | None
    old: bytes | None
    new: bytes | None
    index: dict[bytes, tuple[Staged, Staged]]


class Pulled(Struct, frozen=True):
    """What it takes to undo a pull: each path before and after, and the checkout `before`.

    `last_sent` is the revision that last carried the user's work at the time.
    """

    time_ns: int
    files: dict[bytes, tuple[Base, Base]]
    moves: list[Move]
    before: "Checkout"
    last_sent: Revision


class Journal(Struct, frozen=True):
    """A pull that is planned. `bases` has every path that it brings up to date, as it was.

    `skipped`, `absent` and `repositories` are for the checkout afterwards. One that `takes_back`
    the last pull leaves the checkout as that says.
    """

    target: Point
    generated: bool
    writes: list[Write]
    changes: list[Change]
    bases: dict[bytes, Base]
    skipped: dict[bytes, Base]
    absent: frozenset[bytes] = frozenset()
    repositories: dict[bytes, GitBase] = {}
    moves: list[Move] = []
    undo: Pulled | None = None
    takes_back: "Checkout | None" = None


class Sent(Struct, frozen=True):
    """Revisions that carried the user's own work in or out, and the checkout `before` them.

    Unless `is_push`, they may have carried an agent's work too. `before` keeps no history.
    """

    first: Revision
    last: Revision
    is_push: bool = False
    before: "Checkout | None" = None

    def is_within(self, spans: list[Span]) -> bool:
        return any(start < self.last and self.first <= end for start, end in spans)


class Rollback(Struct, frozen=True, tag=True):
    """An undo or a restore, which took back `spans` of revisions, one of them `Sent`."""

    revision: Revision
    spans: list[Span]
    is_undo: bool


class Merged(Struct, frozen=True, tag=True):
    """A merge from a branch that this folder has pulled from or pushed to.

    The folder already has what it brought to the `held` paths, and the `commits`, by repository.
    """

    revision: Revision
    carries_pushes: bool
    held: list[bytes]
    commits: dict[bytes, bytes]


Event: TypeAlias = Rollback | Merged


class Checkout(Struct, frozen=True):
    """A local folder that was last in step with `base`, or never if that is None."""

    id: str
    local: bytes
    inode: tuple[int, int]
    base: Point | None = None
    generated_base: Point | None = None  # When generated files were last in step.
    behind: dict[bytes, Base] = {}  # The paths that have another base than that.
    all_source: bool = False  # Whether git ignored nothing that was in `generated_base`.
    unfinished: Journal | None = None
    # What the base has and the folder was never given. A push must not take it for removed.
    absent: frozenset[bytes] = frozenset()
    repositories: dict[bytes, GitBase] = {}
    gitignore: bool = True  # With `patterns`, what a push leaves out.
    patterns: tuple[str, ...] = ()
    copied_ns: int = 0  # A local file that is untouched since then is as it was copied.
    scanned_ns: int = 0
    scan: bytes = b""  # The digest of what the last push saw, while that is still of use.
    holds_workspace: bool = False  # If so, `local` is wherever the workspace file now lies.
    sent: list[Sent] = []
    followed: Revision = Revision(
        0
    )  # The revision of the last `Event` that was taken into account.
    pulls: list[Pulled] = []
    trusted: bool = False  # Set when it is read, from its signature.

    @property
    def point(self) -> Point | None:
        return self.base or (self.unfinished.target if self.unfinished else None)

    @property
    def last_sent(self) -> Revision:
        return self.sent[-1].last if self.sent else Revision(0)

    def bases_only(self) -> "Checkout":
        """A copy to go back to, without all that is large or has a history of its own."""
        repositories = {
            path: replace(each, refs={}, settings={}, index=None)
            for path, each in self.repositories.items()
        }
        fields = self.base, self.generated_base, self.behind, self.all_source, None, self.absent
        return Checkout(self.id, b"", (0, 0), *fields, repositories)

    def with_bases_of(self, other: "Checkout") -> "Checkout":
        repositories = {
            path: replace(
                self.repositories.get(path, old),
                commit=old.commit,
                branch=old.branch,
                other_commits=old.other_commits,
            )
            for path, old in other.repositories.items()
        }
        names = "base", "generated_base", "behind", "all_source", "absent"
        bases = {name: getattr(other, name) for name in names}
        return replace(self, scan=b"", repositories=repositories, **bases)

    def versions(self) -> Iterator[Base]:
        """Every version that it needs. A point stands as a base with no node."""
        journal = self.unfinished
        points = self.base, self.generated_base, journal and journal.target
        yield from (Base(None, point.revision) for point in points if point)
        yield from (each for each in self.behind.values() if each.node)
        for pulled in [*self.pulls, *([journal.undo] if journal and journal.undo else [])]:
            yield from (each for pair in pulled.files.values() for each in pair if each.node)
            yield from pulled.before.versions()

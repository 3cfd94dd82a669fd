"""What both kinds of repository say of their refs, and of what git is in the middle of."""

import re
from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

BRANCHES: Final = b"refs/heads/"
# While one of these is in git's folder, the operation that it names is unfinished.
OPERATIONS: Final = {
    b"rebase-merge": "rebase",
    b"rebase-apply": "rebase",
    b"MERGE_HEAD": "merge",
    b"CHERRY_PICK_HEAD": "cherry-pick",
    b"REVERT_HEAD": "revert",
    b"sequencer": "cherry-pick",
    b"BISECT_LOG": "bisect",
}

# What `git check-ref-format` refuses.
_BAD_NAME = re.compile(rb"[\0- ~^:?*\[\\\x7f]|\.\.|@\{|(?:^|/)(?:[./]|$)|\.lock(?:/|$)|\.$")


class Head(NamedTuple):
    """`branch` is a whole ref, or None if HEAD is detached. A new branch has no `commit`."""

    branch: bytes | None
    commit: bytes | None


def operation_among(names: Collection[bytes]) -> str | None:
    """What git is in the middle of, given the names in its folder."""
    return next((label for name, label in OPERATIONS.items() if name in names), None)


def is_ref(name: bytes) -> bool:
    return name.startswith(b"refs/") and not _BAD_NAME.search(name)


def short_name(branch: bytes | None) -> str:
    return (branch or b"HEAD").removeprefix(BRANCHES).decode(errors="replace")


def clashing(names: Iterable[bytes]) -> set[bytes]:
    """Refs are files, so `a` and `a/b` cannot both be. Gives both of each such pair."""
    known, found = set(names), set()
    for name in known:
        above = name
        while above := above.rpartition(b"/")[0]:
            if above in known:
                found |= {above, name}
    return found

"""Translates between the owners that nodes store and the ids that commands see.

A stored 0 means the user that commands run as. So one workspace serves a container where that is
root, and a sandbox where it is 1000. Any other stored owner is shown as that id, if it can be.

Often it cannot: a sandbox has only one id, and an ordinary user cannot give a file away. Such a
node is shown as the commands' own, which keeps it usable. Its stored owner stays as it was, unless
a command changes it to another that can be shown.
"""

import os
from collections.abc import Iterable

from .processes import status_of

_OVER_ALL_FILES = 0b1011  # CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER.


class Ids(dict[int, int]):
    """For users or for groups: maps a stored owner to the id that it is shown as."""

    def __init__(self, own: int, usable: Iterable[range]) -> None:
        self[0] = own
        self._usable = list(usable)

    @property
    def has_others(self) -> bool:
        return sum(map(len, self._usable)) > 1

    def __missing__(self, stored: int) -> int:
        return stored if self.is_usable(stored) else self[0]

    def stored(self, shown: int, before: int = 0) -> int:
        """What to store for a node that now has the id `shown`, and was stored as `before`."""
        if shown == self[before]:
            return before
        if shown == self[0]:
            return 0
        return shown if self.is_usable(shown) else before

    def is_usable(self, number: int) -> bool:
        return any(number in each for each in self._usable)


def _mapped(table: str) -> list[range]:
    """The ids that exist in this user namespace. A kernel without namespaces has them all."""
    if not os.path.exists(path := f"/proc/self/{table}"):
        return [range(1 << 32)]
    with open(path, "rb") as rows:
        return [range(int(at), int(at) + int(count)) for at, _, count in map(bytes.split, rows)]


def _find() -> tuple[Ids, Ids]:
    user, group = os.geteuid(), os.getegid()
    capabilities = int(status_of("self").get(b"CapEff", b"0"), 16)
    if user == 0 and capabilities & _OVER_ALL_FILES == _OVER_ALL_FILES:
        return Ids(user, _mapped("uid_map")), Ids(group, _mapped("gid_map"))
    mapped = _mapped("gid_map")
    joined = [each for each in os.getgroups() if any(each in ids for ids in mapped)]
    return Ids(user, ()), Ids(group, (range(each, each + 1) for each in joined))


USERS, GROUPS = _find()

"""What a layer must know of a workspace's system, to describe it and to reach its files."""

# ruff: noqa: SLF001 - this is the core's own face for those layers.

import contextlib
import os
import posixpath
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from .._common.errors import ComputerError
from .._common.root import HOME_DIR, ROOT_PATH, expanded, is_within
from .._exec.spec import Spec
from .._files import paths
from .._store.view import Transaction, View
from .._system import accounts, description

if TYPE_CHECKING:
    from .._workspace import Workspace

__all__ = ["SystemFacts", "stored_path", "system_facts"]

_MANAGERS: Final = ("apt-get", "apk", "dnf", "microdnf", "yum", "zypper", "pacman")


@dataclass(frozen=True)
class SystemFacts:
    """`user` runs the commands. `manager` is the program that installs packages, or empty."""

    source: str
    user: str
    is_root: bool
    manager: str
    has_bash: bool


def system_facts(ws: "Workspace") -> SystemFacts | None:
    """None if there is no system, or the workspace is not open. It blocks for a few reads."""

    def read(db: Transaction) -> SystemFacts | None:
        if not (system := description.read(view := View(db, confined=False))):
            return None

        def has(program: str) -> bool:
            return any(
                accounts.node_at(view, f"{at}/{program}") for at in ("/usr/bin", "/bin", "/sbin")
            )

        account, manager = accounts.find(db, view, system.user), next(filter(has, _MANAGERS), "")
        return SystemFacts(system.source, account.name, account.user == 0, manager, has("bash"))

    with contextlib.suppress(ComputerError):
        return ws._open_store().database.read_blocking(read)
    return None


async def stored_path(ws: "Workspace", path: str) -> str | None:
    """The path for `ws.root`, if that shows there just what commands see and may change.

    It does not without a system, where commands are not root, or at an ephemeral path. Nor is a new
    name in `/` taken for the system's, as `/src/main.py` is more likely a slip.
    """
    unstored = [
        *Spec("sandbox", system="installed").unstored(),
        *(expanded(it) for each in ws.backends for it in (*each.ephemeral, *each._bind_targets)),
    ]

    def read(db: Transaction) -> str | None:
        system = description.read(view := View(db, confined=False))
        if not system or accounts.find(db, view, system.user).user:
            return None
        home = system.env.get("HOME", os.fsdecode(HOME_DIR))
        whole = posixpath.join(ROOT_PATH, re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, path))
        found, target = (paths.resolve(view, whole, follow=it) for it in (False, True))
        if any(
            is_within(paths.joined(it.names), top) for it in (found, target) for top in unstored
        ):
            return None
        return paths.shown(found.names) if found.node or len(found.directories) > 1 else None

    return await ws._open_store().read(read)

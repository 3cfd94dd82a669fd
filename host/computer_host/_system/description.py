"""What a workspace's system is, and how commands run in it.

A workspace has a system exactly when its tree has `/.computerd/system.json`. That is an ordinary
file, so undo, restore, branches and merges cover it with no code of their own.
"""

from typing import Final

import msgspec

from computer_protocol import limits
from computer_protocol.content import Layout
from computer_protocol.tree import ROOT, Kind

from .._common.errors import ComputerError
from .._common.root import SYSTEM_FOLDER
from .._store import chunks
from .._store.view import View

FOLDER: Final = SYSTEM_FOLDER
NAME: Final = b"system.json"
PATH: Final = "/.computerd/system.json"
LARGEST: Final = 4 * limits.MIB


class SystemImageError(ComputerError):
    """A system could not be fetched, installed, built or read."""


class System(msgspec.Struct, frozen=True, kw_only=True):
    """`source` is as the user gave it. `digest` names the image's content, as `sha256:...`.

    `env`, `user` and `workdir` are the image's ENV, USER and WORKDIR. `user` is a name or a number,
    perhaps with `:group`. The last two are empty if the image has none. Its `entrypoint` is kept
    for programs that want to start it, and commands do not.

    While a Dockerfile `is_building`, no folder is ephemeral: one instruction may leave a file in
    /tmp, or a package index, for the next.
    """

    source: str
    digest: str
    env: dict[str, str] = {}
    user: str = ""
    workdir: str = ""
    entrypoint: tuple[str, ...] = ()
    is_building: bool = False


def read(view: View) -> System | None:
    """None if that revision has no system."""
    folder = view.child(ROOT, FOLDER)
    node = view.node(view.child(folder, NAME)) if folder else None
    if node is None:
        return None
    if node.kind is not Kind.FILE or node.size > LARGEST:
        raise _damaged(f"it is not a file of at most {LARGEST >> 20} MiB")
    try:
        text = chunks.read_range(view.db, Layout(node.content), 0, node.size)
        return msgspec.json.decode(text, type=System)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _damaged(str(error)) from None


def encode(system: System) -> bytes:
    return msgspec.json.format(msgspec.json.encode(system)) + b"\n"


def _damaged(problem: str) -> SystemImageError:
    return SystemImageError(
        f"the system's description, {PATH}, is damaged: {problem}."
        " Undo the change to it, or install a system again"
    )

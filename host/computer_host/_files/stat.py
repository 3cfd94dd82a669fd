import os
from dataclasses import dataclass

from computer_protocol.tree import Node

from .._common.results import FileKind
from .._store.diff import KIND_NAMES
from .paths import shown


@dataclass(frozen=True)
class Stat:
    """A file, directory or symlink.

    `path` is absolute, with links in it followed. `mode` holds the permission bits alone. Hard
    links share an `id`, which a file keeps when it is renamed or rewritten. An `owner` or `group`
    of 0 is the one that commands run as by default.
    """

    name: str
    path: str
    kind: FileKind
    size: int
    mode: int
    mtime_ns: int
    links: int
    id: int
    owner: int = 0
    group: int = 0


def stat_of(names: list[bytes], node: Node) -> Stat:
    name = os.fsdecode(names[-1]) if names else ""
    facts = node.size, node.mode, node.mtime_ns, node.links, node.id, node.owner, node.group
    return Stat(name, shown(names), KIND_NAMES[node.kind], *facts)

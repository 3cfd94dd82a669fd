"""The local folder that COPY reads, as a tree, without what `.dockerignore` names.

Being a tree, it has its links followed as if it were a root, so that none leads out of it.
"""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from computer_protocol.tree import NO_NODE, ROOT, Kind, Node, NodeId

from ..._files.encoding import detect
from ..._files.ingest import check_size
from ..._transfer.common import OwnFiles, is_workspace_folder
from ..._transfer.local_source import file_blocks
from ..description import SystemImageError

_KINDS: Final = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}
_TOKEN: Final = re.compile(r"\*\*/?|\\.|\[\^?(?:\\.|[^\]\\])+\]|.", re.DOTALL)
_WILD: Final = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Go's patterns, in which `*` matches a leading dot, and Docker's `**`."""

    def translate(token: str) -> str:
        if token[0] == "[" and len(token) > 1:
            return "[" + token[1:].replace("[", r"\[")
        return _WILD.get(token) or re.escape(token[-1])

    try:
        return re.compile("".join(map(translate, _TOKEN.findall(pattern))), re.DOTALL)
    except re.error as error:
        raise SystemImageError(f"the pattern {pattern!r} is not valid: {error.msg}") from None


class _Rule(NamedTuple):
    """`literal` is its pattern up to the first wildcard."""

    pattern: re.Pattern[str]
    literal: str
    includes: bool


class Context:
    confined = False

    def __init__(self, folder: Path, dockerfile: Path) -> None:
        self._folder, self._own = os.fsencode(folder), OwnFiles()
        named = Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore"
        found = next(filter(Path.is_file, [*named, folder / ".containerignore"]), None)
        self._rules = list(_read_rules(found)) if found else []
        self._nodes = {ROOT: Node(ROOT, Kind.DIRECTORY, 0o755, 0, 0, b"", 2)}
        self._paths = {ROOT: b""}
        self._listings: dict[NodeId, dict[bytes, NodeId]] = {}
        self._by_inode: dict[tuple[int, int], NodeId] = {}

    def node(self, node_id: NodeId) -> Node | None:
        return self._nodes.get(node_id)

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        return self.children(parent).get(name, NO_NODE)

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        if parent not in self._listings:
            names = sorted(os.listdir(self.local_path(parent)))
            found = {name: self._add(os.path.join(self._paths[parent], name)) for name in names}
            self._listings[parent] = {name: each for name, each in found.items() if each}
        return self._listings[parent]

    def local_path(self, node_id: NodeId) -> bytes:
        return os.path.join(self._folder, self._paths[node_id])

    def blocks(self, node: Node) -> Iterator[bytes | int]:
        check_size(node.size, path := os.fsdecode(self.local_path(node.id)))
        return file_blocks(path, os.O_NOFOLLOW)

    def _add(self, path: bytes) -> NodeId:
        """NO_NODE for what is left out."""
        status = os.lstat(local := os.path.join(self._folder, path))
        kind, text = _KINDS.get(stat.S_IFMT(status.st_mode)), os.fsdecode(path)
        is_ignored = self._is_ignored(text)
        if kind is None or status in self._own or is_workspace_folder(local):
            return NO_NODE
        if is_ignored and not (kind is Kind.DIRECTORY and self._may_include_under(text)):
            return NO_NODE
        node_id = NodeId(len(self._nodes))
        if kind is Kind.FILE and status.st_nlink > 1:
            node_id = self._by_inode.setdefault((status.st_dev, status.st_ino), node_id)
        target = os.readlink(local) if kind is Kind.SYMLINK else b""
        mode = 0o777 if target else stat.S_IMODE(status.st_mode)
        size = status.st_size if kind is Kind.FILE else len(target)
        node = Node(node_id, kind, mode, status.st_mtime_ns, size, target, status.st_nlink)
        self._nodes[node_id], self._paths[node_id] = node, path
        return node_id if not is_ignored or self.children(node_id) else NO_NODE

    def _is_ignored(self, path: str) -> bool:
        """The last rule that matches the path, or a folder above it, decides."""
        paths = [path[: found.start()] for found in re.finditer("/", path)] + [path]
        for rule in reversed(self._rules):
            if any(map(rule.pattern.fullmatch, paths)):
                return not rule.includes
        return False

    def _may_include_under(self, folder: str) -> bool:
        literals = (rule.literal for rule in self._rules if rule.includes)
        return any(it.startswith(f"{folder}/") or folder.startswith(it) for it in literals)


def _read_rules(path: Path) -> Iterator[_Rule]:
    if not (encoding := detect(data := path.read_bytes())):
        raise SystemImageError(f"{path} is not text")
    for line in encoding.text(data).splitlines():
        if not line.startswith("#") and (pattern := line.strip().removeprefix("!").strip()):
            pattern = posixpath.normpath(pattern).lstrip("/")
            literal = re.split(r"[*?\[\\]", pattern)[0]
            yield _Rule(compile_pattern(pattern), literal, line.strip().startswith("!"))

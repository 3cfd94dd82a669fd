"""Reads which packages a system has, what they need and which files are theirs.

dpkg's and apk's databases are understood. Those of other managers are only recognised.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

from computer_protocol import limits
from computer_protocol.tree import Kind, Node, NodeId
from computer_protocol.units import PACKAGE_FOLDERS

from .._common.root import HOME_DIR, SYSTEM_FOLDER, WORKSPACE_DIR, is_within
from .._files import paths
from .._store.edit import Tree
from .inputs import Contents
from .records import APK_INSTALLED, DPKG_STATUS, Key, field

DESCRIPTION: Final = b"/" + SYSTEM_FOLDER + b"/system.json"
_LARGEST: Final = 64 * limits.MIB
# Logs, caches, locks and backups. Nothing depends on which version of one a system has.
_INCIDENTAL: Final = re.compile(
    rb"/var/(?:log|cache|backups|lib/apt/(?:lists|periodic))(?:/.*)?"
    rb"|.*/__pycache__(?:/.*)?"
    rb"|/etc/(?:(?:passwd|g?shadow|group|sub[ug]id)-|\.pwd\.lock)"
    rb"|/var/lib/ucf/(?:hashfile|registry)\.\d"
    rb"|/var/lib/dpkg/(?:lock|lock-frontend|triggers/Lock|[^/]*-old)|(?:/usr)?/lib/apk/db/lock",
    re.DOTALL,
)


def in_system(path: bytes) -> bool:
    return not (is_within(path, WORKSPACE_DIR) or is_within(path, HOME_DIR))


def is_incidental(path: bytes) -> bool:
    return bool(_INCIDENTAL.fullmatch(path))


class Relation(NamedTuple):
    name: bytes
    any_version: bool


@dataclass(frozen=True)
class Package:
    """`record` is all that the database says of it. One that `is_removed` has left its settings.

    It `needs` one of each group of alternatives, and cannot be installed beside what it `rejects`.
    """

    name: bytes
    version: bytes
    record: bytes
    provides: tuple[bytes, ...]
    needs: tuple[tuple[Relation, ...], ...]
    rejects: tuple[bytes, ...]
    is_removed: bool = False


@dataclass
class _Unconfined:
    tree: Tree
    confined: bool = False

    def node(self, node_id: NodeId) -> Node | None:
        return self.tree.node(node_id)

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        return self.tree.child(parent, name)


class Inventory:
    """The system in one tree. It remembers what it has read, so that must not change."""

    def __init__(self, tree: Tree, contents: Contents) -> None:
        self.tree, self._contents = tree, contents

    def find(self, path: bytes) -> paths.Found | None:
        """Links above it are followed: a package lists `/bin/sh`, and `/bin` is a link."""
        with contextlib.suppress(OSError):
            return paths.resolve(_Unconfined(self.tree), path, follow=False)
        return None

    def node(self, path: bytes) -> Node | None:
        return found.node if (found := self.find(path)) else None

    def read(self, node: Node | None) -> bytes:
        is_readable = node and node.kind is Kind.FILE and node.size <= _LARGEST
        return b"".join(self._contents.blocks(node)) if node and is_readable else b""

    @cached_property
    def description(self) -> bytes:
        return self.read(self.node(DESCRIPTION))

    @cached_property
    def databases(self) -> set[bytes]:
        """The real paths of its package databases."""
        found = filter(None, map(self.find, PACKAGE_FOLDERS))
        return {
            paths.joined(it.names) for it in found if it.node and it.node.kind is Kind.DIRECTORY
        }

    @cached_property
    def lists(self) -> tuple[Node | None, Node | None]:
        """dpkg's list of packages, and apk's."""
        return self.node(b"/var/lib/dpkg/status"), self.node(b"/lib/apk/db/installed")

    @cached_property
    def packages(self) -> dict[Key, Package]:
        debian, alpine = map(self.read, self.lists)
        return {key: _of_dpkg(it) for key, it in DPKG_STATUS.split(debian).items()} | {
            key: _of_apk(it) for key, it in APK_INSTALLED.split(alpine).items()
        }

    def changed_since(self, other: "Inventory") -> dict[Key, Package]:
        """Its packages that the other lacks, or has in another state."""
        if self.lists == other.lists:
            return {}
        return {key: it for key, it in self.packages.items() if other.packages.get(key) != it}

    def files_of(self, package: Package) -> dict[bytes, paths.Found]:
        """What a package has put here that is still there, directories included, by real path."""
        found = filter(None, map(self.find, self._listed(package)))
        return {paths.joined(each.names): each for each in found if each.node}

    def _listed(self, package: Package) -> Iterator[bytes]:
        if architecture := field(package.record, b"Architecture"):
            for name in package.name, package.name + b":" + architecture:
                yield from self.read(self.node(b"/var/lib/dpkg/info/%b.list" % name)).splitlines()
        folder = b""
        for letter, name in re.findall(rb"(?m)^([FR]):(.*)", package.record):
            if letter == b"F":
                folder = b"/" + name
            yield folder if letter == b"F" else folder + b"/" + name

    @cached_property
    def _providers(self) -> dict[bytes, dict[Key, bytes]]:
        found: dict[bytes, dict[Key, bytes]] = defaultdict(dict)
        for key, each in self.packages.items():
            for name in () if each.is_removed else (each.name, *each.provides):
                found[name][key] = each.version
        return found

    def _providing(self, names: Iterable[bytes]) -> set[tuple[Key, bytes]]:
        return {each for name in names for each in self._providers.get(name, {}).items()}

    def objection(self, package: Package, known: "Inventory") -> bytes:
        """Why a package is worse off here than in a system that is `known` to have it, if it is.

        No versions are compared, as each manager orders them in its own way. Where a version
        matters, it must be the one that the package had beside it.
        """
        for group in package.needs:
            names = [each.name for each in group]
            loose = [each.name for each in group if each.any_version]
            had, has = ({key for key, _ in it._providing(loose)} for it in (known, self))
            if not (had & has or known._providing(names) <= self._providing(names)):
                needed = b" or ".join(names)
                return b"%b needs %b, which would go or change" % (package.name, needed)
        rivals = self._providing(package.rejects) - known._providing(package.rejects)
        return b"%b may not work beside %b" % (package.name, min(rivals)[0][0]) if rivals else b""


def _of_dpkg(record: bytes) -> Package:
    def groups(*names: bytes) -> tuple[tuple[Relation, ...], ...]:
        listed = b",".join(field(record, name) for name in names).split(b",")
        found = (re.findall(rb"(?:^|\|)\s*([^\s:(|]+)([^|]*)", each) for each in listed)
        return tuple(tuple(Relation(a, b"(" not in b) for a, b in it) for it in found if it)

    name, version = field(record, b"Package"), field(record, b"Version")
    if field(record, b"Status").endswith((b"config-files", b"not-installed")):
        return Package(name, version, record, (), (), (), is_removed=True)
    provides = tuple(each.name for each, *_ in groups(b"Provides"))
    rejects = tuple(each.name for each, *_ in groups(b"Conflicts", b"Breaks"))
    return Package(name, version, record, provides, groups(b"Depends", b"Pre-Depends"), rejects)


def _of_apk(record: bytes) -> Package:
    provided, related = (
        re.findall(rb"(!?)([^\s<>=~]+)(\S*)", field(record, name)) for name in (b"p", b"D")
    )
    return Package(
        field(record, b"P"),
        field(record, b"V"),
        record,
        tuple(name for _, name, _ in provided),
        tuple((Relation(name, not version),) for no, name, version in related if not no),
        tuple(name for no, name, _ in related if no),
    )

"""What changed in a system, as people think of it: packages, and the few files that are of none."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from computer_protocol.tree import ROOT, Kind, Revision

from .._common.errors import RefusedError
from .._common.root import SYSTEM_FOLDER, is_within
from .._files import paths
from .._files.paths import OutsideRootError, PathArg
from .._merge.packages import DESCRIPTION, Inventory, Package, in_system, is_incidental
from .._merge.records import Key
from .._store.diff import Change, Delta, Span, describe, net_deltas
from .._store.edit import Edit
from .._store.view import HEAD, Transaction, View
from .stored import StoredContents
from .subjects import anywhere, from_root

_MOST_NAMED: Final = 5
_MOST_FILES: Final = 3
# These follow from which packages there are.
_RECORDS: Final = (b"/etc/ld.so.cache", b"/etc/apk/world", b"/var/lib/apt/extended_states")


@dataclass(frozen=True)
class SystemChanges:
    """`str` gives it in one line. A package is a name and a version, as in `jq 1.6`.

    `files` are the changes that no package accounts for, without logs and caches. If the system
    came, went or was `replaced`, that has its source before and after, and nothing else is listed.
    """

    installed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    files: tuple[Change, ...] = ()
    replaced: tuple[str | None, str | None] | None = None

    def __str__(self) -> str:
        match self.replaced:
            case None, new:
                return f"system: {new} was installed"
            case old, None:
                return f"system: {old} was removed"
            case old, new:
                return f"system: {old} was replaced with {new}"
        groups = {"installed": self.installed, "removed": self.removed, "updated": self.updated}
        parts = [f"{verb} {_some(names)}" for verb, names in groups.items() if names]
        files = [each for each in self.files if each.file_kind != "directory"] or self.files
        if len(files) > _MOST_FILES:
            folders = Counter(_folder(each.path) for each in files).most_common()
            where = _some([name for name, _ in folders], _MOST_FILES)
            parts.append(f"{len(files):,} {'other ' if parts else ''}files in {where}")
        else:
            parts += [f"{each.kind} {each.path}" for each in files]
        return f"system: {'; '.join(parts) or 'only logs, caches and records'}"


def system_changes(
    db: Transaction, spans: Sequence[Span], known: Iterable[Delta] | None = None
) -> SystemChanges | None:
    """None if no system changed. A caller that has the spans' deltas passes them as `known`."""
    if not any(has_system(db, revision) for span in spans for revision in span):
        return None
    pairs = [(_inventory(db, before), _inventory(db, after)) for before, after in spans]
    sources = [ends for old, new in pairs if (ends := (_source(old), _source(new)))[0] != ends[1]]
    if sources:
        return SystemChanges(replaced=(sources[0][0], sources[-1][1]))
    found = [
        each
        for each in (net_deltas(db, list(spans)) if known is None else known)
        if any(version and in_system(version.path) for version in (each.old, each.new))
    ]
    if not found:
        return None
    was: dict[Key, Package | None] = {}
    now: dict[Key, Package | None] = {}
    owned: set[bytes] = set()
    for old, new in pairs:
        for key in old.changed_since(new) | new.changed_since(old):
            was.setdefault(key, old.packages.get(key))
            now[key] = new.packages.get(key)
        owned |= _files_of_changed(old, new).keys()
    records = {DESCRIPTION, *pairs[0][0].databases, *pairs[-1][1].databases, *_RECORDS}

    def is_news(delta: Delta) -> bool:
        version = delta.new or delta.old
        assert version
        is_told = version.path in owned or is_incidental(version.path)
        return not (is_told or any(is_within(version.path, each) for each in records))

    before, after = ({k: it for k, it in v.items() if it and not it.is_removed} for v in (was, now))
    purged = {k: it for k, it in was.items() if it and not now[k]}
    return SystemChanges(
        _named(it for key, it in after.items() if key not in before),
        _named(it for key, it in (before | purged).items() if key not in after),
        _named(it for key, it in after.items() if before.get(key, it).version != it.version),
        tuple(describe(filter(is_news, found))),
    )


def has_system(db: Transaction, revision: Revision = HEAD) -> bool:
    return bool(View(db, revision).child(ROOT, SYSTEM_FOLDER))


def subject(db: Transaction, path: PathArg | None) -> bytes:
    """As `from_root`. But with a system, a path may be anywhere."""
    try:
        return from_root(path)
    except OutsideRootError:
        if path is None or not has_system(db):
            raise
    found = _inventory(db, HEAD).find(whole := anywhere(os.fsdecode(path)) or b"/")
    return paths.joined(found.names) if found else whole


def check_separable(db: Transaction, one: Revision, other: Revision, path: bytes) -> None:
    """Refuse to take a path alone from one revision to another, if its package must go with it."""
    if not (path and in_system(path)) or path.startswith(b"/etc/"):  # Settings are the user's.
        return
    sides = _inventory(db, one), _inventory(db, other)
    records = DESCRIPTION, *sides[0].databases, *sides[1].databases
    files = _files_of_changed(*sides)
    if (
        sides[0].description != sides[1].description
        or any(is_within(path, each) or is_within(each, path) for each in records)
        or any(is_within(each, path) and kind is not Kind.DIRECTORY for each, kind in files.items())
    ):
        raise RefusedError(
            f"{os.fsdecode(path)} cannot go back alone, or the system's list of packages would not "
            "match its files. Leave out the path, or use the package manager"
        )


def _inventory(db: Transaction, revision: Revision) -> Inventory:
    return Inventory(Edit(View(db, revision)), StoredContents(db))  # An Edit keeps what it reads.


def _files_of_changed(one: Inventory, other: Inventory) -> dict[bytes, Kind]:
    return {
        path: found.node.kind
        for side, rest in ((one, other), (other, one))
        for package in side.changed_since(rest).values()
        for path, found in side.files_of(package).items()
        if found.node
    }


def _source(system: Inventory) -> str | None:
    try:
        return str(json.loads(system.description)["source"]) if system.description else None
    except (ValueError, LookupError, TypeError):
        return "a damaged system"


def _named(packages: Iterable[Package]) -> tuple[str, ...]:
    """What was asked for comes first: it is seldom a library, or what another of these needs."""
    packages = list(packages)
    needed = {it.name for each in packages for group in each.needs for it in group}

    def rank(each: Package) -> tuple[bool, bool, bytes]:
        is_needed = not needed.isdisjoint((each.name, *each.provides))
        return is_needed, each.name.startswith(b"lib"), each.name

    ranked = sorted(packages, key=rank)
    return tuple(os.fsdecode(each.name + b" " + each.version).strip() for each in ranked)


def _some(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return ", ".join(names)


def _folder(path: str) -> str:
    depth = 4 if path.startswith(("/usr/", "/var/")) else 3
    return "/".join(path.split("/")[:-1][:depth]) + "/"

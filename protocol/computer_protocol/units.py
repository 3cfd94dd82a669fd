"""The one rule for which files mean something only together. Such a group is a *unit*.

A database beside another version's journal loses rows or is corrupt, though each file is whole. So
sync, merge, undo, restore and pull take all of a unit from one side. A unit has one of two shapes:

- A main file with *companions* beside it, whose names are its own plus a suffix: `app.db` and
  `app.db-wal`. It is known by the main file's path, even while that file is missing.
- A folder, known by its name or by what it holds. If one such is inside another, the outer counts.

To add a kind, add an entry to `_FILE_KINDS` or `_FOLDER_KINDS`. The rule goes by names and sizes
alone, so it reads no content, and the daemon and the host always agree.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

Holds: TypeAlias = Callable[[bytes], bool]  # Whether a folder has an entry of this name.

_NOTHING: Final = re.compile(rb"(?!)")
_SMALLEST_PAGE: Final = 512


@dataclass(frozen=True)
class FileKind:
    """`journals` hold data, and `scratch` files are rebuilt from it. Both are suffixes."""

    extensions: tuple[bytes, ...]
    journals: tuple[bytes, ...]
    scratch: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class FolderKind:
    """`recognises` is given a folder's name, which for a root is empty. Patterns match whole paths
    inside the folder.

    What is `apart` lies in the folder and is no part of the unit. A change to `scratch` files
    alone is no change to the data, so it contests nothing.
    """

    label: Literal["database", "repository", "system"]
    recognises: Callable[[bytes, Holds], bool]
    apart: re.Pattern[bytes] = _NOTHING
    scratch: re.Pattern[bytes] = _NOTHING


SQLITE: Final = FileKind((b".db", b".sqlite", b".sqlite3"), (b"-wal", b"-journal"), (b"-shm",))
DUCKDB: Final = FileKind((b".duckdb", b".ddb"), (b".wal", b".wal.checkpoint", b".wal.recovery"))

POSTGRESQL: Final = FolderKind(
    "database",
    # A project that builds PostgreSQL may keep a file of this name at the top of its checkout.
    lambda name, holds: (
        holds(b"PG_VERSION") and (holds(b"global") or not (name == b"" or holds(b".git")))
    ),
    apart=re.compile(rb"(?:postgresql|pg_hba|pg_ident)\.conf|log(?:/.*)?", re.DOTALL),
    scratch=re.compile(rb"postmaster\.pid"),
)
# Objects never change, and spare ones do no harm. Settings do not depend on the refs.
_STORE: Final = rb"(?:modules/.*/|lfs/)?objects"
GIT_OBJECTS: Final = re.compile(
    _STORE + rb"(?:/[0-9a-f]{2}(?:/.*)?|/pack(?:/pack-.*)?)?", re.DOTALL
)
GIT_SETTINGS: Final = re.compile(rb"config|description|hooks(?:/.*)?|info(?:/exclude)?", re.DOTALL)
GIT: Final = FolderKind(
    "repository",
    lambda name, holds: (
        name.lower() == b".git" or (name.lower().endswith(b".git") and holds(b"HEAD"))
    ),
    apart=re.compile(_STORE + rb"(?:/.*)?|" + GIT_SETTINGS.pattern, re.DOTALL),
    scratch=re.compile(rb".*\.lock", re.DOTALL),
)
# Where a system has the database of dpkg, apk, rpm or pacman.
PACKAGE_FOLDERS: Final = (
    b"/var/lib/dpkg",
    b"/lib/apk/db",
    b"/var/lib/rpm",
    b"/usr/lib/sysimage/rpm",
    b"/var/lib/pacman/local",
)
PACKAGES: Final = FolderKind(
    "database",
    lambda name, holds: (
        (name == b"dpkg" and holds(b"status") and holds(b"info"))
        or (name == b"db" and holds(b"installed") and holds(b"triggers"))
        or (name == b"rpm" and any(map(holds, (b"rpmdb.sqlite", b"Packages", b"Packages.db"))))
        or (name == b"local" and holds(b"ALPM_DB_VERSION"))
    ),
    scratch=re.compile(rb"lock|lock-frontend|triggers/Lock|[^/]*-old|\.rpm\.lock|.*-shm|__db\.\d+"),
)
# The whole of a system is a unit only for a merge that finds no other way, so no folder is this.
SYSTEM: Final = FolderKind(
    "system",
    lambda name, holds: False,
    apart=re.compile(rb"(?:workspace|home/agent)(?:/.*)?", re.DOTALL),
)

_FILE_KINDS: Final = (SQLITE, DUCKDB)
_FOLDER_KINDS: Final = (POSTGRESQL, GIT, PACKAGES)

_EXTENSIONS: Final = tuple(each for kind in _FILE_KINDS for each in kind.extensions)
_SCRATCH: Final = tuple(each for kind in _FILE_KINDS for each in kind.scratch)
_SUFFIXES: Final = (*(each for kind in _FILE_KINDS for each in kind.journals), *_SCRATCH)


def main_of(name: bytes) -> bytes:
    """The name of the file that this one would be a companion of, or else its own. Takes a path."""
    if name.endswith(_SUFFIXES):
        for suffix in _SUFFIXES:
            main = name.removesuffix(suffix)
            if main != name and main[-1:] not in (b"", b"/"):
                return main
    return name


def companions(main: bytes) -> list[bytes]:
    """Every name that a companion of this file could have. Takes a path too."""
    return [main + suffix for suffix in _SUFFIXES]


def is_companion(name: bytes) -> bool:
    """Whether a file of this name belongs to another, and must not come back without it.

    A write brings back any other file that another writer removed. But a journal is removed once
    the database has moved on, and replaying it then would undo or corrupt the newer rows.
    """
    return main_of(name) != name


def is_scratch(companion: bytes) -> bool:
    return companion.endswith(_SCRATCH)


def may_be_database(name: bytes, size: int) -> bool:
    """Whether files that are named as this one's companions are so.

    A database is a whole number of pages, which tells it from `travel` beside `travel-journal`.
    """
    return size % _SMALLEST_PAGE == 0 or name.endswith(_EXTENSIONS)


def is_database(name: bytes, size: int) -> bool:
    """Whether a file is a unit even while it has no companion."""
    return size > 0 and size % _SMALLEST_PAGE == 0 and name.endswith(_EXTENSIONS)


def folder_kind(name: bytes, holds: Holds) -> FolderKind | None:
    """The kind of unit that a folder is, if it is one."""
    return next((kind for kind in _FOLDER_KINDS if kind.recognises(name, holds)), None)

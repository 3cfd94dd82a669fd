"""Writes a planned pull to the local folder, in a way that can be finished after any interruption.

First every new file is built in a staging directory inside the folder, which changes nothing that
the user has. Then the list of writes is stored in the workspace. Only then is each one made, by a
rename or a removal that is safe to repeat. A path that is no longer as the plan saw it is left
alone, and stays behind for the next merge.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Iterable

from msgspec.structs import replace

from computer_protocol import units
from computer_protocol.tree import Kind, Node

from .._common.results import Skipped
from .._files.paths import fail
from .._store.checkout_records import Write
from .._transfer.common import CREATING
from .folder import STAGING, Folder, is_directory, local_path, names_git, stamp, with_parents
from .plan import Plan
from .trees import LocalTree


def stage(folder: Folder, plan: Plan, local: LocalTree, abandoned: threading.Event) -> list[Write]:
    """Build the new files, each named by its position in the list of writes that this returns."""
    outcomes, writes = plan.outcomes, _writes(plan, local)
    with folder.directory(b"") as top:
        os.mkdir(STAGING, 0o700, dir_fd=top)
    with folder.directory(STAGING) as staging:
        _write_file(staging, b".gitignore", [b"*\n"], 0o600)
        for index, write in enumerate(writes):
            if abandoned.is_set():
                raise fail(errno.EINTR, folder.path)
            if write.action == "place" and (node := outcomes[write.path].after):
                _build(folder, plan, local, node, staging, name := b"%d" % index)
                writes[index] = replace(write, staged=stamp(os.lstat(name, dir_fd=staging)))
        os.fsync(staging)
    _flush(folder, b"")
    return writes


def _writes(plan: Plan, local: LocalTree) -> list[Write]:
    removals: list[Write] = []
    arrivals: list[Write] = []
    for path, (before, after) in plan.outcomes.items():
        was_directory, expected = before and before.kind is Kind.DIRECTORY, local.stamps[path]
        if before and (not after or was_directory != (after.kind is Kind.DIRECTORY)):
            removals.append(Write("rmdir" if was_directory else "remove", path, expected))
            expected = was_directory = None
        if after and after.kind is Kind.DIRECTORY:
            arrivals.append(Write("chmod" if was_directory else "mkdir", path, mode=after.mode))
        elif after:
            is_moved = local.places(after.id) and not (before and before.id == after.id)
            arrivals.append(Write("place", path, expected, carries_work=bool(is_moved)))
    # A file that moves gets its new name before it loses the old, unless a removal must clear the
    # way. On some disks, that includes a name in another case.
    leaving = {write.path.lower() for write in removals}
    early: list[Write] = []
    late: list[Write] = []
    for write in arrivals:
        (early if leaving.isdisjoint(with_parents(write.path.lower())) else late).append(write)
    return [*early, *reversed(removals), *late]


def remove_staging(folder: Folder) -> None:
    if is_directory(folder.status(STAGING)):
        with folder.directory(b"") as top:
            shutil.rmtree(os.fsdecode(STAGING), dir_fd=top)


class Replay:
    """Makes the writes that are still to be made. `missed` has the paths that were left alone."""

    def __init__(self, folder: Folder, writes: list[Write]) -> None:
        self.missed: list[bytes] = []
        self.rescued: list[Skipped] = []
        self.error: OSError | None = None
        self._folder = folder
        # If the user has deleted it, a staged file that is missing need not have been placed.
        self._has_staging = folder.status(STAGING + b"/.gitignore") is not None
        self._may_remove = self._has_staging or all(
            stamp(folder.status(each.path)) == each.staged for each in writes if each.carries_work
        )
        databases = [_database_of(folder, write.path) for write in writes]
        used = self._used_since_the_plan(writes, databases)
        for index, write in enumerate(writes):
            staged = b"%s/%d" % (STAGING, index)
            try:
                is_made = databases[index] not in used and self._make(write, staged)
            except OSError as error:
                is_made, self.error = False, self.error or error
            if not is_made:
                self.missed.append(write.path)
                if write.carries_work and folder.status(staged):
                    self._rescue(write.path, staged)
        for directory in {write.path.rpartition(b"/")[0] for write in writes}:
            _flush(folder, directory)

    def _used_since_the_plan(
        self, writes: list[Write], databases: list[bytes | None]
    ) -> set[bytes]:
        """A database gets all of its writes or none, as a file of another version would ruin it."""
        folder, used = self._folder, set()
        planned, paths = folder.status(STAGING + b"/.gitignore"), {each.path for each in writes}
        for write, database in zip(writes, databases, strict=True):
            if database is None or write.action not in ("place", "remove"):
                continue
            done = write.staged if write.action == "place" else None
            journals = (
                folder.status(each) for each in units.companions(database) if each not in paths
            )
            if stamp(folder.status(write.path)) not in (write.expected, done) or any(
                each and planned and each.st_mtime_ns > planned.st_mtime_ns for each in journals
            ):
                used.add(database)
        return used

    def _make(self, write: Write, staged: bytes) -> bool:
        if names_git(write.path):  # We never plan this, but the journal may be a stranger's.
            return True
        status = self._folder.status(write.path)
        if write.action == "place":
            if not self._folder.status(staged):
                return self._has_staging or stamp(status) == write.staged
            if stamp(status) != write.expected:
                return False
            self._move(staged, write.path)
            return True
        if write.action in ("remove", "rmdir"):
            if not status or is_directory(status) != (write.action == "rmdir"):
                return True
            if write.action == "remove" and not (
                self._may_remove and stamp(status) == write.expected
            ):
                return False
        elif not is_directory(status) and (status or write.action == "chmod"):
            return False
        with self._folder.parent(write.path) as (parent, name):
            if write.action == "remove":
                os.unlink(name, dir_fd=parent)
            elif write.action == "rmdir":
                if not self._folder.names(write.path):
                    os.rmdir(name, dir_fd=parent)
            else:
                if not status:
                    os.mkdir(name, 0o700, dir_fd=parent)
                with self._folder.directory(write.path) as directory:
                    _set_mode(directory, write.mode | stat.S_IRWXU)  # Later pulls must get in.
        return True

    def _move(self, staged: bytes, path: bytes) -> None:
        folder = self._folder
        with folder.directory(STAGING) as source, folder.parent(path) as (parent, name):
            number = staged.rpartition(b"/")[2]
            try:
                os.rename(number, name, src_dir_fd=source, dst_dir_fd=parent)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                # Another disk is mounted inside the folder, so it is built again over there.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(STAGING, dir_fd=parent)
                if stat.S_ISLNK(mode := os.lstat(number, dir_fd=source).st_mode):
                    os.symlink(folder.link_target(staged), STAGING, dir_fd=parent)
                else:
                    _write_file(parent, STAGING, folder.blocks(staged), stat.S_IMODE(mode))
                os.rename(STAGING, name, src_dir_fd=parent, dst_dir_fd=parent)
                os.unlink(number, dir_fd=source)

    def _rescue(self, path: bytes, staged: bytes) -> None:
        """A file that was moving to `path` cannot, and its old name may be gone."""
        spare = path.rpartition(b"/")[2][:200] + b".pulled"
        while self._folder.status(spare):
            spare += b"~"
        self._move(staged, spare)
        reason = f"it changed during the pull, so what was moving there is in {os.fsdecode(spare)}"
        self.rescued.append(Skipped(os.fsdecode(os.path.join(self._folder.path, path)), reason))


def open_databases(folder: Folder, paths: Iterable[bytes]) -> list[bytes]:
    """Those among these paths' that a program here has open. It would write on to the old files."""

    def is_open(database: bytes) -> bool:
        if is_directory(folder.status(database)):
            return folder.status(os.path.join(database, b"postmaster.pid")) is not None
        try:
            with folder.reading(database, os.O_RDWR) as file:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # SQLite and DuckDB hold locks.
        except OSError as error:
            return error.errno == errno.EAGAIN
        return False

    databases = {_database_of(folder, path) for path in paths}
    return sorted(each for each in databases if each is not None and is_open(each))


def _database_of(folder: Folder, path: bytes) -> bytes | None:
    """The main file or the folder of the local database that a path belongs to."""
    if (found := folder.data_folder(os.path.dirname(path))) is not None:
        return found
    status = folder.status(main := units.main_of(path))
    is_file = status is not None and stat.S_ISREG(status.st_mode) and status.st_size > 0
    return main if status and is_file and units.may_be_database(main, status.st_size) else None


def _build(
    folder: Folder, plan: Plan, local: LocalTree, node: Node, staging: int, name: bytes
) -> None:
    if node.kind is Kind.SYMLINK:
        os.symlink(node.content, name, dir_fd=staging)
        return
    source = local_path(node)
    original = local.at(source) if source else None
    if source and original and original.mode == node.mode:  # It only moves.
        with contextlib.suppress(OSError), folder.parent(source) as (parent, old):
            os.link(old, name, src_dir_fd=parent, dst_dir_fd=staging, follow_symlinks=False)
            return
    _write_file(staging, name, plan.contents.blocks(node), node.mode)
    if original:
        os.utime(name, ns=(original.mtime_ns, original.mtime_ns), dir_fd=staging)


def _write_file(parent: int, name: bytes, blocks: Iterable[bytes], mode: int) -> None:
    with open(os.open(name, CREATING, 0o600, dir_fd=parent), "wb") as file:
        for block in blocks:
            if block[:1] == b"\0" and block.count(0) == len(block):
                file.seek(len(block), os.SEEK_CUR)  # So that a sparse file stays sparse.
            else:
                file.write(block)
        file.truncate()
        file.flush()
        _set_mode(file.fileno(), mode)
        os.fsync(file.fileno())


def _set_mode(descriptor: int, mode: int) -> None:
    with contextlib.suppress(PermissionError):  # Another user's directory, or a FAT disk.
        os.fchmod(descriptor, mode)


def _flush(folder: Folder, path: bytes) -> None:
    with contextlib.suppress(OSError), folder.directory(path) as directory:  # It may be gone.
        os.fsync(directory)

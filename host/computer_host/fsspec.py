"""`computer://`: a workspace as an fsspec filesystem, for pandas and its kin."""

import errno
import os
import tempfile
from datetime import UTC, datetime
from typing import Any

from . import blocking
from ._common.extras import require
from ._common.root import ROOT_PATH
from ._files.paths import PathArg, fail
from .fs import Stat

require("fsspec", extra="fsspec")

from fsspec import spec, utils  # type: ignore[import-untyped]  # noqa: E402

__all__ = ["ComputerFileSystem"]

_BLOCK = 1 << 20


class ComputerFileSystem(spec.AbstractFileSystem):  # type: ignore[misc]
    """`computer://data/a.csv` is /workspace/data/a.csv.

    `workspace` is a workspace file, by default $COMPUTER_WORKSPACE or ./workspace.db, or an open
    `blocking.Workspace`. With `at`, a revision or a snapshot, the files are read-only.
    """

    protocol = "computer"
    root_marker = "/"
    # A cached instance would outlive a change of directory, or of the file behind the name.
    cachable = False

    def __init__(
        self,
        workspace: PathArg | blocking.Workspace | None = None,
        at: int | str | None = None,
        branch: str = "main",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._at, self._branch = at, branch
        self._opened = workspace if isinstance(workspace, blocking.Workspace) else None
        if isinstance(workspace, blocking.Workspace):
            workspace, self._branch = workspace.path, workspace.branch_name
        self._path = os.path.abspath(
            workspace or os.environ.get("COMPUTER_WORKSPACE") or "workspace.db"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy opens the file for itself.
        return type(self), (self._path, self._at, self._branch)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        path = utils.stringify_path(path)
        bare = path.removeprefix("computer://").rstrip("/")
        if f"{bare}/".startswith(f"{ROOT_PATH}/"):
            return bare
        return f"{ROOT_PATH}/{bare.lstrip('/')}".rstrip("/")

    @classmethod
    def _parent(cls, path: Any) -> str:
        return str(cls._strip_protocol(path).rpartition("/")[0] or ROOT_PATH)

    def ls(self, path: Any, detail: bool = True, **options: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            entries = [self._describe(f"{path}/{s.name}", s) for s in self._files().scandir(path)]
        except NotADirectoryError:
            entries = [self.info(path)]
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: Any, **options: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        try:
            return self._describe(path, self._files().stat(path, follow_symlinks=False))
        except NotADirectoryError:
            raise fail(errno.ENOENT, path) from None

    def isdir(self, path: Any) -> bool:
        try:
            return bool(self._files().exists(self._strip_protocol(path) + "/"))
        except OSError:
            return False

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        path, files = self._strip_protocol(path), self._files(pinned=True)
        start, end, _ = slice(start, end).indices(files.stat(path).size)
        return bytes(files.read_bytes(path, start, max(0, end - start)))

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **options: Any) -> None:
        self._writable().write_bytes(self._strip_protocol(path), value, exist_ok=mode != "create")

    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        self._writable().mkdir(self._strip_protocol(path), parents=create_parents)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        self._writable().mkdir(self._strip_protocol(path), parents=True, exist_ok=exist_ok)

    def rmdir(self, path: Any) -> None:
        if self.info(path)["type"] != "directory":
            raise fail(errno.ENOTDIR, self._strip_protocol(path))
        self.rm_file(path)

    def rm_file(self, path: Any) -> None:
        self._writable().remove(self._strip_protocol(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if not recursive or maxdepth is not None:
            super().rm(path, recursive, maxdepth)
            return
        for each in reversed(self.expand_path(path)):
            self._writable().remove(each, recursive=True)

    def cp_file(self, path1: Any, path2: Any, **options: Any) -> None:
        source = self.info(path1)
        if source["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        elif source["type"] == "link":
            self.makedirs(self._parent(path2), exist_ok=True)
            self._writable().symlink(source["destination"], self._strip_protocol(path2))
        else:
            self._writable().copy(self._strip_protocol(path1), self._strip_protocol(path2))

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        is_plain = (
            isinstance(path1, str)
            and isinstance(path2, str)
            and maxdepth is None
            and not path2.endswith("/")
            and self.exists(path1)
            and not self.isdir(path2)
        )
        if is_plain:
            self.makedirs(self._parent(path2), exist_ok=True)
            self._writable().rename(self._strip_protocol(path1), self._strip_protocol(path2))
        else:
            super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth, **options)

    def modified(self, path: Any) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_File":
        return _File(self, path, mode, **options)

    def _describe(self, path: str, stat: Stat) -> dict[str, Any]:
        """A link to a file reads as that file. Any other is a "link", which no walk enters."""
        entry = {"name": path, "islink": stat.kind == "symlink"}
        if stat.kind == "symlink":
            files = self._files()
            entry["destination"] = files.readlink(path)
            if files.exists(path) and (target := files.stat(path)).kind == "file":
                stat = target
        kind = "link" if stat.kind == "symlink" else stat.kind
        return {
            **entry,
            "type": kind,
            "size": stat.size,
            "mode": stat.mode,
            "mtime": stat.mtime_ns / 1e9,
        }

    def _workspace(self, create: bool) -> blocking.Workspace:
        if self._opened is None:
            if not create and not os.path.lexists(self._path):
                raise fail(errno.ENOENT, self._path, "There is no such workspace file")
            self._opened = blocking.Workspace(self._path, branch=self._branch, backends=[])
        return self._opened

    def _files(self, pinned: bool = False) -> Any:
        workspace = self._workspace(create=False)
        at = workspace.revision() if pinned and self._at is None else self._at
        return workspace.fs if at is None else workspace.fs.at(at)

    def _writable(self) -> Any:
        if self._at is not None:
            raise fail(errno.EROFS, self._path, f"The files at {self._at!r} can only be read")
        return self._workspace(create=True).fs


class _File(spec.AbstractBufferedFile):  # type: ignore[misc]
    """Reads one revision. What is written goes to a temporary file, and is stored at once."""

    def __init__(self, fs: ComputerFileSystem, path: str, mode: str, **options: Any) -> None:
        if mode == "rb":
            self._files = fs._files(pinned=True)
            stat = self._files.stat(path)
            if stat.kind == "directory":
                raise fail(errno.EISDIR, path)
            options["size"] = stat.size
        else:
            self._files = fs._writable()
            if mode == "xb" and self._files.exists(path):
                raise fail(errno.EEXIST, path)
        super().__init__(fs, path, mode, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return bytes(self._files.read_bytes(self.path, start, max(0, end - start)))

    def _initiate_upload(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(8 * _BLOCK)  # noqa: SIM115
        if self.mode == "ab" and self._files.exists(self.path):
            for piece in self._files.read_stream(self.path):
                self._spool.write(piece)

    def _upload_chunk(self, final: bool = False) -> bool:
        self._spool.write(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        with self._spool as spool:
            spool.seek(0)
            blocks = iter(lambda: spool.read(_BLOCK), b"")
            self._files.write_bytes(self.path, blocks, exist_ok=self.mode != "xb")

    def discard(self) -> None:
        self._spool.close()

"""`ws.fs`. Each call reads one revision, or makes one that is durable when it returns."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

from .._common.authors import marked_step_id
from .._files import journals, operations
from .._files.ignore import Ignore
from .._files.ingest import BATCH, Data, StagedChunks, ingest
from .._files.paths import PathArg
from .._files.stat import Stat
from .._store.edit import Edit
from .._store.publish import Cause
from .._transfer.common import ProgressHandler, Transfer
from .checkout import CheckoutCalls
from .view import FileView
from .watch import Watch


class FileSystem(CheckoutCalls):
    """As `ws.fs`, the files in /workspace. As `ws.root`, the whole tree.

    Relative paths start at the top of either.
    """

    _write = staticmethod(journals.write)
    _rename = staticmethod(journals.rename)
    _copy = staticmethod(journals.copy)

    def at(self, revision: int | str) -> FileView:
        """The files as they were at a kept revision or a snapshot, to read."""
        return FileView(self._store, revision, confined=self._confined)

    async def write_bytes(
        self,
        path: PathArg,
        data: Data,
        mode: int | None = None,
        *,
        exist_ok: bool = True,
        if_unchanged: Stat | None = None,
    ) -> None:
        """Replace a file's content at once, or make the file and its parents.

        With `if_unchanged`, fail with ESTALE unless that is still what `stat` would give.
        """
        if mode is not None:
            _check_mode(mode)
        if not (isinstance(data, bytes) and len(data) <= BATCH):  # Fail before the long part.
            await self._read(lambda view: operations.writable(view, path, exist_ok))
        async with StagedChunks(self._store()) as staging:
            content = await ingest(data, staging, path)

            def write(edit: Edit) -> None:
                if if_unchanged:
                    operations.check_unchanged(edit, path, if_unchanged)
                self._write(edit, path, content, mode, exist_ok)

            await self._edit("write", [path], write, staging)

    async def write_text(
        self, path: PathArg, text: str, *, mode: int | None = None, encoding: str = "utf-8"
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}: use write_bytes")
        await self.write_bytes(path, text.encode(encoding), mode)

    async def mkdir(self, path: PathArg, parents: bool = False, exist_ok: bool = False) -> None:
        await self._edit("mkdir", [path], lambda e: operations.mkdir(e, path, parents, exist_ok))

    async def remove(
        self, path: PathArg, recursive: bool = False, missing_ok: bool = False
    ) -> None:
        """Remove a file, a link, or a directory that is empty unless `recursive`."""
        await self._edit(
            "remove", [path], lambda e: operations.remove(e, path, recursive, missing_ok)
        )

    async def rename(self, src: PathArg, dst: PathArg) -> None:
        """Move `src` to `dst`, replacing a file or an empty directory there."""
        await self._edit("rename", [src, dst], lambda edit: self._rename(edit, src, dst))

    async def copy(self, src: PathArg, dst: PathArg) -> None:
        """Copy a file, or a tree to a new name. The copy shares the original's chunks."""
        await self._edit("copy", [src, dst], lambda edit: self._copy(edit, src, dst))

    async def symlink(self, target: PathArg, path: PathArg) -> None:
        await self._edit("symlink", [path], lambda edit: operations.symlink(edit, target, path))

    async def chmod(self, path: PathArg, mode: int) -> None:
        _check_mode(mode)
        await self._edit("chmod", [path], lambda edit: operations.chmod(edit, path, mode))

    async def chown(self, path: PathArg, owner: int, group: int) -> None:
        """0 is the user, or the group, that commands run as by default."""
        for each in owner, group:
            if not isinstance(each, int) or not 0 <= each < 0xFFFF_FFFF:
                raise ValueError(
                    f"an owner or a group is a number from 0 to 2**32 - 2, not {each!r}"
                )
        await self._edit("chown", [path], lambda edit: operations.chown(edit, path, owner, group))

    async def upload(
        self,
        local: PathArg,
        path: PathArg,
        *,
        ignore: str | Sequence[str] = (),
        gitignore: bool = False,
        progress: ProgressHandler | None = None,
    ) -> Transfer:
        """Copy a local file or tree to `path`, which is the copy's own name.

        A tree is merged into a directory that is there. `ignore` takes .gitignore patterns, and
        `gitignore` obeys the .gitignore files in the tree too. Symlinks are stored as written.
        """
        from .._pull.remember import uploading
        from .._transfer.local_source import LocalSource
        from .._transfer.upload import upload

        source = LocalSource(local, Ignore.of(ignore, gitignore))
        if not self._confined:  # Only `ws.fs` ties a folder to the workspace, for pulls.
            return await upload(self._store(), source, path, progress, confined=False)
        async with uploading(self._store(), path, local, ignore, gitignore) as (step, notes):
            done = await upload(self._store(), source, path, progress, step)
        return dataclasses.replace(done, notes=(*notes, *done.notes))

    async def upload_tar(
        self,
        archive: PathArg | BinaryIO,
        path: PathArg = ".",
        *,
        ignore: str | Sequence[str] = (),
        gitignore: bool = False,
        allow_outside_links: bool = False,
        progress: ProgressHandler | None = None,
    ) -> Transfer:
        """Unpack a tar archive, plain or compressed, into the directory `path`.

        An archive that is damaged, or that has a name or link which leads outside `path`, is
        refused with ValueError before anything is stored.
        """
        from .._transfer.tar_source import TarSource
        from .._transfer.upload import upload

        rules = Ignore.of(ignore, gitignore)
        source = TarSource(archive, rules, allow_outside_links)
        return await upload(self._store(), source, path, progress, confined=self._confined)

    def watch(
        self, path: PathArg = ".", *, since: int | None = None, backlog: int = 10_000
    ) -> Watch:
        """The changes at or under `path` from this call on, or after the revision `since`.

        A reader that is more than `backlog` revisions behind gets a FellBehindError.
        """
        return Watch(self._store, path, since, backlog, self._confined)

    def _cause_of(self, verb: str, subjects: list[PathArg]) -> Cause:
        return Cause("write", " ".join([verb, *map(os.fsdecode, subjects)]), marked_step_id())

    async def _edit(
        self,
        verb: str,
        subjects: list[PathArg],
        work: Callable[[Edit], None],
        staging: StagedChunks | None = None,
    ) -> None:
        def change(edit: Edit) -> None:
            edit.confined = self._confined
            work(edit)

        cause = self._cause_of(verb, subjects)
        try:
            await self._store().edit(change, cause, staging.held if staging else None)
        except OSError as error:
            if error.filename is None:
                error.filename = os.fspath(subjects[-1])
            raise


def _check_mode(mode: int) -> None:
    if not isinstance(mode, int) or not 0 <= mode <= 0o7777:
        raise ValueError(f"mode must be permission bits from 0 to 0o7777, not {mode!r}")

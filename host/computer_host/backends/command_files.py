"""The workspace's files for one command that runs straight on the store."""

import errno
import time

from computer_protocol import content, limits
from computer_protocol.tree import Kind

from .._engines.files import FileService, as_bytes
from .._exec.backend import Request
from .._files import operations, paths
from .._files.ingest import StagedChunks, ingest
from .._files.paths import PathArg
from .._store import chunks
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import View
from ..fs.filesystem import FileSystem


class CommandFiles(FileService):
    """Its writes show in the log as one step."""

    def __init__(self, store: Store, request: Request) -> None:
        self._tree = _Tree(store, Cause("command", request.summary, step=request.id))
        super().__init__(self._tree)
        self.operations |= {
            "remove_any": self._tree.remove,
            "touch": self._tree.touch,
            "link": self._tree.link,
        }

    async def append(self, path: str, data: bytes | str) -> None:
        async with self._appending:
            while not await self._tree.try_append(path, as_bytes(data)):
                pass


class _Tree(FileSystem):
    # A command takes files one by one, as on a disk: `mv app.db* old/` names the journal itself.
    _write = staticmethod(operations.write)
    _rename = staticmethod(operations.rename)
    _copy = staticmethod(operations.copy)

    def __init__(self, store: Store, cause: Cause) -> None:
        super().__init__(lambda: store)
        self._cause = cause

    async def try_append(self, path: str, data: bytes) -> bool:
        """Add to a file at a cost that its size does not change. False if another write won."""

        def current(tree: View | Edit) -> bytes:
            node = paths.resolve(tree, path).node
            return node.content if node and node.kind is Kind.FILE else b""

        def split(view: View) -> tuple[bytes, list[content.Extent], bytes]:
            before = current(view)
            layout = content.Layout(before)
            if not layout.extents or layout.extents[-1][1] >= limits.MIN_CHUNK:
                return before, layout.extents, b""
            # A short last chunk takes the new bytes in, or each line of a log would be a chunk.
            tail = chunks.read_range(view.db, layout, layout.starts[-2], layout.size)
            return before, layout.extents[:-1], tail

        def join(edit: Edit) -> bool:
            if unchanged := current(edit) == before:
                operations.write(edit, path, content.pack([*kept, *content.extents(added)]), None)
            return unchanged

        store = self._store()
        before, kept, tail = await store.read(lambda db: split(View(db)))
        async with StagedChunks(store) as staging:
            added = await ingest(tail + data, staging, path)
            return await store.edit(join, self._cause, staging.held)

    async def touch(self, path: str, mtime_ns: int | None) -> None:
        when = time.time_ns() if mtime_ns is None else mtime_ns
        if abs(when) > limits.MAX_ID:
            raise paths.fail(errno.EINVAL, path, "The time is out of range")
        await self._edit(
            "touch", [path], lambda e: e.update(paths.existing(e, path)[1].id, mtime_ns=when)
        )

    async def link(self, target: str, path: str, symbolic: bool, replace: bool) -> None:
        def work(edit: Edit) -> None:
            node = None if symbolic else paths.existing(edit, target, follow=False)[1]
            replaced = paths.resolve(edit, path, follow=False).node
            if replaced:
                if not replace or replaced.kind is Kind.DIRECTORY or replaced == node:
                    raise paths.fail(errno.EEXIST, path)
                operations.remove(edit, path, False, False)
            if node is None:
                operations.symlink(edit, target, path)
            elif node.kind is Kind.DIRECTORY:
                raise paths.fail(errno.EPERM, target)
            elif (found := paths.resolve(edit, path, follow=False)).has_parent:
                operations.attach(edit, found, node.id)
            else:
                raise paths.fail(errno.ENOENT, path)

        await self._edit("link", [path], work)

    def _cause_of(self, verb: str, subjects: list[PathArg]) -> Cause:
        return self._cause

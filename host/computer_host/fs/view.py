"""The reading half of `ws.fs`, for the head or for a past revision."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from computer_protocol.content import Layout
from computer_protocol.tree import WORKSPACE, Kind, Revision

from .._common.durations import Duration, seconds
from .._common.errors import StoreError
from .._common.root import expanded
from .._files import paths
from .._files.globs import Glob, split_prefix
from .._files.grep import Filter, Match, Search, name_filter
from .._files.ingest import BATCH
from .._files.paths import PathArg
from .._files.stat import Stat, stat_of
from .._files.walk import GeneratedHandler, Item, Selector, contents, walk
from .._store import chunks, revisions
from .._store.store import Store
from .._store.transaction import is_qualified
from .._store.view import HEAD, Transaction, View
from .._transfer.common import ProgressHandler, Transfer

if TYPE_CHECKING:
    from .._transfer.download import Chosen

T = TypeVar("T")

_MATCHES_AT_ONCE = 256


class FileView:
    """Files to read. Each call sees one revision, however the files change meanwhile."""

    def __init__(
        self, store: Callable[[], Store], at: int | str | None = None, *, confined: bool = True
    ) -> None:
        self._confined = confined
        self._view = partial(View, confined=confined)
        self._store = store
        self._at = at

    async def read_bytes(
        self,
        path: PathArg,
        offset: int = 0,
        length: int | None = None,
        *,
        at: int | str | None = None,
    ) -> bytes:
        """The file's bytes, or some of them. `at` is a revision or a snapshot to read from."""
        if offset < 0 or (length is not None and length < 0):
            raise paths.fail(errno.EINVAL, path, "The offset and length cannot be negative")

        def read(view: View) -> bytes:
            layout = Layout(paths.existing_file(view, path).content)
            end = layout.size if length is None else offset + length
            return _read_range(path, layout, offset, end, view.db)

        return await self._read(read, at)

    async def read_text(
        self,
        path: PathArg,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
        at: int | str | None = None,
    ) -> str:
        """The file's text, with its line endings as they are."""
        data = await self.read_bytes(path, at=at)
        try:
            return data.decode(encoding, errors)
        except UnicodeDecodeError as error:
            error.reason += f" in {os.fsdecode(path)}; pass its encoding=, or use read_bytes"
            raise

    async def read_stream(
        self, path: PathArg, *, at: int | str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The file in pieces."""
        async with self._held(at) as (store, revision):
            node = await store.read(lambda db: paths.existing_file(self._view(db, revision), path))
            layout = Layout(node.content)

            for start in range(0, layout.size, BATCH):
                yield await store.read(partial(_read_range, path, layout, start, start + BATCH))

    async def readlink(self, path: PathArg) -> str:
        _, node = await self._read(lambda view: paths.existing(view, path, follow=False))
        if node.kind is not Kind.SYMLINK:
            raise paths.fail(errno.EINVAL, path, "Not a symbolic link")
        return os.fsdecode(node.content)

    async def stat(self, path: PathArg, follow_symlinks: bool = True) -> Stat:
        found, node = await self._read(lambda v: paths.existing(v, path, follow=follow_symlinks))
        stat = stat_of(found.names, node)
        # As the top of all that `ws.fs` has, /workspace has no name.
        return replace(stat, name="") if self._confined and node.id == WORKSPACE else stat

    async def exists(self, path: PathArg) -> bool:
        """Whether the path leads to something. A dangling link, or one that leaves, does not."""
        try:
            await self.stat(path)
        except paths.OutsideRootError as error:
            if not error.through_link:
                raise
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
        else:
            return True
        return False

    async def listdir(self, path: PathArg = ".") -> list[str]:
        def names(view: View) -> list[str]:
            _, directory = paths.existing_directory(view, path)
            return [os.fsdecode(name) for name in sorted(view.children(directory.id))]

        return await self._read(names)

    async def scandir(self, path: PathArg = ".") -> list[Stat]:
        """A directory's entries, sorted by name. Links are not followed."""

        def scan(view: View) -> list[Stat]:
            found, directory = paths.existing_directory(view, path)
            return [
                stat_of([*found.names, name], node) for name, node in view.listing(directory.id)
            ]

        return await self._read(scan)

    async def glob(
        self,
        pattern: str,
        path: PathArg = ".",
        *,
        generated: bool = True,
        on_generated: GeneratedHandler | None = None,
    ) -> AsyncGenerator[str, None]:
        """The absolute paths under `path` that match, depth first and by name.

        A pattern may hold `*`, `?`, `[a-z]`, `{a,b}` and `**`. Wildcards match names that start
        with a dot, and never lead through a symlink. With `generated=False`, generated files and
        folders are passed over, and `on_generated` is called with the path of each.
        """
        prefix, rest = split_prefix(os.fsdecode(pattern))
        prefix = prefix if self._confined else os.fsdecode(expanded(prefix))
        selector = Glob.of([rest])

        def locate(view: View) -> Item | None:
            paths.existing_directory(view, path)
            try:
                found, node = paths.existing(view, os.path.join(os.fsdecode(path), prefix))
            except (FileNotFoundError, NotADirectoryError):
                return None
            return Item(found.names, node)

        async with self._held() as (store, revision):
            if top := await store.read(lambda db: locate(self._view(db, revision))):
                async for items in self._search(
                    store, revision, top, selector, generated, on_generated
                ):
                    for item in items:
                        yield paths.shown(item.names)

    async def grep(
        self,
        pattern: str,
        path: PathArg = ".",
        regex: bool = False,
        *,
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        ignore_case: bool = False,
        timeout: Duration = 20,
        generated: bool = True,
        on_generated: GeneratedHandler | None = None,
    ) -> AsyncGenerator[Match, None]:
        """The matching lines of a file, or of the text files under a directory, in order.

        `include` and `exclude` are globs from `path`, and one with no slash matches at any depth.
        Symlinks under `path` are passed over. Raises TimeoutError once matching has taken
        `timeout` in all. For `generated` and `on_generated`, see `glob`.
        """
        limit = seconds(timeout, "timeout")
        selector = Filter(name_filter(include or "**"), name_filter(exclude) if exclude else None)
        search = await asyncio.to_thread(Search, pattern, regex, ignore_case, limit)

        async def searched(items: list[Item]) -> AsyncIterator[Match]:
            files = [item for item in items if item.node.kind is Kind.FILE]
            async for parts in contents(store, files):
                matches = search.matches(parts)
                while True:
                    some = await asyncio.to_thread(list[Match], islice(matches, _MATCHES_AT_ONCE))
                    for match in some:
                        yield match
                    if len(some) < _MATCHES_AT_ONCE:
                        break

        async with self._held() as (store, revision):
            found, node = await store.read(
                lambda db: paths.existing(self._view(db, revision), path)
            )
            top = Item(found.names, node)
            if node.kind is Kind.FILE:
                async for match in searched([top]):
                    yield match
                return
            async for items in self._search(
                store, revision, top, selector, generated, on_generated
            ):
                async for match in searched(items):
                    yield match

    async def download(
        self,
        path: PathArg,
        local: PathArg,
        *,
        ignore: str | Sequence[str] = (),
        gitignore: bool = False,
        allow_outside_links: bool = True,
        force: bool = False,
        progress: ProgressHandler | None = None,
    ) -> Transfer:
        """Copy a file or tree to `local`, which is the copy's own name. See `upload`.

        If that would overwrite local edits, it raises FileExistsError first, unless `force`.
        Nothing is written through a symlink, and setuid and setgid bits are dropped. Unless
        `allow_outside_links`, a symlink that points outside the copy is skipped.
        """
        from .._pull.remember import remember, settle
        from .._transfer.download import download
        from .._transfer.local_edits import local_edits, refusal
        from .._transfer.local_sink import LocalSink

        if not self._store().database.read_only:
            await settle(self._store(), local)
        async with self._choosing(path, ignore, gitignore) as chosen:
            if not force and (edits := await local_edits(chosen, local)):
                raise refusal(edits)
            sink = LocalSink(local, chosen.journals)
            done = await download(chosen, sink, allow_outside_links, progress)
            for suffix, journal in chosen.journals.items():
                sink = LocalSink(os.fsencode(local) + suffix)
                more = await download(replace(chosen, top=journal), sink, False, None)
                done = replace(
                    done,
                    files=done.files + more.files,
                    bytes=done.bytes + more.bytes,
                    unchanged=done.unchanged + more.unchanged,
                )
            # A pull follows this branch's /workspace, and nothing else.
            if self._confined and not is_qualified(chosen.revision):
                await remember(chosen.store, path, local, chosen.revision)
            return done

    async def local_edits(
        self,
        path: PathArg,
        local: PathArg,
        *,
        ignore: str | Sequence[str] = (),
        gitignore: bool = False,
    ) -> list[str]:
        """The local files whose own changes this `download` would overwrite."""
        from .._transfer.local_edits import local_edits

        async with self._choosing(path, ignore, gitignore) as chosen:
            return await local_edits(chosen, local)

    async def download_tar(
        self,
        path: PathArg,
        archive: PathArg | BinaryIO,
        *,
        ignore: str | Sequence[str] = (),
        gitignore: bool = False,
        allow_outside_links: bool = True,
        progress: ProgressHandler | None = None,
    ) -> Transfer:
        """Write a file, or what is in a directory, as a tar archive.

        A name that ends in .gz, .tgz, .bz2 or .xz chooses that compression.
        """
        from .._transfer.download import download
        from .._transfer.tar_sink import TarSink

        async with self._choosing(path, ignore, gitignore) as chosen:
            return await download(chosen, TarSink(archive), allow_outside_links, progress)

    @contextlib.asynccontextmanager
    async def _choosing(
        self, path: PathArg, ignore: str | Sequence[str], gitignore: bool
    ) -> "AsyncIterator[Chosen]":
        from .._files.ignore import Ignore
        from .._transfer.download import Chosen

        rules = Ignore.of(ignore, gitignore)
        async with self._held() as (store, revision):
            yield await store.read(
                lambda db: Chosen.of(store, self._view(db, revision), path, rules)
            )

    async def _search(
        self,
        store: Store,
        revision: Revision,
        top: Item,
        selector: Selector,
        generated: bool,
        on_generated: GeneratedHandler | None,
    ) -> AsyncIterator[list[Item]]:
        from .._files.generated import Generated, report

        left_out: list[bytes] = []
        if not generated:
            start = paths.joined(top.names)
            rule = await store.read(lambda db: Generated(self._view(db, revision), start))
            selector = rule.without(selector, left_out)
        async for items in walk(store, revision, top, selector):
            report(left_out, on_generated)
            yield items
        report(left_out, on_generated)

    async def _read(self, work: Callable[[View], T], at: int | str | None = None) -> T:
        at = self._at if at is None else at
        return await self._store().read(
            lambda db: work(
                self._view(db, HEAD if at is None else revisions.resolve_anywhere(db, at))
            )
        )

    @contextlib.asynccontextmanager
    async def _held(self, at: int | str | None = None) -> AsyncIterator[tuple[Store, Revision]]:
        """The revision to read, kept from collection while the block runs."""
        store = self._store()
        wanted = await self._read(lambda view: view.ref, at)
        async with store.reading(None if wanted == HEAD else wanted) as revision:
            yield store, revision


def _read_range(path: PathArg, layout: Layout, start: int, end: int, db: Transaction) -> bytes:
    try:
        return chunks.read_range(db, layout, start, end)
    except StoreError as error:
        raise StoreError(f"cannot read {os.fsdecode(path)}: {error}") from None

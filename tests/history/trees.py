"""What the history tests share: whole trees as plain values, and ways to change them."""

import contextlib
import os
import sqlite3
from typing import NamedTuple

from hypothesis import strategies as st

from computer_host._files import operations, paths
from computer_host._store import chunks
from computer_host._store.publish import Cause
from computer_host._store.revisions import resolve_anywhere
from computer_host._store.view import HEAD, View
from computer_protocol.content import Layout
from computer_protocol.tree import WORKSPACE, Kind
from tests import internals


class Item(NamedTuple):
    kind: Kind
    mode: int
    data: bytes
    mtime_ns: int
    links: int
    id: int


async def tree(ws, at=None):
    """Every path of a revision, by a plain walk."""

    def walk(db):
        view = View(db, HEAD if at is None else resolve_anywhere(db, at))
        found, todo = {}, [("/workspace", view.node(WORKSPACE))]
        for path, node in todo:
            data = node.content
            if node.kind is Kind.FILE:
                data = chunks.read_range(db, Layout(data), 0, node.size)
            found[path] = Item(node.kind, node.mode, data, node.mtime_ns, node.links, node.id)
            for name, child in view.children(node.id).items():
                todo.append((f"{path}/{os.fsdecode(name)}", view.node(child)))
        return found

    return await internals.store(ws).read(walk)


def looks(items):
    """A tree without its times and identities."""
    return {path: item[:3] for path, item in items.items()}


def is_under(path, top):
    return path == top or path.startswith(top + "/")


async def hard_link(ws, source, path):
    def link(edit):
        _, node = paths.existing(edit, source, follow=False)
        found = paths.resolve(edit, path, follow=False)
        if node.kind is Kind.DIRECTORY or found.node:
            raise FileExistsError(path)
        operations.attach(edit, found, node.id)

    await internals.store(ws).edit(link, Cause("write", "link"))


def sql(path, *statements):
    """Run statements on a workspace file behind its back, and give the last one's rows."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


def size_on_disk(ws):
    return sum(each.stat().st_size for each in ws.path.parent.glob(f"{ws.path.name}*"))


def paths_of(*names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map("/".join)


def file_operations(path, data):
    """Steps for `perform`. A number stands for one of the paths that exist by then."""
    existing = st.integers(0, 30)
    anywhere = path | existing | st.tuples(existing, path)
    return st.one_of(
        st.tuples(st.just("write_bytes"), anywhere, data),
        st.tuples(st.just("write_bytes"), path, data),
        st.tuples(st.just("mkdir"), anywhere),
        st.tuples(st.just("remove"), existing),
        st.tuples(st.just("rename"), existing, anywhere),
        st.tuples(st.just("copy"), existing, anywhere),
        st.tuples(st.just("link"), existing, anywhere),
        st.tuples(st.just("symlink"), anywhere),
        st.tuples(st.just("chmod"), existing, st.sampled_from(["755", "644"])),
    )


async def perform(ws, operation):
    known = sorted(await tree(ws))

    def spelled(argument):
        if isinstance(argument, tuple):
            return f"{spelled(argument[0])}/{argument[1].split('/')[0]}"
        return known[argument % len(known)] if isinstance(argument, int) else argument

    name, path, *rest = map(spelled, operation)
    with contextlib.suppress(OSError):
        if name == "link":
            await hard_link(ws, path, *rest)
        elif name == "symlink":
            await ws.fs.symlink(f"/outside/{len(known)}", path)
        elif name == "chmod":
            await ws.fs.chmod(path, int(rest[0], 8))
        elif name in ("mkdir", "remove"):
            await getattr(ws.fs, name)(path, True)
        else:
            await getattr(ws.fs, name)(path, *rest)

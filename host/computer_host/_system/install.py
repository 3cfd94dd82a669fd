"""Installs a system, or removes one, in one transaction."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from computer_protocol import content
from computer_protocol.chunking import compress, cut, hash_of
from computer_protocol.tree import HOME, ROOT, WORKSPACE, Kind, Node, NodeId, Revision

from .._common.authors import new_step_id
from .._common.results import Skipped
from .._files import operations
from .._files.ingest import StagedChunks
from .._files.paths import PathArg
from .._history.guard import Guard
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import accounts, description, image
from .description import FOLDER, NAME, System, SystemImageError
from .graft import MOUNT_POINTS, NAMES_AT_ONCE, USERS_OWN, Differences, Graft
from .layers import empty_tree, unpack
from .results import Installed, SystemProgressHandler
from .sources import blaming, open_image

# What a home has before anything is installed in it, or can do without.
_SKELETON: Final = (
    b".bash_history .bash_logout .bash_profile .bashrc .cache .cshrc .gnupg .npm .profile"
    b" .python_history .tcshrc .wget-hsts"
).split()
_ELF_MACHINES: Final = {
    3: "386",
    21: "ppc64le",
    22: "s390x",
    40: "arm",
    62: "amd64",
    183: "arm64",
    243: "riscv64",
}


class Stage(NamedTuple):
    """A tree to make the system like. `differences` are from the stage before it."""

    tree: Edit | View
    system: System
    cause: Cause
    differences: Differences | None = None


async def install(
    store: Store,
    source: PathArg,
    guard: Callable[[], Awaitable[Guard]],
    progress: SystemProgressHandler | None,
) -> Installed:
    """`guard` is called when the long part is over, so that what it says is fresh."""
    name = os.fsdecode(source)
    async with contextlib.AsyncExitStack() as stack:
        with blaming(f"cannot install {name}"):
            found = await open_image(source, stack, progress)
            unpacked = await unpack(
                found, await stack.enter_async_context(StagedChunks(store)), progress
            )
            if not found.digest:
                await store.read(lambda db: _check_programs(db, unpacked.tree))
            system = described(found, unpacked.digest)
            stage = Stage(unpacked.tree, system, Cause("write", f"system {name}", new_step_id()))
            done = await publish(store, lambda db: [stage], await guard())
    skipped = (*unpacked.skipped, *done.skipped)
    return Installed(done.system, done.revision, done.changed, found.downloaded_bytes, skipped)


def described(found: image.Image, digest: str) -> System:
    settings = found.settings
    return System(
        source=printable(found.name),
        digest=digest,
        env=settings.variables,
        user=settings.user or "",
        workdir=settings.working_dir or "",
        entrypoint=tuple(settings.entrypoint or ()),
    )


def printable(name: str) -> str:
    """JSON cannot hold a file's name that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


async def publish(
    store: Store, stages: Callable[[Transaction], Sequence[Stage]], guard: Guard
) -> Installed:
    """Make the system like each stage in turn, with a step for each."""

    def transaction(db: Transaction) -> Installed:
        before, view, todo = read_head(db).revision, View(db), stages(db)
        accounts.find(db, todo[-1].tree, todo[-1].system.user)  # Else no command could start.
        # Like a volume of Docker's, a folder of the user's gets the image's files if it is empty.
        given = [each for each in USERS_OWN if not view.count_children(each, 1)]
        for stage in todo:
            system = _with_home(db, stage.tree, stage.system)
            filled = given if stage is todo[-1] else []
            graft = Graft(stage.tree, filled, MOUNT_POINTS, stage.differences)
            _put(store, db, graft, system, stage.cause, filled)
        guard.check_unused(db, before, after := read_head(db).revision)
        return Installed(system, after, after > before, 0, _left_out(todo[-1].tree, given))

    done = await store.write(transaction)
    store.announce(Revision(done.revision))
    return done


async def remove(store: Store, guard: Guard) -> bool:
    cause = Cause("write", "remove the system", new_step_id())

    def transaction(db: Transaction) -> tuple[bool, Revision]:
        before = read_head(db).revision
        if View(db).child(ROOT, FOLDER):
            _put(store, db, Graft(empty_tree(), (), ()), None, cause)
        guard.check_unused(db, before, after := read_head(db).revision)
        return after > before, after

    removed, revision = await store.write(transaction)
    store.announce(revision)
    return removed


def apply(
    store: Store,
    db: Transaction,
    advance: Callable[[Edit], bool],
    system: System | None,
    cause: Cause,
) -> None:
    """Call `advance` until it has no more to do. The last revision also has the description."""
    text = description.encode(system) if system else b""
    if len(text) > description.LARGEST:
        raise SystemImageError(f"its variables are over {description.LARGEST >> 20} MiB")
    pieces = [compress(each, hash_of(each)) for each in cut([text]) if isinstance(each, bytes)]
    packed = content.pack((each.hash, each.size) for each in pieces)

    def work(edit: Edit) -> bool:
        edit.confined = False
        if not (has_more := advance(edit)):
            _describe(edit, packed)
        return has_more

    while store.apply(db, work, cause, {each.hash: each for each in pieces})[0]:
        pass


def _put(
    store: Store,
    db: Transaction,
    graft: Graft,
    system: System | None,
    cause: Cause,
    filled: Collection[NodeId] = (),
) -> None:
    """The user's files then pass to whoever commands run as, who must be able to write them.

    So do root's in the folders that the image has `filled`.
    """
    before = _default_ids(db)
    apply(store, db, graft.advance, system, cause)
    after = _default_ids(db)
    for old, todo in (before, list(USERS_OWN)), ((0, 0), list(filled)):
        while todo and old != after:
            store.apply(db, partial(_hand_over, todo, old, after), cause)


def _default_ids(db: Transaction) -> tuple[int, int]:
    view = View(db, confined=False)
    try:
        system = description.read(view)
        return accounts.find(db, view, system.user)[:2] if system else (0, 0)
    except SystemImageError:  # The description is damaged, or its user has been deleted.
        top = view.node(WORKSPACE)
        return (top.owner, top.group) if top else (0, 0)


def _hand_over(todo: list[NodeId], old: tuple[int, int], new: tuple[int, int], edit: Edit) -> None:
    for _ in range(NAMES_AT_ONCE):
        if not todo:
            return
        if (node := edit[todo.pop()]).kind is Kind.DIRECTORY:
            todo += edit.children(node.id).values()
        if node.owner == old[0]:
            edit.update(node.id, owner=new[0], group=new[1] if node.group == old[1] else node.group)


def _describe(edit: Edit, packed: bytes) -> None:
    """With no content, remove the description."""
    folder = edit.child(ROOT, FOLDER)
    old = edit.node(edit.child(folder, NAME)) if folder else None
    if old and old.kind is Kind.FILE and packed:
        if old.content != packed:
            size = content.size_of(packed)
            edit.update(old.id, content=packed, size=size, mtime_ns=time.time_ns())
        return
    if folder:
        operations.remove_tree(edit, ROOT, FOLDER)
    if packed:
        operations.write(edit, description.PATH, packed, None)


def _with_home(db: Transaction, tree: Edit | View, system: System) -> System:
    """An image that has installed things in its user's home needs HOME to go on naming that."""

    def held_in(path: str) -> dict[bytes, Node | None]:
        node = accounts.node_at(tree, path)
        if not node or node.id in (ROOT, HOME):
            return {}
        return {name: tree.node(each) for name, each in tree.children(node.id).items()}

    try:
        home = accounts.find(db, tree, system.user).home
    except SystemImageError:
        return system
    usual = {*_SKELETON, *held_in("/etc/skel")}
    is_used = any(
        node and name not in usual and (node.kind is not Kind.DIRECTORY or tree.children(node.id))
        for name, node in held_in(home or "/").items()
    )
    return replace(system, env={"HOME": printable(home)} | system.env) if is_used else system


def _left_out(tree: Edit | View, given: Collection[NodeId]) -> tuple[Skipped, ...]:
    folders = (
        (WORKSPACE, "/workspace", "the image has files there, and yours stay as they are"),
        (HOME, "/home/agent", "the image has files there, and yours stay as they are"),
        (tree.child(ROOT, b"tmp"), "/tmp", "the image has files there, and it starts empty"),
    )
    return tuple(
        Skipped(path, reason)
        for folder, path, reason in folders
        if folder and folder not in given and tree.children(folder)
    )


def _check_programs(db: Transaction, tree: Edit) -> None:
    """A bare root does not say which processor it is for, but its shell does."""
    header = accounts.start_of(db, tree, "/bin/sh", 20)
    if header.startswith(b"\x7fELF"):
        machine = int.from_bytes(header[18:20], "big" if header[5:6] == b"\2" else "little")
        if (name := _ELF_MACHINES.get(machine)) and name not in image.architectures():
            raise image.other_platform([f"linux/{name}"])

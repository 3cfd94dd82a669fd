"""Raises inotify events for the host's changes.

The kernel raises an event only for a system call, and FUSE has no request for one. So when the
host has changed something that is watched, a thread of ours replays the change as a system call
on the mount. The handlers know that thread by its id. They show it the names as they were before
the change, and tell it that its call worked, but leave the tree alone. So nothing goes back to the
host, and no other process ever sees the old names.

The calls are those that the shim makes, so the events are too. If the host replaces `a`:

    rename("HIDDEN/1", "a")     HIDDEN is a directory that only our thread can look up
      lookup HIDDEN/1           a stand-in for the new file
      lookup a                  the old file, if it is watched by itself
      rename                    nothing to do

The kernel then gives IN_MOVED_TO to those who watch the directory, and IN_ATTRIB and
IN_DELETE_SELF to those who watch the old file. It is left believing that `a` is the stand-in, but
every answer about these names expires at once, so the next process to use `a` asks again.
"""

import contextlib
import errno
import os
import secrets
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias, TypeVar

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FUSEError

from computer_protocol.tree import Kind

from ..peer import Bell
from ..replica.tree import DIRECTORY
from ..threads import run_in_thread
from .attributes import expired_entry
from .inodes import Inode, Inodes, Notice, Place, Verb, stand_in
from .watchers import watched_inodes

_LONGEST_DELAY = 0.2  # For a starting command. The rest of a large change is replayed behind it.
_REST = 20  # After a look at /proc, wait this many times as long before the next.
_ATTEMPTS = 3
_DIRECTORY = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW

T = TypeVar("T")
Call: TypeAlias = Callable[..., None]


class _Name(NamedTuple):
    """A name for our thread to use. `path` leads to its directory from the mount's root."""

    path: list[bytes]
    directory: int
    name: bytes


@dataclass
class _Replay:
    """What our thread is shown. `asked` has the names that the kernel has come to ask about."""

    shown: dict[tuple[int, bytes], Inode | None] = field(default_factory=dict)
    asked: set[tuple[int, bytes]] = field(default_factory=set)
    needed: set[tuple[int, bytes]] = field(default_factory=set)
    thread: int = -1


class Notifier:
    def __init__(self, inodes: Inodes, mount_point: str) -> None:
        self.replay: _Replay | None = None
        self._inodes = inodes
        self._root = inodes.by_number[pyfuse3.ROOT_INODE]
        self._mount_point = mount_point
        self._hidden, self._hidden_name = stand_in(DIRECTORY), secrets.token_hex(16).encode()
        inodes.remember(self._hidden)  # For good, so that it keeps its number.
        self._names = (b"%d" % number for number in count())
        self._watched: set[int] | None = set()
        self._arriving: set[Place] = set()  # Names with an arrival still to be raised.
        self._resting = trio.CancelScope()
        self._awaited = False
        self._busy = False
        self._done = Bell()

    def lookup(self, parent: Inode, name: bytes, thread: int) -> EntryAttributes | None:
        """The answer to a lookup during a replay, unless the replay does not concern it."""
        assert self.replay
        if (key := (parent.ino, name)) not in self.replay.shown:
            return None
        if thread == self.replay.thread:
            self.replay.asked.add(key)
            node = self.replay.shown[key]
        elif parent.knows(name):
            node = parent.children.get(name)
            parent.answer_for(name)
        else:
            return None
        if node:
            self._inodes.remember(node := node.stored or node)
        entry = expired_entry(node)
        if node and thread == self.replay.thread and node.kind is not DIRECTORY:
            entry.st_nlink += 1  # The name that it is about to lose.
        return entry

    def is_replay(self, thread: int) -> bool:
        """Whether a request to change the tree is ours, and must succeed without doing so."""
        if not self.replay or thread != self.replay.thread:
            return False
        # If the kernel took a name from its cache, it has the true node and not our stand-in.
        # Success would make it mark that node as deleted. So we fail, and the thread retries.
        if self.replay.needed - self.replay.asked:
            raise FUSEError(errno.EAGAIN)
        return True

    async def caught_up(self) -> None:
        """Lets a starting command find the events raised, and its own watches clear of them."""
        if self._busy or self._inodes.notices:
            self._awaited = True
            self._resting.cancel()
            with trio.move_on_after(_LONGEST_DELAY):
                await self._done.until(lambda: not self._awaited)

    async def run(
        self, changed: Bell, invalidated: Callable[[], Awaitable[None]], helpers: Collection[int]
    ) -> None:
        inodes = self._inodes
        while True:
            await changed.until(lambda: inodes.notices)
            notices, inodes.notices, self._busy = inodes.notices, {}, True
            began = trio.current_time()
            self._watched = await _in_thread(watched_inodes, self._mount_point, helpers)
            rest = (trio.current_time() - began) * _REST
            if wanted := [notice for notice in notices if self._is_wanted(notice)]:
                await invalidated()
                self._arriving = {n.place for n in wanted if n.verb in (Verb.ARRIVED, Verb.MOVED)}
                for notice in _in_order(wanted):
                    if notice.verb is not Verb.LEFT:
                        self._arriving.discard(notice.place)
                    await self._raise(notice)
                inodes.stale_entries.append((self._root.ino, self._hidden_name))
                changed.ring()
            self._busy = False
            if not inodes.notices:
                self._awaited = False
                self._done.ring()
            if not self._awaited:
                with trio.move_on_after(min(rest, _LONGEST_DELAY)) as self._resting:
                    await trio.sleep_forever()

    def _is_watched(self, number: int) -> bool:
        return number in (self._inodes.by_number if self._watched is None else self._watched)

    def _is_wanted(self, notice: Notice) -> bool:
        directories = [place[0].ino for place in (notice.place, notice.source) if place]
        return any(map(self._is_watched, [notice.number, *directories]))

    async def _raise(self, notice: Notice) -> None:
        """The tree may have changed since, so the last event for a name says how it is now."""
        verb, (parent, name), source = notice.verb, notice.place, notice.source
        node = self._inodes.by_number.get(notice.number)
        watched = node if self._is_watched(notice.number) else None
        if verb is Verb.TOUCHED:
            if holder := parent.children.get(name):
                await self._play(_touch, (notice.place, holder))
        elif verb is Verb.ARRIVED:
            if holder := parent.children.get(name):
                replaced = watched if DIRECTORY not in (holder.kind, notice.kind) else None
                new = self._hidden_place(), stand_in(holder.kind)
                await self._play(_rename, new, (notice.place, None if node is holder else replaced))
        elif source:
            await self._play(
                _rename, (source, watched or stand_in(notice.kind)), (notice.place, None)
            )
            if name not in parent.children:
                await self._raise(Notice(Verb.LEFT, notice.place, notice.kind, 0))
        else:
            await self._leave(notice, watched or stand_in(notice.kind))
        left = notice.place if verb is Verb.LEFT else source
        if left and left[1] in left[0].children and left not in self._arriving:
            await self._raise(Notice(Verb.ARRIVED, left, Kind.FILE, 0))

    async def _leave(self, notice: Notice, node: Inode) -> None:
        if node.kind is not DIRECTORY:
            aside = self._hidden_place()
            await self._play(_rename, (notice.place, node), (aside, None))
            if not node.links:
                await self._play(_unlink, (aside, node))
        elif node.links or node.places:  # It has moved out of sight, or has come back since.
            await self._play(_rename, (notice.place, node), (self._hidden_place(), None))
        else:
            await self._play(_rmdir, (notice.place, node))
            self._inodes.renumber_removed(node)

    def _hidden_place(self) -> Place:
        return self._hidden, next(self._names)

    async def _play(self, call: Call, *operands: tuple[Place, Inode | None]) -> None:
        """Make one call on these places, with each showing the node beside it."""
        replay, names = _Replay({(self._root.ino, self._hidden_name): self._hidden}), []
        for (parent, name), node in operands:
            names.append(_Name(self._path_to(parent, replay), parent.ino, name))
            replay.shown[parent.ino, name] = node
            if call is not _touch:
                replay.needed.add((parent.ino, name))
        # A directory has one place in the kernel's cache. Showing a live one somewhere else, or
        # something else in its place, breaks getcwd under it until it is looked up again.
        involved = [each for (p, name), node in operands for each in (node, p.children.get(name))]
        disturbed = [each for each in involved if each and each.kind is DIRECTORY and each.lookups]
        self.replay = replay
        try:
            with contextlib.suppress(OSError):  # A command has moved it, or taken our permission.
                await _in_thread(_attempt, self._mount_point, replay, call, names)
        finally:
            self.replay = None
        for directory in disturbed:
            if call is not _touch and (path := self._inodes.path_to(directory)):
                with contextlib.suppress(OSError):
                    await _in_thread(_look_up, self._mount_point, path, directory.ino)

    def _path_to(self, directory: Inode, replay: _Replay) -> list[bytes]:
        """One that has been removed is reached through the hidden directory."""
        if (path := self._inodes.path_to(directory)) is not None:
            return path
        top = [directory, *directory.ancestors()][-1]
        if top is self._hidden:
            return [self._hidden_name]
        replay.shown[self._hidden.ino, name := next(self._names)] = top
        return [self._hidden_name, name, *directory.names()]


def _in_order(notices: list[Notice]) -> list[Notice]:
    """A directory's watch ends when it is removed, so what was in it has to go first."""
    removed = {n.number: n.place[0].ino for n in notices if n.verb is Verb.LEFT and n.number}

    def rank(notice: Notice) -> tuple[int, int]:
        if notice.verb is not Verb.LEFT or notice.kind is not DIRECTORY:
            return (0 if notice.verb in (Verb.LEFT, Verb.MOVED) else 2), 0
        above = [notice.place[0].ino]
        while above[-1] in removed and removed[above[-1]] not in above:
            above.append(removed[above[-1]])
        return 1, -len(above)

    return sorted(notices, key=rank)


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await run_in_thread(work, *arguments, abandon=True)


def _attempt(mount_point: str, replay: _Replay, call: Call, names: list[_Name]) -> None:
    replay.thread = threading.get_native_id()
    try:
        with contextlib.ExitStack() as stack:
            opened = [
                (stack.enter_context(_opened(mount_point, path, number)), name)
                for path, number, name in names
            ]
            for _ in range(_ATTEMPTS):
                with contextlib.suppress(OSError):
                    return call(*opened)
                for _, number, name in names:  # Another process has had the true name cached.
                    with contextlib.suppress(OSError):
                        pyfuse3.invalidate_entry(pyfuse3.InodeT(number), pyfuse3.FileNameT(name))
                # A directory cannot be fetched from elsewhere in the cache during a rename.
                with contextlib.suppress(OSError):
                    os.lstat(opened[0][1], dir_fd=opened[0][0])
                replay.asked.clear()
    finally:
        replay.thread = -1


@contextlib.contextmanager
def _opened(mount_point: str, path: list[bytes], number: int) -> Iterator[int]:
    """A command may swap any of the path for a symlink, and our calls must stay on the mount."""
    descriptor = os.open(mount_point, _DIRECTORY)
    try:
        for name in path:
            parent, descriptor = descriptor, os.open(name, _DIRECTORY, dir_fd=descriptor)
            os.close(parent)
        found = os.fstat(descriptor)
        if (found.st_dev, found.st_ino) != (os.stat(mount_point).st_dev, number):
            raise FileNotFoundError
        yield descriptor
    finally:
        os.close(descriptor)


def _look_up(mount_point: str, path: list[bytes], number: int) -> None:
    with _opened(mount_point, path, number):
        pass


def _rename(source: tuple[int, bytes], target: tuple[int, bytes]) -> None:
    os.rename(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0])


def _unlink(name: tuple[int, bytes]) -> None:
    os.unlink(name[1], dir_fd=name[0])


def _rmdir(name: tuple[int, bytes]) -> None:
    os.rmdir(name[1], dir_fd=name[0])


def _touch(name: tuple[int, bytes]) -> None:
    os.utime(name[1], dir_fd=name[0], follow_symlinks=False)

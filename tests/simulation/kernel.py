"""Programs on a mount: system calls on the real rules, made as fuse/operations.py makes them.

Each call takes `pick`, which chooses among what is there. It may choose an inode that the kernel
still remembers and that has since lost its name, as a program with a stale path or a cwd can.
"""

import contextlib
import os
import stat
from collections import Counter
from unittest import mock

from computer_protocol.content import HOLE, chunks_of
from computer_protocol.tree import Kind
from computerd.fuse import rules
from computerd.fuse.border import Arrival
from computerd.fuse.rules import Rules
from computerd.linux import RENAME_EXCHANGE
from computerd.owners import Ids
from computerd.replica.life import STALE
from computerd.writers import Writer

from .writes import WORD_SIZE, words_in

MODES = (0o700, 0o750, 0o755, 0o777)
OWNERS = (0, 7, 8)
_AS_ROOT = Ids(0, [range(1 << 32)])


class NothingToDoError(Exception):
    """There is nothing for this step to act on, or it would have to wait for the host."""


class Kernel:
    def __init__(self, daemon, writes, wait_for_host):
        self.daemon = daemon
        self.handles = []
        self._tree, self._inodes = daemon.tree, daemon.inodes
        self._rules = Rules(daemon.replica, daemon.cache)
        self._writes = writes
        self._wait_for_host = wait_for_host
        self._writers = [Writer(name, name, background=False) for name in "xyz"]
        self.take_turn(0)
        self._lookups = Counter()
        self._deleted = set()  # Inodes whose last name a program here removed.
        self._ephemeral = {}  # What each ephemeral file must read as, by its inode.

    def take_turn(self, number):
        """One of three commands makes the calls that follow."""
        self._writer = self._writers[number % len(self._writers)]
        self._tree.writers = self._writer.alone

    def read(self, node):
        host = self.daemon.host
        if not node.unsaved:
            return host.data(node.kind, node.content)
        return b"".join(
            os.pread(source.fd, length, offset)
            if not isinstance(source, bytes)
            else bytes(length)
            if source == HOLE
            else host.every_chunk[source][offset : offset + length]
            for source, offset, length in node.unsaved.spans(0, node.size)
        )

    def ls(self, pick):
        self._load(pick([node for node in self._known(Kind.DIRECTORY) if not node.is_whole]), pick)

    def create(self, pick):
        node = self._make(pick, stat.S_IFREG | 0o644)
        if pick(range(8)):
            self._write(node, 0)
        if not pick(range(4)):
            self._open(node)

    def mkdir(self, pick):
        self._make(pick, stat.S_IFDIR | pick(MODES))

    def mkfifo(self, pick):
        self._make(pick, stat.S_IFIFO | 0o644)

    def symlink(self, pick):
        parent, name = self._free_place(pick)
        target = self._word()
        node = self._remember(self._rules.create(parent, name, stat.S_IFLNK | 0o777, 0, 0, target))
        if not node.id:
            self._writes.excused.add(target)

    def link(self, pick):
        parent, name = self._free_place(pick)
        node = self._remember(pick(self._known(Kind.FILE, Kind.SYMLINK)))
        arrivals = [Arrival(node, self._tree.is_ephemeral(parent, name))]
        with self._crossing(arrivals, pick) as chunks:
            self._rules.link(node, parent, name, chunks)

    def write(self, pick):
        node = self._file(pick)
        self._write(node, pick(range(0, node.size + 1, WORD_SIZE)))

    def append(self, pick):
        node = self._file(pick)
        self._write(node, node.size)

    def rewrite(self, pick):
        self._truncate(node := self._file(pick), 0)
        self._write(node, 0)

    def truncate(self, pick):
        node = self._file(pick)
        self._truncate(node, pick(range(0, node.size + 2 * WORD_SIZE, WORD_SIZE)))

    def chmod(self, pick):
        self._rules.set_mode(self._by_name(pick, Kind.FILE, Kind.DIRECTORY), pick(MODES))

    def touch(self, pick):
        """Or, every other time, chown."""
        node, number = self._by_name(pick, *Kind), pick(range(100))
        if number % 2:
            self._rules.set_mtime(node, number)
        else:
            with mock.patch.multiple(rules, USERS=_AS_ROOT, GROUPS=_AS_ROOT):
                self._rules.set_owner(node, pick((None, *OWNERS)), pick((None, *OWNERS)))

    def remove(self, pick):
        self._remove(*self._taken_place(pick), pick)

    def remove_tree(self, pick):
        self._remove(*self._taken_place(pick), pick, recursive=True)

    def rename(self, pick):
        source, (parent, name) = self._taken_place(pick), self._place(pick)
        if (other := parent.children.get(name)) and other.kind is Kind.DIRECTORY:
            self._load(other, pick)
            if parent.children.get(name) is not other:  # Its successor may be unlisted too.
                raise NothingToDoError
        node, other = source[0].children.get(source[1]), parent.children.get(name)
        is_replaced = node and other and (other.stored or other) is not (node.stored or node)
        arrivals = self._rules.border.moving(source, (parent, name), False)
        with self._crossing(arrivals, pick) as got, self._removing(other if is_replaced else None):
            self._rules.rename(*source, parent, name, 0, got)
        self._remember(parent.children[name])

    def exchange(self, pick):
        one, other = self._taken_place(pick), self._taken_place(pick)
        with self._crossing(self._rules.border.moving(one, other, True), pick) as chunks:
            self._rules.rename(*one, *other, RENAME_EXCHANGE, chunks)

    def open(self, pick):
        self._open(self._by_name(pick, Kind.FILE, Kind.FILE, Kind.DIRECTORY))

    def write_to_handle(self, pick):
        nodes = (self._inodes.by_number[number] for number in self.handles)
        node = pick([node for node in nodes if node.kind is Kind.FILE])
        self._write(node, pick((0, node.size, node.size)))

    def close(self, pick):
        self.handles.remove(number := pick(self.handles))
        self._inodes.by_number[number].opens -= 1

    def forget(self, pick):
        """Drop the inodes that are not open: all of them, or about half."""
        everything = pick((True, False))
        for number in [each for each in self._lookups if each not in self.handles]:
            if everything or pick((True, False)):
                self._inodes.forget(self._inodes.by_number[number], self._lookups.pop(number))
        for directory in self._known(Kind.DIRECTORY) if self._tree.ephemeral else ():
            self._rules.border.shelves.shelve(directory)

    def unload(self, pick):
        """As fuse/trim.py does."""
        self.forget(pick)
        flags = self._tree.flags
        idle = [
            directory
            for directory in self._tree.nodes.values()
            if directory.children and directory.places and directory.loaded
            if not (directory.lookups or flags(directory) or self.daemon.replica.backlog)
            if not any(
                not node.id or node.local or node.children or node.opens or flags(node)
                for node in directory.children.values()
            )
        ]
        self.daemon.replica.unload(pick(idle))
        self.daemon.replica.sweep()

    def check_ephemeral(self):
        """No commit, collection or change by the host alters an ephemeral file."""
        for node in self._known(Kind.FILE) if self._ephemeral else ():
            if node.ino in self._ephemeral and (node.local or (node.places and not node.id)):
                assert self.read(node) == self._ephemeral[node.ino], "an ephemeral file has changed"

    @contextlib.contextmanager
    def _crossing(self, arrivals, pick):
        """Gives the chunks that they need. What becomes ephemeral need not be stored any more."""
        for node, _ in arrivals:
            if node.kind is Kind.DIRECTORY and node.links and not node.is_whole:
                self._load(node, pick)
                raise NothingToDoError
        shown = (self._remember(node) for node, _ in arrivals if node.kind is not Kind.DIRECTORY)
        before = {node.ino: self.read(node) for node in shown if not node.special}
        unstored = {n.ino for n, _ in arrivals if not (n.id or n.stored)}
        hashes = {h for each in arrivals if each.needs_copy for h in chunks_of(each.node.content)}
        yield self.daemon.cache.add({each: self.daemon.host.every_chunk[each] for each in hashes})
        for number, data in before.items():
            node = self._inodes.by_number[number]
            assert self.read(node) == data, "a file changed as it crossed the border"
            self._note_content(node, data)
            if not node.id:
                self._writes.overwritten(data, b"")
            elif number in unstored:  # A commit from before it went in may still be on its way.
                for word in words_in(data) & self.daemon.host.unstored.keys():
                    self.daemon.host.unstored[word].add(self._writer.id)

    def _note_content(self, node, data):
        self._ephemeral.pop(node.ino, None)
        if node.local or not node.id:
            self._ephemeral[node.ino] = data

    def _known(self, *kinds):
        found = dict.fromkeys(self._tree.tops.values())
        found |= {self._inodes.by_number[number]: None for number in self._lookups}
        todo = list(found)
        for node in todo:
            shown = (child.stored or child for child in node.children.values())
            new = [child for child in shown if child not in found]
            found |= dict.fromkeys(new)
            todo += new
        return [node for node in found if node.kind in kinds and not node.special]

    def _remember(self, node):
        node = node.stored or node
        if node is not self._tree.root:
            self._inodes.remember(node)
            self._lookups[node.ino] += 1
        return node

    def _by_name(self, pick, *kinds):
        return self._remember(
            pick([n for n in self._known(*kinds) if n.opens or n.local or n.life not in STALE])
        )

    def _file(self, pick):
        return self._by_name(pick, Kind.FILE)

    def _open(self, node):
        node.opens += 1
        self.handles.append(node.ino)

    def _load(self, directory, pick, name=None):
        def is_missing():
            known = directory.knows(name) if name else directory.is_whole
            return directory.links and directory.id and not known

        self._remember(directory)
        if is_missing():
            if self.daemon.syncer.is_current:
                nodes = self.daemon.tree.nodes.values()
                likely = [n.id for n in nodes if n.kind is Kind.DIRECTORY and not n.loaded]
                extra, sought = pick((0, 0, 3, 100)), name and pick((name, name, None))
                self.daemon.ask_for([directory.id], extra, likely, sought)
                if pick(range(4)):
                    self._wait_for_host()
            if is_missing():
                raise NothingToDoError
        return directory

    def _place(self, pick):
        parent, name = pick(self._known(Kind.DIRECTORY)), pick(self._writes.names)
        return self._load(parent, pick, name), name

    def _free_place(self, pick):
        parent = pick(self._known(Kind.DIRECTORY))
        name = pick([name for name in self._writes.names if name not in parent.children])
        if not self._load(parent, pick, name).links or name in parent.children:
            raise NothingToDoError
        return parent, name

    def _taken_place(self, pick):
        directories = self._known(Kind.DIRECTORY)
        parent, name = pick([(each, name) for each in directories for name in each.children])
        self._remember(parent.children[name])
        return self._remember(parent), name

    def _make(self, pick, mode):
        return self._remember(self._rules.create(*self._free_place(pick), mode, 0, 0))

    def _remove(self, parent, name, pick, recursive=False):
        if (node := parent.children.get(name)) and node.kind is Kind.DIRECTORY:
            self._load(node, pick)
            for child in list(node.children) if recursive else ():
                self._remove(node, child, pick, recursive)
        if node is None or parent.children.get(name) is not node:
            raise NothingToDoError
        with self._removing(node):
            self._rules.remove(parent, name, node.kind is Kind.DIRECTORY)

    @contextlib.contextmanager
    def _removing(self, node):
        node = node and (node.stored or node)
        number, data = (node.ino, self.read(node)) if node else (0, b"")
        yield
        if node and not node.links:
            self._writes.overwritten(data, b"")
            self._deleted.add(number)

    def _word(self):
        self.daemon.unsaved_words.add(word := self._writes.word())
        self.daemon.host.unstored[word] = {self._writer.id}
        return word

    def _write(self, node, offset):
        before, word = self.read(node), self._word()
        self._rules.write(node, offset, word)
        self._changed(node, before, before[:offset] + word + before[offset + WORD_SIZE :])
        if not node.id or (node.ino in self._deleted and not node.links):
            self._writes.excused.add(word)

    def _truncate(self, node, size):
        before = self.read(node)
        self._rules.truncate(node, size)
        self._changed(node, before, before[:size].ljust(size, b"\0"))

    def _changed(self, node, before, after):
        assert self.read(node) == after, "a file does not read as it was written"
        self._writes.overwritten(before, after)
        self._note_content(node, after)

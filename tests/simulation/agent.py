"""A program on the host: the real file operations, snapshots and restores."""

from computer_host._files import operations
from computer_host._history.restore import restore
from computer_host._store import conflicts, snapshots
from computer_protocol.tree import WORKSPACE, Kind

from .kernel import MODES


class Agent:
    def __init__(self, host, writes, top=WORKSPACE):
        self._host, self._writes, self._top = host, writes, top

    def create(self, pick):
        self._write(self._place(pick), b"")

    def rewrite(self, pick):
        self._write(pick(self._paths(Kind.FILE))[0], b"")

    def append(self, pick):
        path, node = pick(self._paths(Kind.FILE))
        self._write(path, self._host.data(node.kind, node.content))

    def mkdir(self, pick):
        self._edit(operations.mkdir, self._place(pick), False, False)

    def symlink(self, pick):
        self._with_word(lambda word: self._edit(operations.symlink, word, self._place(pick)))

    def chmod(self, pick):
        self._edit(operations.chmod, pick(self._paths(Kind.FILE, Kind.DIRECTORY))[0], pick(MODES))

    def remove_tree(self, pick):
        self._edit(operations.remove, pick(self._paths(*Kind))[0], True, False)

    def rename(self, pick):
        self._edit(operations.rename, pick(self._paths(*Kind))[0], self._place(pick))

    def copy(self, pick):
        if len(paths := self._paths(*Kind)) < 12:
            self._edit(operations.copy, pick(paths)[0], self._place(pick))

    def snapshot(self, pick):
        snapshots.take(self._host.db, pick(("one", "two")), self._host.revision, True)

    def drop_snapshot(self, pick):
        snapshots.delete(self._host.db, pick(snapshots.listing(self._host.db)).name)

    def restore(self, pick):
        db = self._host.db
        (revision,) = pick(
            db.execute("SELECT revision FROM revisions WHERE branch = @branch").fetchall()
        )
        path = pick((None, self._place(pick))) if self._top == WORKSPACE else None
        self._edit(lambda edit: restore(db, edit, revision, path))

    def discard_conflict(self, pick):
        db = self._host.db
        conflict, lost = conflicts.find(db, pick(conflicts.between(db)))
        for each in filter(None, [lost, *conflicts.members_of(db, conflict.id).values()]):
            self._writes.overwritten(self._host.data(each.kind, each.content), b"")
        conflicts.forget(db, conflict.id)

    def _nodes(self, *kinds):
        found = self._host.tree(top=self._top)[1:]
        return [(path[1:], node) for path, node in found if node.kind in kinds]

    def _paths(self, *kinds):
        return [(self._spelled(path), node) for path, node in self._nodes(*kinds)]

    def _place(self, pick):
        directories = [b"", *(path + b"/" for path, _ in self._nodes(Kind.DIRECTORY))]
        return self._spelled(pick(directories) + pick(self._writes.names))

    def _spelled(self, path):
        return path if self._top == WORKSPACE else b"~/" + path

    def _write(self, path, start):
        self._with_word(
            lambda word: self._edit(operations.write, path, self._host.content(start + word), None)
        )

    def _with_word(self, work):
        """A write that fails was never made."""
        self._writes.excused.add(word := self._writes.word())
        work(word)
        self._writes.excused.remove(word)

    def _edit(self, operation, *arguments):
        data = self._host.data
        for before, after in self._host.edit(
            lambda edit: operation(edit, *arguments), confined=self._top == WORKSPACE
        ):
            if before and before.kind is not Kind.DIRECTORY:
                new = data(after.kind, after.content) if after else b""
                self._writes.overwritten(data(before.kind, before.content), new)

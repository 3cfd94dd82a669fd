"""Plays random work on a family of branches, in a workspace and in git, and compares each merge.

    python -m tests.branches.histories --histories 10000 [--first SEED]

The store, its merges and its collection are the real ones, on a database in memory.
"""

import argparse
import contextlib
import math
import os
import re
import tempfile
import traceback
from collections import Counter
from itertools import count
from random import Random
from typing import NamedTuple

from computer_host import StoreError
from computer_host._files import operations
from computer_host._history.merge import merge
from computer_host._history.stored import StoredContents
from computer_host._store import branches, collect, conflicts, deletion
from computer_host._store.check import check
from computer_protocol.tree import Kind
from tests.branches.git_oracle import Repository
from tests.simulation.host import new_host

LINES = 24


class Branch:
    """One branch of the store, and its files."""

    def __init__(self, host):
        self.host, self.db = host, host.db
        self.name = branches.name_of(host.db)
        self._known = {}

    def tree(self):
        found = {}
        for path, node in self.host.tree():
            if node.kind is Kind.FILE:
                if node.content not in self._known:
                    self._known[node.content] = StoredContents(self.db).text(node)
                found[path[1:].decode()] = self._known[node.content], bool(node.mode & 0o100)
        return found

    def do(self, operation, *arguments):
        self.host.edit(lambda edit: operation(edit, *arguments))

    def write(self, path, data, is_executable=False):
        self.do(operations.write, path, self.host.content(data), 0o755 if is_executable else 0o644)

    def remove(self, path):
        self.do(operations.remove, path, True, False)

    def branch(self, name, revision):
        branches.create(self.db, name, revision)
        return self.host.on(branches.find(self.db, name))

    def merge(self, other):
        done = merge(self.host, other.name, False, self.db)
        for each in done.conflicts:
            conflicts.forget(self.db, each.id)
        return done

    def kept(self):
        query = "SELECT revision FROM revisions WHERE branch = @branch"
        return [revision for (revision,) in self.db.execute(query)]

    def collect(self):
        for each in self.db.branch, *deletion.expired(self.db), self.db.branch:
            if branches.is_stored(self.db.on(each)):
                work = collect.Pass(each, self.host.on(each).revision, 0)
                work.step(self.db, math.inf)


class Twin(Branch):
    """`commits` has git's commit for each revision."""

    def __init__(self, host, git, start=None):
        super().__init__(host)
        self.git, self.files = git, self.tree()
        self.head = start or git.commit({})
        self.commits = {host.revision: self.head}

    def commit(self, *others):
        self.files = self.tree()
        self.head = self.commits[self.host.revision] = self.git.commit(
            self.files, self.head, *others
        )


class Merged(NamedTuple):
    commits: tuple
    files: dict
    conflicts: tuple
    moment: int


class History:
    def __init__(self, seed, host, git, tally):
        self.chance, self.git, self.tally = Random(seed), git, tally
        self.numbers, self.live, self.deleted = count(), [Twin(host, git)], []
        self.versions = {}  # Of each file, by the name that it was created with.
        self.has_folders = seed % 4 == 0
        self.story, self.merges = [], []

    def play(self):
        main, chance = self.live[0], self.chance
        for _ in range(3):
            self.add(main)
        main.commit()
        weights = {"work": 14, "merge": 12, "branch": 2, "delete": 1, "revive": 0.3, "collect": 2}
        for action in ["branch"] * 2 + chance.choices([*weights], [*weights.values()], k=32):
            self.story.append(f"{(side := chance.choice(self.live)).name}: {action}")
            getattr(self, action)(side)
        self.compare()
        assert check(main.db) == []

    def work(self, side):
        weights = {"edit": 10, "add": 2, "drop": 1.5, "move": 1.5, "chmod": 0.5, "revert": 3}
        weights |= {"move_folder": 1} if self.has_folders else {}
        (action,) = self.chance.choices([*weights], [*weights.values()])
        if action == "add" or not side.files:
            self.add(side)
        else:
            path = self.chance.choice(sorted(side.files))
            self.story[-1] += f" {action} {path}"
            getattr(self, action)(side, path)
        if side.host.revision not in side.commits:
            side.commit()

    def add(self, side):
        path = self._new_path(side, f"f{next(self.numbers)}")
        self._write(side, path, [self._line() for _ in range(LINES)])

    def edit(self, side, path):
        """Every line is new, so two diffs cannot place an edit differently."""
        lines = side.files[path][0].splitlines(keepends=True)
        at, added = self.chance.randrange(len(lines)), self.chance.randrange(3)
        lines[at : at + self.chance.randrange(3)] = [self._line() for _ in range(added)]
        if self.chance.random() < 0.3:  # As `sed -i` does.
            side.remove(path)
        self._write(side, path, lines)

    def revert(self, side, path):
        """Go back, or copy another branch's work. From a wrong base, a merge would undo that."""
        self._write(side, path, self.chance.choice(self.versions[_origin(path)][-4:]))

    def drop(self, side, path):
        side.remove(path)

    def move(self, side, path):
        new = self._new_path(side, f"{_origin(path)}.{next(self.numbers)}")
        if self.chance.random() < 0.3:  # As `git checkout` does.
            side.write(new, *side.files[path])
            side.remove(path)
        else:
            side.do(operations.mkdir, os.path.dirname(new) or ".", True, True)
            side.do(operations.rename, path, new)

    def move_folder(self, side, path):
        if folder := os.path.dirname(path):
            side.do(operations.rename, folder, f"d{next(self.numbers)}")

    def chmod(self, side, path):
        side.do(operations.chmod, path, 0o644 if side.files[path][1] else 0o755)

    def branch(self, side):
        kept = [each for each in side.kept() if each in side.commits]
        revision = self.chance.choice(kept) if self.chance.random() < 0.3 else kept[-1]
        if len(self.live) < 5:
            host = side.branch(f"b{next(self.numbers)}", revision)
            self.live.append(Twin(host, self.git, side.commits[revision]))
            self.story[-1] += f" {self.live[-1].name} at {revision}"

    def delete(self, side):
        with contextlib.suppress(StoreError):  # It is main, or has branches of its own.
            deletion.delete(self.live[0].db, side.name, purge=self.chance.random() < 0.5)
            self.live.remove(side)
            self.deleted.append(side)
            self.tally["deletions"] += 1

    def revive(self, side):
        with contextlib.suppress(StoreError, IndexError):  # It has been collected.
            deletion.restore(side.db, (gone := self.deleted.pop()).name, gone.name)
            self.live.append(gone)
            assert gone.tree() == gone.files

    def collect(self, side):
        for each in self.live if self.chance.random() < 0.5 else [side]:
            each.collect()
        self.tally["collections"] += 1

    def merge(self, side):
        if not (others := [each for each in self.live if each is not side]):
            return
        other = self.chance.choice(others)
        ours, done = side.head, side.merge(other)
        self.story[-1] += f" {other.name}: {[(it.kind, it.path) for it in done.conflicts]}"
        side.commit(other.head)  # Git is given our result, so it can be asked about all at the end.
        self.merges.append(Merged((ours, other.head), side.files, done.conflicts, len(self.story)))

    def compare(self):
        answers = self.git.merge_all([each.commits for each in self.merges])
        for merged, expected in zip(self.merges, answers, strict=True):
            if expected and not merged.conflicts and expected == self.git.name_of(merged.files):
                self.tally["git is clean, and we give the same tree"] += 1
            elif not expected and merged.conflicts:
                self.tally["both find a conflict"] += 1
            else:
                self.tally[self._reason(merged, expected)] += 1

    def _reason(self, merged, expected):
        """Each of these is in docs/internals/history.md, under "Where git differs"."""
        said = self.git.explain(*merged.commits)
        if not expected and not re.search(r"CONFLICT \((content|add/add)", said):
            return "only git finds a conflict, and not between lines"
        if "Path updated" in said or "directory rename" in said:
            return "git guessed that a folder was moved"
        theirs = self.git.read(expected) if expected else {}
        if not merged.conflicts and _by_name(theirs) == _by_name(merged.files):
            return "a file followed a moved folder"
        differing = sorted({path for path, _ in theirs.items() ^ merged.files.items()})
        # Git left the file in the old folder. We took it along, to where its name is in use.
        taken = {
            each.path[len("/workspace/") :] for each in merged.conflicts if each.kind == "name"
        }
        left = set(differing) - set(merged.files)
        is_only_that = taken and len(taken) == len(merged.conflicts) and left == set(differing)
        if expected and is_only_that and {*map(_origin, taken)} == {*map(_origin, left)}:
            return "a file followed a moved folder"
        moved = {_origin(each.path) for each in merged.conflicts if each.kind == "move"}
        is_disputed = moved and moved == set(map(_origin, differing))
        if expected and is_disputed and self.git.count_bases(*merged.commits) > 1:
            return "git settled a name that the ancestors dispute"
        if bool(expected) == bool(merged.conflicts) and self.git.bases_conflict(*merged.commits):
            return "the ancestors conflict, and only one of us finds that the sides still do"
        raise AssertionError("\n".join([*self.story[: merged.moment], said, f"{differing=}"]))

    def _write(self, side, path, lines):
        self.versions.setdefault(_origin(path), []).append(lines)
        side.write(path, b"".join(lines), path in side.files and side.files[path][1])

    def _line(self):
        return b"line %d\n" % next(self.numbers)

    def _new_path(self, side, name):
        folders = sorted({os.path.dirname(each) for each in side.files} | {"", "d"})
        return os.path.join(self.chance.choice(folders) if self.has_folders else "", name)


def _by_name(tree):
    return {os.path.basename(path): file for path, file in tree.items()}


def _origin(path):
    return os.path.basename(path).partition(".")[0]


def play(seed, tally):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, new_host() as host:
        History(seed, host, Repository(folder), tally).play()
    tally["histories"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    options, tally, failed = parser.parse_args(), Counter(), []
    for seed in range(options.first, options.first + options.histories):
        try:
            play(seed, tally)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} failed:\n{traceback.format_exc()}\n", flush=True)
        if seed % 250 == 249:
            print(f"Up to seed {seed}: {dict(tally)}", flush=True)
    print(f"{dict(tally)}\nFailed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())

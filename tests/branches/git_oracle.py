"""A git repository that is cheap to drive: objects are written directly, and git only merges."""

import hashlib
import itertools
import os
import re
import subprocess
import zlib
from itertools import count


class Repository:
    """A tree is a dict from each file's path to its bytes and whether it is executable."""

    def __init__(self, folder):
        self._folder, self._written, self._clock = folder, set(), count(10**9)
        for name in "objects", "refs":
            os.mkdir(f"{folder}/{name}")
        with open(f"{folder}/HEAD", "w") as head:
            head.write("ref: refs/heads/main\n")

    def commit(self, tree, *parents):
        who = f"t <t@example.invalid> {next(self._clock)} +0000"
        lines = [f"tree {self.name_of(tree)}", *(f"parent {each}" for each in parents)]
        return self._add("commit", "\n".join([*lines, f"author {who}", f"committer {who}", "\n"]))

    def name_of(self, tree):
        entries, folders = {}, {}
        for path, (data, is_executable) in tree.items():
            name, slash, rest = path.partition("/")
            if slash:
                folders.setdefault(name, {})[rest] = data, is_executable
            else:
                entries[name] = "100755" if is_executable else "100644", self._add("blob", data)
        entries |= {f"{name}/": ("40000", self.name_of(each)) for name, each in folders.items()}
        rows = (
            f"{mode} {name.rstrip('/')}\0".encode() + bytes.fromhex(digest)
            for name, (mode, digest) in sorted(entries.items())
        )
        return self._add("tree", b"".join(rows))

    def merge_all(self, pairs):
        """For each two commits, the name of the merged tree, or None if git finds a conflict."""
        asked = "".join(f"{ours} {theirs}\n" for ours, theirs in pairs).encode()
        done = self._git("merge-tree", "--stdin", "--name-only", "--no-messages", given=asked)
        answers = re.findall(r"([01])\0([0-9a-f]{40})\0", done.stdout.decode())
        assert len(answers) == len(pairs), done.stderr
        return [name if is_clean == "1" else None for is_clean, name in answers]

    def explain(self, ours, theirs):
        done = self._git("merge-tree", "--write-tree", "--name-only", "--messages", ours, theirs)
        return done.stdout.decode()

    def count_bases(self, ours, theirs):
        return len(self._git("merge-base", "--all", ours, theirs).stdout.split())

    def bases_conflict(self, ours, theirs):
        bases = self._git("merge-base", "--all", ours, theirs).stdout.decode().split()
        return any("CONFLICT" in self.explain(*pair) for pair in itertools.combinations(bases, 2))

    def read(self, name):
        rows = (row.split() for row in self._git("ls-tree", "-r", name).stdout.decode().split("\n"))
        return {
            path: (self._git("cat-file", "blob", digest).stdout, mode == "100755")
            for mode, _, digest, path in filter(None, rows)
        }

    def _git(self, *arguments, given=b""):
        command = ["git", "--git-dir", self._folder, "-c", "merge.directoryRenames=true"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run([*command, *arguments], input=given, env=env, capture_output=True)

    def _add(self, kind, data):
        data = data.encode() if isinstance(data, str) else data
        whole = f"{kind} {len(data)}\0".encode() + data
        if (name := hashlib.sha1(whole).hexdigest()) not in self._written:
            self._written.add(name)
            if (folder := f"{self._folder}/objects/{name[:2]}") not in self._written:
                self._written.add(folder)
                os.mkdir(folder)
            with open(f"{folder}/{name[2:]}", "wb") as file:
                file.write(zlib.compress(whole, 0))
        return name

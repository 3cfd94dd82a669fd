"""Random edits and repeated merges among three branches give what `git merge` gives.

MERGE_SEEDS=500 makes a long run.
"""

import contextlib
import os
import subprocess
from itertools import count
from random import Random

import pytest

from computer_host import Workspace


class Twins:
    """One branch, in a workspace and in a git worktree."""

    def __init__(self, ws, folder):
        self.ws, self.folder = ws, folder

    def git(self, *arguments, check=True):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        options = {"capture_output": True, "text": True}
        return subprocess.run(command, cwd=self.folder, env=env, check=check, **options).stdout

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "work")

    def on_disk(self):
        return {p.name: p.read_text() for p in self.folder.iterdir() if p.name != ".git"}

    async def stored(self):
        return {name: await self.ws.fs.read_text(name) for name in await self.ws.fs.listdir()}

    async def write(self, name, text):
        (self.folder / name).write_text(text)
        await self.ws.fs.write_text(name, text)

    async def change(self, chance, numbers):
        """Every line and name is new, so git's guess at a rename is never wrong."""
        names, roll = sorted(self.on_disk()), chance.random()
        if len(names) < 4 or roll < 0.1:
            await self.write(f"f{next(numbers)}", "".join(f"{next(numbers)}\n" for _ in range(80)))
        elif roll < 0.14:
            (self.folder / (name := chance.choice(names))).unlink()
            await self.ws.fs.remove(name)
        elif roll < 0.24:
            name, new = chance.choice(names), f"f{next(numbers)}"
            (self.folder / name).rename(self.folder / new)
            await self.ws.fs.rename(name, new)
        else:
            lines = (self.folder / (name := chance.choice(names))).read_text().splitlines(True)
            at, added = chance.randrange(len(lines)), chance.randrange(3)
            lines[at : at + chance.randrange(3)] = [f"{next(numbers)}\n" for _ in range(added)]
            await self.write(name, "".join(lines))

    async def merge(self, name):
        """Returns whether it was clean. After a conflict, git is given our result."""
        has_one_base = len(self.git("merge-base", "--all", "HEAD", name).split()) == 1
        self.git("merge", "--no-commit", "--no-ff", name, check=False)
        unmerged = self.git("diff", "--name-only", "--diff-filter=U").split()
        done = await self.ws.merge(name)
        for conflict in done.conflicts:
            await self.ws.resolve(conflict)
        stored, theirs = await self.stored(), self.on_disk()
        if has_one_base:  # With several, git merges those first, and we take the latest.
            assert bool(done.conflicts) == bool(unmerged), (done.conflicts, unmerged)
            disputed = {*unmerged, *(os.path.basename(each.path) for each in done.conflicts)}
            for each in (stored.keys() | theirs.keys()) - disputed:
                assert stored.get(each) == theirs.get(each), each
        for each in theirs:
            (self.folder / each).unlink()
        for each, text in stored.items():
            (self.folder / each).write_text(text)
        self.commit()
        return has_one_base and not unmerged


@pytest.mark.parametrize("seed", range(int(os.environ.get("MERGE_SEEDS", 6))))
async def test_merges_agree_with_git(tmp_path, seed):
    chance, numbers, clean = Random(seed), count(), 0
    async with contextlib.AsyncExitStack() as stack:
        main = await stack.enter_async_context(Workspace(tmp_path / "ws.db", backends=[]))
        (tmp_path / "main").mkdir()
        sides = {"main": (first := Twins(main, tmp_path / "main"))}
        first.git("init", "--initial-branch=main")
        for _ in range(5):
            await first.change(chance, numbers)
        first.commit()
        for name in "a", "b":
            first.git("worktree", "add", "-b", name, tmp_path / name)
            branch = await stack.enter_async_context(await main.branch(name))
            sides[name] = Twins(branch, tmp_path / name)
        for _ in range(12):
            into, source = chance.sample(sorted(sides), 2)
            for side in sides[into], sides[source]:
                for _ in range(chance.randrange(3)):
                    await side.change(chance, numbers)
                side.commit()
            await sides[chance.choice(sorted(sides))].ws.gc(keep=0)
            clean += await sides[into].merge(source)
        assert clean and await main.check() == []

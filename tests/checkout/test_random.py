"""Both sides work at random, among pulls, pushes, undos, restores and kills.

No line that the user wrote is lost, no commit becomes unreachable, and git finds both repositories
sound. Set ROUND_TRIP_SEEDS to try more.
"""

import contextlib
import os
import random
from itertools import count

import pytest

from computer_host import StoreError
from tests.checkout.sides import Sides
from tests.killing import killed_after

SEEDS = int(os.environ.get("ROUND_TRIP_SEEDS", 2))
STEPS = 45


class Story:
    def __init__(self, sides, seed):
        self.sides, self.ws, self.random = sides, sides.ws, random.Random(seed)
        self.numbers = count()
        self.user_lines, self.agent_commits = set(), set()
        self.user_head = "HEAD"
        self.told = []

    def work(self, who, files, removable):
        """A command that edits, adds, renames, removes, stages or commits."""
        choose, name = self.random.choice, f"{who}{next(self.numbers)}"
        new = choose(["", "d/", "d/e/"]) + name
        options = [f"mkdir -p d/e; seq -f {name}.%g 6 >{new}"]
        options += 2 * [f"git add -A; git commit -q --allow-empty -m {name}"]
        if files:
            file = choose(files)
            options += 3 * [f"sed -i '{self.random.randint(1, 6)}a {name}' {file}"]
            options += [f"mkdir -p d/e; mv {file} {new}", f"git add {file}"]
        if removable:
            options.append(f"rm {choose(removable)}")
        return choose(options)

    def local_files(self):
        paths = (path for path in self.sides.folder.rglob("*") if path.is_file())
        names = (path.relative_to(self.sides.folder) for path in paths)
        return {
            str(name): (self.sides.folder / name).read_text()
            for name in names
            if not name.parts[0].startswith(".")
        }

    def local_lines(self):
        return {line for text in self.local_files().values() for line in text.split()}

    async def stored_files(self):
        found = {}
        async for match in self.ws.fs.grep("", exclude=".git/**"):
            name = match.path.removeprefix("/workspace/")
            found[name] = found.get(name, "") + match.line + "\n"
        return found

    async def user_works(self):
        before, files = self.local_lines(), sorted(self.local_files())
        self.sides.user(script := self.work("user", files, files))
        after = self.local_lines()
        self.user_lines = self.user_lines - (before - after) | (after - before)
        return script

    async def agent_works(self):
        files = await self.stored_files()
        own = [name for name, text in files.items() if "user" not in text]
        script = self.work("agent", sorted(files), sorted(own))
        made = await self.sides.agent(f"{script}; git rev-parse HEAD")
        self.agent_commits.add(made)
        return script

    async def exchange(self, call):
        """If it is stopped, it has changed nothing, and the user may settle it their own way."""
        before = self.sides.picture(), await self.ws.revision()
        if not (await call()).conflicts:
            return "done"
        assert (self.sides.picture(), await self.ws.revision()) == before
        if self.random.random() < 0.3:
            return "stopped"
        assert not (await call(keep="local")).conflicts
        return "kept local"

    async def pull(self):
        return await self.exchange(self.sides.pull)

    async def push(self):
        return await self.exchange(self.sides.push)

    async def pull_and_take_back(self):
        before, pulled = self.sides.picture(), await self.sides.pull(keep="workspace")
        if self.sides.picture() != before or pulled.changes:
            assert not (await self.ws.fs.undo_pull()).conflicts
        assert self.sides.picture() == before

    async def kill(self):
        call, steps = (
            self.random.choice([self.sides.pull, self.sides.push]),
            self.random.randrange(30),
        )
        with killed_after(steps):
            await call(keep="local")
        then = self.random.choice([self.sides.pull, self.sides.push])
        assert not (await then(keep="local")).conflicts
        return call.__name__, steps, then.__name__

    async def go_back(self):
        step = self.random.choice((await self.ws.log(limit=6))[:-2] or [None])
        how = self.random.choice(["undo", "restore"])
        with contextlib.suppress(StoreError):
            if step and step.revision_before:
                await getattr(self.ws, how)(step if how == "undo" else step.revision_before)
        # Those that it took back are in the workspace's history, as the user asked.
        self.agent_commits &= set((await self.sides.agent("git rev-list --all")).split(", "))
        return how, step and step.summary

    async def run(self):
        actions = 4 * [self.user_works, self.agent_works] + 2 * [self.pull, self.push, self.go_back]
        for _ in range(STEPS):
            action = self.random.choice([*actions, self.kill, self.pull_and_take_back])
            self.told.append(action.__name__)
            self.told[-1] += f": {await action()}"
            assert self.user_lines <= self.local_lines()
            self.check_commits()
        for call in self.sides.pull, self.sides.push, self.sides.pull:
            assert not (await call(keep="local")).conflicts
        assert self.user_lines <= self.local_lines()
        assert await self.stored_files() == self.local_files()
        await self.compare_repositories()

    async def tell(self):
        try:
            await self.run()
        finally:
            print("\n".join(self.told))

    def check_commits(self):
        moved_on = f"git merge-base --is-ancestor {self.user_head} HEAD; git rev-parse HEAD"
        self.user_head = self.sides.user(moved_on)

    async def compare_repositories(self):
        look = "git fsck --strict --no-dangling 2>&1; git rev-list HEAD"
        assert self.sides.user(look) == await self.sides.agent(look)
        assert self.agent_commits <= set(self.sides.user(look).split(", "))


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_nothing_is_lost_in_a_random_story(sides, seed):
    await sides.start()
    await sides.ws.fs.write_text("first", "1\n")  # No story takes back the put itself.
    await Story(sides, seed).tell()


class StoryWithoutGit(Story):
    """With no process to start, far more stories fit, and they dwell on history."""

    async def agent_works(self):
        files, name = await self.stored_files(), f"agent{next(self.numbers)}"
        file, roll = self.random.choice(sorted(files) or [None]), self.random.random()
        if file is None or roll < 0.15:
            await self.ws.fs.write_text(name, "".join(f"{name}.{n}\n" for n in range(9)))
        elif roll < 0.5:
            await self.ws.fs.rename(file, name)
        elif roll < 0.6 and "user" not in files[file]:
            await self.ws.fs.remove(file)
        else:
            await self.ws.fs.write_text(file, self.with_line(files[file], name))
        return file, name, round(roll, 2)

    async def user_works(self):
        files, name = self.local_files(), f"user{next(self.numbers)}"
        file, roll = self.random.choice(sorted(files) or [None]), self.random.random()
        if file is None or roll < 0.15:
            (self.sides.folder / name).write_text("".join(f"{name}.{n}\n" for n in range(9)))
        elif roll < 0.3:
            (self.sides.folder / file).rename(self.sides.folder / name)
        else:
            (self.sides.folder / file).write_text(self.with_line(files[file], name))
        self.user_lines |= {line for line in self.local_lines() if line.partition(".")[0] == name}
        return file, name, round(roll, 2)

    def with_line(self, text, line):
        lines = text.splitlines(keepends=True)
        lines.insert(self.random.randint(0, len(lines)), f"{line}\n")
        return "".join(lines)

    async def go_back(self):
        step = self.random.choice((await self.ws.log(limit=8))[:-1] or [None])
        how = self.random.choice(["undo", "undo", "restore", "restore one", "collect"])
        with contextlib.suppress(StoreError, FileNotFoundError):
            if how == "collect":
                await self.ws.snapshot(
                    f"kept{next(self.numbers)}", at=step and step.revision_before
                )
                await self.ws.gc(keep=0)
            elif step and step.revision_before is not None and how == "undo":
                await self.ws.undo(step)
            elif step and step.revision_before is not None:
                names = await self.ws.fs.at(step.revision_before).listdir()
                path = self.random.choice(names) if names and how == "restore one" else None
                how += f" {path}"
                await self.ws.restore(step.revision_before, path=path)
        return how, step and step.revision, step and step.summary[:12], await self.ws.revision()

    def check_commits(self):
        pass

    async def compare_repositories(self):
        pass


class PlainSides(Sides):
    def picture(self):
        return {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("seed", range(3 * SEEDS))
async def test_nothing_is_lost_in_a_plain_folder(files, tmp_path, seed):
    (folder := tmp_path / "plain").mkdir()
    (folder / "a").write_text("".join(f"{n}\n" for n in range(9)))
    await files.fs.upload(folder, ".")
    await StoryWithoutGit(PlainSides(files, folder), seed).tell()

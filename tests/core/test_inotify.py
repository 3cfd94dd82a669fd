"""The host's changes raise inotify events, the same on both projections."""

import asyncio
import json
from random import Random

import pytest

from tests.core import trees
from tests.support import eventually, run

FILES = ("d/f", "d/g", "d/s/x", "d/s/k/y", "u/v/w")


class Watcher:
    @classmethod
    async def start(cls, ws, *paths):
        self, program = cls(), (trees.HERE / "watch.py").read_text()
        self.process = await ws.spawn(["python3", "-IS", "-c", program, *paths])
        self._output, self.events = self.process.events(), []
        await self._read()
        return self

    async def expect(self, *expected):
        """Wait for these events, and return all that came, in order, with their cookies."""

        async def have_come():
            await self.process.write("\n")
            self.events += await self._read()
            return set(expected) <= {event for event, _ in self.events}

        try:
            await eventually(have_come)
        except TimeoutError:
            pytest.fail(f"expected {expected}, and got {self.events}")
        events, self.events = self.events, []
        return events

    async def _read(self):
        line = b""
        while not line.endswith(b"\n"):
            line += (await anext(self._output)).data
        return json.loads(line)


async def populate(ws):
    for path in FILES:
        await ws.fs.write_text(path, path)
    await ws.snapshot("start")


CHANGES = [
    (["d"], lambda fs: fs.write_text("d/f", "new"), ["moved_to d/f"]),
    (["d"], lambda fs: fs.write_text("d/new", "new"), ["moved_to d/new"]),
    (["d"], lambda fs: fs.symlink("f", "d/link"), ["moved_to d/link"]),
    (["d"], lambda fs: fs.write_text("d/new/x", ""), ["moved_to d/new/"]),
    (["d"], lambda fs: fs.remove("d/f"), ["moved_from d/f"]),
    (["d"], lambda fs: fs.rename("d/g", "d/f"), ["moved_from d/g", "moved_to d/f"]),
    (["d"], lambda fs: fs.chmod("d/f", 0o600), ["attrib d/f"]),
    (["d/f"], lambda fs: fs.write_text("d/f", "new"), ["attrib d/f", "delete_self d/f"]),
    (["d/f"], lambda fs: fs.remove("d/f"), ["move_self d/f", "delete_self d/f"]),
    (["d/f"], lambda fs: fs.rename("d/f", "moved"), ["move_self d/f"]),
    (
        [".", "d", "d/s"],
        lambda fs: fs.rename("d/s", "t"),
        ["moved_from d/s/", "moved_to t/", "move_self d/s"],
    ),
    (["d", "d/s"], lambda fs: fs.rename("d/s", "u/v/s"), ["moved_from d/s/", "move_self d/s"]),
    (
        ["d", "d/s", "d/s/k"],
        lambda fs: fs.remove("d/s", recursive=True),
        ["moved_from d/s/k/y", "moved_from d/s/x", "delete d/s/k/", "delete_self d/s/k"],
    ),
]


async def test_each_change_raises_its_events_and_is_not_sent_back(ws):
    await populate(ws)
    for paths, change, expected in CHANGES:
        await ws.restore("start")
        watcher = await Watcher.start(ws, *paths)
        await change(ws.fs)
        revision = await ws.revision()
        await watcher.expect(*expected)
        assert await trees.in_sandbox(ws) == await trees.on_host(ws)
        await watcher.process.kill()
        assert await ws.revision() == revision


async def test_a_rename_is_one_pair_and_a_restore_is_seen(ws):
    await populate(ws)
    watcher = await Watcher.start(ws, "d")
    await ws.fs.rename("d/f", "d/h")
    cookies = dict(await watcher.expect("moved_from d/f", "moved_to d/h"))
    assert cookies["moved_from d/f"] == cookies["moved_to d/h"] != 0
    await ws.fs.remove("d/s", recursive=True)
    await ws.fs.write_text("d/g", "changed")
    await watcher.expect("delete d/s/", "moved_to d/g")
    await ws.restore("start")
    await watcher.expect("moved_to d/f", "moved_to d/g", "moved_to d/s/")


async def test_a_watch_needs_no_listing_and_hears_nothing_of_a_first_one(ws):
    for number in range(3):
        await ws.fs.write_text(f"a/b/c/{number}/old", "")
    watcher = await Watcher.start(ws, "a/b/c/0", "a/b/c/1")
    await run(ws, "ls a/b/c/1")
    await ws.fs.write_text("a/b/c/0/new", "")
    events = await watcher.expect("moved_to a/b/c/0/new")
    assert not [event for event, _ in events if "old" in event]


async def test_a_directory_is_usable_after_events_about_it(ws):
    await populate(ws)
    watcher = await Watcher.start(ws, "d", "d/s", "d/s/k")
    resident = await ws.spawn("cd d/s/k; echo; read; /bin/pwd; cat y; read")
    await anext(output := resident.events())
    await ws.fs.rename("d/s", "d/t")
    await watcher.expect("moved_to d/t/")
    await run(ws, "true")
    await resident.write("\n")
    seen = b""
    while not seen.endswith(b"y"):
        seen += (await anext(output)).data
    assert seen == b"/workspace/d/t/k\nd/s/k/y"
    await ws.fs.remove("d/t", recursive=True)  # The resident keeps it known to the kernel.
    await watcher.expect("delete d/t/")
    await ws.restore("start")
    assert await run(ws, "echo new >d/s/k/z; cat d/s/k/*") == "d/s/k/ynew\n"


@pytest.mark.parametrize("mount", ["fuse"])
async def test_commands_never_see_the_names_that_events_are_raised_with(ws):
    await populate(ws)
    watcher = await Watcher.start(ws, "d", "d/s")
    reader = await ws.spawn(
        "until test -e stop; do ls -l d >/dev/null 2>&1; read line <d/f; "
        'test "$line" || exit 1; : >d/s/mine; rm d/s/mine || exit 2; done; ls -A'
    )
    random = Random(0)
    for number in range(60):
        await ws.fs.write_text("d/f", str(number))
        if await ws.fs.exists(path := f"d/{random.randrange(3)}"):
            await ws.fs.remove(path, recursive=True)
        else:
            await ws.fs.write_text(random.choice([path, f"{path}/x"]), "x")
        await asyncio.sleep(random.random() / 100)
    await ws.fs.write_text("d/last", "")
    await watcher.expect("moved_to d/last")
    await ws.fs.write_text("stop", "")
    result = await reader.wait()
    assert (result.exit_code, result.stdout.split()) == (0, ["d", "stop", "u"]), result
    assert await trees.in_sandbox(ws) == await trees.on_host(ws)
    assert await ws.conflicts() == []

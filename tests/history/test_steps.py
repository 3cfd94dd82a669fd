"""Which step a running command's changes go into."""

from tests.support import eventually


async def changes_of(ws, step):
    return [(each.kind, each.path.removeprefix("/workspace/")) for each in await ws.diff(step)]


class Shell:
    def __init__(self, ws):
        self.ws, self.seen, self.lines = ws, bytearray(), 0

    async def start(self, **options):
        show = lambda output: self.seen.extend(output.data)  # noqa: E731
        self.process = await self.ws.spawn(["sh"], on_output=show, **options)
        return self

    async def enter(self, line, **options):
        """Returns as soon as the line has run, which is before the daemon would commit it."""
        self.lines += 1
        await self.process.write(f"{line}; echo done-$(({self.lines}))\n", **options)
        await eventually(lambda: b"done-%d" % self.lines in self.seen)


async def test_each_line_on_a_terminal_is_a_step_beside_a_later_server(ws):
    shell = await Shell(ws).start(pty=True)
    await ws.spawn("sleep 600")
    for line in ("echo hunter2 >a", "ls", "rm a", "echo 1 >b"):
        await shell.enter(line)
    await ws.sync()
    steps = (await ws.log())[:-1]
    assert [await changes_of(ws, step) for step in steps] == [
        [("added", "b")],
        [("removed", "a")],
        [("added", "a")],
    ]
    assert {(step.summary, step.id) for step in steps} == {
        ("(typed in a terminal)", shell.process.id)
    }
    await ws.undo(steps[1])
    assert await ws.fs.read_text("a") == "hunter2\n"


async def test_a_step_lists_its_own_writer_until_the_caller_names_the_next(ws):
    shell = await Shell(ws).start()
    await shell.enter(">first")
    await ws.sync()
    await ws.fs.write_text("uploaded", "")
    await shell.enter(">second")
    await shell.enter(">third", step="the next cell")
    await ws.sync()
    assert [(step.summary, await changes_of(ws, step)) for step in (await ws.log())[:-1]] == [
        ("the next cell", [("added", "third")]),
        ("sh", [("added", "first"), ("added", "second")]),
        ("write uploaded", [("added", "uploaded")]),
    ]

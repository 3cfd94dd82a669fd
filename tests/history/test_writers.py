"""Commands that run at once: whose each change is, and what an undo may then take."""

import asyncio

import pytest

from computer_host import ForceNeededError, StoreError, Workspace
from computer_host.backends import SandboxBackend
from computer_host.tools import Tool, create_tools
from tests.history import databases
from tests.history.test_steps import Shell, changes_of
from tests.support import eventually, run
from tests.tools.calls import ok, refused

# Each says that it is ready, and then goes on for ever.
SERVERS = {
    "holds its log": "log = open('dev.log', 'ab', 0)\nwork = lambda: log.write(b'GET /\\n')",
    "reopens its log": "work = lambda: open('dev.log', 'ab', 0).write(b'GET /\\n')",
    "only prints": "open('dev.log', 'w').close()\nwork = lambda: print('tick ' * 9, flush=True)",
}
FOREVER = "\nimport time\nwork(); print('ready', flush=True)\nwhile True: work(); time.sleep(0.02)"

DATABASE = """
import sqlite3, sys
db = sqlite3.connect("app.db", isolation_level=None)
db.execute("pragma journal_mode=wal")
for line in sys.stdin:
    print("rows", *db.execute(line).fetchall(), flush=True)
"""


async def steps_by_summary(ws):
    await ws.sync()
    return {step.summary: step for step in await ws.log()}


async def has_log(ws):
    return await ws.fs.exists("dev.log")


@pytest.mark.parametrize("server", SERVERS)
async def test_the_tool_undoes_its_own_changes_beside_a_server(ws, mount, server):
    tools, doubts = create_tools(ws), 0
    await ws.fs.write_text("server.py", SERVERS[server] + FOREVER)
    await ws.fs.write_text("app.py", "good\n")
    await ok(tools, "exec", command="python3 server.py", background=True)
    await eventually(lambda: has_log(ws))
    for command in "sed -i s/good/bad/ app.py; mkdir d; echo x >d/new", "rm app.py", "mv app.py b":
        await ok(tools, "exec", command=f"sleep .1; {command}; sleep .1")
        await ws.fs.write_text("theirs", command)
        reply = await tools.execute("undo", {})
        if reply.is_error:
            # Output that the daemon has yet to read looks like a write to a file, so the shim may
            # be in doubt. It must then say so, and take nothing of the server's when told to go on.
            assert mount == "shim" and "`python3 server.py`" in reply.text, reply.text
            reply, doubts = await tools.execute("undo", {"force": True}), doubts + 1
        assert command in reply.text and "dev.log" not in reply.text and not reply.is_error
        assert await ws.fs.listdir() == ["app.py", "dev.log", "server.py", "theirs"]
        assert await ws.fs.read_text("app.py") == "good\n"
    assert doubts < 3
    job = (await steps_by_summary(ws))["python3 server.py"]
    assert (job.kind, await changes_of(ws, job)) == ("background", [("added", "dev.log")])
    await ok(tools, "job", id=1, kill=True)
    assert (await ws.undo()).step.kind == "undo"  # A job's step is passed over after its end too.


@pytest.mark.parametrize("how", ["", "setsid -f"])
async def test_what_a_command_leaves_running_has_a_step_of_its_own(ws, how):
    await ws.fs.write_text("server.py", SERVERS["holds its log"] + FOREVER)
    await run(ws, f"{how} python3 server.py >/dev/null & until test -s dev.log; do sleep .02; done")
    await run(ws, "sleep .1; echo junk >junk; sleep .1")
    done = await ws.undo()
    assert await changes_of(ws, done.step) == [("added", "junk")]
    assert await ws.fs.listdir() == ["dev.log", "server.py"]
    for step in await ws.log():
        if step.kind == "background":
            assert "python3" in step.summary
            assert {path for _, path in await changes_of(ws, step)} == {"dev.log"}


async def test_a_shell_s_background_job_is_no_part_of_its_lines(ws):
    await ws.fs.write_text("server.py", SERVERS["holds its log"] + FOREVER)
    shell = await Shell(ws).start(pty=True)
    await shell.enter("python3 server.py >/dev/null & until test -s dev.log; do sleep .02; done")
    await shell.enter("sleep .1; echo typed >note; sleep .1")
    done = await ws.undo()
    assert await changes_of(ws, done.step) == [("added", "note")]


async def test_a_group_that_is_not_a_shell_s_job_stays_with_its_command(ws):
    process = await ws.spawn("timeout 9 sh -c 'echo x >a; sleep .6; echo y >b'; true", pty=True)
    await process.wait()
    assert await changes_of(ws, await ws.step()) == [("added", "a"), ("added", "b")]


async def test_undoing_one_of_two_commands_never_takes_the_other_s_file(ws, mount):
    other = await Shell(ws).start()
    mine = await Shell(ws).start()
    await mine.enter("mkdir -p out; echo junk >out/junk")
    await other.enter("mkdir -p out; echo precious >out/a.txt")
    await mine.process.close_stdin()
    await mine.process.wait()
    try:
        await ws.undo()
    except ForceNeededError as refusal:  # Both may have run between two of the shim's scans.
        assert mount == "shim" and "/workspace/out/junk" in refusal.paths
    else:
        assert await ws.fs.listdir("out") == ["a.txt"]
    assert await ws.fs.read_text("out/a.txt") == "precious\n"


async def test_a_write_belongs_to_whoever_opened_the_file(ws):
    holder = await Shell(ws).start()
    await holder.enter("exec 3>held")
    waiter = await ws.spawn("read line; echo mine >mine")
    await holder.enter("echo later >&3")
    await waiter.write("\n")
    await waiter.wait()
    steps = await steps_by_summary(ws)
    assert await changes_of(ws, steps["sh"]) == [("added", "held")]
    assert await changes_of(ws, steps["read line; echo mine >mine"]) == [("added", "mine")]
    assert not any(step.shared_with for step in steps.values())


async def test_a_file_that_two_commands_wrote_at_once_must_be_confirmed(ws):
    await ws.fs.write_text("both", "")
    other = await Shell(ws).start()
    await other.enter("mkfifo /tmp/go /tmp/done; exec 3>>both")
    await other.process.write("cat /tmp/go; while :; do echo theirs >&3; sleep .02; done\n")
    mine = "exec 3>>both 4>own; : >/tmp/go; for n in 1 2 3 4 5; do echo mine >&3; sleep .1; done"
    running = await ws.spawn(f"{mine}; echo own >&4; echo over; read line", stdin=None)
    async for _ in running.events():
        break
    await ws.sync()
    await other.process.kill()
    await running.write("\n")
    await asyncio.gather(running.wait(), other.process.wait())

    step = next(each for each in await ws.log() if each.id == running.id)
    assert step.shared_with == ("sh",)
    head = await ws.revision()
    with pytest.raises(ForceNeededError, match=r"`sh` made.* /workspace/both") as refusal:
        await ws.undo(step)
    assert (refusal.value.paths, await ws.revision()) == (("/workspace/both",), head)
    await ws.undo(step, path="own")
    assert await ws.fs.listdir() == ["both"]
    assert (await ws.undo(step, force=True)).step == step


@pytest.mark.parametrize("clearing", ["os.rename('dev.log', 'old.log')", "os.remove('dev.log')"])
async def test_a_server_s_rotated_log_is_not_taken_for_a_command_s_work(ws, clearing):
    work = f"(os.path.exists('/tmp/go') and os.path.exists('dev.log') and {clearing})"
    server = f"import os\nlog = open('dev.log', 'ab', 0)\nwork = lambda: {work}"
    await ws.spawn(["python3", "-c", server + FOREVER], background=True)
    await eventually(lambda: has_log(ws))
    await run(ws, "echo x >mine; touch /tmp/go; while [ -e dev.log ]; do sleep .01; done")
    try:
        await ws.undo()
    except ForceNeededError as refusal:
        assert "/workspace/dev.log" in refusal.paths
    assert not await has_log(ws)


async def test_a_write_to_a_busy_server_s_file_is_not_passed_over(ws):
    await ws.spawn(["python3", "-c", SERVERS["holds its log"] + FOREVER], background=True)
    await eventually(lambda: has_log(ws))
    await run(ws, "echo x >earlier")
    await run(ws, "echo mine >>dev.log")
    with pytest.raises(ForceNeededError, match=r"dev\.log"):
        await ws.undo()
    assert await ws.fs.exists("earlier")


async def test_a_database_that_a_server_holds_is_not_replaced(ws):
    await ws.fs.write_text("server.py", DATABASE)
    await run(ws, "echo 'create table t(x)' | python3 server.py")
    created = await ws.revision()
    await run(ws, "echo 'insert into t values(1)' | python3 server.py; echo note >note")
    filled, seen = await ws.revision(), bytearray()
    server = await ws.spawn("python3 server.py", on_output=lambda out: seen.extend(out.data))

    async def ask(statement):
        seen.clear()
        await server.write(f"{statement}\n")
        await eventually(lambda: seen.endswith(b"\n"))
        return bytes(seen)

    await ask("insert into t values(2)")
    for attempt in (
        lambda: ws.undo(),
        lambda: ws.undo(filled),
        lambda: ws.restore(created),
        lambda: ws.restore(created, path="app.db"),
    ):
        with pytest.raises(ForceNeededError, match=r"`python3 server.py` has /workspace/app.db"):
            await attempt()
    reply = await refused(create_tools(ws), "undo", step=filled)
    assert "app.db" in reply and reply.endswith("or set force.")

    await ws.undo(filled, path="note")
    await ws.restore(filled, path="note")
    await ask("insert into t values(3)")
    assert await ask("select count(*) from t") == b"rows (3,)\n"
    await ws.sync()
    assert await ws.conflicts() == []

    await ws.restore(created, force=True)
    assert not await ws.fs.exists("note")


async def test_a_merge_does_not_replace_a_database_that_a_server_holds(ws):
    await ws.fs.write_text("server.py", DATABASE)
    await databases.write(ws, "base")
    async with await ws.branch("other") as other:
        await databases.write(other, "other")
    seen = bytearray()
    server = await ws.spawn("python3 server.py", on_output=lambda out: seen.extend(out.data))
    in_use = r"`python3 server.py` has /workspace/app.db"

    await server.write("select 1 from t limit 1\n")
    await eventually(lambda: seen.count(b"\n") == 1)
    assert (await ws.merge("other", dry_run=True)).changes
    with pytest.raises(ForceNeededError, match=in_use):
        await ws.merge("other")

    await server.write("insert into t values('server', 0)\n")
    await eventually(lambda: seen.count(b"\n") == 2)
    (conflict,) = (await ws.merge("other")).conflicts  # That leaves the server's files alone.
    with pytest.raises(ForceNeededError, match=in_use):
        await ws.resolve(conflict, "other")
    assert await databases.rows(ws.fs) == {"base": 30, "server": 1}
    await ws.resolve(conflict, "other", force=True)
    assert await databases.rows(ws.fs) == {"base": 30, "other": 30}


async def test_a_reader_does_not_hold_an_undo_up_and_nor_does_a_writer_that_has_gone(ws):
    await run(ws, "echo one >a; echo one >b")
    shell = await Shell(ws).start()
    await shell.enter("exec 3<a 4>>b")
    with pytest.raises(ForceNeededError) as refusal:
        await ws.undo()
    assert (refusal.value.paths, refusal.value.commands) == (("/workspace/b",), ("sh",))
    await shell.enter("exec 4>&-")
    await ws.undo()
    assert await ws.fs.listdir() == []


async def test_the_home_has_writers_too_and_is_named_in_an_undo(tmp_path, mount):
    backend = SandboxBackend(mount=mount, keep_home=True)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await run(ws, "true")
        await run(ws, "mkdir -p ~/.config/tool; echo 1 >~/.config/tool/rc; echo 2 >~/.rc")
        shell = await Shell(ws).start()
        await shell.enter("exec 3>>~/.rc")
        with pytest.raises(ForceNeededError, match=r"`sh` has ~/\.rc open"):
            await ws.undo()
        await shell.process.kill()
        await shell.process.wait()
        assert (await ws.undo()).home == ("~/.config/", "~/.rc")


async def test_a_plain_undo_passes_over_what_changed_nothing(ws):
    await run(ws, "echo BAD >a")
    for command in "touch a", "touch t; sleep .6; rm t", "mkdir d; rmdir d", "cp a b; mv b a":
        await run(ws, command)
    assert (await ws.undo()).step.summary == "echo BAD >a"
    assert await ws.fs.listdir() == []


async def test_python_s_cells_are_the_tool_set_s_own(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="open('cell', 'w').write('1')")
    await run(ws, "touch theirs")
    await ok(tools, "undo")
    assert await ws.fs.listdir() == ["theirs"]


async def test_two_tool_sets_each_undo_their_own(files):
    async def scribble():
        await files.fs.write_text("custom", "")
        return "done"

    one = create_tools(files) + Tool("scribble", "", {"type": "object"}, scribble)
    other = create_tools(files)
    await files.fs.write_text("person", "")
    assert "no step of yours" in await refused(one, "undo")
    await one["write"].run(path="one", content="")
    await ok(other, "write", path="other", content="")
    assert not (await one["undo"].run()).is_error
    assert await files.fs.listdir() == ["other", "person"]
    await ok(one, "scribble")
    await ok(other, "undo")
    await ok(one, "undo")
    assert await files.fs.listdir() == ["person"]
    await files.undo()  # A person's takes the latest, whoever made it.
    assert await files.fs.listdir() == ["custom", "person"]


async def test_a_path_undoes_part_of_a_step(ws):
    await run(
        ws, "mkdir src docs gone; seq 9 >src/a; seq 20 >src/b; seq 3 >docs/c; >gone/d >gone/e"
    )
    await run(ws, "sed -i s/1/one/ src/a docs/c; mv src/b moved; rm -r gone; echo new >src/new")
    step = await ws.step()
    await run(ws, "echo 10 >>src/a; mv docs manual")

    async def undone(*arguments, **options):
        done = await ws.undo(*arguments, **options)
        assert not done.conflicts
        return await changes_of(ws, await ws.step(done.revision))

    assert await undone(step, path="gone/d") == [("added", "gone"), ("added", "gone/d")]
    assert await undone(step, path="manual/c") == [("modified", "manual/c")]
    assert await undone(step, path="/workspace/src") == [
        ("modified", "src/a"),
        ("renamed", "src/b"),
        ("removed", "src/new"),
    ]
    assert await run(ws, "head -qn1 src/a manual/c; tail -n1 src/a") == "1\n1\n10\n"
    await run(ws, "touch unrelated")
    assert await undone(path="gone") == [("removed", "gone"), ("removed", "gone/d")]
    with pytest.raises(StoreError, match=f"step {step.revision} did not change /workspace/nope"):
        await ws.undo(step, path="nope")
    with pytest.raises(StoreError, match=r"nothing to undo.*/workspace/nope"):
        await ws.undo(path="nope")


async def test_a_path_takes_a_database_whole(ws):
    await ws.fs.write_text("server.py", DATABASE + "import os; os._exit(0)")
    await run(ws, "echo 'create table t(x)' | python3 server.py; echo note >note")
    assert await ws.fs.exists("app.db-wal")
    await ws.undo(path="app.db")
    assert await ws.fs.listdir() == ["note", "server.py"]


async def test_no_revision_has_a_ref_without_the_object_that_another_command_wrote(ws):
    await run(ws, "mkdir -p .git/refs .git/objects/ab; mkfifo /tmp/{1,2}")
    scripts = [
        "echo >first; echo >/tmp/1; read </tmp/2; echo ab >.git/refs/main; read",
        "read </tmp/1; echo object >.git/objects/ab/cd; echo >/tmp/2; read",
    ]
    processes = [await ws.spawn(script) for script in reversed(scripts)]
    await eventually(lambda: ws.fs.exists(".git/refs/main"))
    for process in processes:
        await process.write("\n")
        await process.wait()
    for then in map(ws.fs.at, range(await ws.revision() + 1)):
        assert await then.exists(".git/objects/ab/cd") or not await then.exists(".git/refs/main")

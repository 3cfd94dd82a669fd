import asyncio
import os
import re
import signal

from computer_host import Workspace
from computer_host.backends import JavaScriptBackend, ShellBackend
from computer_host.tools import create_tools
from tests import internals
from tests.support import eventually, run
from tests.tools.calls import edits, ok, picture, refused


async def test_it_reports_output_and_changes(ws):
    tools = create_tools(ws)
    for name in ("edited", "moved", "gone"):
        await ok(tools, "write", path=name, content=name)
    command = "cat edited; echo oops >&2; echo x >>edited; mv moved to; rm gone; : >new; exit 3"
    rows = (await ok(tools, "exec", command=command)).split("\n")
    assert rows[:6] == ["Exit code: 3", "stdout:", "edited", "stderr:", "oops", "Files changed:"]
    assert sorted(row.strip() for row in rows[6:]) == [
        "added new",
        "modified edited",
        "removed gone",
        "renamed moved -> to",
    ]
    await ok(tools, "edit", path="edited", edits=edits(("x", "!")))
    assert await ok(tools, "exec", command="cat edited") == "Exit code: 0\nstdout:\nedited!"


async def test_replies_are_bounded(ws):
    tools = create_tools(ws, max_chars=1000)
    command = "seq 100000; echo why >&2; mkdir d; touch d/{1..200} z"
    text = await ok(tools, "exec", command=command)
    assert "stdout:\n1\n2\n" in text and "\n100000\nstderr:\nwhy\n" in text
    assert "truncated" in text and "added z" in text and "200 paths" in text
    assert len(text) < 2500


async def test_bad_calls_and_time_limits(ws):
    tools = create_tools(ws, exec_timeout=2)
    text = await refused(tools, "exec", command="echo so far; sleep 60", timeout=1000)
    assert text == "The command timed out after 2 s and was stopped.\nstdout:\nso far"
    assert "absent" in await refused(tools, "exec", command="pwd", cwd="absent")
    assert "NUL" in await refused(tools, "exec", command="\0")
    assert "'env' was unexpected" in await refused(tools, "exec", command="pwd", env={})


async def test_cancelling_a_call_kills_its_command(ws):
    command = {"command": "echo $$ >pid; exec sleep 300"}
    call = asyncio.create_task(create_tools(ws).execute("exec", command))
    await eventually(lambda: ws.fs.exists("pid"))
    call.cancel()
    await run(ws, "while kill -0 $(cat pid); do sleep .05; done", timeout=30)


async def test_output_is_given_even_if_the_changes_are_not_known(ws):
    command = {"command": "touch started; until [ -e go ]; do sleep .05; done; echo end"}
    call = asyncio.create_task(create_tools(ws).execute("exec", command))
    await eventually(lambda: ws.fs.exists("started"))
    await ws.fs.write_text("other", "")
    await ws.gc(keep=0)
    await ws.fs.write_text("go", "")
    assert (await call).text.startswith("Exit code: 0\nstdout:\nend\nFiles changed:")


async def test_a_lone_backend_is_not_asked_for(tmp_path):
    async with Workspace(tmp_path / "a.db", backends=[ShellBackend()]) as ws:
        tools = create_tools(ws)
        assert "backend" not in tools["exec"].schema["properties"]
        assert ws.backends[0].description in tools["exec"].description
        assert "hi" in await ok(tools, "exec", command="echo hi", backend="shell")
        assert "'shell'" in await refused(tools, "exec", command="echo hi", backend="other")


async def test_backends_are_offered_by_description(tmp_path):
    backends = [ShellBackend(), JavaScriptBackend(id="js")]
    async with Workspace(tmp_path / "a.db", backends=backends) as ws:
        tools = create_tools(ws)
        assert tools["exec"].schema["properties"]["backend"]["enum"] == ["shell", "js"]
        assert all(f"{b.id}: {b.description}" in tools["exec"].description for b in backends)
        text = await ok(tools, "exec", command="export default () => ({a: 6 * 7})", backend="js")
        assert text == 'Exit code: 0\nvalue:\n{"a": 42}'
        assert "['shell', 'js']" in await refused(tools, "exec", command="ls", backend="other")


async def test_a_removal_does_not_hide_behind_generated_files(ws):
    tools = create_tools(ws)
    await run(ws, "mkdir -p src old .git; touch src/login.py .env old/{1..99} .git/HEAD")
    await run(ws, "echo .env >.gitignore")
    command = "python -m venv --without-pip .venv; rm -r src/login.py old .git .env; touch {1..99}"
    rows = [row.strip() for row in (await ok(tools, "exec", command=command)).split("\n")[2:]]
    removed = [".env", ".git/", "old/ (and 99 paths in it)", "src/login.py"]
    assert rows[:4] == [f"removed {each}" for each in removed]
    assert [row for row in rows if "venv" in row] == rows[-1:]
    assert rows[-1].startswith("generated: .venv/") and rows[-2].endswith("more added")


async def test_a_reply_lists_only_its_own_commands_changes(ws):
    command = {"command": "touch started; until [ -e go ]; do sleep .05; done; touch end"}
    call = asyncio.create_task(create_tools(ws).execute("exec", command))
    await eventually(lambda: ws.fs.exists("started"))
    await ws.fs.write_text("go", "")
    assert sorted((await call).text.split()[5:]) == ["added", "added", "end", "started"]


async def test_what_is_cut_can_be_read_and_searched(ws):
    tools = create_tools(ws)
    bar = r"for n in {1..3000}; do printf '\r\033[K\033[32m%s %d/3000\033[0m' $0 $n; done; echo"
    text = await ok(tools, "exec", command=f"{bar}; echo warning; {bar}")
    assert text == "Exit code: 0\nstdout:\nbash 3000/3000\nwarning\nbash 3000/3000"

    text = await ok(tools, "exec", command="seq 200000")
    (name,) = re.findall(r"output:\d+", text)
    assert "\n100000\n" not in text and await ws.fs.listdir() == []
    assert (await ok(tools, "read", path=name, offset=100000, limit=1)).startswith("100000\t100000")
    found = await ok(tools, "grep", pattern="^99999$", path=name, context=1)
    assert found == f"{name}-99998-99998\n{name}:99999:99999\n{name}-100000-100000"
    assert "no longer kept" in await refused(tools, "read", path="output:99")


async def test_files_outside_the_workspace(ws):
    tools = create_tools(ws)
    await ws.fs.write_bytes("src/a.png", image := picture())
    await run(ws, "cp src/a.png /tmp/plot.png; echo x=1 >~/.toolrc; ln -s /tmp/plot.png link")
    await run(ws, "mkfifo /tmp/pipe")
    for path in "/tmp/plot.png", "link", "../tmp/plot.png", "file:///workspace/src/a.png":
        assert (await tools.execute("read", {"path": path})).media[0].data == image
    assert await ok(tools, "read", path="~/.toolrc") == "1\tx=1"
    assert await ok(tools, "grep", pattern="x", path="$HOME/.toolrc") == "$HOME/.toolrc:1:x=1"
    assert "directory" in await refused(tools, "read", path="/tmp")
    assert "No such file" in await refused(tools, "read", path="/tmp/pipe")
    assert "Did you mean src/a.png" in await refused(tools, "read", path="/src/a.png")
    assert "Use exec" in await refused(tools, "write", path="~/.toolrc", content="")
    assert "Use exec" in await refused(tools, "write", path="/tmp/new", content="")
    assert "a.png" in await ok(tools, "ls", path="workspace/src")
    assert await ws.fs.listdir() == ["link", "src"]
    assert "/tmp" in await ok(tools, "exec", command="pwd", cwd="/tmp")


async def test_a_restart_is_reported_once_with_what_was_lost(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="x = 1")
    await ok(tools, "exec", command="sleep 300", background=True)
    os.kill(internals.holder_pid(ws), signal.SIGKILL)
    assert "lost with its machine" in await refused(tools, "job", id=1, wait=30)
    text = await refused(tools, "python", code="x")
    assert "NameError" in text and "new Python process" in text and "/tmp" in text
    assert await ok(tools, "exec", command="true") == "Exit code: 0"


async def test_what_repeats_is_given_once_with_a_count(ws):
    tools = create_tools(ws)
    command = "echo a; yes retrying | head -5000; echo why; yes $'x\\ny' | head -1001 >&2"
    assert (await ok(tools, "exec", command=command)).split("\n")[1:] == [
        *("stdout:", "a", "retrying", "[The line above is repeated 4,999 more times.]", "why"),
        *("stderr:", "x", "y", "[The 2 lines above are repeated 499 more times.]", "x"),
    ]
    text = await ok(tools, "python", code="for _ in range(5000): print('again')")
    assert text == "again\n[The line above is repeated 4,999 more times.]"
    assert (await ok(tools, "exec", command="yes | head -12")).count("y") == 12

"""Background jobs, and previews of their ports."""

import httpx

from computer_host import Workspace
from computer_host.backends import ShellBackend
from computer_host.tools import create_tools
from tests.support import eventually, running
from tests.tools.calls import ok, refused


async def until(tools, number, wanted, text=""):
    async def has_come():
        nonlocal text
        text += await ok(tools, "job", id=number)
        return wanted in text

    await eventually(has_come)
    return text


async def test_a_job_gives_new_output_takes_input_and_ends(ws):
    tools = create_tools(ws)
    script = "name = input('Name? '); print('Hello', name.upper()); open(input(), 'w').close()"
    text = await ok(tools, "exec", command=f'python -c "{script}"', background=True)
    assert text.startswith("Job 1 is running")
    await until(tools, 1, "Name? ", text)
    await ok(tools, "write", path="meanwhile", content="")
    text = await until(tools, 1, "Hello ADA", await ok(tools, "job", id=1, input="ada"))
    assert "Name?" not in text
    assert "4,095" in await refused(tools, "job", id=1, input="x" * 5000)
    assert "1 (running): python" in await ok(tools, "job")
    text = await ok(tools, "job", id=1, input="made\n", wait=30)
    assert text == "Job 1 has ended.\nExit code: 0\noutput:\nmade\nFiles changed:\n  added made"
    assert await ok(tools, "job", id=1, input="late") == "Job 1 has ended.\nExit code: 0"
    assert "1 (ended)" in await refused(tools, "job", id=2)


async def test_stopping_lets_a_job_tidy_up_and_then_insists(ws):
    tools = create_tools(ws)
    commands = ["trap 'touch tidied; exit' TERM", "trap '' TERM", "trap 'exit 9' INT"]
    for number, trap in enumerate(commands, 1):
        command = f"{trap}; echo set; while :; do sleep 300; done"
        await until(tools, number, "set", await ok(tools, "exec", command=command, background=True))
    assert "added tidied" in await ok(tools, "job", id=1, kill=True)
    assert "Exit code: 137" in await ok(tools, "job", id=2, kill=True)
    assert "Exit code: 9" in await ok(tools, "job", id=3, input="\x03", wait=30)
    assert await running(ws, "sleep") == []


async def test_time_limits_bind_jobs(ws):
    for tools, timeout in (create_tools(ws), 3), (create_tools(ws, exec_timeout=3), None):
        await tools["exec"].run(command="echo; sleep 300", background=True, timeout=timeout)
        assert "timed out after 3 s" in await refused(tools, "job", id=1, wait=60)


async def test_a_job_needs_no_machine(tmp_path):
    async with Workspace(tmp_path / "a.db", backends=[ShellBackend()]) as ws:
        tools = create_tools(ws, preview=True)
        assert "python" not in tools and "preview" not in tools
        text = await ok(tools, "exec", command="echo hi >f; cat f", background=True)
        assert "stdout:\nhi" in text + await ok(tools, "job", id=1, wait=30)


async def test_preview(ws):
    tools = create_tools(ws, preview=True)
    url, note = (await ok(tools, "preview", port=8000)).split("\n")
    assert "Nothing is listening" in note
    await ws.fs.write_text("index.html", "hello")
    text = await ok(tools, "exec", command="python -m http.server -b 127.0.0.1", background=True)
    await until(tools, 1, "Serving", text)
    assert await ok(tools, "preview", port=8000) == url
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (await client.get(url)).text == "hello"

"""The SDK's own runner and tools, on a real sandbox. Only the model is scripted."""

import io
import json
import os
import re
from pathlib import Path

import pytest
from agents import OpenAIResponsesModel, RunConfig, Runner, sandbox
from agents.sandbox.entries import File
from agents.sandbox.errors import ExecNonZeroError, InvalidManifestPathError
from agents.sandbox.manifest import Environment
from openai import AsyncOpenAI

from computer_host.adapters.openai_agents import ComputerSandboxClient
from tests.scripted_model import KEY, ScriptedModel, call

PATCH = """\
*** Begin Patch
*** Update File: add.py
@@
-print(2 - 2)
+print(2 + 2)
*** Add File: docs/née.md
+Fixed.
*** Update File: old.txt
*** Move to: new.txt
@@
-old
+new
*** Delete File: junk
*** End Patch
"""


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    """The runner creates a folder for its snapshots."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


async def run(ws, model, manifest=None):
    async with AsyncOpenAI(base_url=model.url, api_key=KEY) as client:
        agent = sandbox.SandboxAgent(
            name="coder", model=OpenAIResponsesModel("scripted", client), default_manifest=manifest
        )
        config = sandbox.SandboxRunConfig(client=ComputerSandboxClient(ws))
        options = RunConfig(sandbox=config, tracing_disabled=True)
        result = await Runner.run(agent, "Work.", run_config=options, max_turns=20)
    assert result.final_output == "Done."
    return [item["output"] for item in model.requests[-1]["input"] if "output" in item]


def shell(command, **options):
    return call("exec_command", **{"cmd": command, "yield_time_ms": 30_000, **options})


def typing(chars, wait):
    def step(request):
        number = re.findall(r"session ID (\d+)", json.dumps(request["input"]))[-1]
        return call("write_stdin", session_id=int(number), chars=chars, yield_time_ms=wait)

    return step


async def test_an_agent_runs_and_patches_and_its_work_can_be_undone(ws):
    await ws.fs.write_text("add.py", "print(2 - 2)\n")
    await ws.fs.write_text("junk", "")
    await ws.snapshot("before")
    manifest = sandbox.Manifest(
        entries={"old.txt": File(content=b"old\n")}, environment=Environment(value={"WHO": "Ada"})
    )
    script = [
        shell("python3 add.py; echo $WHO >&2; exit 3"),
        {"name": "apply_patch", "input": PATCH},
        {"name": "apply_patch", "input": PATCH.replace("add.py", "missing.py")},
        shell("python3 ../add.py > result", workdir="docs"),
        "Done.",
    ]
    with ScriptedModel(*script) as model:
        failed, patched, refused, _ = await run(ws, model, manifest)
    assert "exited with code 3" in failed and "0\n" in failed and "Ada\n" in failed
    assert "Updated add.py" in patched and "missing.py" in refused
    assert sorted(await ws.fs.listdir()) == ["add.py", "docs", "new.txt"]
    texts = [await ws.fs.read_text(name) for name in ("docs/result", "docs/née.md", "new.txt")]
    assert [text.strip() for text in texts] == ["4", "Fixed.", "new"]
    await ws.restore("before")
    assert await ws.fs.read_text("add.py") == "print(2 - 2)\n"


async def test_a_command_outlasts_the_wait_takes_input_and_ends_with_the_run(ws):
    script = [
        shell("read name; echo hello $name | tee greeting", tty=True, yield_time_ms=0),
        typing("Ada\n", 30_000),
        shell("exec sleep 987", yield_time_ms=0),
        typing("x", 0),
        "Done.",
    ]
    with ScriptedModel(*script) as model:
        waiting, greeted, _, refused = await run(ws, model)
    assert "session ID" in waiting and "hello Ada" in greeted and "exited with code 0" in greeted
    assert "tty=true" in refused
    assert await ws.fs.read_text("greeting") == "hello Ada\n"
    assert "987" not in (await ws.exec("cat /proc/[0-9]*/cmdline")).stdout


async def test_a_resumed_session_keeps_later_work(ws, tmp_path):
    client = ComputerSandboxClient(ws)
    manifest = sandbox.Manifest(root="/workspace/app", entries={"a": File(content=b"first")})
    snapshot = sandbox.LocalSnapshotSpec(base_path=tmp_path)
    async with await client.create(manifest=manifest, snapshot=snapshot) as session:
        saved = json.dumps(client.serialize_session_state(session.state))
    await client.delete(session)
    await ws.fs.write_text("app/a", "later")
    async with await client.resume(client.deserialize_session_state(json.loads(saved))) as session:
        assert (await session.exec("cat a")).stdout == b"later"


async def test_a_session_moves_any_bytes_and_names_its_failures(ws):
    client, data = ComputerSandboxClient(ws), os.urandom(1 << 20) * 17  # Past a result's limit.
    async with await client.create() as session:
        await session.write(Path("d/-large file"), io.BytesIO(data))
        assert (await session.read(Path("d/-large file"))).read() == data
        await session.write(Path("d/-large file"), io.StringIO("small"))
        archive = await session.persist_workspace()
        await session.rm("d", recursive=True)
        with pytest.raises(sandbox.WorkspaceReadNotFoundError):
            await session.read(Path("d/-large file"))
        await session.hydrate_workspace(archive)
        assert await ws.fs.read_text("d/-large file") == "small"

        with pytest.raises(sandbox.WorkspaceArchiveReadError):
            await session.read(Path("d"))
        with pytest.raises(ExecNonZeroError, match="directory"):
            await session.write(Path("d"), io.BytesIO(b""))
        with pytest.raises(InvalidManifestPathError):
            await session.write(Path("../tmp/f"), io.BytesIO(b""))
        with pytest.raises(sandbox.ExecTimeoutError):
            await session.exec("sleep 300", timeout=0.1)


async def test_what_would_not_last_is_refused(files, tmp_path):
    client = ComputerSandboxClient(files)
    with pytest.raises(ValueError, match="only files in /workspace last"):
        await client.create(manifest=sandbox.Manifest(root="/srv"))
    with pytest.raises(ValueError, match=r"ws\.snapshot"):
        await client.create(snapshot=sandbox.LocalSnapshot(id="a", base_path=tmp_path))

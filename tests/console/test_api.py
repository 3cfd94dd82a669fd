import io
import json
import os
import tarfile

import pytest

from computer_host.jobs import Jobs
from tests.history.conflicting import cross_moves, rewrite
from tests.scripted_model import Raw, call
from tests.support import eventually, run, running, until_none


def events(response):
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.text.splitlines()]


async def test_files_go_in_and_out_with_any_name(api, workspace):
    data, query = os.urandom(5 << 20), "path=in/caf%E9%20%22%0A%2B.bin"
    assert (await api.put(f"/api/files/content?{query}", content=data)).status_code == 204
    assert await workspace.fs.read_bytes(b'in/caf\xe9 "\n+.bin') == data
    (entry,) = (await api.get("/api/files?path=in")).json()["entries"]
    assert os.fsencode(entry["name"]) == b'caf\xe9 "\n+.bin'
    assert (await api.get(f"/api/files/content?{query}")).content == data
    assert (await api.get(f"/api/files/preview?{query}")).json()["text"] is None
    with tarfile.open(
        fileobj=io.BytesIO((await api.get("/api/files/content?path=.")).content)
    ) as t:
        assert t.extractfile(f"in/{entry['name']}").read() == data
    assert (await api.put(f"/api/files/content?{query}&replace=false")).status_code == 409
    assert (await api.delete(f"/api/files?{query}")).status_code == 204
    assert await workspace.fs.listdir("in") == []


async def test_a_cut_upload_changes_nothing(api, workspace):
    async def cut():
        yield b"new" * 100_000
        raise ConnectionAbortedError

    await workspace.fs.write_text("a.txt", "old")
    with pytest.raises(ConnectionAbortedError):
        await api.put("/api/files/content?path=a.txt", content=cut())
    assert (await api.get("/api/files/content?path=a.txt")).text == "old"


async def test_previews_are_decoded_and_bounded(api, workspace):
    for encoding in "utf-8-sig", "utf-16", "cp1252":
        await workspace.fs.write_text("a.txt", "un café noir\r\n", encoding=encoding)
        assert (await api.get("/api/files/preview?path=a.txt")).json()["text"] == "un café noir\r\n"
    await workspace.fs.write_text("a.txt", "€" * 300_000)
    preview = (await api.get("/api/files/preview?path=a.txt")).json()
    assert (preview["text"], preview["truncated"]) == ("€" * ((512 << 10) // 3), True)


async def test_errors_name_their_cause(api, workspace):
    await workspace.fs.write_text("d/a.txt", "")
    for method, path, body, status, cause in (
        ("GET", "files?path=nowhere", None, 404, "nowhere"),
        ("GET", "files/content?path=../etc", None, 403, "outside the workspace"),
        ("GET", "files/content", None, 422, "query.path"),
        ("GET", "files/preview?path=d", None, 400, "Is a directory"),
        ("GET", "events?path=/etc", None, 403, "outside the workspace"),
        ("DELETE", "files?path=d", None, 409, "not empty"),
        ("POST", "restore?to=99", None, 404, "no revision 99"),
        ("POST", "shares?path=d/a.txt&expires_after=0", None, 400, "expires_after"),
        ("GET", "conflicts/7", None, 404, "no conflict 7"),
        ("GET", "jobs/x", None, 404, "no job x"),
        ("POST", "exec", {"cmd": "ls"}, 422, "body.command"),
        ("POST", "skills", {"name": "A b", "description": "d", "instructions": "i"}, 400, "name"),
        ("POST", "chat", {"text": "hello"}, 503, "OPENAI_BASE_URL"),
    ):
        response = await api.request(method, f"/api/{path}", json=body)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), (
            response.text
        )


async def test_changes_are_streamed(api, workspace):
    async with api.stream("GET", "/api/events") as response:
        lines = response.aiter_lines()
        assert json.loads(await anext(lines)) == {"type": "ready"}
        await workspace.fs.write_text("a.txt", "")
        change = json.loads(await anext(lines))
    assert (change["kind"], change["path"]) == ("added", "/workspace/a.txt")


async def test_share_links_need_no_token(api, stranger, workspace):
    await workspace.fs.write_text("a.txt", "shared")
    link = (await api.post("/api/shares?path=a.txt")).json()["url"]
    assert link.startswith(f"{str(api.base_url).rstrip('/')}/shares/")
    assert (await stranger.get(link)).text == "shared"
    assert (await stranger.get(link + "0")).status_code == 403


async def test_history_and_conflicts(api, workspace):
    await workspace.fs.write_text("a.txt", "one\n")
    await api.post("/api/snapshots?name=first")
    await workspace.fs.write_text("a.txt", "two\n")
    assert [s["revision"] for s in (await api.get("/api/history")).json()["steps"]] == [2, 1, 0]
    assert "-one\n+two\n" in (await api.get("/api/diff?since=first")).json()["patch"]
    assert (await api.get("/api/files/content?path=a.txt&at=first")).text == "one\n"
    assert (await api.post("/api/restore?to=first")).json() == {"revision": 3}

    conflict = await rewrite(workspace, "a.txt", b"stale\n")
    route = f"/api/conflicts/{conflict.id}"
    assert "-stale\n+one" in (await api.get(route)).json()["patch"]
    assert (await api.post(f"{route}/resolve?keep=other&revision=0")).status_code == 409
    assert (await api.post(f"{route}/resolve?keep=other")).status_code == 204
    assert await workspace.fs.read_text("a.txt") == "one\n"
    move = await cross_moves(workspace)
    assert (await api.get(f"/api/conflicts/{move.id}")).json()["other"] is None


async def test_commands_stream_and_die_with_their_client(api, workspace):
    command = r"printf '\303'; sleep 0.1; printf '\251\303'; cat >&2; exit 3"
    seen = events(await api.post("/api/exec", json={"command": command, "stdin": "in"}))
    assert "".join(e["text"] for e in seen if e["type"] == "stdout") == "é\ufffd"
    assert {"type": "stderr", "text": "in"} in seen
    assert (seen[-1]["type"], seen[-1]["exit_code"]) == ("exit", 3)
    assert "nowhere" in (await api.post("/api/exec", json={"command": "ls", "cwd": "nowhere"})).text

    async with api.stream("POST", "/api/exec", json={"command": "echo $$; sleep 600"}) as response:
        lines = response.aiter_lines()
        await anext(lines)
        pid = int(json.loads(await anext(lines))["text"])
        await run(workspace, f"test -d /proc/{pid}")
    await run(workspace, f"while test -d /proc/{pid}; do sleep 0.1; done", timeout=30)


async def test_chat_sees_skill_changes_and_outlives_a_failure(api, workspace, model):
    async def say(text):
        return events(await api.post("/api/chat", json={"text": text}))

    refusals = [Raw(400, "no")] * 2  # A refused request is tried once more, shortened.
    model.script += [call("write", path="a.txt", content="hi"), "Done.", *refusals, "Gone."]
    kinds = [event["type"] for event in await say("first")]
    assert kinds == ["user", "tool_call", "tool_result", "answer"]
    assert await workspace.fs.read_text("a.txt") == "hi"
    skill = {"name": "haiku", "description": "Writes haiku.", "instructions": "Be brief."}
    assert (await api.post("/api/skills", json=skill)).status_code == 204
    assert (await api.post("/api/skills", json=skill)).status_code == 409
    assert (await say("second"))[-1]["type"] == "error"
    await api.delete("/api/skills/haiku")
    await say("third")
    offered = ["haiku" in request["messages"][0]["content"] for request in model.requests]
    assert offered == [False, False, True, True, False]
    assert model.requests[-1]["messages"][1]["content"] == "first"


async def test_adding_a_skill_spares_a_broken_one_of_that_name(api, workspace):
    await workspace.fs.write_text(".agents/skills/haiku/SKILL.md", "Not finished")
    skill = {"name": "haiku", "description": "Writes haiku.", "instructions": "Be brief."}
    refusal = await api.post("/api/skills", json=skill)
    assert (refusal.status_code, ".agents/skills/haiku" in refusal.text) == (409, True)
    assert await workspace.fs.read_text(".agents/skills/haiku/SKILL.md") == "Not finished"
    assert (await api.post("/api/skills", json=skill | {"replace": True})).status_code == 204


async def test_listing_skills_does_not_expand_their_yaml(api, workspace):
    """Each line is twice the last, so a few more would fill any memory."""
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(10))
    text = f"---\nname: big\ndescription: Grows.\na0: &a0 x\n{aliases}---\n"
    await workspace.fs.write_text(".agents/skills/big/SKILL.md", text)
    listed = {"name": "big", "description": "Grows.", "path": "/workspace/.agents/skills/big"}
    assert (await api.get("/api/skills")).json() == [listed]


async def test_chat_takes_one_message_at_a_time_and_stops_on_hang_up(api, model):
    model.script += [call("exec", command="sleep 600")]
    async with api.stream("POST", "/api/chat", json={"text": "wait"}) as response:
        lines = response.aiter_lines()
        while "tool_call" not in await anext(lines):
            pass
        assert (await api.post("/api/chat", json={"text": "again"})).status_code == 409

    async def cleared():
        return (await api.delete("/api/chat")).status_code == 204

    await eventually(cleared)
    assert (await api.get("/api/chat")).json()["events"] == []


async def test_a_new_chat_ends_the_last_ones_jobs_and_no_others(api, workspace, model):
    theirs = await workspace.spawn(["tail", "-f", "/dev/null"])
    model.script += [call("exec", command="echo up; sleep 600", background=True), "It runs."]
    assert events(await api.post("/api/chat", json={"text": "serve"}))[-1]["type"] == "answer"
    await eventually(lambda: running(workspace, "sleep"))
    assert (await api.delete("/api/chat")).status_code == 204
    await until_none(workspace, "sleep")
    assert theirs.running


async def test_a_running_job_cannot_be_removed(api, workspace):
    async with Jobs(workspace).start("Count") as job:
        assert "still running" in (await api.delete(f"/api/jobs/{job.id}")).json()["detail"]
    assert (await api.delete(f"/api/jobs/{job.id}")).status_code == 204
    assert (await api.get("/api/jobs")).json() == []

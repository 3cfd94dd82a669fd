"""The routes that a review stands on."""

import asyncio
import io
import json
import os
import random
import tarfile

import pytest

from computer_host import StoreError, Workspace
from computer_host._history import review
from computer_host.backends import JavaScriptBackend
from computer_host.console import branches, serve
from tests.console.clients import authorized
from tests.console.steps import write_step
from tests.history.conflicting import rewrite, write_to_replaced
from tests.scripted_model import call
from tests.support import eventually


async def get(api, route, **query):
    response = await api.get(f"/api/{route}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def leaves(api, path=None, **query):
    """(kind, path) of every file in a tree of changes, through all its folders and pages."""
    found, offset = [], 0
    while offset is not None:
        page = await get(api, "changes", offset=offset, **query, **{"path": path} if path else {})
        for row in page["rows"]:
            if row["file_kind"] != "directory":
                found.append((row["kind"], row["path"]))
            elif row["count"]:
                found += await leaves(api, row["path"], **query)
        offset = page["next_offset"]
    return found


async def test_the_tree_holds_what_diff_lists(api, workspace):
    fs, chance = workspace.fs, random.Random(1)
    names = [f"{chance.choice(['a', 'a/b', 'c/d/e', 'node_modules/x'])}/{n}" for n in range(1200)]
    start = await write_step(workspace, dict.fromkeys(names, "old"))
    await write_step(workspace, dict.fromkeys([*names[:900], "new/only/file"], "new"))
    await fs.rename("c/d", "moved")
    await fs.remove("a/b", recursive=True)
    await fs.mkdir("empty")
    await fs.chmod(".", 0o700)
    source = await workspace.diff(start, generated=False)
    for generated, expected in (False, source), (True, {*await workspace.diff(start)} - {*source}):
        files = [(each.kind, each.path) for each in expected if each.file_kind == "file"]
        assert sorted(await leaves(api, since=start, generated=generated)) == sorted(files)
    top = await get(api, "changes", since=start)
    rows = {row["name"]: row for row in top["rows"]}
    assert list(rows) == [".", "a", "empty", "moved", "new/only"]
    assert rows["a"]["removed"] == top["counts"]["removed"] == sum("a/b/" in n for n in names)
    assert top["total"] == 3 + sum(each.file_kind == "file" for each in source)
    inside = next(each.path for each in source if each.path.startswith("/workspace/moved/"))
    (diff,) = await get(api, "changes/file", since=start, path=inside)
    assert (diff["old"]["path"], "-old" in diff["patch"]) == (inside.replace("moved", "c/d"), True)


async def test_a_step_is_compared_once_unless_it_is_huge(api, workspace, monkeypatch):
    compared, net = [], review.net
    monkeypatch.setattr(review, "net", lambda db, spans: compared.append(spans) or net(db, spans))
    monkeypatch.setattr(review, "_MOST_KEPT", 100)
    small = await write_step(workspace, {f"{n}": "a" for n in range(40)})
    huge = await write_step(workspace, {f"{n}": "b" for n in range(90)})
    assert (await get(api, "changes/count", step=huge))["total"] is None
    assert (await get(api, "changes/count", step=small))["total"] == 40
    await get(api, "changes/file", step=small, path="7")
    assert len(compared) == 1
    await asyncio.gather(*(get(api, "changes", step=huge) for _ in range(3)))
    assert len(compared) == 2
    await get(api, "changes", step=small)  # There was no room for both.
    assert len(compared) == 3


async def test_a_diff_reads_any_encoding_and_name(api, workspace):
    fs, name = workspace.fs, b"caf\xe9.txt"
    await fs.write_text(name, "un café\r\n", encoding="utf-16")
    await fs.write_text(name, "un thé\n", encoding="cp1252")
    (diff,) = (await api.get("/api/changes/file?step=2&path=caf%E9.txt")).json()
    assert diff["patch"] == "@@ -1,1 +1,1 @@\n-un café\n+un thé"
    formats = [diff[side]["format"] for side in ("old", "new")]
    assert formats == ["utf-16-le with BOM, CRLF", "cp1252, LF"]
    await fs.write_text("café.txt", "a")
    assert "a/café.txt" in (await get(api, "steps/3"))["patch"]
    await fs.write_bytes("café.txt", b"a" * (5 << 20))
    assert (await get(api, "changes/file", step=4, path="café.txt"))[0]["patch"] is None


async def test_each_change_shows_under_its_writer(api, workspace):
    script = "echo one > log; echo 1 > own; read; echo three >> log; echo 2 > own"
    process = await workspace.spawn(script)
    await eventually(lambda: workspace.fs.exists("own"))
    await api.put("/api/files/content?path=upload", content="")
    await api.put("/api/files/content?path=log", content="one\ntwo\n")
    await workspace.sync()
    await process.write("\n")
    step = (await process.wait()).revision_after
    assert await leaves(api, step=step) == [("added", f"/workspace/{n}") for n in ("log", "own")]
    patches = [each["patch"] for each in await get(api, "changes/file", step=step, path="log")]
    assert patches == ["@@ -0,0 +1,1 @@\n+one", "@@ -1,2 +1,3 @@\n one\n two\n+three"]
    assert len(await get(api, "changes/file", step=step, path="own")) == 1


async def test_a_preview_changes_nothing(api, workspace):
    await write_step(workspace, {"a": "1\n", "b": "1\n"})
    step = await write_step(workspace, {"a": "2\n", "new/c": "", "node_modules/d": ""})
    await workspace.fs.write_text("a", "3\n")
    plan = (await api.post(f"/api/undo/preview?step={step}")).json()
    assert plan["changes"] == [{"kind": "removed", "path": "/workspace/new/c", "old_path": None}]
    assert (plan["generated_names"], plan["total_conflicts"]) == ("node_modules/", 1)
    assert (await workspace.revision(), await workspace.conflicts()) == (step + 1, [])
    assert await workspace.check() == []


async def test_what_the_workspace_rules_out_is_not_a_server_error(api, workspace):
    await workspace.snapshot("taken")
    await workspace.fs.write_text("a", "")
    for method, path, status, cause in (
        ("POST", "snapshots?name=taken", 409, "already names"),
        ("POST", "undo?step=0", 409, "nothing to undo"),
        ("POST", "branches?name=main", 409, "already a branch"),
        ("POST", "merge/preview?name=main", 409, "into itself"),
        ("DELETE", "branches?name=main", 409, "cannot be deleted"),
        ("DELETE", "snapshots?name=none", 404, "no snapshot"),
        ("GET", "files?branch=none", 404, "no branch"),
        ("GET", "files?branch=%00", 400, "printable"),
        ("GET", "changes?step=1&since=0", 400, "either"),
        ("GET", f"changes?step={10**30}", 404, "no revision"),
        ("GET", "changes/file?step=1&path=b", 404, "among these changes"),
        ("PUT", "files/archive?path=.", 400, "not a tar archive"),
    ):
        response = await api.request(method, f"/api/{path}")
        assert (response.status_code, cause in response.text) == (status, True), response.text


async def test_a_conflict_names_its_writers_and_is_read_in_parts(api, workspace, monkeypatch):
    data = os.urandom(6 << 20)
    await workspace.fs.write_bytes("big", data)
    conflict = await rewrite(workspace, "big", b"won\n")
    sizes, read = [], workspace.read_conflict

    async def noting(*given, **options):
        sizes.append(len(part := await read(*given, **options)))
        return part

    monkeypatch.setattr(workspace, "read_conflict", noting)
    sides = await get(api, f"conflicts/{conflict.id}")
    writers = sides["current_step"]["summary"], sides["other_step"]["summary"]
    assert writers == ("a stale commit", "write big")
    assert (await api.get(f"/api/conflicts/{conflict.id}/content")).content == data
    assert max(sizes) < len(data)

    await workspace.fs.write_text("a", "café\r\n", encoding="utf-16")
    conflict = await write_to_replaced(workspace, "a", "thé\r\n".encode())
    route = f"conflicts/{conflict.id}"
    sides = await get(api, route)
    assert sides["other_step"]["summary"] == "a stale commit"

    async def combine(hunk, at):
        body = {"hunks": [hunk], "at": at}
        return (await api.post(f"/api/{route}/combine", json=body)).status_code

    await workspace.fs.write_text("a", "chai\r\n", encoding="utf-16")
    now = await workspace.revision()
    assert [await combine(*each) for each in ((0, sides["at"]), (1, now), (0, now))] == [
        409,
        400,
        204,
    ]
    # Only the other side changed the encoding, so that change is kept too.
    assert await workspace.fs.read_bytes("a") == "thé\r\n".encode()


async def test_an_enclosed_archive_keeps_links_and_odd_names(api, workspace):
    archive, name = io.BytesIO(), "caf\udce9" * 30
    with tarfile.open(fileobj=archive, mode="w") as tar:
        (file := tarfile.TarInfo(name)).size = 3
        tar.addfile(file, io.BytesIO(b"abc"))
        (twin := tarfile.TarInfo("twin")).type, twin.linkname = tarfile.LNKTYPE, name
        tar.addfile(twin)
    await api.put("/api/files/archive?path=top", content=archive.getvalue())
    response = await api.get("/api/files/content?path=top&enclose=true")
    with tarfile.open(fileobj=io.BytesIO(response.content)) as tar:
        assert tar.getnames() == ["top", f"top/{name}", "top/twin"]
        assert tar.extractfile("top/twin").read() == b"abc"


async def test_a_branch_that_nobody_looks_at_is_closed(workspace, monkeypatch):
    async def is_deleted():
        try:
            await workspace.delete_branch("try")
        except StoreError:
            return False
        return True

    monkeypatch.setattr(branches, "_LINGER", 0.03)
    await workspace.branch("try")
    async with serve(workspace) as url, authorized(url) as api:
        async with api.stream("GET", "/api/events?branch=try"):
            response = await api.post("/api/exec?branch=try", json={"command": "touch made"})
            assert '"exit_code":0' in response.text
            assert [each.path for each in await workspace.diff("main", "try")] == [
                "/workspace/made"
            ]
            assert (await api.delete("/api/branches?name=try")).status_code == 409
        await eventually(is_deleted)


async def test_an_exit_has_a_scripts_value(tmp_path):
    async with (
        Workspace(tmp_path / "js.db", backends=[JavaScriptBackend()]) as ws,
        serve(ws) as url,
        authorized(url) as api,
    ):
        body = {"command": "export default (input) => ({ twice: input * 2 })", "input": 21}
        last = json.loads((await api.post("/api/exec", json=body)).text.splitlines()[-1])
    assert (last["value"], last["restarted"]) == ({"twice": 42}, False)


async def test_a_chat_outlives_a_console_that_is_killed(api, workspace, model, tmp_path):
    model.script += [call("exec", command="touch begun; sleep 600"), "Back."]
    await api.post("/api/chat", json={"text": "wait", "detach": True})
    await eventually(lambda: workspace.fs.exists("begun"))
    await workspace.fork(tmp_path / "killed.db")  # The file as a kill would leave it.
    async with Workspace(tmp_path / "killed.db") as ws, serve(ws) as url, authorized(url) as later:
        chat = await get(later, "chat")
        assert [event["type"] for event in chat["events"]] == ["user", "tool_call", "error"]
        assert not chat["busy"]
        assert "Back." in (await later.post("/api/chat", json={"text": "go on"})).text
    assert "during this call" in model.requests[-1]["messages"][3]["content"]


@pytest.mark.parametrize(
    ("search", "path", "found"),
    [("ÉTÉ write", None, [3, 1]), ("%", None, [2]), ("write", "b", [1]), ("none", None, [])],
)
async def test_searching_steps(workspace, search, path, found):
    for name in "été", "100%", "d/été":
        await workspace.fs.write_text(name, "")
    await workspace.fs.rename("été", "b")
    assert [step.revision for step in await workspace.log(search=search, path=path)] == found


async def test_the_home_is_folded_with_what_is_generated(workspace, api):
    await workspace.fs.write_text("a", "")
    await workspace.fs.write_text("node_modules/b", "")
    await workspace.root.write_text("~/.config/tool/rc", "new\n")
    await workspace.root.write_text("/note", "")
    found = await get(api, "changes", since=0)
    assert (found["total"], found["generated"]) == (1, 3)
    assert found["generated_names"].startswith("~/.config/, ")
    assert await leaves(api, since=0, generated=True) == [
        ("added", path) for path in ("/workspace/node_modules/b", "~/.config/tool/rc", "/note")
    ]
    (diff,) = await get(api, "changes/file", since=0, path="~/.config/tool/rc")
    assert "+new" in diff["patch"] and diff["new"]["at"] is None

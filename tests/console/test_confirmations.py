"""A confirmation does exactly what it showed, or asks again, whoever writes meanwhile."""

import asyncio

import pytest
from playwright.async_api import expect

from computer_host import Workspace
from computer_host._history import plans
from computer_host.backends import SandboxBackend
from computer_host.console import serve
from tests import internals
from tests.console.browsing import confirm, drop, follow, press, visit
from tests.console.clients import authorized
from tests.console.steps import write_step
from tests.support import eventually, run

STALE = "Nothing was done"


@pytest.fixture
async def agent(workspace):
    """Another program, with a connection of its own to the file."""
    async with Workspace(workspace.path, backends=[]) as ws:
        yield ws


async def test_restore_revert_and_merge_ask_again(page, url, workspace, agent):
    fs, dialog = workspace.fs, page.get_by_role("dialog")
    listed = dialog.locator("li")
    start = await write_step(workspace, {"a": "1\n", "log": "1\n"})
    await fs.write_text("log", "2\n")
    await page.goto(f"{url}#history/{start}")
    await press(page, "Restore after")
    await expect(listed).to_have_text(["changelog"])
    await agent.fs.write_text("precious", "")
    await dialog.get_by_role("button", name="Restore").dblclick(delay=100)
    await expect(listed).to_have_text(["deletepreciousnew", "changelog"])
    await expect(dialog).to_contain_text(STALE)
    assert await fs.exists("precious")

    await agent.fs.write_text("log", "3\n")  # The list stays the same, but more would be lost.
    await press(dialog, "Restore")
    await dialog.get_by_label("written again").check()
    await agent.fs.write_text("another", "")
    await press(dialog, "Restore")
    await expect(listed).to_have_count(3)
    await agent.fs.write_text("log", "4\n")
    await press(dialog, "Restore")
    await dialog.get_by_label("written again").check()
    await agent.fs.write_text("log", "5\n")
    await confirm(page, "Restore")
    assert (await fs.listdir("."), await fs.read_text("log")) == (["a", "log"], "1\n")

    step = await write_step(workspace, {"a": "2\n", "b": "1\n"})
    await visit(page, f"history/{step}", f"Revision {step} ·")
    await press(page, "Revert")
    await expect(listed).to_have_text(["deleteb", "changea"])
    await agent.fs.rename("a", "moved")
    await press(dialog, "Revert")
    await expect(listed).to_have_text(["deleteb", "changemovednew"])
    await agent.fs.write_text("log", "This has no bearing on it.\n")
    await confirm(page, "Revert")
    assert (await fs.listdir("."), await fs.read_text("moved")) == (["log", "moved"], "1\n")

    async with await workspace.branch("try") as branch:
        await branch.fs.write_text("reviewed", "")
        await follow(page, "Branches")
        await press(page, "Merge")
        await expect(listed).to_have_text(["createreviewed"])
        await branch.fs.remove("log")
        await press(dialog, "Merge")
        await expect(listed).to_have_text(["deletelognew", "createreviewed"])
        assert await fs.listdir(".") == ["log", "moved"]
        await confirm(page, "Merge")
    assert await fs.listdir(".") == ["moved", "reviewed"]

    await follow(page, "Branches")
    await press(page, "Delete")
    await expect(dialog).to_contain_text("main has all of its work")
    async with Workspace(workspace.path, branch="try", backends=[]) as branch:
        await branch.fs.write_text("late", "")
    await press(dialog, "Delete")
    await expect(dialog).to_contain_text("has work that is not merged")
    await confirm(page, "Delete")
    await workspace.branch("try")
    await press(page.locator(".card", has_text="try deleted"), "Restore")
    await press(dialog, "Restore")
    await expect(dialog).to_contain_text("restore under another name")
    await dialog.get_by_label("Name").fill("first try")
    await confirm(page, "Restore")
    assert await fs.at("first try").exists("late")


async def test_deleting_and_uploading_ask_again(page, url, workspace, agent, tmp_path):
    fs, dialog = workspace.fs, page.get_by_role("dialog")
    await write_step(workspace, {"old/a": "", "config": "real", "notes": "1", "data/x": "real"})
    await workspace.snapshot("mark")
    await page.goto(f"{url}#files//workspace/old")
    await press(page, "Delete folder")
    await expect(dialog.locator("li")).to_have_text(["deleteold/a"])
    await agent.fs.write_text("old/b", "")
    await press(dialog, "Delete")
    await expect(dialog.locator("li")).to_have_text(["deleteold/a", "deleteold/bnew"])
    await confirm(page, "Delete")
    await expect(page.locator("#list .entry")).to_have_text(["data", "config", "notes"])

    async def holds(path, text):
        async def check():
            return await fs.read_text(path) == text

        await eventually(check)

    def picked(*names):
        return [{"name": name, "mimeType": "text/plain", "buffer": b"mine"} for name in names]

    for names in ["notes"], ["notes", "more"]:  # One file is written, and several are unpacked.
        await page.set_input_files("#picker", picked(*names))
        await expect(dialog).to_contain_text("Already here: 1")
        await agent.fs.write_text("notes", "the agent's")
        async with page.expect_response(lambda answer: answer.request.method == "PUT") as sent:
            await press(dialog, "Replace")
        assert (await sent.value).status == 409
        assert (await fs.read_text("notes"), await fs.exists("more")) == ("the agent's", False)
        await confirm(page, "Replace")
        await holds("notes", "mine")

    await fs.symlink("config", "shortcut")
    await page.set_input_files("#picker", picked("shortcut"))
    await expect(dialog.locator("li")).to_have_text("shortcut, a link to config")
    await confirm(page, "Replace")
    await holds("shortcut", "mine")
    await fs.symlink("data", "folder")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/x").write_text("mine")
    await drop(page, tmp_path / "folder")
    await expect(dialog.locator("li")).to_have_text("folder, a link to data")
    await confirm(page, "Replace")
    await holds("folder/x", "mine")
    assert [await fs.read_text(each) for each in ("config", "data/x")] == ["real", "real"]

    await follow(page, "Snapshots")
    await press(page, "Delete")
    await expect(dialog).to_contain_text("Revision 1 may")
    moved = await agent.snapshot("mark", replace=True)
    await press(dialog, "Delete")
    await expect(dialog).to_contain_text(f"Revision {moved.revision} may")
    await confirm(page, "Delete")
    assert await workspace.snapshots() == []


async def test_what_would_harm_another_command_is_explained_first(page, tmp_path):
    dialog, backend = page.get_by_role("dialog"), SandboxBackend(keep_home=True)
    async with Workspace(tmp_path / "busy.db", backends=[backend]) as ws, serve(ws) as url:
        made = (await ws.exec("echo 1 > log; echo 1 > ~/.profile; : > both")).revision_after
        await page.goto(f"{url}#history/{made}")
        await expect(page.locator("#detail")).to_contain_text("~/.profile")
        await press(page, "Revert")
        await expect(dialog).to_contain_text("~/.profile")
        await ws.exec("echo 2 > ~/.profile")
        await press(dialog, "Revert")
        await expect(dialog).to_contain_text("1 conflict")

        started = bytearray()
        script = "exec 3>>log; echo up; read"
        server = await ws.spawn(script, on_output=lambda output: started.extend(output.data))
        await eventually(lambda: started)
        await press(dialog, "Revert")
        await expect(dialog.locator(".risk")).to_contain_text(f"`{script}` has /workspace/log open")
        await press(dialog, "Cancel")
        async with authorized(url) as api:
            for route in f"undo?step={made}", "restore?to=0":
                plan = (await api.post(f"/api/{route.replace('?', '/preview?')}")).json()
                for consent in "", f"&digest={plan['digest']}":
                    response = await api.post(f"/api/{route}{consent}")
                    assert (response.status_code, "force=true" in response.text) == (409, True)
        assert await ws.fs.exists("log")
        await press(page, "Restore before")
        await confirm(page, "Restore anyway")
        assert await ws.fs.listdir(".") == []
        await server.kill()

        other = await ws.spawn("exec 3>>both; while :; do echo theirs >&3; sleep .02; done")
        await eventually(lambda: ws.fs.exists("both"))
        script = "exec 3>>both; for n in 1 2 3 4 5; do echo mine >&3; sleep .1; done"
        mine = await ws.spawn(script)
        await mine.wait()
        await other.kill()
        await other.wait()
        step = next(each for each in await ws.log() if each.shared_with)
        await visit(page, f"history/{step.revision}", "Some changes may be those of: exec 3")
        await press(page, "Revert")
        await expect(dialog.locator(".risk")).to_contain_text("/workspace/both. To revert one path")
        await confirm(page, "Revert anyway")
        assert (await ws.step()).kind == "undo"


async def test_a_merge_that_makes_a_commit_can_be_confirmed_later(api, workspace):
    commit = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm work"
    await run(workspace, f"git init -q && touch base && {commit}")
    async with await workspace.branch("try") as branch:
        await run(branch, f"touch theirs && {commit}")
    await run(workspace, f"touch ours && {commit}")
    plan = (await api.post("/api/merge/preview?name=try")).json()
    await asyncio.sleep(1.1)  # A commit's time is in seconds.
    assert (await api.post("/api/merge?name=try&digest=odd")).status_code == 400
    response = await api.post(f"/api/merge?name=try&digest={plan['digest']}")
    assert response.json().get("conflicts") == [], response.text
    result = await workspace.exec("git status --porcelain; git rev-list --count HEAD")
    assert result.stdout == "4\n"


async def test_the_check_and_the_write_are_one_transaction(api, workspace, agent, monkeypatch):
    start = await write_step(workspace, {"a": "1"})
    await workspace.fs.write_text("a", "2")
    digest = (await api.post(f"/api/restore/preview?to={start}")).json()["digest"]
    store = internals.store(workspace)
    write = store.write

    async def overtaken(work, **options):
        if getattr(work, "func", None) is plans.carry_out:  # The last moment that there is.
            await agent.fs.write_text("b", "")
        return await write(work, **options)

    monkeypatch.setattr(store, "write", overtaken)
    response = await api.post(f"/api/restore?to={start}&digest={digest}")
    assert (response.status_code, STALE in response.text) == (409, True)
    assert (await workspace.step()).summary == "write b"
    assert (await workspace.fs.read_text("a"), await workspace.check()) == ("2", [])

"""The page, in Chromium. Each test is a whole tour, as starting the browser costs the most."""

import asyncio
import io
import re
import tarfile
import threading

import httpx
from playwright.async_api import expect

from computer_host import Workspace
from computer_host.console import serve
from computer_host.jobs import Jobs
from tests.console.browsing import MARKUP, confirm, downloaded, drop, follow, press
from tests.scripted_model import Raw, call
from tests.support import eventually, until_none

SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40">
<script>localStorage.ran = 1</script><rect width="40" height="40"/></svg>"""


async def test_files(page, url, workspace, stranger, tmp_path):
    fs, rows, detail = workspace.fs, page.locator("#list"), page.locator("#detail")
    await page.goto(url.partition("=")[0] + "=old")
    await expect(page.locator("body")).to_contain_text("Open the address that computer serve")
    await page.goto(url)
    await expect(rows).to_contain_text("This folder is empty")
    await expect(page.locator("#messages")).to_contain_text("OPENAI_BASE_URL")
    assert "token" not in page.url

    odd = MARKUP.encode() + b" 100%#?&=\xe9.html"
    await fs.write_text(odd, f"<script>localStorage.ran = 1</script>{MARKUP}")
    await rows.get_by_text(MARKUP + r" 100%#?&=\xe9.html").click()
    await expect(detail).to_contain_text(f"</script>{MARKUP}")
    await page.reload()
    link = detail.get_by_role("link", name="Download")
    assert await downloaded(page, link) == await fs.read_bytes(odd)
    await follow(detail, "History")
    await expect(detail.locator(".line.added")).to_contain_text(MARKUP)

    await follow(page, "Files")
    await fs.write_text("logo.svg", SVG)
    await rows.get_by_text("logo.svg").click()
    await expect(detail.locator("img")).to_have_js_property("naturalWidth", 40)
    async with page.expect_download():  # Opened by itself, it is not shown on this origin.
        await page.evaluate("location = document.querySelector('#detail img').src")

    file = {"name": "notes.txt", "mimeType": "text/plain"}
    await page.set_input_files("#picker", file | {"buffer": b"one\n"})
    await rows.get_by_text("notes.txt").click()
    await expect(detail.locator(".code")).to_contain_text("one")
    await page.set_input_files("#picker", file | {"buffer": b"two\n"})
    await confirm(page, "Replace")
    await expect(detail.locator(".code")).to_contain_text("two")
    await press(page, "Share")
    assert (await stranger.get(await page.get_by_label("Link").input_value())).text == "two\n"
    await confirm(page, "Done")

    local, deep = tmp_path / "dropped", f"dropped/{'é' * 100}/a.txt"
    (local / "empty").mkdir(parents=True)
    (tmp_path / deep).parent.mkdir()
    for path in [tmp_path / deep, *(local / f"{n}.sh" for n in range(129))]:
        path.write_text("first")
    await page.route("**/files/archive*", lambda route: route.abort(), times=1)
    await drop(page, local)
    await expect(page.get_by_role("dialog")).to_contain_text("Missing, or not replaced: 133")
    await confirm(page, "Try again")
    await expect(rows).to_contain_text("dropped")
    assert (await fs.read_text(deep), await fs.listdir("dropped/empty")) == ("first", [])
    await fs.chmod("dropped/7.sh", 0o755)
    (local / "7.sh").write_text("second")
    (local / "late").write_text("mine")
    await drop(page, local)
    await expect(page.get_by_role("dialog")).to_contain_text("Already here: 130")
    await fs.write_text("dropped/late", "the agent's")
    steps = len(await workspace.log())
    await press(page.get_by_role("dialog"), "Replace")
    await expect(page.get_by_text("Already here: 131")).to_be_visible()
    assert await fs.read_text("dropped/late") == "the agent's"
    await confirm(page, "Replace")

    async def is_replaced():
        return await fs.read_text("dropped/7.sh") == "second"

    await eventually(is_replaced)
    assert (len(await workspace.log()), (await fs.stat("dropped/7.sh")).mode) == (steps + 1, 0o755)

    await fs.symlink("dropped", "shortcut")
    await rows.get_by_text("shortcut").click()
    await expect(detail).to_contain_text("A link to dropped")
    await press(detail, "Delete")
    await confirm(page, "Delete")
    assert (await fs.exists("shortcut"), await fs.exists(deep)) == (False, True)

    await rows.get_by_text("dropped").click()
    await expect(page.locator("#toolbar")).to_contain_text("dropped")
    archive = await downloaded(page, page.get_by_role("link", name="Download folder"))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert {name.split("/")[0] for name in tar.getnames()} == {"dropped"}
        assert tar.extractfile(deep).read() == b"first"


async def test_skills_and_jobs(page, url, workspace):
    detail = page.locator("#detail")
    await workspace.fs.write_text(".agents/skills/draft/SKILL.md", "Not finished")
    await page.goto(url + "#skills")
    await expect(detail.locator(".problem")).to_contain_text("does not start with YAML")
    await press(page, "Delete")
    await confirm(page, "Delete")
    await expect(detail).to_contain_text("No skills yet")
    await press(page, "Add skill")
    for label, text in {"Name": "Bad name", "Description": MARKUP, "Instructions": "Go."}.items():
        await page.get_by_label(label).fill(text)
    await press(page, "Add")
    await expect(page.locator("dialog .problem")).to_contain_text("Bad name")
    await page.get_by_label("Name").fill("haiku")
    await confirm(page, "Add")
    await expect(detail).to_contain_text(MARKUP)
    added, before = await workspace.log(limit=2)
    assert (added.summary, "haiku" in before.summary) == ("add the skill haiku", False)

    await follow(page, "Jobs")
    await workspace.fs.write_bytes("shot.jpg", await page.screenshot(type="jpeg"))
    async with Jobs(workspace).start("Find the price", kind="browser") as job:
        await job.log(MARKUP, screenshot="/workspace/shot.jpg")
        await expect(detail.locator(".steps img")).to_have_js_property("naturalWidth", 1280)
        await expect(detail.locator(".steps")).to_contain_text(MARKUP)
        await job.log("It is in the *footer*")
        await expect(detail.locator(".steps em")).to_have_text("footer")
        job.result = "**$84** a month"
    async with Jobs(workspace).start("Another"):
        await expect(page.locator("#list")).to_contain_text("Another")
    await expect(detail.locator(".result")).to_have_text("$84 a month")
    await expect(detail.locator(".result strong")).to_have_text("$84")


async def test_chat(model, page, workspace):
    messages, activity = page.locator("#messages"), page.locator("#activity")
    badges, answered = messages.locator(".badge"), threading.Event()
    answer = (
        f"**Done**: `a<b`\n\n- {MARKUP}\n- [run](javascript:window.ran=1) "
        "![plot](https://images.test/leak.png)\n\n| k |\n|---|\n| v |"
    )
    calls = [call("read", path="nowhere"), call("exec", command="echo broke; exit 3")]
    model.script += [lambda _: answered.wait(60) and [*calls, call("ls")], answer]

    async with serve(workspace) as first:
        await page.goto(first)
        await page.fill("#message", "Fix it")
        await page.locator("#send").dblclick()
        await expect(activity).to_contain_text("Waiting for the model")
        await page.reload()  # The agent works on.
        await expect(activity).to_contain_text("Waiting for the model")
        answered.set()
        await expect(messages.locator(".answer strong")).to_have_text("Done")
        await expect(badges).to_have_text(["failed", "exit 3", "done"])
        await expect(messages.locator(".reply").first).to_be_visible()
        await expect(messages.locator(".answer li").first).to_have_text(MARKUP)
        await expect(messages.locator(".answer td")).to_have_text("v")
        await expect(messages.locator("a")).to_have_text(["plot"])
        await expect(messages.locator(".user")).to_have_count(1)

        model.script += [Raw(404, "no such model"), call("exec", command="sleep 600")]
        for text, outcome in ("Again", "no such model"), ("Wait", "running"):
            await expect(page.locator("#send")).to_be_enabled()
            await page.fill("#message", text)
            await page.keyboard.press("Enter")
            await expect(messages).to_contain_text(outcome)
        await expect(activity).to_contain_text("Running exec")
    await expect(activity).to_contain_text("may be out of date")

    async with serve(workspace, port=httpx.URL(first).port) as second:
        await expect(page.locator("#banner")).to_contain_text("has restarted")
        await page.goto(second)
        await expect(badges).to_have_text(["failed", "exit 3", "done", "stopped"])
        model.script += [call("exec", command="sleep 600")]
        await page.fill("#message", "Go on")
        await page.keyboard.press("Enter")
        await expect(activity).to_contain_text("Running exec")
        assert model.requests[-1]["messages"][1]["content"] == "Fix it"
        await press(activity, "Stop")
        await expect(activity).to_be_hidden()
        await press(page, "New chat")
        await confirm(page, "New chat")
        await expect(badges).to_have_count(0)


async def test_the_chat_tells_the_truth_in_every_console(model, page, url, workspace):
    messages, box = page.locator("#messages"), page.locator("#message")

    async def say(text, outcome):
        await expect(page.locator("#send")).to_be_enabled()
        await box.fill(text)
        await box.press("Enter")
        await expect(messages).to_contain_text(outcome)

    slow = "printf '10%%\\r\\e[1m50%%\\e[m\\n'; echo $((6*7)) >&2; sleep 600"
    model.script += [Raw(400, "no credit"), " ", call("exec", command=slow)]
    await (await workspace.branch("try")).close()
    await page.goto(url)
    await say("First", "no credit")
    await say("Second", "The model answered with nothing.")
    assert model.requests[-1]["messages"][1]["content"] == "First"
    await say("Build it", "42")
    await expect(messages.locator(".live")).to_have_text(re.compile(r"^(50%\s42|42\s50%)$"))

    await box.fill("Half a tho")
    await follow(page, "History")
    await page.evaluate("addEventListener('beforeunload', (event) => event.preventDefault())")
    async with page.expect_event("dialog") as asked:
        choosing = asyncio.create_task(page.select_option("#branch", "try"))
    await (await asked.value).dismiss()
    await choosing
    await expect(page.locator("#branch")).to_have_value("main")
    page.on("dialog", lambda question: question.accept())
    await page.select_option("#branch", "try")
    await expect(messages).to_contain_text("The agent can read")
    await expect(box).to_have_value("Half a tho")

    async with Workspace(workspace.path) as other, serve(other) as second:
        await page.goto(second)
        await expect(page.locator("#activity")).to_contain_text("Running exec")
        await expect(messages.locator(".live")).to_contain_text("42")
        await expect(page.locator("#send")).to_be_disabled()
        await press(page, "Stop")
        await expect(messages.locator(".badge")).to_have_text(["stopped"])
        await expect(messages).not_to_contain_text("The console stopped")
        await until_none(workspace, "sleep")

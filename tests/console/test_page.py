"""The page, in Chromium. Each test is a whole tour, as starting the browser costs the most."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from computer_host.jobs import Jobs
from tests.history.conflicting import rewrite
from tests.scripted_model import call
from tests.support import need

MARKUP = "<img src=x onerror=window.ran=1>"
SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40">
<script>localStorage.ran = 1</script><rect width="40" height="40"/></svg>"""

expect.set_options(timeout=30_000)


@pytest.fixture
async def page(url):
    need(shutil.which("chromium"), "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1360, "height": 800})
        problems, origin = [], url.partition("?")[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
        page.on("request", lambda r: r.url.startswith(origin) or problems.append(r.url))
        yield page
        assert await page.evaluate("[window.ran, localStorage.ran]") == [None, None]
        await browser.close()
        assert problems == []


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def confirm(page, name):
    await press(page.get_by_role("dialog"), name)
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_files_history_and_conflicts(page, url, workspace, stranger, tmp_path):
    fs, rows, detail = workspace.fs, page.locator("#list"), page.locator("#detail")
    await page.goto(url)
    await expect(rows).to_contain_text("This folder is empty")
    await expect(page.locator("#messages")).to_contain_text("OPENAI_BASE_URL")
    assert "token" not in page.url

    odd = MARKUP.encode() + b" 100%#\xe9.html"
    await fs.write_text(odd, f"<script>localStorage.ran = 1</script>{MARKUP}")
    await rows.get_by_text(MARKUP + r" 100%#\xe9.html").click()
    await expect(detail).to_contain_text(f"</script>{MARKUP}")
    await page.reload()
    async with page.expect_download() as download:
        await detail.get_by_role("link", name="Download").click()
    assert (await (await download.value).path()).read_bytes() == await fs.read_bytes(odd)

    await fs.write_text("logo.svg", SVG)
    await rows.get_by_text("logo.svg").click()
    await expect(detail.locator("img")).to_have_js_property("naturalWidth", 40)
    async with page.expect_download():  # Opened by itself, it is not shown on this origin.
        await page.evaluate("location = document.querySelector('#detail img').src")

    (tmp_path / "dropped/deep").mkdir(parents=True)
    (tmp_path / "dropped/deep/a.txt").write_text("dropped")
    data = {"items": [], "files": [str(tmp_path / "dropped")], "dragOperationsMask": 1}
    devtools = await page.context.new_cdp_session(page)
    for kind in "dragEnter", "dragOver", "drop":
        event = {"type": kind, "x": 700, "y": 500, "data": data}
        await devtools.send("Input.dispatchDragEvent", event)
    await expect(rows).to_contain_text("dropped")
    assert await fs.read_text("dropped/deep/a.txt") == "dropped"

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

    await page.get_by_role("link", name="History").click()
    await expect(detail.locator(".patch .added")).to_have_text("+two")
    await press(page, "Restore before")
    await confirm(page, "Restore")
    assert await fs.read_text("notes.txt") == "one\n"

    await rewrite(workspace, "notes.txt", b"stale\n")
    await page.get_by_role("link", name="Conflicts 1").click()
    await expect(detail).to_contain_text("Other, which lost")
    await press(page, "Keep other")
    await confirm(page, "Resolve")
    await expect(detail).to_contain_text("No conflicts")
    assert await fs.read_text("notes.txt") == "one\n"

    await fs.rename("notes.txt", "moved.txt")
    await page.evaluate(f"location.hash = 'history/{await workspace.revision()}'")
    await expect(detail.locator("h2")).to_contain_text("rename")
    await fs.write_text("moved.txt", "later\n")
    await press(page, "Revert")
    await confirm(page, "Revert")
    assert await fs.read_text("notes.txt") == "later\n"

    for number in range(100):  # The chosen step is then past the end of the timeline.
        await fs.write_text("count", str(number))
    await page.evaluate("location.hash = 'history/2'")
    await expect(detail.locator("h2")).to_contain_text("Revision 2 ·")


async def test_commands_skills_chat_and_jobs(page, url, workspace, model):
    output, detail = page.locator("#output"), page.locator("#detail")
    await page.goto(url)
    await page.fill("#command", f"seq 200000; echo '{MARKUP}' | tee made.txt; sleep 600")
    await press(page, "Run")
    await expect(output).to_contain_text(f"200000\n{MARKUP}")
    await expect(page.locator("#list")).to_contain_text("made.txt")
    assert len(await output.text_content()) < 500_000
    await press(page, "Stop")
    await page.fill("#command", "exit 3")
    await press(page, "Run")
    await expect(output.locator(".failure")).to_have_text("exit 3")

    await press(page, "Add skill")
    for label, text in {"Name": "Bad name", "Description": MARKUP, "Instructions": "Go."}.items():
        await page.get_by_label(label).fill(text)
    await press(page, "Add")
    await expect(page.locator("dialog .problem")).to_contain_text("Bad name")
    await page.get_by_label("Name").fill("haiku")
    await confirm(page, "Add")
    await expect(page.locator("#skills")).to_contain_text(MARKUP)

    model.script += [call("write", path="poem.txt", content="leaves"), MARKUP]
    await page.fill("#message", "Write a haiku")
    await page.keyboard.press("Enter")
    await expect(page.locator(".message.answer")).to_have_text(MARKUP)
    await expect(page.locator("#list")).to_contain_text("poem.txt")
    assert "<name>haiku</name>" in model.requests[0]["messages"][0]["content"]
    await expect(page.locator("#message")).to_have_value("")
    await press(page, "Delete haiku")
    await confirm(page, "Delete")
    await expect(page.locator("#skills")).to_contain_text("None yet")

    await page.get_by_role("link", name="Jobs").click()
    await workspace.fs.write_bytes("shot.jpg", await page.screenshot(type="jpeg"))
    async with Jobs(workspace).start("Find the price", kind="browser") as job:
        await job.log(MARKUP, screenshot="/workspace/shot.jpg")
        await expect(detail.locator(".steps img")).to_have_js_property("naturalWidth", 1360)
        await expect(detail.locator(".steps")).to_contain_text(MARKUP)
        job.result = "$84 a month"
    await expect(detail.locator(".result")).to_have_text("$84 a month")

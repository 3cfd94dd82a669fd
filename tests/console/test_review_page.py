"""A reviewer's job in Chromium: on 60 steps over 5,000 files, and on branches."""

from playwright.async_api import expect

from computer_host import NetworkRequest, Workspace
from computer_host._store import requests
from computer_host._store.publish import Cause
from tests import internals
from tests.console.browsing import MARKUP, confirm, downloaded, follow, press
from tests.console.steps import png, write_step

LONG = "src/main/java/com/example/billing/internal/adapters/persistence/InvoiceRepository.java"


async def is_in_sight(locator, text):
    """Whether the browser draws the last letter of `text`, and does not clip it."""
    script = """(element, text) => {
        const node = [...element.childNodes].find((each) => each.data?.includes(text));
        const range = new Range(), end = node.data.indexOf(text) + text.length;
        range.setStart(node, end - 1);
        range.setEnd(node, end);
        const { x, y, width, height } = range.getBoundingClientRect();
        return document.elementFromPoint(x + width / 2, y + height / 2) === element;
    }"""
    return await locator.evaluate(script, text)


async def test_reviewing_a_long_history(page, url, workspace):
    fs, rows, detail = workspace.fs, page.locator("#list"), page.locator("#detail")
    dialog = page.get_by_role("dialog")
    await write_step(workspace, {f"data/{n // 1000}/{n}.txt": f"{n}\n" for n in range(5000)})
    await workspace.snapshot("start")
    venv = {f".venv/{name}": "" for name in ["pyvenv.cfg", *range(39)]}
    large = await write_step(workspace, {f"data/0/{n}.txt": "new\n" for n in range(506)} | venv)
    await fs.write_text("café.txt", "one\n")
    await fs.rename("café.txt", "b.txt")
    moved = await workspace.revision()
    await fs.write_text("b.txt", "two\n")
    asked = NetworkRequest("tracker.test", 443, False, MARKUP)
    cause = Cause("command", "./setup.sh", "key")
    await internals.store(workspace).write(lambda db: requests.record(db, cause, asked))
    for number in range(54):
        await fs.write_text(LONG, f"{number}\n")

    await page.goto(url + "#history")
    await expect(detail.locator(".line.added .text")).to_have_text("53")
    assert await is_in_sight(rows.locator(".title").first, "InvoiceRepository.java")
    assert await is_in_sight(detail.locator(".file .name"), "InvoiceRepository.java")
    top = await workspace.revision()
    await fs.write_text("arrival", "")
    await expect(rows).to_contain_text("write arrival")
    await expect(detail.locator("h2")).to_contain_text(f"Revision {top} ·")
    await press(page, "Restore after")
    await expect(dialog.locator("li")).to_have_text(["deletearrival"])
    await confirm(page, "Restore")
    assert not await fs.exists("arrival")

    await page.get_by_label("Search steps").fill("TRACKER")
    await expect(rows.locator(".title")).to_have_text(["$ ./setup.sh"])
    await expect(detail.locator(".requests")).to_contain_text(f"refusedtracker.test:443{MARKUP}")

    await page.evaluate(f"location.hash = 'history/{large}'")
    await expect(detail.locator(".counts b")).to_have_text("506 changes")
    await expect(detail.locator(".generated")).to_contain_text("40 generated changes.venv/")
    await detail.get_by_text("data/0/").click()
    for shown in 200, 400:
        await expect(detail.locator(".file")).to_have_count(shown)
        await press(detail, "Show more")
    await detail.get_by_text("99.txt", exact=True).click()
    await expect(detail.locator(".line .text")).to_have_text(["99", "new"])
    await detail.get_by_role("button", name="Restore", exact=True).first.click()
    await expect(dialog.locator("li")).to_have_text(["changedata/0/99.txt"])
    await press(dialog, "Cancel")
    await detail.get_by_text("40 generated changes").click()
    await detail.locator(".generated .folder").click()
    await expect(detail).to_contain_text("pyvenv.cfg")

    await page.get_by_label("Path").fill("b.txt")
    await page.keyboard.press("Enter")
    titles = ["write b.txt", "rename café.txt b.txt", "write café.txt"]
    await expect(rows.locator(".title")).to_have_text(titles)
    await rows.get_by_text("write café.txt").click()
    await expect(detail.locator(".file .name")).to_have_text("café.txt")
    await expect(detail.locator(".line .text")).to_have_text("one")

    await page.evaluate(f"location.hash = 'history/{moved}'")
    await expect(detail.locator("h2")).to_contain_text("rename")
    await press(page, "Revert")
    await expect(dialog.locator("li")).to_have_text(["renameb.txt → café.txt"])
    assert await fs.exists("b.txt")
    await confirm(page, "Revert")
    assert await fs.read_text("café.txt") == "two\n"

    await follow(page, "Snapshots")
    await follow(detail, "Changes since")
    await expect(detail.locator(".counts")).to_have_text("508 changes506 modified2 added")
    await follow(page, "Snapshots")
    await press(page, "New snapshot")
    await page.get_by_label("Name").fill("start")
    await press(dialog, "Save")
    await confirm(page, "Replace")
    await expect(detail).to_contain_text(f"Revision {await workspace.revision()}")

    await page.set_viewport_size({"width": 375, "height": 720})
    await follow(page, "History")
    await rows.get_by_text("InvoiceRepository").first.click()
    await expect(detail.locator(".line.added")).to_be_in_viewport()
    assert await page.evaluate("document.documentElement.scrollWidth") == 375
    await press(detail, "Back")
    await expect(detail).to_be_hidden()


async def test_comparing_merging_and_settling_branches(page, url, workspace):
    fs, rows, detail = workspace.fs, page.locator("#list"), page.locator("#detail")
    lines, name = "".join(f"line {n}\n" for n in range(4000)), "try a/b&c"
    await write_step(workspace, {"big.txt": lines, "logo.png": png(10)})
    await page.goto(url + "#branches")
    await press(page, "New branch")
    await page.get_by_label("Name").fill(name)
    await confirm(page, "Create")
    async with Workspace(workspace.path, branch=name, backends=[]) as other:
        for ws, word, width in (workspace, "ours", 20), (other, "theirs", 30):
            text = lines.replace("line 9\n", f"{word}\n").replace("line 3990\n", f"{word}\n")
            await write_step(ws, {"big.txt": text, "logo.png": png(width), word: ""})

    await page.get_by_label("Branch", exact=True).select_option(name)
    await expect(detail.locator(".card", has_text="shown")).to_contain_text(name)
    await follow(page, "Files")
    await expect(rows.locator(".entry")).to_have_text(["big.txt", "logo.png", "theirs"])
    await rows.get_by_text("logo.png").click()
    await expect(detail.locator("img")).to_have_js_property("naturalWidth", 30)
    await follow(page, "Branches")
    await press(detail, "Switch")
    await expect(detail.locator(".card", has_text="shown")).to_contain_text("main shown")

    await follow(detail, "Compare")
    left, right = detail.locator(".line.removed").first, detail.locator(".line.added").first
    await expect(right).to_contain_text("theirs")
    assert (await left.bounding_box())["y"] == (await right.bounding_box())["y"]
    await press(detail, "One column")
    assert (await left.bounding_box())["x"] == (await right.bounding_box())["x"]

    await follow(page, "Branches")
    await press(detail, "Merge")
    planned = ["createtheirs", "conflictbig.txt", "conflictlogo.png"]
    await expect(page.get_by_role("dialog").locator("li")).to_have_text(planned)
    await confirm(page, "Merge")
    await expect(detail.locator(".line.other .text")).to_have_text(["theirs", "theirs"])
    await expect(detail.locator(".sides > div").last).to_contain_text(f"merge {name}")
    await detail.get_by_label("Other").last.check()
    await press(detail, "Combine")
    await confirm(page, "Resolve")
    expected = lines.replace("line 9\n", "ours\n").replace("line 3990\n", "theirs\n")
    assert await fs.read_text("big.txt") == expected

    for index, width in enumerate([20, 30]):
        await expect(detail.locator("img").nth(index)).to_have_js_property("naturalWidth", width)
        assert await downloaded(page, detail.get_by_text("Download").nth(index)) == png(width)
    await press(detail, "Keep other")
    await confirm(page, "Resolve")
    await expect(detail).to_contain_text("No conflicts")
    assert await fs.read_bytes("logo.png") == png(30)

    await follow(page, "Branches")
    await press(detail, "Delete")
    await confirm(page, "Delete")
    assert [each.name for each in await workspace.branches()] == ["main"]

"""Renames, folders, line endings, branches and collected history, in Chromium."""

from playwright.async_api import expect

from tests.console.browsing import confirm, downloaded, follow, press, visit
from tests.console.steps import write_step

TEXT = "".join(f"line {n}\n" for n in range(30))


def edited(*numbers, word="edit"):
    text = TEXT
    for number in numbers:
        text = text.replace(f"line {number}\n", f"{word} {number}\n")
    return text


async def test_a_file_and_a_folder_are_followed_through_renames(page, url, workspace):
    fs, rows, detail = workspace.fs, page.locator("#list"), page.locator("#detail")
    dialog, changed = page.get_by_role("dialog"), detail.locator(".line:is(.added, .removed) .text")
    first = await write_step(workspace, {"src/a.py": TEXT, "src/b.py": "b\n", "other": "1\n"})
    # As an editor's "rename and save" does it: no node survives.
    script = "sed 's/line 3$/edit 3/' src/a.py > src/c.py; rm src/a.py src/b.py"
    renamed = (await workspace.exec(script)).revision_after
    await fs.rename("src", "lib")
    await fs.write_text("lib/c.py", edited(3, 20))
    await fs.write_text("other", "2\n")

    await page.goto(f"{url}#history/{first}")
    await rows.get_by_text("rename src lib").hover()
    await page.mouse.down()
    await fs.write_text("other", "2\n", mode=0o600)  # A step that arrives mid-click.
    await expect(rows.get_by_text("write other")).to_have_count(2)
    await rows.get_by_text("rename src lib").hover()
    await page.mouse.up()
    await expect(detail.locator("h2")).to_contain_text("rename src lib")
    await rows.get_by_text("upload").click()
    await follow(detail.locator(".file", has_text="a.py"), "History")
    await expect(page.locator("h1")).to_have_text("History of src/a.py")
    await expect(rows.locator(".title")).to_contain_text(
        ["write lib/c.py", "rename", "$", "upload"]
    )
    await expect(changed).to_have_text(["line 20", "edit 20"])
    await rows.get_by_text("$ sed").click()
    await expect(detail.locator(".file .name")).to_have_text("c.pyfrom a.py")
    await expect(changed).to_have_text(["line 3", "edit 3"])

    await press(page, "Revert this path")
    await expect(dialog.locator("li")).to_have_text(["renamelib/c.py → lib/a.py"])
    await press(dialog, "Cancel")
    await detail.get_by_role("button", name="Restore", exact=True).first.click()
    await expect(dialog.locator("li")).to_have_text(["changelib/c.py"])
    await confirm(page, "Restore")
    assert (await fs.read_text("lib/c.py"), await fs.exists("src")) == (TEXT, False)

    await visit(page, f"history/{renamed}", f"Revision {renamed} ·")
    removed = detail.locator(".file", has_text="b.py")
    await press(removed, "Restore")
    await expect(dialog.locator("li")).to_have_text(["createlib/b.py"])
    await press(dialog, "Cancel")
    await fs.write_text("lib/later.py", "")
    await press(detail.locator(".folder > summary"), "Restore folder before")
    planned = ["deletelib/later.py", "renamelib/c.py → lib/a.py", "createlib/b.py"]
    await expect(dialog.locator("li")).to_have_text(planned)
    await confirm(page, "Restore")
    assert (await fs.listdir("."), await fs.listdir("lib")) == (["lib", "other"], ["a.py", "b.py"])
    assert (await fs.read_text("other"), await workspace.check()) == ("2\n", [])


async def test_line_endings_and_collected_history(page, url, workspace):
    fs, detail = workspace.fs, page.locator("#detail")
    changed = detail.locator(".line:is(.added, .removed) .text")
    await fs.write_text("a", TEXT)
    await page.goto(url)
    mixed = TEXT.replace("line 5\n", "line 5\r\n")
    for text, endings, lines in (
        (TEXT.replace("\n", "\r\n"), "LF → utf-8, CRLF", []),
        (TEXT.replace("\n", "\r"), "CRLF → utf-8, CR", []),
        (TEXT, "CR → utf-8, LF", []),
        (mixed, "LF → utf-8, LF and CRLF", ["line 5LF", "line 5 CRLF"]),
    ):
        await fs.write_bytes("a", text.encode())
        await visit(page, f"history/{await workspace.revision()}", f"utf-8, {endings}.")
        await expect(detail).to_contain_text("Only line endings changed")
        await expect(changed).to_have_text(lines)
    await fs.write_text("a", TEXT)
    await fs.write_bytes("a", edited(7).replace("\n", "\r\n").encode())
    await visit(page, f"history/{await workspace.revision()}", "LF → utf-8, CRLF.")
    await expect(changed).to_have_text(["line 7", "edit 7"])
    await expect(detail).not_to_contain_text("Only line endings")

    await workspace.gc(keep=0)
    kept = (await workspace.log())[-1].revision
    await fs.write_text("b", "")
    for address in "compare", "compare?since=2":
        await visit(page, address, f"was collected. This starts at {kept},")
        await expect(detail.locator(".file .name").last).to_have_text("b")
        await expect(page.get_by_label("From")).to_have_value(str(kept))


async def test_a_branch_shows_what_merging_it_would_bring(page, url, workspace):
    fs, detail = workspace.fs, page.locator("#detail")
    files, card = detail.locator(".file > summary"), detail.locator(".card", has_text="try")
    await write_step(workspace, {"shared": TEXT, "fought": TEXT})
    await workspace.snapshot("try")
    async with await workspace.branch("try") as branch:
        await fs.write_text("mains", "")
        await branch.merge("main")
        ours = {"shared": edited(2), "fought": edited(2, 9, word="main"), "later": ""}
        await write_step(workspace, ours)
        await write_step(branch, {"shared": edited(20), "fought": edited(9), "own": "own\n"})
    before = await workspace.revision()

    await page.goto(f"{url}#branches")
    await expect(card.locator("h2")).to_have_text("try")
    await follow(card, "Its changes")
    names = ["foughtmodifiedconflictHistory", "ownaddedHistory", "sharedmodifiedHistory"]
    await expect(files).to_have_text(names)
    lines = ["line 9", "edit 9", "own", "line 20", "edit 20"]
    await expect(detail.locator(".line:is(.added, .removed) .text")).to_have_text(lines)
    link = detail.locator(".file").nth(1).get_by_text("Download")
    assert await downloaded(page, link) == b"own\n"
    assert (await workspace.revision(), await workspace.conflicts()) == (before, [])

    await follow(page, "Branches")
    await follow(card, "Compare")
    await expect(files.locator(".name")).to_have_text(["fought", "later", "own", "shared"])
    await expect(detail.locator(".sides b").nth(1)).to_have_text("try (branch)")
    await page.get_by_label("From").fill("try")
    await press(page, "Compare")
    await expect(files.locator(".name")).to_have_text(["fought", "mains", "own", "shared"])
    await expect(detail.locator(".sides b").first).to_have_text("try (snapshot)")

    await fs.rename("shared", "renamed")  # Here, but not on the branch.
    await detail.locator(".file").last.get_by_role("button", name="Restore").last.click()
    await expect(page.get_by_role("dialog").locator("li")).to_have_text(["changerenamed"])
    await press(page, "Cancel")

    await workspace.merge("try")
    await workspace.branch("idle")
    await follow(page, "Branches")
    await expect(detail.locator(".card h2")).to_have_text(["main shown", "try merged", "idle"])
    await follow(card, "Its changes")
    await expect(detail).to_contain_text("Merging it would change no file")

"""Conflicts are combined from their base, so that only true overlaps are choices."""

import contextlib
import random
import sqlite3
import subprocess

import pytest
from playwright.async_api import expect

from computer_host.console.combining import combine
from computer_host.console.comparing import Content
from tests.console.browsing import MARKUP, confirm, press
from tests.console.steps import write_step

TEXT = "".join(f"line {n}\n" for n in range(40))


def edited(word, *numbers, text=TEXT):
    for number in numbers:
        text = text.replace(f"line {number}\n", f"{word} {number}\n")
    return text


async def test_settling_conflicts_in_the_page(page, url, workspace):
    fs, detail, dialog = workspace.fs, page.locator("#detail"), page.get_by_role("dialog")
    overlaps = detail.locator(".overlap")
    await write_step(workspace, {"a.txt": TEXT, "b.txt": "base\n"})
    async with await workspace.branch("try") as branch:
        for ws, word, own in (workspace, "ours", 2), (branch, MARKUP, 30):
            text = edited(word, own, 10, 12, 20)
            await write_step(ws, {"a.txt": text, "b.txt": f"{word}\n", "c.txt": f"1\n{word}\n2\n"})
        await branch.fs.chmod("a.txt", 0o755)
    await workspace.merge("try")
    await fs.rename("a.txt", "moved.txt")

    await page.goto(f"{url}#conflicts")
    await expect(detail.locator("h2")).to_contain_text("moved.txt")
    for side, word in ("current", "ours"), ("base", "line"), ("other", MARKUP):
        shown = overlaps.locator(f".line.{side} .text")
        await expect(shown).to_have_text([f"{word} {n}" for n in (10, 12, 20)])
    await expect(detail.locator(".incoming .added .text")).to_have_text([f"{MARKUP} 30"])

    async def choose():
        await overlaps.nth(1).get_by_label("Other").check()
        await overlaps.nth(2).get_by_label("Both").check()
        await press(detail, "Combine")

    await choose()
    await fs.write_text("moved.txt", await fs.read_text("moved.txt") + "late\n")
    await press(dialog, "Resolve")
    await expect(dialog).to_contain_text("has changed. Look at it again")
    await press(dialog, "Cancel")
    await expect(overlaps.nth(1).get_by_label("Current")).to_be_checked()
    await choose()
    await confirm(page, "Resolve")
    expected = edited(MARKUP, 12, 30, text=edited("ours", 2, 10))
    expected = expected.replace("line 20\n", f"ours 20\n{MARKUP} 20\n") + "late\n"
    assert (await fs.read_text("moved.txt"), (await fs.stat("moved.txt")).mode) == (expected, 0o755)

    await expect(detail.locator("h2")).to_contain_text("b.txt")
    await press(detail, "Keep other")
    await expect(dialog.locator("li")).to_have_text(["changeb.txt"])
    await fs.rename("b.txt", "d.txt")
    await press(dialog, "Resolve")
    await expect(dialog.locator("li")).to_have_text(["changed.txtnew"])
    await confirm(page, "Resolve")
    assert await fs.read_text("d.txt") == f"{MARKUP}\n"

    await expect(detail).to_contain_text("started from is not known")
    await expect(overlaps.locator(".versions .text")).to_have_text(["ours", MARKUP])
    await press(detail, "Keep current")
    await confirm(page, "Resolve")
    assert await fs.listdir(".") == ["c.txt", "d.txt", "moved.txt"]
    assert (await workspace.conflicts(), await workspace.check()) == ([], [])


async def test_a_database_and_its_log_are_one_choice(page, url, workspace, tmp_path):
    def files(name):
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as db:
            db.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE {name} (x)")
            return {
                f"app.db{end}": (tmp_path / f"{name}{end}").read_bytes() for end in ("", "-wal")
            }

    theirs, detail = files("theirs"), page.locator("#detail")
    await write_step(workspace, files("base"))
    async with await workspace.branch("try") as branch:
        await write_step(branch, theirs)
    await write_step(workspace, files("ours"))
    await page.goto(f"{url}#compare?merge=try")
    await expect(detail.locator(".file > summary")).to_have_text("app.dbmodifiedconflictHistory")
    await press(page, "Merge")
    await confirm(page, "Merge")
    await expect(detail).to_contain_text("all of them come from one side")
    await expect(detail.get_by_role("button")).to_have_text(["Keep current", "Keep other"])
    await expect(detail.get_by_text("Download")).to_have_count(0)  # Without its log, it lacks rows.
    await press(detail, "Keep other")
    await confirm(page, "Resolve")
    assert {name: await workspace.fs.read_bytes(name) for name in theirs} == theirs


def combination(*versions):
    return combine(*(Content(data, len(data)) for data in versions))


@pytest.mark.parametrize("seed", range(25))
def test_taking_one_side_throughout_gives_what_git_does(seed, tmp_path):
    chance, versions = random.Random(seed), {"base": TEXT.encode()}
    for side in "ours", "theirs":
        lines = TEXT.splitlines(keepends=True)
        for n in range(chance.randrange(1, 7)):
            at = chance.randrange(len(lines))
            lines[at : at + chance.randrange(3)] = [f"{side} {n}\n"] * chance.randrange(1, 3)
        versions[side] = "".join(lines).encode()
    for name, data in versions.items():
        (tmp_path / name).write_bytes(data)
    found = combination(*versions.values())
    for side, taken in ("ours", []), ("theirs", range(len(found.bases))):
        command = ["git", "merge-file", "-p", "--diff3", f"--{side}", "ours", "base", "theirs"]
        assert found.result(taken, []) == subprocess.check_output(command, cwd=tmp_path)


@pytest.mark.parametrize(
    ("base", "current", "other", "saved"),
    [
        ("utf-8 \n", "utf-8 \r\n", "utf-8 \n", "utf-8 \r\n"),
        ("utf-8 \n", "utf-8 \n", "utf-8-sig \r\n", "utf-8-sig \r\n"),
        ("utf-16 \r\n", "utf-16 \r\n", "utf-16 \r\n", "utf-16 \r\n"),
        ("cp1252 \r", "cp1252 \r", "cp1252 \r", "cp1252 \r"),
        ("utf-8 \n", "utf-8 \n", "cp1252 \n", "cp1252 \n"),
    ],
)
def test_how_a_side_was_saved_is_no_overlap(base, current, other, saved):
    def save(text, way):
        codec, ending = way.split(" ")
        return text.replace("\n", ending).encode(codec)

    ours, theirs = edited("ours", 2, 10), edited("café", 10, 30)
    found = combination(save(TEXT, base), save(ours, current), save(theirs, other))
    assert found.bases == ["line 10\n"]
    assert found.result([0], []) == save(edited("ours", 2, text=theirs), saved)


def test_both_last_lines_stay_two_lines():
    assert combination(b"a\nb", b"a\nc", b"a\nd").result([], [0]) == b"a\nc\nd"

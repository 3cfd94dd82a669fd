"""The `computer` commands for history and conflicts."""

import asyncio
import json
import re

import pytest
from click.testing import CliRunner

from computer_host._files import operations
from computer_host._store.publish import Cause
from computer_host.cli import main
from tests import internals
from tests.history import conflicting


@pytest.fixture
def computer(files):
    async def run(*arguments, code=0):
        result = await asyncio.to_thread(
            CliRunner().invoke, main, ["-w", str(files.path), *arguments], catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result

    return run


async def test_an_accident_is_found_and_undone(files, computer):
    await files.fs.write_text("d/f", "one\n")
    await computer("snapshot", "good")
    await files.fs.remove("d", recursive=True)
    log = re.sub(r"\d+-\S+ \S+  ", "", (await computer("log", "--changes", "-n", "2")).output)
    assert log.splitlines() == [
        "1..2  remove d",
        "    removed  /workspace/d/",
        "    removed  /workspace/d/f",
        "0..1  write d/f  [good]",
        "    added    /workspace/d/",
        "    added    /workspace/d/f",
        "For older steps, add --before 1",
    ]
    assert (await computer("diff")).output == (await computer("diff", "1..2")).output
    assert "To undo this, restore 2" in (await computer("restore", "good", "d")).output
    assert "Nothing differs" in (await computer("restore", "good", "d")).output
    assert (await computer("diff", "good")).output == ""


async def test_diffs_are_coloured_and_cannot_drive_the_terminal(files, computer):
    await files.fs.write_text("f\x1b[2J", "same\nold\n")
    await files.fs.write_bytes("f\x1b[2J", b"same\n\x1b]0;new\xff\r\n")
    coloured = (await computer("diff", "--color")).output
    assert " same\n\x1b[31m-old\x1b[0m\n\x1b[32m+\\x1b]0;newÿ\\r\x1b[0m\n" in coloured
    for output in (coloured, (await computer("log", "--color", "--changes")).output):
        assert "\x1b" not in re.sub(r"\x1b\[\d+m", "", output)
    assert (await computer("diff", "--patch")).stdout_bytes == await files.patch(1)


async def test_every_command_speaks_json(files, computer, tmp_path):
    await files.fs.write_text("a", "text")
    await files.fs.rename("a", "b")
    assert (await computer("snapshot", "s", "--at", "1", "--json"))["revision"] == 1
    assert [each["name"] for each in await computer("snapshot", "--json")] == ["s"]
    assert await computer("diff", "s", "--json") == [
        {"path": "/workspace/b", "kind": "renamed", "old_path": "/workspace/a", "file_kind": "file"}
    ]
    assert [each["revision"] for each in await computer("log", "--json")] == [2, 1, 0]
    assert await computer("restore", "s", "--json") == {"revision_before": 2, "revision": 3}
    assert (await computer("fork", str(tmp_path / "f.db"), "--at", "s", "--json"))["revision"] == 1
    assert await computer("snapshot", "-d", "s", "--json") == {"deleted": "s"}
    assert (await computer("gc", "--keep", "1h", "--json"))["revisions"] == 0
    assert (await computer("gc", "--keep", "0", "--json"))["revisions"] == 3


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("restore typo", 1, "there is no snapshot 'typo'"),
        ("diff 7", 1, "there is no revision 7"),
        ("diff --patch --summary", 2, "choose one"),
        ("snapshot 12", 1, "would read as a revision"),
        ("snapshot --delete", 2, "NAME"),
        ("fork .", 1, "never replaces"),
        ("gc --keep soon", 2, "'soon' is not a"),
        ("conflicts show 3", 1, "there is no conflict 3"),
        ("conflicts resolve --keep other", 2, "--all"),
    ],
)
async def test_mistakes_get_one_clear_line(computer, arguments, code, message):
    assert message in (await computer(*arguments.split(), code=code)).stderr.splitlines()[-1]


async def test_conflicts_are_listed_shown_and_resolved(files, computer):
    for name in "fg":
        await files.fs.write_text(name, "host\n")
        await conflicting.rewrite(files, name, b"replica\n")
    assert "1  /workspace/f: both sides changed it" in (await computer("conflicts")).output
    assert [each["id"] for each in await computer("conflicts", "--json")] == [1, 2]
    assert (await computer("conflicts", "show", "1")).stdout_bytes == b"host\n"
    assert "-replica\n+host\n" in (await computer("conflicts", "show", "1", "--diff")).output
    await computer("conflicts", "resolve", "1", "9", "--keep", "other", code=1)
    await computer("conflicts", "resolve", "1", "--keep", "other")
    await computer("conflicts", "resolve", "--all", "--keep", "current")
    assert [await files.fs.read_text(name) for name in "fg"] == ["host\n", "replica\n"]
    assert await computer("conflicts", "list", "--json") == []


async def test_a_plain_diff_shows_what_a_plain_undo_would_take(files, computer):
    await files.fs.write_text("mine", "one\n")
    await files.fs.write_text("other", "two\n")
    log = Cause("background", "a server")
    await internals.store(files).edit(lambda edit: operations.write(edit, "log", b"", None), log)
    for path, options in ("other", []), ("mine", ["--path", "mine"]):
        shown = await computer("diff", "--summary", *options)
        assert shown.stdout == f"added    /workspace/{path}\n" and f"write {path}" in shown.stderr
    assert await computer("diff", "--path", "log", "--json")  # No other step has changed that.
    shown = await computer("diff", "--json")
    assert (await computer("undo", "--json"))["changes"] == [shown[0] | {"kind": "removed"}]

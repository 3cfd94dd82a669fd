import asyncio
import codecs
import json
import re
import sys
import time
import unicodedata

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from computer_host import Workspace
from computer_host.tools import ToolError, create_tools
from computer_host.tools.diffs import unified_diff
from computer_host.tools.patching import Document, Replacement
from tests.tools.calls import edits, ok, refused


@pytest.fixture
def edited(files, tools):
    async def edited(data, *pairs, **options):
        await files.fs.write_bytes("f", data.encode() if isinstance(data, str) else data)
        await ok(tools, "edit", path="f", edits=edits(*pairs), **options)
        after = await files.fs.read_bytes("f")
        return after.decode() if isinstance(data, str) else after

    return edited


@pytest.mark.parametrize(
    "save",
    [
        lambda c: f"{c}\n".encode() + b"\x99\n",
        lambda c: f"{c}\n".encode() + b"\x81\x8d\n",
        lambda c: f"{c} é ü ".encode() + b"\xff",
        lambda c: f"{c}\né\n".encode("utf-8-sig"),
        lambda c: f"{c}\r\n😀\r\n".encode("utf-16"),
        lambda c: codecs.BOM_UTF16_BE + f"{c}\n\ud800".encode("utf-16-be", "surrogatepass"),
        lambda c: f"{c}\n".encode("utf-32"),
        lambda c: f"all:\n\tcc {c}.c  \n\n\n".encode(),
        lambda c: f"a\r{c}\rb".encode(),
        lambda c: f"{c} = 'привет'\n".encode("cp1251"),
        lambda c: f"{c}\x1a".encode(),
        lambda c: f"{c}\0{'a log line ' * 9}".encode(),
    ],
)
async def test_only_that_character_changes(edited, save):
    assert await edited(save("x"), ("x", "y")) == save("y")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\nc\n", "a\nb\nc", "A\nB\nC", "A\r\nB\r\nC\n"),
        ("a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n", "a\r\nB\nc\r\n"),
        ("a\nb\r\nc\n", "a\nb\nc\n", "b\nc\n", "b\r\nc\n"),
        ("a\r\nb\r\nc\n", "b", "b\nnew", "a\r\nb\r\nnew\r\nc\n"),
        ("a\r\nb\r\nc\n", "b\n", "", "a\r\nc\n"),
        ("a\r\nb\r\nc\n", "\nb", "", "a\r\nc\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\rb\r", "a\nb", "a\nx\nb", "a\rx\rb\r"),
        ("a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", "a\nb\n"),
        ("a\nb\n", "a\r\nb", "a\r\nc", "a\nc\n"),
        ("", "", "first\n", "first\n"),
        ("a b", "a", r"\1 $& \n", r"\1 $& \n b"),
    ],
)
async def test_each_line_keeps_its_ending(edited, before, old, new, after):
    assert await edited(before, (old, new)) == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("“a”  \nsay “hi” — “b”  \n", 'say "hi"', "shout", "“a”  \nshout — “b”  \n"),
        ("k \r\na  \r\nb \r\nk\t\r\n", "a\nb", "c", "k \r\nc \r\nk\t\r\n"),
        ("“a”  \nb\n", '"a"\nb', '"a"\nc', "“a”  \nc\n"),
        ("food\nfoo\n", "foo  ", "bar", "food\nbar\n"),
        ("a\u00a0b c\u00a0d", "a b", "e", "e c\u00a0d"),
        ('"x" “x”', '"x"', "y", "y “x”"),
        (unicodedata.normalize("NFD", "café ü"), "café", "tea", "tea u\u0308"),
    ],
)
async def test_a_forgiving_match_changes_nothing_else(edited, before, old, new, after):
    assert await edited(before, (old, new)) == after


async def test_text_as_shown_matches_in_other_encodings(edited):
    assert await edited(b"caf\xe9 \x99\n", ("café", "thé")) == b"th\xe9 \x99\n"
    stray = "é ü ".encode() + b"a\xff"
    assert await edited(stray, ("a\\xff", "b"), encoding="utf-8") == "é ü b".encode()
    wide = await edited("a x\n".encode("utf-16-le"), ("x", "é"), encoding="utf-16")
    assert wide == "a é\n".encode("utf-16-le")
    japanese = "表示 = 1\n".encode("shift_jis")
    assert await edited(japanese, ("表示", "名前"), encoding="shift_jis") == "名前 = 1\n".encode(
        "shift_jis"
    )


@pytest.mark.parametrize(
    ("data", "pairs", "complaint"),
    [
        (b"a\nb\n", [("a", "1"), ("zzz", "2")], "Edit 2 of 2: old_text was not found"),
        (b"x\ny\nx\n", [("x", "1")], "occurs 2 times, at lines 1, 3"),
        (b"aaa", [("aa", "b")], "occurs 2 times"),
        (b"x\r\ny\nx\ny\n", [("x\ny", "1")], "occurs 2 times"),
        ("“x” „x“".encode(), [('"x"', "1")], "occurs 2 times"),
        (b"abc", [("ab", "1"), ("bc", "2")], "Edits 1 and 2 overlap"),
        (b"abc", [("", "1")], "old_text is empty"),
        (b"a\nb", [("  ", "1")], "not found"),
        (b"abc", [("b", "b")], "the same"),
        (b"abc", [("b", "\ud83d")], "half of a character"),
        (b"all:\n\tcc main.c\n", [("    cc main.c", "x")], "nearest text is:\n2\t\tcc main.c"),
        (b"x\n\x99\n", [("x", "日")], "cp1252, cannot hold '日'"),
        ("x é ".encode() + b"\xff", [("x", "ü")], "Pass its encoding"),
        ("x привет".encode("cp1251"), [("x", "é")], "Pass its encoding"),
        ("表示する".encode("shift_jis"), [("\\", "/")], "Pass its encoding"),
        ("x".encode("utf-16") + b"!", [("x", "y")], "not valid utf-16-le"),
        (b"x\0\1\2\3", [("x", "y")], "binary"),
    ],
)
async def test_a_refused_edit_changes_nothing(files, tools, data, pairs, complaint):
    await files.fs.write_bytes("f", data)
    assert complaint in await refused(tools, "edit", path="f", edits=edits(*pairs))
    assert await files.fs.read_bytes("f") == data


async def test_several_edits_are_one_revision_and_one_diff(files, tools):
    await files.fs.write_text("run", "".join(f"{n}.\n" for n in range(10, 40)), mode=0o755)
    await files.fs.symlink("run", "link")
    before = await files.revision()
    text = await ok(tools, "edit", path="link", edits=edits(("39.\n", "10."), ("10.\n", "a\nb\n")))
    assert text.split("\n") == [
        *("Edited link: 2 replacements.", "--- link", "+++ link"),
        *("@@ -1,4 +1,5 @@", "-10.", "+a", "+b", " 11.", " 12.", " 13."),
        *("@@ -27,4 +28,4 @@", " 36.", " 37.", " 38.", "-39.", "+10."),
        "\\ No newline at end of file",
    ]
    assert await files.revision() == before + 1
    assert (await files.fs.stat("run")).mode == 0o755
    assert await files.fs.readlink("link") == "run"


async def test_the_diff_of_a_long_line_shows_the_change(files, tools):
    await files.fs.write_text("f", "a" * 9000 + "old" + "z" * 9000)
    text = await ok(tools, "edit", path="f", edits=edits(("old", "new")))
    assert "aoldz" in text and "anewz" in text and len(text) < 1500


async def test_an_edit_cannot_grow_without_bound(files, tools):
    await files.fs.write_text("f", "x" * 50_000)
    change = {"old_text": "x", "new_text": "y\n" * 50_000, "replace_all": True}
    assert "the limit" in await refused(tools, "edit", path="f", edits=[change])


async def test_replace_all_in_a_large_file(files, tools):
    await files.fs.write_text("f", "old text\r\n" * 50_000)
    change = {"old_text": "old", "new_text": "new", "replace_all": True}
    text = await ok(tools, "edit", path="f", edits=[change])
    assert "50,000 replacements" in text and "cut short" in text and len(text) < 41_000
    assert await files.fs.read_text("f") == "new text\r\n" * 50_000


PIECES = st.lists(st.sampled_from(["a", "b", "c", "d ", "\n", "\n", "\r\n"]), max_size=40)


@settings(max_examples=300, deadline=None, database=None)
@given(PIECES.map("".join), PIECES.map("".join), st.data())
def test_any_quoted_text_is_replaced_and_the_diff_says_how(text, new, data):
    view, new = text.replace("\r", ""), new.replace("\r", "")
    start = data.draw(st.integers(0, len(view)))
    old = view[start : start + data.draw(st.integers(1, 30))]
    assume(old)
    document = Document(text)
    splices = document.plan([Replacement(old, new, replace_all=True)])
    result = document.apply(splices)
    assert result.replace("\r\n", "\n") == view.replace(old, new)
    if view != text and "\n" not in text.replace("\r\n", ""):
        assert "\n" not in result.replace("\r\n", "")
    assert patched(view, unified_diff("f", text, splices, 10**6)) == view.replace(old, new)


def patched(text, diff):
    lines, result, done = text.splitlines(keepends=True), [], 0
    rows = (diff + "\n").replace("\n\\ No newline at end of file\n", "\0\n").split("\n")[2:-1]
    for row in rows:
        line = (row[1:] + "\n").replace("\0\n", "")
        if header := re.match(r"@@ -(\d+),\d+ \+(\d+),(\d+)", row):
            result += lines[done : (done := int(header[1]) - 1)]
            assert len(result) + (header[3] != "0") == int(header[2])
            continue
        if row[0] != "+":
            assert lines[done] == line
            done += 1
        if row[0] != "-":
            result.append(line)
    return "".join(result + lines[done:])


def test_edits_are_matched_against_the_original():
    document = Document("a b")
    assert document.apply(document.plan([Replacement("a", "b"), Replacement("b", "a")])) == "b a"
    with pytest.raises(ToolError, match="before this call"):
        document.plan([Replacement("a", "c"), Replacement("c", "d")])


OTHER_PROCESS = """
import asyncio, sys
from computer_host import Workspace
from computer_host.tools import create_tools

async def main():
    async with Workspace(sys.argv[1], backends=[]) as ws:
        tools = create_tools(ws)
        print(flush=True)
        for n in range(60, 90):
            change = {"old_text": f"<{n}>", "new_text": f"[{n}]"}
            assert not (await tools.execute("edit", {"path": "f", "edits": [change]})).is_error

asyncio.run(main())
"""


async def test_parallel_edits_lose_nothing(files):
    await files.fs.write_text("f", "".join(f"<{n}>\n" for n in range(90)))
    await files.fs.symlink("f", "link")
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-c", OTHER_PROCESS, files.path, stdout=asyncio.subprocess.PIPE
    )
    await other.stdout.readline()
    async with Workspace(files.path, backends=[]) as again:
        sets = [create_tools(files), create_tools(files), create_tools(again)]
        paths = ["f", "link", "/workspace/f", "./f"]
        await asyncio.gather(
            *(
                ok(sets[n % 3], "edit", path=paths[n % 4], edits=edits((f"<{n}>", f"[{n}]")))
                for n in range(60)
            )
        )
    assert await other.wait() == 0
    assert await files.fs.read_text("f") == "".join(f"[{n}]\n" for n in range(90))


async def test_a_write_during_an_edit_is_kept(files, tools, monkeypatch):
    await files.fs.write_text("f", "x\n")
    read_bytes = files.fs.read_bytes

    async def read_then_write(path):
        data = await read_bytes(path)
        monkeypatch.undo()
        await files.fs.write_text("f", "x\nmore\n")
        return data

    monkeypatch.setattr(files.fs, "read_bytes", read_then_write)
    await ok(tools, "edit", path="f", edits=edits(("x", "y")))
    assert await files.fs.read_text("f") == "y\nmore\n"


async def test_the_write_lock_does_not_outlive_its_call(files, tools):
    records = files.records("tools")
    expired = json.dumps({"until": time.time() - 1, "purpose": ""}).encode()
    await records.update({"owner": b"a dead process", "lease": expired})
    await ok(tools, "write", path="f", content="x")
    for steps in range(12):
        call = asyncio.create_task(tools.execute("write", {"path": "f", "content": "x"}))
        await asyncio.sleep(steps / 4000)
        call.cancel()
        await asyncio.wait([call])
        async with asyncio.timeout(20):
            await ok(tools, "write", path="f", content="y")
    assert await records.items() == []

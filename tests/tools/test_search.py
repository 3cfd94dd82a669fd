import pytest

from tests.tools.calls import edits, ok


async def test_searches_pass_over_what_is_generated_and_say_so(files, tools):
    await files.fs.write_text(".gitignore", "dist/\n")
    await files.fs.write_text(".venv/pyvenv.cfg", "")
    for path in ".venv/lib/a.py", "dist/b.py", "src/c.py":
        await files.fs.write_text(path, "needle\nneedle\n")
    note = "\n[Passed over as generated: .venv/, dist/. To look there, set generated.]"
    assert await ok(tools, "find", pattern="*.py") == f"src/c.py{note}"
    assert await ok(tools, "grep", pattern="needle", files_only=True) == f"src/c.py{note}"
    everything = ".venv/lib/a.py\ndist/b.py\nsrc/c.py"
    assert await ok(tools, "find", pattern="*.py", generated=True) == everything
    assert await ok(tools, "grep", pattern="ne", files_only=True, generated=True) == everything
    assert await ok(tools, "find", pattern=".venv/**/*.py") == ".venv/lib/a.py"
    assert await ok(tools, "grep", pattern="ne", path=".venv", files_only=True) == ".venv/lib/a.py"


async def test_brackets_match_as_a_class_and_as_themselves(files, tools):
    for folder in "[id]", "i", "[[...slug]]":
        await files.fs.write_text(f"app/{folder}/page.tsx", "x")
    assert await ok(tools, "find", pattern="app/[id]/*.tsx") == "app/[id]/page.tsx\napp/i/page.tsx"
    found = await ok(tools, "grep", pattern="x", include="app/[[...slug]]/*")
    assert found == "app/[[...slug]]/page.tsx:1:x"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
async def test_grep_sees_a_file_as_read_does(files, tools, ending, encoding):
    lines = ["one", "twö", "", "four", "five", "six", "twö", "twö"]
    await files.fs.write_bytes("f", ending.join([*lines, ""]).encode(encoding))
    assert (await ok(tools, "read", path="f")).split("\n")[1] == "2\ttwö"
    assert (await ok(tools, "grep", pattern="^twö$", context=1)).split("\n") == [
        *("f-1-one", "f:2:twö", "f-3-", "--"),
        *("f-6-six", "f:7:twö", "f:8:twö"),
    ]


async def test_grep_sees_a_log_with_the_odd_nul(files, tools):
    await files.fs.write_text("log", "a line\n" * 20 + "\0\nneedle\n")
    assert await ok(tools, "grep", pattern="needle") == "log:22:needle"


async def test_a_reply_says_what_a_write_overrode(files, tools):
    await files.fs.write_bytes("f", "\ufeffa\r\nb\r\n".encode(), 0o444)
    assert "mode 0444" in await ok(tools, "edit", path="f", edits=edits(("a", "c")))
    text = await ok(tools, "write", path="f", content="a\n")
    assert "a BOM and CRLF" in text and "mode 0444" in text
    await files.fs.write_bytes("g", "é\n".encode("utf-16"))
    assert "utf-16" in await ok(tools, "write", path="g", content="é\n")
    assert await ok(tools, "write", path="g", content="a\r\n") == "Replaced g (3 bytes)."

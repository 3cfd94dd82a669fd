import httpx

from computer_host.tools import create_tools
from tests.tools.calls import edits, ok, refused


async def test_write(files, tools):
    assert await ok(tools, "write", path="a/b.txt", content="é\r\n") == "Created a/b.txt (4 bytes)."
    assert await files.fs.read_bytes("a/b.txt") == "é\r\n".encode()
    assert await ok(tools, "write", path="a/b.txt", content="") == "Replaced a/b.txt (0 bytes)."
    assert "Is a directory" in await refused(tools, "write", path="a", content="")
    assert "/workspace" in await refused(tools, "write", path="../x", content="")


async def test_delete(files, tools):
    await files.fs.write_text("d/f", "x")
    await files.fs.symlink("d", "link")
    await ok(tools, "delete", path="link")
    assert "set recursive" in await refused(tools, "delete", path="d")
    assert "root" in await refused(tools, "delete", path="/workspace", recursive=True)
    assert await files.fs.exists("d/f")
    await ok(tools, "delete", path="d", recursive=True)
    assert "No such file" in await refused(tools, "delete", path="d")


async def test_ls(files, tools):
    assert "empty" in await ok(tools, "ls")
    await files.fs.write_text("d/f", "x")
    await files.fs.write_text("g", "xy")
    await files.fs.symlink("/usr/bin/env", "link")
    assert await ok(tools, "ls") == "d/\ng (2 bytes)\nlink -> /usr/bin/env"
    assert await ok(tools, "ls", path="d/f") == "f (1 byte)"
    assert await ok(tools, "ls", offset=1, limit=1) == (
        "g (2 bytes)\n[There are more. Continue with offset=2.]"
    )
    assert "has 3 lines" in await ok(tools, "ls", offset=3)


async def test_odd_names_can_be_used_as_they_are_shown(files, tools):
    for name in (b"a\xff", b"b\nc", b"d\\xff"):
        await files.fs.write_bytes(name, b"x")
    shown = (await ok(tools, "find", pattern="*")).split("\n")
    assert shown == ["a\\xff", "b\\x0ac", "d\\xff"]
    for path in shown:
        await ok(tools, "edit", path=path, edits=edits(("x", "y")))
        assert await ok(tools, "read", path=path) == "1\ty"
        await ok(tools, "delete", path=path)
    assert await files.fs.listdir() == []


async def test_searches_see_each_file_once(files, tools):
    for path in ("a.py", "src/b.py", "src/c.txt", ".git/hooks/d.py"):
        await files.fs.write_text(path, "one\nimport x\n")
    await files.fs.symlink(".", "loop")
    for glob in ("**/*.py", "*.py"):
        assert await ok(tools, "find", pattern=glob) == "a.py\nsrc/b.py"
        found = await ok(tools, "grep", pattern=r"^import \w", include=glob)
        assert found == "a.py:2:import x\nsrc/b.py:2:import x"
    assert await ok(tools, "find", pattern="./*.py") == "a.py"
    assert await ok(tools, "find", pattern="*.{py,txt}", path="src") == "src/b.py\nsrc/c.txt"
    assert await ok(tools, "find", pattern="*.py", path=".git") == ".git/hooks/d.py"
    assert await ok(tools, "grep", pattern="one", path=".git") == ".git/hooks/d.py:1:one"
    assert "No line" in await ok(tools, "grep", pattern="absent")
    assert "No such file" in await refused(tools, "find", pattern="*", path="absent")


async def test_grep_options_and_bounds(files, tools):
    await files.fs.write_text("long", "x" * 9000 + "F(1)" + "x" * 9000)
    await files.fs.write_text("many", "hit\n" * 1000)
    assert "set literal" in await refused(tools, "grep", pattern="f(")
    found = await ok(tools, "grep", pattern="f(", literal=True, ignore_case=True)
    assert "F(1)" in found and found.count("[...]") == 2 and len(found) < 600
    assert (await ok(tools, "grep", pattern="hit")).endswith("Continue with offset=200.]")
    assert await ok(tools, "grep", pattern="hit", offset=999) == "many:1000:hit"


async def test_a_pattern_that_backtracks_for_ever_is_stopped(files, tools, monkeypatch):
    monkeypatch.setattr("computer_host.tools.search._SEARCH_TIME", 0.2)
    await files.fs.write_text("f", "a" * 50_000 + "!\n")
    reply = await tools.execute("grep", {"pattern": "(a+)+$"})
    assert "timed out" in reply.text or reply.text == "[No line matches.]"
    assert "timed out" in await refused(tools, "grep", pattern="(a|aa)+$")


async def test_publish(files):
    tools = create_tools(files, publish=True)
    await files.fs.write_text("private/page.html", "<script>alert(1)</script>")
    url, note = (await ok(tools, "publish", path="private/page.html")).split("\n")
    assert "private" not in url and "works until" in note
    await files.fs.write_text("private/page.html", "later")
    async with httpx.AsyncClient(trust_env=False) as client:
        response = await client.get(url)
    assert response.text == "<script>alert(1)</script>"
    assert "sandbox" in response.headers["content-security-policy"]
    assert "No such file" in await refused(tools, "publish", path="absent")
    assert "directory" in await refused(tools, "publish", path="private")

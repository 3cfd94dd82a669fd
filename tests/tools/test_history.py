from computer_host.tools import create_tools
from tests.support import run
from tests.tools.calls import edits, ok, refused


async def test_a_model_sees_and_undoes_its_work(ws):
    tools = create_tools(ws)
    await ok(tools, "write", path="a.py", content="one\ntwo\nthree\nfour\n")
    await ok(tools, "write", path="b.py", content="b\n")
    await run(ws, "sed -i s/one/1/ a.py; rm b.py; mkdir node_modules; echo noise >node_modules/x")
    step = await ws.revision()
    await ok(tools, "edit", path="a.py", edits=edits(("four", "4")))

    rows = (await ok(tools, "changes")).split("\n")
    assert rows[0] == f"{step + 1}: write a.py" and rows[1].startswith(f"{step}: $ sed")
    assert rows[2:4] == ["  removed b.py", "  modified a.py"]
    assert "b.py" not in (await ok(tools, "changes", path="a.py")).replace("rm b.py", "")
    diff = await ok(tools, "changes", since=2)
    assert "-one\n+1\n" in diff and "+4" in diff and "-b" in diff
    assert "node_modules/" in diff and "noise" not in diff

    text = await ok(tools, "undo", step=step)
    assert text.startswith(f"Undid step {step}: $ sed") and "added b.py" in text
    assert await ws.fs.read_text("a.py") == "one\ntwo\nthree\n4\n"
    await ok(tools, "undo")
    assert await ws.fs.listdir() == ["a.py", "node_modules"]


async def test_what_cannot_be_undone_is_said(files, tools):
    assert "nothing to undo" in await refused(tools, "undo")
    for text in "abc":
        await files.fs.write_text("f", text)
    text = await refused(tools, "undo", step=2)
    assert text.startswith("Could not undo") and text.endswith("overlaps it:\n  f")
    assert "no revision 99" in await refused(tools, "undo", step=99)
    assert "no snapshot 'start'" in await refused(tools, "changes", since="start")
    assert "Nothing has changed" in await ok(tools, "changes", since="3")

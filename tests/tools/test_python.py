import asyncio
import gc

from computer_host.tools import create_tools
from tests.support import eventually, run
from tests.tools.calls import ok, refused


async def test_cells_share_variables_and_the_workspace(ws):
    tools = create_tools(ws)
    assert await ok(tools, "python", code="import os, sys\nx = 6") == "[No output.]"
    code = "print('a', end=''); print('b', file=sys.stderr); os.system('echo c')\nx * 7"
    assert await ok(tools, "python", code=code) == "ab\nc\n42"
    assert await ok(tools, "python", code="import asyncio; await asyncio.sleep(0, _)") == "42"
    await ok(tools, "write", path="lib.py", content="VALUE = 'é'\n")
    text = await ok(tools, "python", code="import lib; open('out', 'w').write(lib.VALUE);")
    assert text.startswith("Files changed:\n  added out\n  generated: __pycache__/")
    assert await ws.fs.read_text("out") == "é"
    await ok(tools, "python", code="open('later', 'w').close()")
    first = next(step for step in await ws.log() if "import lib" in step.summary)
    await ok(tools, "undo", step=first.revision)
    assert await ws.fs.listdir() == ["later", "lib.py"]
    await ok(tools, "write", path="lib.py", content="VALUE = 2\n")
    assert "lib.py has changed" in await ok(tools, "python", code="lib.VALUE")


async def test_errors_are_short_and_lose_nothing(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="import json\ndef parse(text):\n    return json.loads(text)")
    text = await refused(tools, "python", code="print('so far'); parse('{')")
    assert text.startswith("so far\nTraceback") and "return json.loads(text)" in text
    assert text.count("File ") == 3 and "JSONDecodeError" in text
    assert "SyntaxError" in await refused(tools, "python", code="def (")
    assert "EOFError" in await refused(tools, "python", code="input()")
    assert "SystemExit: 3" in await refused(tools, "python", code="raise SystemExit(3)")
    assert len(await refused(tools, "python", code="def f(): f()\nf()")) < 1000
    assert await ok(tools, "python", code="parse('1')") == "1"
    assert "with code 4" in await refused(tools, "python", code="import os; os._exit(4)")
    assert "new Python process" in await refused(tools, "python", code="parse")


async def test_it_survives_an_interrupt(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="n = 0")
    text = await refused(tools, "python", code="while True: n += 1", timeout=0.5)
    assert "KeyboardInterrupt" in text and "timed out" in text
    code = "open('begun', 'w').close()\nimport time; time.sleep(300)"
    call = asyncio.create_task(tools.execute("python", {"code": code}))
    await eventually(lambda: ws.fs.exists("begun"))
    call.cancel()
    assert await ok(tools, "python", code="n > 0") == "True"


async def test_it_uses_the_projects_virtualenv(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="import sys")
    await run(ws, "python -m venv --without-pip project/.venv")
    await run(ws, "echo X = 1 >$(echo project/.venv/lib/*/site-packages)/only_here.py")
    assert "project/.venv, set restart" in await refused(tools, "python", code="import only_here")
    text = await ok(tools, "python", code="import only_here; only_here.X", restart=True)
    assert text.startswith("1\n[Python has started in the virtualenv project/.venv.]")
    text = await ok(tools, "python", code="import os, only_here; os.getcwd()", cwd="project")
    assert text.startswith("'/workspace/project'")


async def test_figures_come_back_as_images(ws):
    tools = create_tools(ws)
    code = "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.close(); plt.bar(1, 2);"
    reply = await tools.execute("python", {"code": code})
    assert [each.media_type for each in reply.media] == ["image/png"] * 2, reply.text
    reply = await tools.execute("python", {"code": "from PIL import Image; Image.new('L', (3, 2))"})
    assert len(reply.media) == 1 and "3x2" in reply.text


async def test_the_process_ends_with_its_tool_set(ws):
    reply = await create_tools(ws).execute("python", {"code": "import os; os.getpid()"})

    async def has_ended():
        gc.collect()
        return (await ws.exec(f"kill -0 {int(reply.text)}")).exit_code

    await eventually(has_ended)


async def test_a_cell_that_changes_its_streams_silences_no_other(ws):
    tools = create_tools(ws)
    await ok(tools, "python", code="import codecs, io, logging, os, sys; logging.basicConfig()")
    for change in [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "for _ in 1, 2: sys.stderr = sys.stdout = io.TextIOWrapper(sys.stderr.buffer)",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
        "sys.stdout = open(sys.stdout.fileno(), 'w')",
        "sys.stdout.close()",
        "sys.stdout.reconfigure(write_through=False)",
    ]:
        assert await ok(tools, "python", code=f"{change}\nprint('a')") == "a", change
        assert await ok(tools, "python", code="print('b'); 1") == "b\n1", change
    later = "print('b', flush=True); logging.error('c'); os.system('echo d');"
    for change in ["sys.stdout = io.StringIO()", "sys.stdout = None", "os.close(1); os.close(2)"]:
        assert await ok(tools, "python", code=f"{change}\n1") == "1", change
        await refused(tools, "python", code=f"{change}\nraise KeyError")
        assert await ok(tools, "python", code=later) == "b\nERROR:root:c\nd", change


async def test_a_pool_works_or_says_why_not(ws):
    tools = create_tools(ws, exec_timeout=30)
    await ws.fs.write_text("lib.py", "def double(n): return 2 * n")
    code = """
import lib, multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
def square(n): return n * n
class Point: pass
pool = mp.get_context('spawn').Pool(1)
"""
    await ok(tools, "python", code=code)
    for code in [
        "pool.map(square, [3])",
        "pool.apply(repr, [Point()])",
        "mp.get_context('spawn').Pool(1, initializer=square)",
        "mp.get_context('forkserver').Process(target=square).start()",
        "ProcessPoolExecutor(1, mp.get_context('spawn')).submit(square, 3).result()",
    ]:
        text = await refused(tools, "python", code=code)
        assert "Put that in a file" in text and "timed out" not in text, code
    assert (await ok(tools, "python", code="pool.map(lib.double, [3])")).startswith("[6]")
    code = "with mp.get_context('fork').Pool(1) as forked: print(forked.map(square, [3]))"
    assert await ok(tools, "python", code=code) == "[9]"

"""Real file watchers wake when the model's tools change a file, on both projections."""

import asyncio
import re
import shutil
import subprocess

import httpx
import pytest

from computer_host.tools import create_tools
from tests.support import eventually, need

VITE = "vite@6.4.1"  # The last major version that runs on Debian 12's Node.
WATCH = """
import os, sys, watchfiles
for changes in watchfiles.watch(sys.argv[1], yield_on_timeout=True, rust_timeout=200, debounce=50):
    print("awake", *(os.path.basename(path) for _, path in changes), flush=True)
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    need(shutil.which("npm"), "npm")
    folder = tmp_path_factory.mktemp("app")
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", VITE]
    subprocess.run([*install, "--prefix", folder], check=True, timeout=100)
    (folder / "index.html").write_text('<script type="module" src="/main.js"></script>')
    (folder / "main.js").write_text("console.log('first', import.meta.glob('./pages/*.js'))\n")
    return folder


async def call(tools, name, **arguments):
    reply = await tools.execute(name, arguments)
    assert not reply.is_error, reply.text
    return reply.text


async def test_vite_serves_each_change(ws, app):
    await ws.fs.upload(app, "app")
    await ws.fs.write_text("app/pages/home.js", "")
    await ws.snapshot("start")
    tools = create_tools(ws, preview=True)
    await call(tools, "exec", command="npx vite --port 5173", cwd="app", background=True)
    url = (await call(tools, "preview", port=5173)).split()[0]

    async def serves(text, present=True):
        async def is_so():
            try:
                return (text in (await client.get("main.js")).raise_for_status().text) == present
            except httpx.HTTPError:
                return False

        await eventually(is_so, 40)

    async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
        await serves("first")  # From here on Vite answers from its cache, unless it is woken.
        await asyncio.sleep(1)  # It answers before it has finished setting its watches.
        edits = [{"old_text": "first", "new_text": "second"}]
        await call(tools, "edit", path="app/main.js", edits=edits)
        await serves("second")
        await call(tools, "write", path="app/pages/about.js", content="")
        await serves("about.js")
        await call(tools, "delete", path="app/pages/home.js")
        await serves("home.js", present=False)
        await call(tools, "undo")
        await serves("home.js")
        await ws.restore("start", path="app/main.js")
        await serves("first")
    await call(tools, "job", id=1, kill=True)
    edited = await ws.log(path="app/main.js")
    assert {step.kind for step in edited} == {"write", "restore"}  # None came back as a change.


@pytest.mark.parametrize("watched", ["src", "src/app.py"])
async def test_watchfiles_hears_an_edit(ws, watched):
    await ws.fs.write_text("src/app.py", "old\n")
    await ws.fs.write_text("watch.py", WATCH)
    tools = create_tools(ws)
    command = f"PYTHONDONTWRITEBYTECODE=1 python watch.py {watched}"
    await call(tools, "exec", command=command, background=True)

    async def prints(pattern):
        async def has_printed():
            return re.search(pattern, await call(tools, "job", id=1, wait=0.1))

        await eventually(has_printed)

    await prints("awake")
    await call(tools, "write", path="src/app.py", content="new\n")
    revision = await ws.revision()
    await prints(r"awake .*app\.py")
    await call(tools, "job", id=1, kill=True)
    assert await ws.revision() == revision

"""Real programs, first and warm, on projects whose dependencies are installed in the workspace.

Native is the same folder, bound into a sandbox. The packages come from PyPI and npm.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from computer_host import Workspace

from .file_work import sandbox_options
from .harness import MOUNTS, Table, run, scratch, tidied, timed, workspace

PYTHON = "pandas matplotlib pytest fastapi httpx mcp networkx"
NODE = "typescript@5 rxjs@7 tree-sitter@0.22"
C = "node_modules/tree-sitter/vendor/tree-sitter/lib"
# Name: (row, command, targets on FUSE when first and when warm).
PROGRAMS = {
    "pandas": (
        "import pandas, matplotlib and pytest",
        "venv/bin/python -c 'import pandas, matplotlib.pyplot, pytest'",
        "1.5 / 1.2",
    ),
    "fastapi": (
        "import FastAPI, httpx and the MCP SDK",
        "venv/bin/python -c 'import fastapi, httpx, mcp'",
        "1.3 / 1.15",
    ),
    "pytest": (
        "pytest, on NetworkX's graph classes",
        "venv/bin/python -m pytest -q --pyargs networkx.classes",
        "",
    ),
    "tsc": (
        "`tsc`, on RxJS",
        "node_modules/.bin/tsc --outDir out --target es2020 --moduleResolution node"
        " --skipLibCheck node_modules/rxjs/src/index.ts",
        "",
    ),
    "cc": (
        "`make`, on Tree-sitter's C library",
        f"make -sBC {C}/src CFLAGS='-I../include -I.' $(cd {C}/src; ls *.c | sed 's/c$/o/')",
        "",
    ),
}
ENV = {"MPLCONFIGDIR": "matplotlib"}  # Or each new sandbox would first list the system's fonts.


def install(project):
    def call(*command):
        subprocess.run(command, cwd=project, check=True, stdout=subprocess.DEVNULL)

    project.mkdir()
    uv = (sys.executable, "-m", "uv", "--quiet")
    call(*uv, "venv", "--relocatable", "-p", os.path.realpath(sys.executable), "venv")
    options = ("-p", "venv", "--compile-bytecode", "--link-mode=copy")
    call(*uv, "pip", "install", *options, *PYTHON.split())
    call("npm", "install", "--prefix=.", "--ignore-scripts", "--no-audit", *NODE.split())


async def first_and_warm(path, mount, command, **options):
    await tidied()
    async with workspace(path, mount, **options) as ws:
        await ws.ready()
        os.sync()
        first, *warm = [await timed(run(ws, command, env=ENV)) for _ in range(4)]
        return first, statistics.median(warm)


async def compare(folder, name, rounds, table):
    row, command, target = PROGRAMS[name]
    table.targets[row] = target
    project, options = folder / "project", sandbox_options(folder / "project")
    options["binds"].remove(project)

    def natively():
        bound = {"writable_binds": {project: "/project"}, **options}
        return first_and_warm(folder / "empty.db", "shim", f"cd /project; {command}", **bound)

    await natively()  # It writes the caches that a project in use has.
    path = folder / f"{name}.db"
    async with Workspace(path, backends=[]) as ws:
        await ws.fs.upload(project, ".")
    for number in range(rounds + 1):
        _, native = await natively()  # The kernel has its files cached even in a new sandbox.
        table.add(row, "native", native * 1000, " ms")
        for mount in MOUNTS if number else ["fuse"]:
            first, warm = await first_and_warm(path, mount, command, **options)
            table.add(row, f"{mount}, first" if number else "fuse, first ever", first / native)
            if number:
                table.add(row, f"{mount}, warm", warm / native)
        if not number:  # An agent also searches, and that must not undo what was learned.
            async with workspace(path, "fuse", **options) as ws:
                await run(ws, "grep -rl import . >/dev/null")


async def closing(folder, rounds, table):
    async def close(path):
        ws = await workspace(path, "shim").open()
        await run(ws, "true")
        seconds = await timed(ws.close())
        await tidied()
        return seconds

    async with Workspace(folder / "closing.db", backends=[]) as ws:
        await ws.fs.upload(folder / "project/venv", "venv")
    for _ in range(rounds):
        ratio = await close(folder / "closing.db") / await close(folder / "empty.db")
        table.add("close a sandbox that holds the venv, against an empty one", "shim", ratio)


async def main(rounds, only):
    table, closes = Table("Real programs, as multiples of native disk", digits=2), Table("Closing")
    with scratch() as name:
        install(Path(name, "project"))
        for program in PROGRAMS:
            if program in (only or PROGRAMS):
                await compare(Path(name), program, rounds, table)
        if not only or "closing" in only:
            await closing(Path(name), rounds, closes)
    return [each for each in (table, closes) if each.cells]

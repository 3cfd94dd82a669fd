"""Run with a release's code, stores a workspace in FOLDER with all that its FORMAT can hold."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from computer_host import Workspace


def fields(items, names):
    return [[getattr(each, name) for name in names.split()] for each in items]


async def describe(ws):
    """What a user can see there, in calls that every release has."""
    seen = [await ws.check(), await describe_branch(ws, 0)]
    for each in (await ws.branches())[1:] if hasattr(ws, "branches") else ():
        async with Workspace(ws.path, branch=each.name, backends=[]) as branch:
            seen += [each.name, each.parent, await describe_branch(branch, each.base)]
    return repr(seen)


async def describe_branch(ws, base):
    revisions, conflicts = [each.revision for each in await ws.log()], await ws.conflicts()
    return [
        ws.id,
        fields(await ws.log(), "revision revision_before time kind summary exit_code id"),
        fields(await ws.snapshots(), "name revision time"),
        fields(conflicts, "id path kind revision size other_path"),
        [await ws.read_conflict(each) for each in conflicts],
        [await ws.patch(base, each) for each in revisions],
        await ws.records("app").items(),
    ]


async def store_format_1(ws):
    for number in range(30):
        await ws.fs.write_text(f"d{number % 3}/f{number % 7}", f"{number}\n" * 99)
    await ws.snapshot("main")
    await ws.fs.rename("d0", "moved")
    await ws.records("app").update({"key": b"value"})


async def store_format_2(ws, project):
    from computer_host.backends import SandboxBackend
    from computer_host.repl import Repl

    project.mkdir()
    (project / "list").write_text("1\n2\n3\n4\n5\n")
    await ws.fs.upload(project, "project")
    await ws.fs.write_text("contested", "base")
    async with Workspace(ws.path, backends=[SandboxBackend(keep_home=True)]) as main:
        await main.exec("echo main >~/rc; mkdir ~/d; echo base >~/d/both")
        for name in "deleted", "try":
            await ws.branch(name)
        await main.exec("echo main >~/d/both")
    await ws.delete_branch("deleted")
    async with Workspace(ws.path, branch="try", backends=[SandboxBackend(keep_home=True)]) as other:
        await other.exec("echo try >>~/rc; printf try >contested; sed -i s/1/one/ project/list")
        await other.exec("echo try >~/d/both")
        await other.records("app").update({"key": b"try"})
        await other.snapshot("own")
        async with Repl(other) as repl:
            await repl.eval("let n = 41; const next = () => ++n")
        await other.branch("nested")
    async with Workspace(ws.path, branch="nested", backends=[]) as nested:
        await nested.fs.write_text("project/list", "one\n2\n3\n4\nfive\n")
    await ws.fs.write_text("contested", "main")
    await ws.merge("try")
    await ws.fs.write_text("project/list", "1\n2\n3\n4\n5\n")


async def store_ancestry(ws):
    """Two branches that have both merged two others, and one whose merge was undone."""
    async with contextlib.AsyncExitStack() as stack:
        x, y, left, right, undone = [
            await stack.enter_async_context(await ws.branch(name))
            for name in ("x", "y", "left", "right", "undone")
        ]
        for each in x, y, undone:
            await each.fs.write_text(f"from-{each.branch_name}", "")
        for each in left, right:
            await each.merge("x")
            await each.merge("y")
        await x.merge("left")
        await left.merge("x")  # It changes nothing, so each of the two holds the other's newest.
        await left.fs.remove("from-x")
        await right.fs.remove("from-y")
        await right.merge("undone")
        await right.undo()
        for each in x, y, left, right, undone:
            await each.gc(keep=0)


async def main(folder, version):
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        await store_format_1(ws)
        if version >= 2:
            await store_format_2(ws, folder / "project")
            await store_ancestry(ws)
        print(await describe(ws), flush=True)
        os._exit(0)  # The last of it is still in the write-ahead log.


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))

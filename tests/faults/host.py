"""A host in a process of its own, which a test can call and kill.

Each line on its stdin is a call, in JSON, and is answered by a line on its stdout.
"""

import asyncio
import hashlib
import json
import os
import sqlite3
import sys
from itertools import count

from computer_host import ComputerError, Workspace
from computer_host.backends import SandboxBackend
from tests.faults import busy, daemons


class CallError(Exception):
    """`kind` is the class of what the host raised, or "killed"."""

    def __init__(self, kind, message=""):
        super().__init__(f"{kind}: {message}")
        self.kind = kind


class Host:
    """`await host.call(NAME, ...)` runs that method of `_Calls` in the other process."""

    def __init__(self, **settings):
        self._settings = json.dumps(settings, default=str)
        self._numbers = count()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.kill()

    async def start(self):
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.faults.host", self._settings),
            cwd=daemons.ROOT,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=64 << 20,
        )
        self._answers = {}
        self._reading = asyncio.create_task(self._read())

    async def kill(self):
        if self._process.returncode is None:
            self._process.kill()
        await self._process.wait()
        await self._reading

    async def call(self, name, *arguments):
        if self._reading.done():
            raise CallError("killed")
        number = next(self._numbers)
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        self._process.stdin.write(json.dumps([number, name, arguments]).encode() + b"\n")
        value, error = await answer
        if error:
            raise CallError(*error)
        return value

    async def _read(self):
        while (line := await self._process.stdout.readline()).endswith(b"\n"):
            number, *answer = json.loads(line)
            self._answer(number, answer)
        for number in list(self._answers):
            self._answer(number, (None, ["killed"]))

    def _answer(self, number, answer):
        if not (future := self._answers.pop(number)).done():
            future.set_result(answer)


def content(seed, size):
    """Bytes that a host and a command can both make, and that do not compress."""
    return hashlib.shake_128(str(seed).encode()).digest(size)


class _Calls:
    def __init__(self, ws):
        self._ws = ws

    async def write(self, path, seed, size):
        await self._ws.fs.write_bytes(path, content(seed, size))

    async def spawn(self, backend, script):
        return (await self._ws.spawn(script, backend=backend, stdin="")).id

    async def exec(self, backend, script, stdin=None):
        result = await self._ws.exec(script, backend=backend, stdin=stdin and content(*stdin))
        facts = ("status", "exit_code", "stdout", "stderr")
        return {name: getattr(result, name) for name in facts} | {"skipped": len(result.skipped)}

    async def tree(self, path="/workspace"):
        """The SHA-1 of every file, but for the busy programs'."""
        found = {}
        for entry in await self._ws.fs.scandir(path):
            if entry.name == busy.FOLDER:
                continue
            if entry.kind == "directory":
                found |= await self.tree(entry.path)
            else:
                data = await self._ws.fs.read_bytes(entry.path)
                found[entry.path.removeprefix("/workspace/")] = hashlib.sha1(data).hexdigest()
        return found

    async def revision(self):
        return await self._ws.revision()

    async def count(self, program, path, revision):
        return await busy.stored_count(self._ws.fs.at(revision), program, path)

    async def snapshot(self, name):
        await self._ws.snapshot(name, replace=True)

    async def restore(self, name):
        await self._ws.restore(name)

    async def merge_a_branch(self, name, path, seed, size):
        """Write a file on a new branch while commands change main, merge it, and delete it."""
        async with await self._ws.branch(name) as branch:
            await branch.fs.write_bytes(path, content(seed, size))
        assert not (await self._ws.merge(name)).conflicts
        await self._ws.delete_branch(name)

    async def finish_branches(self):
        """Whatever a fault cut short can be done again."""
        for each in (await self._ws.branches())[1:]:
            assert not (await self._ws.merge(each.name)).conflicts
            await self._ws.delete_branch(each.name)

    async def collect(self):
        await self._ws.gc(keep=0)

    async def sync(self):
        return [each.path for each in await self._ws.sync()]

    async def problems(self):
        return await self._ws.check() + [repr(each) for each in await self._ws.conflicts()]

    async def sandbox_pid(self):
        return daemons.sandbox_pid(self._ws, "sandbox")


async def _serve(path, mount, url=None, outside=None, **tuning):
    binds = {outside: "/outside"} if outside else {}
    backends = [SandboxBackend(mount=mount, writable_binds=binds, env={"OUTSIDE": "/outside"})]
    backends += [daemons.remote(url, **tuning)] if url else []

    async def answer(number, name, arguments):
        try:
            reply = [await getattr(_Calls(ws), name)(*arguments), None]
        except (ComputerError, OSError, AssertionError, sqlite3.Error) as error:
            reply = [None, [type(error).__name__, str(error)]]
        print(json.dumps([number, *reply]), flush=True)

    async with Workspace(path, backends=backends) as ws, asyncio.TaskGroup() as calls:
        while line := await asyncio.to_thread(sys.stdin.readline):
            calls.create_task(answer(*json.loads(line)))
        os._exit(0)  # The test has gone.


if __name__ == "__main__":
    asyncio.run(_serve(**json.loads(sys.argv[1])))

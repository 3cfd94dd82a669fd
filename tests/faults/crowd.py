"""Eight callers of mixed kinds share one SQLite database and one git repository.

    python -m tests.faults.crowd --rounds 50

They start at the same instant, and end or are killed in a random order. Every row and commit that
one of them saw acknowledged must be there at the end.
"""

import argparse
import asyncio
import contextlib
import json
import re
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE
from pathlib import Path
from random import Random

from computer_host import Workspace
from tests import internals
from tests.support import eventually, run

COMPUTER = str(Path(sys.executable).with_name("computer"))
KINDS = ("exec", "sdk", "mcp")
CALLERS = 8

# A git that is killed may leave its locks, which are safe to remove for whoever has the turn.
COMMIT = r"""
set -e
python3 -IS -c '
import sqlite3, sys
db = sqlite3.connect("app.db", timeout=100)
db.execute("insert into t values(?)", sys.argv[1:])
db.commit()' "$1"
flock .git/turn sh -ec '
    rm -f .git/*.lock .git/refs/heads/*.lock
    echo $0 >notes/$0; git add notes; git commit -qm $0' "$1"
echo "acknowledged $1."
"""
SET_UP = """
git init -q && mkdir notes && python3 -c '
import sqlite3
sqlite3.connect("app.db").executescript("pragma journal_mode={mode}; create table t(name)")'
"""
READ = """
git fsck --no-dangling >&2 && git log --format=%s >commits && python3 -c '
import sqlite3
db = sqlite3.connect("app.db")
assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
print(*(name for name, in db.execute("select name from t")))'
"""
PROGRAM = """
import sys
from computer_host.blocking import Workspace

with Workspace(sys.argv[1]) as ws:
    for name in sys.argv[2:]:
        result = ws.exec(["sh", "commit", name])
        print(result.stdout, result.stderr, flush=True)
"""


async def start(kind, path, names):
    command = {
        "exec": [COMPUTER, "-w", path, "exec", "-n", "; ".join(f"sh commit {n}" for n in names)],
        "sdk": [sys.executable, "-c", PROGRAM, path, *names],
        "mcp": [COMPUTER, "-w", path, "mcp"],
    }[kind]
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)


async def converse(kind, process, names):
    """Yields each line that the caller gives back. An MCP server has to be asked for each."""

    def send(**message):
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    if kind != "mcp":
        async for line in process.stdout:
            yield line.decode()
        return
    client = {"name": "crowd", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    send(id=0, method="initialize", params=hello)
    await process.stdout.readline()
    send(method="notifications/initialized")
    for name in names:
        call = {"name": "exec", "arguments": {"command": f"sh commit {name}"}}
        send(id=name, method="tools/call", params=call)
        if not (line := await process.stdout.readline()):
            return
        yield line.decode()
    process.stdin.close()


async def attend(kind, path, name, random):
    """Returns what was acknowledged to one caller before it ended."""
    names = [f"{name}-{number}" for number in range(random.randint(2, 5))]
    fate = random.choice([None, None, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
    after, delay = random.randint(1, len(names) - 1), random.uniform(0, 0.3)
    process, said = await start(kind, path, names), ""

    def strike():
        with contextlib.suppress(ProcessLookupError):
            process.send_signal(fate)

    try:
        async for line in converse(kind, process, names):
            said += line
            if fate and "acknowledged" in line and said.count("acknowledged") == after:
                asyncio.get_running_loop().call_later(delay, strike)
        errors = (await process.communicate())[1].decode()
    except BaseException:
        process.kill()
        raise
    heard = re.findall(r"acknowledged (\S+?)\.", said)
    if fate:
        assert len(heard) >= after, (kind, said, errors)
    else:  # Nothing that happened to the others may have touched it.
        assert (heard, process.returncode, errors) == (names, 0, ""), (kind, said, errors)
    return heard


async def crowd(folder, mount, seed, rounds=1):
    random, path, acknowledged = Random(seed), f"{folder}/ws.db", set()
    saving = await asyncio.create_subprocess_exec(
        COMPUTER, "-w", path, "config", "--mount", mount, stdout=PIPE
    )
    await saving.communicate()
    async with Workspace(path) as ws:
        await ws.fs.write_text("commit", COMMIT)
        await run(ws, SET_UP.format(mode=random.choice(["wal", "delete"])))
    for number in range(rounds):
        kinds = [*KINDS, *random.choices(KINDS, [3, 3, 1], k=CALLERS - len(KINDS))]
        callers = [
            attend(kind, path, f"{number}-{index}{kind}", Random(random.random()))
            for index, kind in enumerate(kinds)
        ]
        async with asyncio.timeout(240):
            acknowledged.update(*await asyncio.gather(*callers))
        async with Workspace(path) as ws:
            # What the last machine did not store must not be found in it.
            await eventually(lambda: not internals.machine(ws))
            rows = (await run(ws, READ)).split()
            commits = (await ws.fs.read_text("commits")).split()
            assert not acknowledged - set(rows), f"rows are lost, with seed {seed}"
            assert not acknowledged - set(commits), f"commits are lost, with seed {seed}"
            assert (len(set(rows)), await ws.conflicts(), await ws.check()) == (len(rows), [], [])
    return len(acknowledged)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50, help="on each projection")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for seed, mount in enumerate(["fuse", "shim"], options.seed):
        with tempfile.TemporaryDirectory(prefix="crowd-") as folder:
            kept = asyncio.run(crowd(folder, mount, seed, options.rounds))
        print(f"{mount}: all {kept} acknowledged rows and commits are there")


if __name__ == "__main__":
    main()

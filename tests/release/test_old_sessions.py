"""A REPL session that a release stored opens with its state, and runs no call again."""

import os
import subprocess
import sys

import pytest

from computer_host import Workspace
from computer_host.repl import Repl
from tests.repl.support import pretend_upgrade, value

STORE = """
import asyncio, sys
import computer_host
from computer_host.repl import Repl

async def main():
    assert computer_host.__file__.startswith(sys.argv[2])
    async with computer_host.Workspace(sys.argv[1], backends=[]) as ws:
        async with Repl(ws, grants={"ask": lambda: 40}) as repl:
            await repl.eval("let n = await ask(); const next = () => ++n")
            assert (await repl.eval("next()")).value == 41

asyncio.run(main())
"""


@pytest.mark.parametrize("new_engine", [False, True])
async def test_a_released_session_opens(tmp_path, source, new_engine):
    path = tmp_path / "ws.db"
    environment = {**os.environ, "PYTHONPATH": f"{source}/host:{source}/protocol"}
    subprocess.run([sys.executable, "-c", STORE, path, source], env=environment, check=True)
    async with Workspace(path, backends=[]) as ws:
        if new_engine:
            await pretend_upgrade(ws)
        async with Repl(ws, grants={"ask": lambda: 0}) as repl:
            assert await value(repl, "next()") == 42

"""Small helpers that tests in every folder use."""

import asyncio
import inspect
import os

import pytest


async def run(ws, command, **options):
    """The output of a command that must succeed."""
    result = await ws.exec(command, **options)
    assert (result.status, result.exit_code) == ("completed", 0), result
    return result.stdout


async def running(ws, name):
    """The ids of the sandbox's processes with this name, zombies included."""
    result = await ws.exec(["pgrep", "-x", name])
    assert result.exit_code in (0, 1), result  # With no pgrep, nothing would seem to be running.
    return result.stdout.split()


async def until_none(ws, name):
    async def gone():
        return not await running(ws, name)

    await eventually(gone)


async def eventually(condition, timeout=30):
    """Wait until `condition()`, which may be async, is true, and return its value."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


def need(available, what):
    """Skip a test that needs something this machine lacks. In CI, fail it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

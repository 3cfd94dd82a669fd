"""Timeouts, kills and cancellation, and what is left running after each."""

import asyncio
import contextlib
import signal

import pytest

from tests import internals
from tests.support import eventually, run, running, until_none

SURVIVORS = {
    "ignores TERM": "(trap '' TERM; sleep 300) & wait",
    "has its own group": "set -m; (trap '' TERM; sleep 300) & wait",
    "has its own session": "setsid sh -c \"trap '' TERM; sleep 300\" & wait",
    "is an orphan": "(sleep 300 &); sleep 300",
    "is stopped": "sleep 300 & until pgrep -x sleep >&2; do :; done; kill -STOP $! $$",
    "keeps forking": "trap '' TERM; while :; do sleep 300 & sleep .02; done",
}


async def started(ws, script, **options):
    """Start a script, and wait for its first output."""
    process = await ws.spawn(script, **options)
    await anext(process.events())
    return process


async def test_a_timeout_keeps_output_and_files_and_leaves_no_survivor(ws):
    await ws.ready()
    scripts = [f"echo hi; echo x >f{n}; {each}" for n, each in enumerate(SURVIVORS.values())]
    for result in await asyncio.gather(*(ws.exec(script, timeout=2) for script in scripts)):
        assert (result.status, result.stdout) == ("timed_out", "hi\n")
        assert result.exit_code in (137, 143)
    assert len(await ws.fs.listdir()) == len(scripts)
    assert await running(ws, "sleep") == []


async def test_a_command_that_times_out_may_tidy_up(ws):
    await ws.ready()
    result = await ws.exec("trap 'echo saved >f; exit 0' TERM; sleep 300 & wait", timeout=1.5)
    assert (result.status, result.exit_code) == ("timed_out", 0)
    assert await ws.fs.read_text("f") == "saved\n"
    assert (await ws.exec("sleep 300", timeout=0)).status == "timed_out"
    assert (await ws.exec("exit 4", timeout=1e9)).exit_code == 4


async def test_a_kill_takes_the_whole_command_and_no_other(ws):
    bystander = await started(ws, "echo; read line; echo $line")
    for name, script in SURVIVORS.items():
        process = await ws.spawn(script)
        await eventually(lambda: running(ws, "sleep"))
        await process.kill()
        result = await process.wait()
        assert (name, result.status, result.exit_code, await running(ws, "sleep")) == (
            (name, "killed", 137, [])
        )
        await process.kill()
    await bystander.write("alive\n")
    assert (await bystander.wait()).stdout == "\nalive\n"


async def test_other_signals_can_be_caught(ws):
    process = await started(
        ws, "trap 'echo caught; exit 9' USR1; echo; while :; do sleep .02; done"
    )
    await process.kill(signal.SIGUSR1)
    result = await process.wait()
    assert (result.status, result.exit_code, result.stdout) == ("completed", 9, "\ncaught\n")


async def test_a_background_child_does_not_hold_the_result_and_lives_on(ws):
    script = "(until test -e go; do sleep .02; done; seq 200000; echo done >f) & sleep 30 & echo hi"
    assert await run(ws, script, timeout=20) == "hi\n"
    await ws.fs.write_text("go", "")
    await eventually(lambda: ws.fs.exists("f"))


async def test_cancelling_at_any_moment_leaves_nothing_running(ws):
    await ws.ready()
    for pause in (0, 0, 0.0002, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.1):
        call = asyncio.create_task(ws.exec("yes & sleep 300"))
        await asyncio.sleep(pause)
        call.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await call
    await until_none(ws, "sleep|yes")
    await eventually(lambda: not internals.followed_commands(ws))


async def test_an_output_handler_that_fails_stops_the_command(ws):
    def handler(output):
        raise RuntimeError("mine")

    with pytest.raises(RuntimeError, match="mine"):
        await ws.exec("yes", on_output=handler)
    await eventually(lambda: not internals.followed_commands(ws))
    assert await running(ws, "yes") == []


async def test_closing_the_workspace_stops_commands_and_keeps_their_last_words(ws):
    tidy = await started(ws, "trap 'echo bye >f; exit 0' TERM; echo; sleep 300 & wait")
    noisy = await started(ws, "yes")
    await ws.close()
    await ws.open()
    assert [(await each.wait()).exit_code for each in (tidy, noisy)] == [0, 143]
    assert await ws.fs.read_text("f") == "bye\n"

"""What is kept warm is bounded, ends by itself, and carries nothing from one machine to another."""

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from computer_host import Workspace
from computer_host._exec.machine import warmth
from computer_host.backends import SandboxBackend, sandbox
from tests import internals
from tests.faults.daemons import has_ended
from tests.support import eventually, run

COMPUTER = shlex.quote(str(Path(sys.executable).with_name("computer")))
# Prints the pid of the call's keeper, which `status` gives only while the command runs.
CALL = f"""call() {{
    "$@" {COMPUTER} exec 'echo; read' < <(until rm seen 2>&-; do sleep 0.02; done; echo) >out &
    until [ -s out ]; do sleep 0.02; done
    {COMPUTER} status --json | grep -Po '"pid": \\K\\d+' | head -1
    touch seen; wait $!; rm out
    for _ in {{1..300}}; do [ -S /tmp/computerd-$UID*/lingering-$$ ] && break; sleep 0.01; done
}}
"""


@pytest.fixture
async def spares(tmp_path, monkeypatch):
    """This process keeps spares as a keeper does, with places that no other test takes."""
    (tmp_path / "places").mkdir()
    monkeypatch.setattr(warmth, "folder", lambda: str(tmp_path / "places"))
    async with sandbox.keeping_spares(doubt=0):
        yield


def own(path, **options):
    return Workspace(path, backends=[internals.in_process(SandboxBackend(**options))])


async def spare_after(path, **options):
    async with own(path, **options) as ws:
        await run(ws, "echo private | tee stored /tmp/note ~/note")
        return await eventually(internals.spare_pid)


async def test_a_spare_has_nothing_of_the_machine_before_it(tmp_path, spares, mount):
    granted = {"env": {"NOTE": "private"}, "network": ["private.test"], "ephemeral": ["private"]}
    spare = await spare_after(tmp_path / "first.db", mount=mount, **granted)
    assert b"private.test" not in Path(f"/proc/{spare}/environ").read_bytes()
    async with own(tmp_path / "second.db", mount=mount) as ws:
        seen = await run(ws, "env; ls -A . /tmp; cat ~/note; getent hosts private.test; >private")
        assert internals.holder_pid(ws) == spare
        assert not any(word in seen.lower() for word in ("private", "note", "stored", "proxy"))
        assert await ws.fs.listdir() == ["private"]


@pytest.mark.parametrize("change", ["network", "variable", "installed", "shown"])
async def test_a_spare_serves_only_where_a_launch_would_give_the_same(
    tmp_path, spares, monkeypatch, change
):
    (site := tmp_path / "python/site-packages").mkdir(parents=True)
    monkeypatch.syspath_prepend(site)
    (site / "data").mkdir()
    spare = await spare_after(tmp_path / "first.db", network=change == "network")
    if change == "variable":
        monkeypatch.setenv("TMPDIR", str(tmp_path))
    elif change == "installed":
        (site / ".env").write_text("private")
    async with own((site / "data" if change == "shown" else tmp_path) / "second.db") as ws:
        assert await run(ws, f"cat {site}/.env {site}/data/second.db 2>/dev/null; true") == ""
        assert internals.holder_pid(ws) != spare
    await eventually(lambda: has_ended(spare))


async def test_a_spare_ends_by_itself_and_leaves_no_files(tmp_path, spares, monkeypatch):
    monkeypatch.setattr(warmth, "LIFETIME", 0.5)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    spare = await spare_after(tmp_path / "ws.db")
    await eventually(lambda: has_ended(spare) and not os.listdir(scratch))


async def test_a_user_has_few_places_and_can_refuse_all(spares, monkeypatch):
    with contextlib.ExitStack() as held:
        for _ in range(4 * os.cpu_count()):
            held.enter_context(warmth.take_place())
        assert warmth.take_place() is None
    warmth.take_place().close()
    monkeypatch.setenv("COMPUTER_WARM", "0")
    assert warmth.take_place() is None


async def test_a_keeper_serves_only_like_calls_and_ends_with_their_shell(tmp_path):
    script = CALL + "call; call; umask 077; call; call env OTHER=1"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, timeout=100)
    first, second, *others = keepers = list(map(int, done.stdout.split()))
    assert (first, len({first, *others}), done.stderr) == (second, 3, b"")
    await eventually(lambda: all(map(has_ended, keepers)), timeout=warmth.LIFETIME / 2)

"""The Dockerfile's image, started as an operator would start it."""

import asyncio
import json
import subprocess
import tomllib

import pytest

from computer_host import Workspace
from computer_host.backends import RemoteBackend
from scripts.test_images import ROOT
from tests import internals
from tests.backends.places import SECRET
from tests.support import eventually, run


@pytest.mark.parametrize(
    ("options", "projection"),
    [
        (["--device=/dev/fuse", "--cap-add=SYS_ADMIN"], "fuse"),
        ([], "shim"),
        (["--user=1234", "--cap-drop=ALL"], "shim"),
    ],
    ids=["fuse", "plain", "unprivileged"],
)
async def test_it_is_healthy_and_a_stop_flushes(engine, images, tmp_path, options, projection):
    (door := tmp_path / "door").mkdir()
    door.chmod(0o777)
    settings = [f"--env=RPC_CLIENT_SECRET={SECRET}", "--env=COMPUTER_SOCKET=/door/s"]
    backend = RemoteBackend(f"unix:{door}/s", secret=SECRET, connect_timeout=60)
    with engine.running(f"--volume={door}:/door", *settings, *options, images.computerd) as name:
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            await run(ws, "(trap 'seq 9999 >last; exit' TERM; touch ready; sleep 300 & wait) &")
            await eventually(lambda: ws.fs.exists("ready"))
            assert ("fuse.computerd" in await run(ws, "cat /proc/mounts")) == (projection == "fuse")

            described = json.loads(engine("inspect", name))[0]
            kind, *check = described["Config"]["Healthcheck"]["Test"]
            assert kind == "CMD"
            engine("exec", name, *check)
            elsewhere = [engine.name, "exec", "--env=COMPUTER_SOCKET=/absent", name, *check]
            assert subprocess.run(elsewhere, capture_output=True).returncode == 1

            await asyncio.to_thread(engine, "stop", name)
            assert engine("inspect", "--format={{.State.ExitCode}}", name) == "0"
            assert len((await ws.fs.read_text("last")).split()) == 9999
            runner = internals.runner(ws)
            await runner.session.close()
            runner.session = None  # Or closing would wait for it to come back.


def test_the_image_takes_the_versions_that_the_package_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["fuse"]
    wanted = (ROOT / "deploy/image/requirements.txt").read_text().splitlines()[1:]
    assert set(wanted) <= {each.partition(";")[0] for each in declared}

"""The Dockerfile's image, started as an operator would start it."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from computer_host import Workspace
from computer_host.backends import ContainerBackend, RemoteBackend
from scripts.test_images import BUILD_OPTIONS, ROOT
from tests import internals
from tests.backends.places import SECRET, chosen, output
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
    door = Path(tempfile.mkdtemp(dir=engine.shared))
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


@pytest.mark.parametrize("engine", chosen("podman"), indirect=True)
async def test_an_installed_wheel_builds_an_image_from_any_base(engine, images, tmp_path):
    """The base has no shell, and is not root's. The costly layers are those of `images`."""
    output(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    base, built = f"localhost/bare:{os.getpid()}", f"computerd-bare:{os.getpid()}"
    changes = ("--change=USER=1234", "--change=ENV=LANG=en_GB.UTF-8")
    output("tar", "-cf", tmp_path / "bare.tar", "-C", tmp_path / "installed", "computer_cli")
    engine("import", *changes, tmp_path / "bare.tar", base)
    program = "import computerd, computer_cli; print(computerd.__file__); computer_cli.main()"
    command = [sys.executable, "-c", program, "image", base, f"--engine={engine.name}"]
    command += [f"--toolchain={images.base}", "--", *BUILD_OPTIONS]
    try:
        printed = output(*command, cwd=tmp_path / "installed")
        assert printed.split() == [f"{tmp_path}/installed/computerd/__init__.py", built]
        config = json.loads(engine("inspect", built))[0]["Config"]
        assert (config["User"], "LANG=en_GB.UTF-8" in config["Env"]) == ("1234", True)
        options = {"engine": engine.name, "mount": "shim", "run_args": ["--tmpfs=/var/tmp"]}
        async with Workspace(
            tmp_path / "ws.db", backends=[ContainerBackend(built, **options)]
        ) as ws:
            await ws.fs.write_text("d/f", "")
            assert "usage" in await run(ws, ["/usr/local/bin/computerd", "--help"], cwd="d")
    finally:
        subprocess.run([engine.name, "rmi", built, base], capture_output=True)


def test_the_image_takes_the_versions_that_the_package_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["fuse"]
    wanted = (ROOT / "computerd/computerd/image/requirements.txt").read_text().splitlines()[1:]
    assert set(wanted) <= {each.partition(";")[0] for each in declared}

"""An installed copy runs the main job outside the checkout, as a user's would."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.machines import with_fuse_for_all
from tests.docs.pages import ROOT, commands
from tests.run_agents.conftest import User
from tests.run_agents.scripted_api import scripted_api
from tests.support import need

JOB = """
from computer_host.blocking import Workspace

with Workspace("job.db") as ws:
    ws.fs.write_text("hello.c", '#include <stdio.h>\\nint main(void) { puts("hello"); }')
    ws.exec("gcc hello.c -o hello && stat -f -c %T . > kind")
    print(ws.fs.read_text("kind").startswith("fuse"))
"""

pytestmark = pytest.mark.timeout(600)


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_main_job(folder):
    programs = folder / "env/bin"
    used_fuse = sh(programs / "python", "-c", JOB, cwd=folder)
    assert sh(programs / "computer", "-w", "job.db", "exec", "./hello", cwd=folder) == "hello\n"
    return used_fuse == "True\n"


def test_a_wheel_installs_with_no_compiler_and_runs_on_the_shim(tmp_path):
    sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    sh(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    sh(*pip, "install", "--no-compile", "--only-binary", ":all:", *tmp_path.glob("*.whl"))
    assert not run_main_job(tmp_path)


@pytest.fixture(scope="module")
def home():
    """An ordinary user's, with a clone of the source. pip's cache there spares later builds."""
    need(os.geteuid() == 0, "root, to stand in for a user")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        source = Path(folder, "source")
        for name in sh("git", "ls-files", "-z", cwd=ROOT).split("\0"):
            if (ROOT / name).is_file():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, source / name)
        Path(folder, ".gitconfig").write_text("[user]\nname = A User\nemail = user@example.com\n")
        script = "git init -q && git add . && git commit -qm Source"
        sh(script, shell=True, cwd=source, env=os.environ | {"HOME": folder})
        sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
        yield Path(folder)


@pytest.mark.long
@pytest.mark.parametrize("source", ["clone", "wheel", "git"])
def test_an_ordinary_user_installs_it_and_does_the_readmes_job_on_fuse(home, source):
    *job, packages, install, doctor = (command for command, _ in commands("README.md"))
    sh(*packages.removeprefix("sudo ").split(), "--simulate")
    instead = {
        "wheel": f"{next(home.glob('*.whl'))}[",
        "git": f"computerd[fuse,mcp] @ git+file://localhost{home}/source",
    }
    if source != "clone":
        install = install.replace(".[" if source == "wheel" else ".[fuse,mcp]", instead[source])
    (folder := home / f"from-{source}").mkdir()
    with scripted_api() as model:
        user = User(folder, "claude", model)
        model.teach("", [user.shell("stat -f -c %T . >kind && git add kind && git commit -m Kind")])
        script = [
            *("set -e", f"cd {home / 'source' if source == 'clone' else folder}", install, doctor),
            *(f"cd {user.project}", "git init -q", "git commit -q --allow-empty -m Start", *job),
            "git log -1 --format=%s; cat kind",
        ]
        env = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        env |= user.env | {"HOME": str(home), "https_proxy": "", "CFLAGS": "-O1 -g0"}
        sh("chown", "-R", "65534:65534", home)
        become = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        command = with_fuse_for_all(*become, "bash", "-c", "\n".join(script), own_network=False)
        printed = sh(*command, env=env, cwd="/", stdin=subprocess.DEVNULL)
    assert printed.splitlines()[-2] == "Kind"
    assert printed.splitlines()[-1].startswith("fuse")

"""An installed copy runs the main job outside the checkout, as a user's would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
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


@pytest.mark.long
def test_a_git_url_with_the_fuse_extra_runs_on_fuse(tmp_path):
    source = tmp_path / "source"
    for name in sh("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "source"]):
        sh("git", *step, cwd=source)
    # uv has already built pyfuse3 for this environment, which takes a minute.
    uv = os.path.join(os.path.dirname(sys.executable), "uv")
    sh(uv, "venv", "-p", sys.executable, tmp_path / "env")
    requirement = f"computerd[fuse] @ git+{source.as_uri()}"
    sh(uv, "pip", "install", "-p", tmp_path / "env", requirement)
    assert run_main_job(tmp_path)

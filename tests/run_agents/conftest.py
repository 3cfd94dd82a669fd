"""These tests run a stand-in, or with $TEST_AGENTS, the real agents in that folder."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from computer_protocol.chunking import Chunk, expand
from tests.cli.conftest import PROGRAM
from tests.programs.conftest import tmux  # noqa: F401  A fixture.

from .scripted_api import KEY, scripted_api

REAL = os.environ.get("TEST_AGENTS")
only_real = pytest.mark.skipif(not REAL, reason="`make test-agents` runs this")


class User:
    """Someone with a checkout, an empty home, a made-up key, and nothing of our environment."""

    def __init__(self, folder, name, model):
        self.name, self.model, self.is_claude = name, model, name == "claude"
        self.branches = ["main"]
        self.project, self.home, self.bin = (folder / each for each in ("project", "home", "bin"))
        for each in self.project, self.home, self.bin:
            each.mkdir()
        if REAL:
            (self.bin / name).symlink_to(Path(REAL, name).absolute())
        else:
            shutil.copy(Path(__file__).with_name("stand_in.py"), self.bin / name)
        vendor = "ANTHROPIC" if self.is_claude else "OPENAI"
        self.key_variable, self.url_variable = f"{vendor}_API_KEY", f"{vendor}_BASE_URL"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            self.key_variable: KEY,
            self.url_variable: model.url + ("" if self.is_claude else "/v1"),
            "https_proxy": model.url,  # So that nothing leaves for a real API.
            "no_proxy": "localhost",
        }

    def check_out(self, *settings, **files):
        for name, text in files.items():
            (self.project / name).write_text(text)
        (self.home / ".gitconfig").write_text("[user]\nname = A User\nemail = user@example.com\n")
        script = "git init -q && git add . && git commit -q --allow-empty -m Start"
        subprocess.run(script, shell=True, check=True, cwd=self.project, env=self.env)
        self.computer("init")
        if settings:
            self.computer("config", *settings)

    def branch(self, name):
        self.branches.append(name)
        self.computer("branch", name)

    def leave(self):
        """A test that has failed may have left a program running."""
        for branch in self.branches:
            self.start("-b", branch, "down", "--force").communicate()

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [PROGRAM, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.project, env=self.env, text=True, **pipes | options
        )

    def computer(self, *arguments, code=0, input=""):
        with self.start(*arguments) as process:
            try:
                out, err = process.communicate(input, timeout=100)
            finally:
                process.kill()
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def asking(self, prompt, *turns, resume=False):
        """The agent's command line for a prompt, which the model will answer with these turns."""
        self.model.teach(prompt, *turns)
        if self.is_claude:
            return ["claude", "-p", *(["--continue"] if resume else []), prompt]
        return ["codex", "exec", *(["resume", "--last"] if resume else []), prompt]

    def write(self, path, text):
        if self.is_claude:
            return "Write", {"file_path": f"/workspace/{path}", "content": text}
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"

    def wrote(self, path):
        """The summary of that call's step."""
        return f"{self.write(path, '')[0]} {path}"

    def shell(self, command, background=False):
        if self.is_claude:
            return "Bash", {"command": command} | (
                {"run_in_background": True} if background else {}
            )
        return "exec_command", {"cmd": command} | ({"yield_time_ms": 250} if background else {})

    def steps(self, *before):
        """Those that changed files in /workspace since `init`, oldest first, with those paths."""
        log = json.loads(
            self.computer(*before, "log", "--changes", "--no-generated", "--json").stdout
        )
        for step in log:
            step["paths"] = sorted(
                each["path"].removeprefix("/workspace/") for each in step["changes"] or ()
            )
        return [
            it for it in reversed(log) if it["paths"] and not it["summary"].startswith("upload")
        ]

    def summaries(self, *before):
        return {each["summary"]: each["paths"] for each in self.steps(*before)}

    def files_with(self, text):
        """In the user's home, which has the state folder."""
        files = [each for each in self.home.rglob("*") if each.is_file()]
        return [each for each in files if text.encode() in each.read_bytes()]

    def stored(self):
        """Every byte of the workspace file, and of what it holds compressed."""
        path = self.project / ".git/computer/workspace.db"
        raw = [each.read_bytes() for each in path.parent.iterdir() if each.is_file()]
        with contextlib.closing(sqlite3.connect(path)) as db:
            rows = db.execute("SELECT hash, size, data FROM chunks").fetchall()
        return b"".join([*raw, *(expand(Chunk(*row)) for row in rows)])


@pytest.fixture
def user_of(tmp_path):
    def user_of(name, tls=None):
        user = User(tmp_path, name, stack.enter_context(scripted_api(tls)))
        stack.callback(user.leave)
        return user

    with contextlib.ExitStack() as stack:
        yield user_of


@pytest.fixture(params=["claude", "codex"])
def user(request, user_of):
    return user_of(request.param)

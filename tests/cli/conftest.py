import contextlib
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from computer_host.cli import main

PROGRAM = os.path.join(os.path.dirname(sys.executable), "computer")


class Computer:
    """The `computer` command, on ./workspace.db in a temporary directory."""

    def __call__(self, *arguments, code=0):
        """Run it in this process, which is much the quicker."""
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    @contextlib.contextmanager
    def start(self, *arguments, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([PROGRAM, *arguments], **pipes | options) as process:
            try:
                yield process
            except BaseException:
                process.kill()  # Leaving the block waits for it, with no time limit.
                raise

    def pipe(self, *arguments, input=b"", **options):
        """Run it as a process, and return its exit code, output and error output."""
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(input, timeout=100)
        return process.returncode, stdout, stderr


@pytest.fixture
def computer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COMPUTER_WORKSPACE", raising=False)
    return Computer()

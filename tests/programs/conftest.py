"""tmux is the user's terminal here: it has real ptys, and can say what they show."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time

import pytest

from tests.cli.conftest import PROGRAM, Computer
from tests.support import need

MODES = (
    *("alternate_on", "cursor_flag", "insert_flag", "keypad_cursor_flag", "keypad_flag"),
    *("mouse_any_flag", "mouse_sgr_flag", "origin_flag", "wrap_flag"),
    *("scroll_region_upper", "scroll_region_lower"),
)


def until(condition, explain=lambda: None, patience=25):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return value


class Window:
    def __init__(self, tmux, name):
        self._tmux, self._name = tmux, name

    def __call__(self, command, *arguments):
        return self._tmux(command, "-t", f"={self._name}:", *arguments)

    def text(self, *options):
        return self("capture-pane", "-p", *options)

    def facts(self, *names):
        values = self("display-message", "-p", "|".join(f"#{{{each}}}" for each in names))
        return dict(zip(names, values.rstrip("\n").split("|"), strict=True))

    def shows(self, text):
        until(lambda: text in self.text("-J"), self.text)

    def keys(self, *keys):
        self("send-keys", *keys)

    def enter(self, line):
        self("send-keys", "-l", line)
        self.keys("Enter")

    def resize(self, rows, columns):
        self("resize-window", "-x", str(columns), "-y", str(rows))


class Tmux:
    def __init__(self, socket):
        self._socket = socket
        self._names = itertools.count()

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *arguments]
        return subprocess.run(command, check=True, capture_output=True, timeout=60).stdout.decode()

    def open(self, command="exec sh", rows=24, columns=80):
        """By default with a shell that switches no modes of its own."""
        name, size = f"w{next(self._names)}", ("-x", str(columns), "-y", str(rows))
        path = f"PATH={os.path.dirname(PROGRAM)}:$PATH PS1='host$ '"
        self("new-session", "-d", "-s", name, *size, "-c", os.getcwd(), f"export {path}; {command}")
        return Window(self, name)


@pytest.fixture
def tmux():
    need(shutil.which("tmux"), "tmux")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        tmux = Tmux(f"{folder}/socket")
        tmux(
            "start-server", ";", "set", "-g", "exit-empty", "off", ";", "set", "-g", "status", "off"
        )
        tmux("set", "-g", "default-shell", "/bin/sh")
        try:
            yield tmux
        finally:
            tmux("kill-server")


class Machine(Computer):
    def status(self, *options):
        return json.loads(self(*options, "status", "--json").stdout)

    def programs(self, *options):
        return {each["name"]: each for each in self.status(*options)["programs"]}

    def has_stored(self, path):
        return path in self("ls").stdout.split()


@pytest.fixture
def computer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COMPUTER_WORKSPACE", raising=False)
    yield (computer := Machine())
    if os.path.exists("workspace.db"):
        computer("down", "--force")
        for each in computer.status()["programs"]:
            computer("stop", each["name"])

"""Types each guide's commands into a terminal, and checks what the guide says that they print."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from scripts import test_images
from scripts.test_images import BUILD_OPTIONS
from tests.assets.programs import free_ports
from tests.cli.conftest import PROGRAM
from tests.programs.conftest import tmux, until  # noqa: F401
from tests.run_agents.conftest import User
from tests.run_agents.scripted_api import scripted_api
from tests.system import apt
from tests.system.images import need_podman

from .pages import blocks, commands, guides

pytestmark = pytest.mark.timeout(900)

FILES = {
    ".gitignore": ".venv/\n__pycache__/\n.pytest_cache/\n",
    "inflection/__init__.py": 'def plural(word):\n    return {"cow": "kine"}.get(word)\n',
    "test_inflection.py": "from inflection import plural\n"
    'def test_cow():\n    assert plural("cow") == "kine"\n'
    'def test_unknown():\n    assert not plural("x")\n',
    "docs/index.md": "All about plurals.\n" * 99,
    "package.json": '{"scripts": {"dev": "echo Serving; exec python3 -m http.server 5173"}}',
    "project/notes.md": "Some notes\n",
}
AGENT = [
    "sed -i s/kine/cows/ inflection/__init__.py && git commit -qam 'Say cows'",
    "rm -r docs",
    "sed -i s/kine/cows/ test_inflection.py",
]
MISTAKE = r"$(computer log | sed -nE 's/^ *[0-9]+\.\.([0-9]+) .*rm -r docs.*/\1/p')"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
HELLO |= {"clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
# What goes on until a key is pressed: what it shows by then, and that key.
KEYS = {
    "computer run -p ": ("Serving", "C-\\"),
    "computer attach": ("Serving", "C-\\"),
    "computer serve": ("token=", "C-c"),
}


def outline(line):
    """A line without what differs from one run to the next."""
    line = re.sub(r"\S*/(inflection|project)\b(?=[/ ]|$)(?<!workspace/inflection)", "HERE", line)
    return " ".join(re.sub(r"token=\S+|\b[0-9a-f]{7}\b|[\d.,]*\d", "N", line).split())


class Reader:
    def __init__(self, user, tmux):  # noqa: F811
        self.user, self._count = user, 1
        env = user.env | {"PS1": r"<\#:$?> ", "TERM": "xterm", "LANG": "C.UTF-8", "PAGER": "cat"}
        env["PATH"] += f":{os.path.dirname(PROGRAM)}"
        shell = shlex.join(["env", "-i", *map("=".join, env.items()), "bash", "--norc"])
        self._window = tmux.open(f"cd {user.project}; exec {shell}", rows=200, columns=250)
        self._prompt()

    def _prompt(self):
        pattern = rf"<{self._count}:(\d+)>\s*\Z"
        found = until(lambda: re.search(pattern, self._window.text("-J")), self._window.text, 600)
        return int(found[1]), found.string

    def type(self, command):
        """Returns what it printed."""
        self._count += 1
        self._window.enter(f"clear; {command}")
        for start, (text, key) in KEYS.items():
            if command.startswith(start):
                until(lambda: re.search(text, self._window.text().replace(command, "")))  # noqa: B023
                self._window.keys(key)
        code, screen = self._prompt()
        assert code in ((0, 130) if "serve" in command else (0,)), f"{command}\n{screen}"
        return screen

    def follow(self, page, instead=None, only=slice(None)):
        """`instead` has stand-ins for what the page takes from the world outside."""
        unused = set(instead or ())
        for command, shown in commands(page)[only]:
            for text, stand_in in (instead or {}).items():
                unused -= {text} if text in command else set()
                command = command.replace(text, stand_in)
            if " run claude" in command:
                self.user.model.teach("", *([self.user.shell(each)] for each in AGENT))
            printed = [outline(line) for line in self.type(command).splitlines()]
            assert [it for it in map(outline, shown) if it not in printed] == [], printed
        assert not unused


@pytest.fixture
def reader(tmp_path, tmux):  # noqa: F811
    with scripted_api() as model:
        user = User(tmp_path, "claude", model)
        for name, text in (FILES | {".venv/pyvenv.cfg": ""}).items():
            (user.project / name).parent.mkdir(exist_ok=True)
            (user.project / name).write_text(text)
        (user.home / ".gitconfig").write_text("[user]\nname = A User\nemail = user@example.com\n")
        reader = Reader(user, tmux)
        reader.type("git init -q && git add . && git commit -qm Start && echo KEY=1 >.env")
        try:
            yield reader
        finally:
            command = [PROGRAM, "down", "--force"]
            subprocess.run(command, cwd=user.project, env=user.env, capture_output=True, timeout=99)


def test_every_guide_has_a_test():
    tested = {name.removeprefix("test_") for name in globals()} | {"backup"}  # In tests/backup.
    assert guides()
    assert [page for page in guides() if page[5:-3] not in tested] == []


def test_readme(reader):
    """tests/core/test_install.py runs the commands that install."""
    reader.follow("README.md", only=slice(3))
    assert "cows" in (reader.user.project / "test_inflection.py").read_text()
    ((_, program),) = blocks("README.md", "python")
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=reader.user.home, capture_output=True, timeout=100
    )
    assert done.stdout == b"2 card.md\n\n", done.stderr


def test_checkout(reader):
    reader.follow("docs/checkout.md", {"undo 20": f"undo {MISTAKE}"})
    assert (reader.user.project / "docs/index.md").exists()
    assert "Test cows" in reader.type("computer exec 'git status -s; git log -1 --format=%s | cat'")


@pytest.mark.long
def test_branches(reader):
    reader.follow("docs/checkout.md", only=slice(2))
    reader.follow("docs/branches.md")
    assert "cows" in (reader.user.project / "test_inflection.py").read_text()


@pytest.mark.long
def test_run(reader):
    (port,) = free_ports(1)
    reader.follow("docs/run.md", {"-p 5173": f"-p {port}:5173", "undo 12": f"undo {MISTAKE}"})
    assert (reader.user.project / "docs/index.md").exists()


@pytest.mark.long
def test_mcp(reader):
    client = f"(echo '{INITIALIZE}'; until test -s reply; do sleep 0.1; done) | >reply"
    reader.follow("docs/mcp.md", {"claude mcp add computer --": client})
    assert (
        "tools" in json.loads((reader.user.project / "reply").read_text())["result"]["capabilities"]
    )


def test_machine(reader):
    reader.follow("docs/machine.md")
    assert "8" in reader.type("computer config | grep memory")


@pytest.mark.long
def test_network(reader):
    """Nothing is sent to the page's hosts: git is pointed at a repository in the sandbox."""
    reader.type("computer init; export TOKEN=made-up-token")
    instead = {"TOKEN=... ": "", "git clone https://": "git clone . /tmp/app; echo >url https://"}
    reader.follow("docs/network.md", instead)
    assert "agent:computerd-secret-" in reader.type("computer cat url")


@pytest.mark.long
def test_console(reader):
    (port,) = free_ports(1)
    reader.follow("docs/console.md", {"computer serve": f"computer serve --port {port}"})


@pytest.mark.long
def test_system(reader, debian_image):
    url, host, addresses = apt.mirror()
    private = "".join(f" --allow-private {each}" for each in addresses)  # A mirror may be local.
    (reader.user.project / "Dockerfile").write_text(f"FROM {debian_image}\nRUN touch /built\n")
    reader.type("unset https_proxy")
    update = apt.use(url, "bookworm main").replace("'", '"')
    instead = {"debian:12": debian_image, "mirror.example.com": host + private}
    reader.follow("docs/system.md", instead | {"apt-get update": update})
    reader.type("computer exec test -e /built")


@pytest.mark.long
def test_install(reader):
    """The commands for macOS, with Podman."""
    need_podman()
    base, name = test_images.build().base, f"guide:{os.getpid()}"
    variables = test_images.podman_environment()
    reader.type(shlex.join(["export", *map("=".join, variables.items())]) + "; unset https_proxy")
    options = shlex.join(["--engine=podman", f"--toolchain={base}", "--", *BUILD_OPTIONS])
    instead = {"image python:3.13": f"image localhost/{name} {options}"}
    instead["computerd-python:3.13"] = f"computerd-{name} --engine podman"
    test_images.podman("tag", base, f"localhost/{name}")
    try:
        reader.follow("docs/install.md", instead)
        assert "/usr/local/bin/computerd" in reader.type("computer exec 'command -v computerd'")
    finally:
        test_images.podman("rmi", f"computerd-{name}", f"localhost/{name}", check=False)

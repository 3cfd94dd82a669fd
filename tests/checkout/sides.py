"""A user at a real checkout, and an agent at its copy in a real sandbox."""

import shutil
import subprocess

import pytest

from tests.support import need, run

SETTINGS = """
[user]
name = Tester
email = tester@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
[advice]
detachedHead = false
"""
START = "seq 9 >a; seq 11 19 >b; git add -A; git commit -qm start"
STATE = (
    "git fsck --strict --no-dangling 2>&1; git status -s -uall; git log --topo-order --format=%s"
)


def use_own_git_settings(folder, monkeypatch):
    need(shutil.which("git"), "git")
    (settings := folder / "gitconfig").write_text(SETTINGS)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return settings


def shell(folder, script):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, timeout=60)
    assert done.returncode == 0, (script, done.stdout, done.stderr)
    return done.stdout.decode()


def lines(text):
    return ", ".join(line.strip() for line in text.splitlines())


class Sides:
    def __init__(self, ws, folder):
        self.ws, self.folder = ws, folder
        self.pull, self.push = ws.fs.pull, ws.fs.push

    async def start(self, script="", init=""):
        self.folder.mkdir()
        self.user(f"git init -q --template= {init}; {START}; {script or ':'}")
        return await self.ws.fs.upload(self.folder, ".", gitignore=True)

    def user(self, script):
        return lines(shell(self.folder, script))

    async def agent(self, script):
        return lines(await run(self.ws, f"set -e; {script}"))

    def here(self):
        """What `git status` says, and then the commits, newest first."""
        return self.user(STATE)

    async def there(self):
        return await self.agent(STATE)

    def picture(self):
        """All of the folder that a refused call must leave as it is."""
        files = "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cksum"
        return self.user(f"{files}; git rev-parse HEAD; git ls-files -s")


def first_quick(count, cases):
    """The cases, with those after the first few left to `make test-all`."""
    rows = [each if isinstance(each, tuple) else (each,) for each in cases]
    return [*cases[:count], *(pytest.param(*row, marks=pytest.mark.long) for row in rows[count:])]


def commit(name, edit=None):
    return f"{edit or f'echo {name} >{name}'}; git add -A; git commit -qm {name}"


def reasons(result):
    return " | ".join(f"{each.path}: {each.reason}" for each in result.conflicts)

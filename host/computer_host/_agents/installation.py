"""Finds the agent that is installed on the host, and the least of the host that it needs.

What is on the PATH is seldom the program. It may be a link, a version manager's shim, a package
manager's wrapper, or a script that has Node start a native program. We follow those to the end, so
that neither they nor the folders that they lie in need to be shown.
"""

import contextlib
import glob
import os
import platform
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from .._common.errors import BackendError
from .description import Agent

# Where installers put it, for a shell that has not got that on its PATH.
_USUAL = ("~/.local/bin", "~/.{name}/local", "~/.nvm/versions/node/*/bin")
_MANAGERS = {"mise": "mise", "volta-shim": "volta", "asdf": "asdf"}
_PATH_IN_SCRIPT = re.compile(r"""(\$\{?\w+\}?|~|(?<=[\s"'=]))(/[^"'\n$]*(?=["'])|/[^\s"'$;]+)""")
_HEAD, _MOST_HOPS = 16 << 10, 8
_INTERPRETER = 3


class Part(NamedTuple):
    """A file or folder of the host, and the path in it of what is run."""

    source: str
    entry: str = ""

    @property
    def path(self) -> str:
        return os.path.join(self.source, self.entry) if self.entry else self.source


def find(agent: Agent) -> list[Part]:
    """The start of its command line: the program, or an interpreter and a script."""
    folders = [os.environ.get("PATH", "")]
    for pattern in _USUAL:
        folders += sorted(glob.glob(os.path.expanduser(pattern.format(name=agent.name))))[::-1]
    if not (path := shutil.which(agent.name, path=":".join(folders))):
        raise BackendError(
            f"{agent.title} is not installed: there is no `{agent.name}` on your PATH.\n"
            f"Fix: npm install -g {agent.package}"
        )
    for _ in range(_MOST_HOPS):
        path = os.path.realpath(path)
        if not (further := _behind(agent, path)):
            break
        path = further
    above = os.path.dirname(os.path.dirname(path))
    if agent.manifest and os.path.isfile(f"{above}/{agent.manifest}"):
        return [Part(above, os.path.relpath(path, above))]
    if not re.match(rb"#!.*\bnode\b", _head(path)):
        return [Part(path)]
    package = _package_of(agent, path)
    return [_node(agent), Part(package, os.path.relpath(path, package)) if package else Part(path)]


def loader_of(path: str) -> str:
    """What Linux needs to start a program, or nothing if it is static."""
    head = _head(path)
    if found := re.match(rb"#! *(\S+)", head):
        return os.fsdecode(found[1])
    with contextlib.suppress(struct.error), open(path, "rb") as file:
        start, size, count = struct.unpack_from("<32xQ14xHH", head)
        for at in range(start, start + size * count, size) if _is_native(path) else ():
            kind, offset, length = struct.unpack_from("<I4xQ16xQ", head, at)
            if kind == _INTERPRETER:
                return os.fsdecode(os.pread(file.fileno(), length, offset).rstrip(b"\0"))
    return ""


def _behind(agent: Agent, path: str) -> str | None:
    """What this file only starts."""
    head = _head(path)
    manager = "asdf" if b"asdf exec" in head else _MANAGERS.get(os.path.basename(path))
    if manager:
        return _answer([manager, "which", agent.name])
    if _is_native(path):
        return None
    if package := _package_of(agent, path):
        return next(filter(_is_native, _natives(agent, package)), None)
    if re.match(rb"#!.*sh\b", head):
        return next(_named_in(agent, path, os.fsdecode(head)), None)
    return None


def _natives(agent: Agent, package: str) -> Iterator[str]:
    """npm puts the platform's package inside the agent's, and pnpm and bun put it beside."""
    processor = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), "")
    suffix = f"-linux-{processor}"
    inside = f"{package}/node_modules/{agent.package}{suffix}"
    for folder in inside, package + suffix, f"{inside}-musl", f"{package}{suffix}-musl", package:
        for pattern in agent.natives:
            found = sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))
            yield from sorted(found, key=lambda each: f"/{platform.machine()}-" not in each)


def _named_in(agent: Agent, path: str, script: str) -> Iterator[str]:
    """A wrapper's variable is the home, or else its own folder."""
    for start, rest in _PATH_IN_SCRIPT.findall(script):
        if start:
            is_home = start.strip("${}") in ("~", "HOME")
            rest = (os.path.expanduser("~") if is_home else os.path.dirname(path)) + rest
        is_agent = os.path.basename(rest) == agent.name or _package_of(agent, rest)
        if is_agent and os.path.isfile(rest) and not os.path.samefile(rest, path):
            yield rest


def _package_of(agent: Agent, path: str) -> str:
    before, package, _ = path.rpartition(f"/node_modules/{agent.package}/")
    return before + package.rstrip("/")


def _node(agent: Agent) -> Part:
    if not (program := _answer(["node", "-p", "process.execPath"])):
        raise BackendError(f"this {agent.title} needs Node, and `node` does not run here")
    return Part(program)


def _answer(command: list[str]) -> str | None:
    """The file that it names."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=30)
        if os.path.isfile(path := os.fsdecode(said.strip())):
            return path
    if command[1] == "which":
        raise BackendError(f"`{' '.join(command)}` does not name a program: install it again")
    return None


def _is_native(path: str) -> bool:
    return _head(path).startswith(b"\x7fELF")


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD)

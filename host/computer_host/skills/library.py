"""The workspace's folder of skills: what is in it now, and adding to it."""

import builtins
import contextlib
import html
import logging
import os
import secrets
from collections.abc import Awaitable, Callable, Mapping
from pathlib import PurePosixPath
from typing import Final

from .. import Stat, Workspace
from ..tools import Tools
from ..tools.write_lock import write_lock
from . import manifest
from .manifest import Skill
from .tools import skill_tools

log = logging.getLogger("computer_host.skills")

FOLDER: Final = "/workspace/.agents/skills"

_PREAMBLE = (
    "These skills hold instructions for particular tasks. When a task fits a skill's "
    "description, call activate_skill with its name before you start, and follow what it says."
)


class Skills:
    """Every call reads the folder again, so a skill that was just written is there at once."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._known: dict[str, tuple[Stat, Skill | str]] = {}

    async def list(self) -> builtins.list[Skill]:
        """The usable skills, by name. Each of the others is logged once, with the reason."""
        try:
            entries = await self._ws.fs.scandir(FOLDER)
        except (FileNotFoundError, NotADirectoryError):
            entries = []
        except OSError as error:  # A command may have made it a link that leads nowhere useful.
            log.warning("cannot read the skills: %s", error)
            entries = []
        known = {}
        for entry in entries:
            if entry.kind != "file" and not entry.name.startswith("."):
                known[entry.name] = await self._load(entry)
        self._known = known
        return [skill for _, skill in known.values() if isinstance(skill, Skill)]

    async def faults(self) -> dict[str, str]:
        """Why each folder that `list` leaves out is not a usable skill, by the folder's name."""
        await self.list()
        return {name: why for name, (_, why) in self._known.items() if isinstance(why, str)}

    async def prompt(self) -> str:
        """Names and descriptions, for the system prompt of each turn. Empty if there are none."""
        rows = [
            f"<skill><name>{_escaped(skill.name)}</name>"
            f"<description>{_escaped(skill.description)}</description></skill>"
            for skill in await self.list()
        ]
        if not rows:
            return ""
        return "\n".join([_PREAMBLE, "<available_skills>", *rows, "</available_skills>"])

    def tools(self) -> Tools:
        """`activate_skill` and `read_skill_resource`."""
        return skill_tools(self._ws, self.list)

    async def add(
        self,
        name: str,
        *,
        description: str,
        instructions: str,
        resources: Mapping[str, str | bytes] | None = None,
        starter: bool = False,
    ) -> bool:
        """Write a skill, in place of any of that name. `resources` maps paths to contents.

        A `starter` is written only the first time that the workspace is offered it, so edits to
        it, and its deletion, last. Returns whether the skill was written.
        """
        files = {"SKILL.md": manifest.render(name, description, instructions)}
        for path, content in (resources or {}).items():
            parts = PurePosixPath(path).parts
            if not parts or parts[0].startswith("/") or ".." in parts or parts == ("SKILL.md",):
                raise ValueError(f"{path!r} is not a path for a resource, such as scripts/run.sh")
            files[path] = content.encode() if isinstance(content, str) else content

        async def write(folder: str) -> None:
            for path, data in files.items():
                mode = 0o755 if data.startswith(b"#!") else None
                await self._ws.fs.write_bytes(f"{folder}/{path}", data, mode)

        return await self._install(name, write, starter)

    async def add_folder(self, local: str | os.PathLike[str], *, starter: bool = False) -> bool:
        """Copy a skill's folder from the host, as `add` would write it."""
        name = os.path.basename(os.path.abspath(local))

        async def write(folder: str) -> None:
            await self._ws.fs.upload(os.path.realpath(local), folder)

        return await self._install(name, write, starter)

    async def delete(self, name: str) -> None:
        await self._ws.fs.remove(_folder_of(name), recursive=True)

    async def _install(
        self, name: str, write: Callable[[str], Awaitable[None]], starter: bool
    ) -> bool:
        fs, folder = self._ws.fs, _folder_of(name)
        offered = self._ws.records("starter skills")
        if starter and await offered.get(name):
            return False
        # It is written under another name and then renamed, so nobody reads half a skill.
        draft = f"{FOLDER}/.draft-{secrets.token_hex(6)}"
        try:
            await fs.mkdir(FOLDER, parents=True, exist_ok=True)
            await write(draft)
            try:
                await self._read(await self._manifest(draft), folder)
            except ValueError as error:
                raise ValueError(f"cannot add the skill {name!r}: {error}") from None
            async with write_lock(self._ws):
                wanted = not starter or not (await offered.get(name) or await fs.exists(folder))
                if wanted:
                    await fs.remove(folder, recursive=True, missing_ok=True)
                    await fs.rename(draft, folder)
                if starter:
                    await offered.update({name: b"offered"})
            return wanted
        finally:
            with contextlib.suppress(OSError):
                await fs.remove(draft, recursive=True)

    async def _load(self, entry: Stat) -> tuple[Stat, Skill | str]:
        """A skill or why there is none, with a stat to tell whether a problem is already logged."""
        folder = f"{FOLDER}/{entry.name}"
        earlier = self._known.get(entry.name)
        stamp = entry
        try:
            stamp = await self._manifest(folder)
            skill = await self._read(stamp, folder)
        except (OSError, ValueError) as error:
            if earlier != (stamp, str(error)):
                log.warning("skipped the skill in %s: %s", folder, error)
            return stamp, str(error)
        problem = manifest.deviation(skill.name, skill.description)
        if problem and earlier != (stamp, skill):
            log.warning("the skill in %s breaks the specification: %s", folder, problem)
        return stamp, skill

    async def _manifest(self, folder: str) -> Stat:
        for name in ("SKILL.md", "skill.md"):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return await self._ws.fs.stat(f"{folder}/{name}")
        raise ValueError("it has no SKILL.md")

    async def _read(self, file: Stat, folder: str) -> Skill:
        data = await self._ws.fs.read_bytes(file.path, length=manifest.MAX_SIZE + 1)
        return manifest.parse(data, folder)


def _folder_of(name: str) -> str:
    if not name or "/" in name or name.startswith("."):
        raise ValueError(f"{name!r} is not the name of a skill")
    return f"{FOLDER}/{name}"


def _escaped(text: str) -> str:
    line = " ".join(text.split())[: manifest.MAX_DESCRIPTION]
    return html.escape(line.encode(errors="replace").decode(), quote=False)

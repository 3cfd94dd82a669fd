"""An agent's own files, which lie in the user's state folder and so outside all history.

    agents/WORKSPACE/NAME/shared            its login and settings, for every branch
    agents/WORKSPACE/NAME/branches/BRANCH   its home: conversations, and links to shared files

Commands can write to those two folders. So here we touch only the names that are directly in
them, and follow no link.
"""

import contextlib
import glob
import hashlib
import json
import os
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._common import trust
from .description import Agent

_LARGEST_LOGIN = 16 << 20


class State(NamedTuple):
    shared: str
    home: str

    @classmethod
    def of(cls, agent: Agent, path: str, workspace_id: str, branch_id: str) -> "State":
        """Creates no folder but the workspace's."""
        own = f"{_workspace_folder(path, workspace_id)}/{agent.name}"
        return cls(f"{own}/shared", f"{own}/branches/{short_hash(branch_id)}")

    def has_login(self, agent: Agent) -> bool:
        for name, sign in agent.logins.items():
            try:
                if sign in _read(f"{self.shared}/{name}"):
                    return True
            except PermissionError:  # A system's user has it just now.
                return True
            except OSError:
                continue
        return False

    def furnish(self, agent: Agent, files: Mapping[str, str], seeds: Mapping[str, str]) -> None:
        os.makedirs(self.shared, 0o700, exist_ok=True)
        was_used = os.path.isdir(self.home)
        os.makedirs(self.home, 0o700, exist_ok=True)
        # A system's user may have the folders, and then they are furnished already.
        with contextlib.suppress(PermissionError):
            self.mend_links(agent, was_linked=was_used)
            for name, text in seeds.items():
                with contextlib.suppress(FileExistsError), open(f"{self.shared}/{name}", "x") as it:
                    it.write(text)
            for name, text in files.items():
                with open(draft := f"{self.home}/.{secrets.token_hex(8)}", "x") as file:
                    file.write(text)
                os.replace(draft, f"{self.home}/{name}")

    def mend_links(self, agent: Agent, was_linked: bool = True) -> None:
        """An agent may put a file in a link's place, or remove the link to log out."""
        for name in agent.linked:
            link, shared = f"{self.home}/{name}", f"{self.shared}/{name}"
            if os.path.islink(link):
                continue
            if os.path.lexists(link):
                os.replace(link, shared)
            elif was_linked and name in agent.logins:
                Path(shared).unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                os.symlink(f"{agent.place}/shared/{name}", link)


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _workspace_folder(path: str, workspace_id: str) -> str:
    """Any copy of a file has its id. So as with trust, it must also have its path or its inode."""
    os.makedirs(trust.state_folder(), 0o700, exist_ok=True)
    os.makedirs(agents := f"{trust.state_folder()}/agents", 0o700, exist_ok=True)
    start, places = f"{agents}/{short_hash(workspace_id)}", trust.places(path)
    folder = f"{start}-{short_hash(repr(places))}"
    for record in sorted(glob.glob(f"{glob.escape(start)}-*/places")):
        with contextlib.suppress(OSError, ValueError):
            if any(each in places for each in json.loads(Path(record).read_text())):
                folder = os.path.dirname(record)
    os.makedirs(folder, exist_ok=True)
    Path(draft := f"{folder}/.{secrets.token_hex(8)}").write_text(json.dumps(places))
    os.replace(draft, f"{folder}/places")
    return folder


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return file.read(_LARGEST_LOGIN) if is_regular else b""

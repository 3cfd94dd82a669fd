"""Where the tree's fixed directories are, and how a path in it is shown to people.

Inside the host, a path is bytes from the root with a slash before each name, so `/` is empty.
"""

import os
from typing import Final

ROOT_PATH: Final = "/workspace"
WORKSPACE_DIR: Final = ROOT_PATH.encode()
HOME_DIR: Final = b"/home/agent"
LENT: Final = "/.computerd-agents"  # Where a sandbox is shown the files of agents that it runs.
SYSTEM_FOLDER: Final = b".computerd"  # In the root, if there is a system. It describes that.


def is_within(path: bytes, top: bytes) -> bool:
    return path == top or path.startswith(top + b"/")


def spelled(path: bytes) -> str:
    """The home is `~`, since a sandbox may have it at any path."""
    if is_within(path, HOME_DIR):
        path = b"~" + path.removeprefix(HOME_DIR)
    return os.fsdecode(path or b"/")


def expanded(path: str | bytes) -> bytes:
    """The opposite of `spelled`."""
    path = os.fsencode(path)
    return HOME_DIR + path[1:] if is_within(path, b"~") else path

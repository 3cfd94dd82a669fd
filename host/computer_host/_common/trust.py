"""Tells what this user saved in a workspace file from what came with the file.

A workspace file can come from a stranger. Whatever in it reaches the host, such as an allowed
network or a remembered folder, is therefore signed with a key that never leaves the user's own
state folder.
"""

import contextlib
import hmac
import os
import tempfile
from pathlib import Path


def state_folder() -> Path:
    """Where this user's own data lies, outside any workspace. It may not exist yet."""
    named = os.environ.get("XDG_STATE_HOME", "")
    return (Path(named) if os.path.isabs(named) else Path.home() / ".local/state") / "computerd"


def sign(data: bytes) -> bytes:
    """Creates the user's key if there is none."""
    key = state_folder() / "key"
    if not key.exists():
        key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=key.parent) as draft:
            draft.write(os.urandom(32))
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):  # Another process came first.
                os.link(draft.name, key)
    return hmac.digest(key.read_bytes(), data, "sha256")


def is_signed(data: bytes, signature: bytes) -> bool:
    return (state_folder() / "key").exists() and hmac.compare_digest(sign(data), signature)

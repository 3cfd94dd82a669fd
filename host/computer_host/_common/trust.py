"""Tells what this user saved in a workspace file from what came with the file.

A workspace file can come from a stranger. Whatever in it reaches the host, such as an allowed
network or a remembered folder, is therefore signed with a key that never leaves the user's own
state folder.
"""

import contextlib
import hmac
import os


def state_folder() -> str:
    """Where this user's own data lies, outside any workspace. It may not exist yet."""
    named = os.environ.get("XDG_STATE_HOME", "")
    return f"{named if os.path.isabs(named) else os.path.expanduser('~/.local/state')}/computerd"


def sign(data: bytes) -> bytes:
    """Creates the user's key if there is none."""
    if not os.path.exists(_key_path()):
        _create_key()
    with open(_key_path(), "rb") as key:
        return hmac.digest(key.read(), data, "sha256")


def is_signed(data: bytes, signature: bytes) -> bool:
    return os.path.exists(_key_path()) and hmac.compare_digest(sign(data), signature)


def places(path: str) -> list[str | int]:
    """What to sign along with data in this file, as anyone who has had a copy has the signature.

    Those are its path, which a restored backup keeps, and its inode, which a move keeps.
    """
    try:
        return [path, os.stat(path).st_ino]
    except OSError:
        return [path]


def _key_path() -> str:
    return f"{state_folder()}/key"


def _create_key() -> None:
    import tempfile

    os.makedirs(state_folder(), mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=state_folder()) as draft:
        draft.write(os.urandom(32))
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # Another process came first.
            os.link(draft.name, _key_path())

import os
from typing import Final

# Where commands see the tree, and so how the host spells every path in it.
ROOT_PATH: Final = "/workspace"


class HomePath(str):
    """A path such as `~/.npmrc` in the kept home. As a plain string it would be in the tree."""


def spelled(path: bytes) -> str:
    """Spell a conflict's or a skipped path. One that starts with a slash is in the home."""
    text = os.fsdecode(path)
    return HomePath(f"~{text}") if text.startswith("/") else f"{ROOT_PATH}/{text}"

from typing import Final

# Where commands see the tree, and so how the host spells every path in it.
ROOT_PATH: Final = "/workspace"

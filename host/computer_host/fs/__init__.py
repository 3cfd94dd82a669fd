"""The host's view of the tree: `ws.fs`."""

from .._files.grep import Match
from .._files.stat import Stat
from .._pull.results import Pull, PullConflict
from .._transfer.common import Progress, Transfer
from .filesystem import FileSystem
from .view import FileView
from .watch import FellBehindError, Watch, WatchedChange

__all__ = [
    "FellBehindError",
    "FileSystem",
    "FileView",
    "Match",
    "Progress",
    "Pull",
    "PullConflict",
    "Stat",
    "Transfer",
    "Watch",
    "WatchedChange",
]

"""The host's view of the tree: `ws.fs`."""

from typing import TYPE_CHECKING

from .._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from .._files.grep import Match
    from .._files.stat import Stat
    from .._pull.results import Pull, PullConflict, PulledCommit
    from .._transfer.common import Progress, Transfer
    from .filesystem import FileSystem
    from .view import FileView
    from .watch import FellBehindError, Watch, WatchedChange
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "FellBehindError": ".watch",
            "FileSystem": ".filesystem",
            "FileView": ".view",
            "Match": ".._files.grep",
            "Progress": ".._transfer.common",
            "Pull": ".._pull.results",
            "PullConflict": ".._pull.results",
            "PulledCommit": ".._pull.results",
            "Stat": ".._files.stat",
            "Transfer": ".._transfer.common",
            "Watch": ".watch",
            "WatchedChange": ".watch",
        },
    )

__all__ = [
    "FellBehindError",
    "FileSystem",
    "FileView",
    "Match",
    "Progress",
    "Pull",
    "PullConflict",
    "PulledCommit",
    "Stat",
    "Transfer",
    "Watch",
    "WatchedChange",
]

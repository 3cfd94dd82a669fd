"""The host's view of the tree: `ws.fs`."""

from typing import TYPE_CHECKING

from .._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from .._files.grep import Match as Match
    from .._files.stat import Stat as Stat
    from .._pull.results import Pull as Pull
    from .._pull.results import PullConflict as PullConflict
    from .._pull.results import PulledCommit as PulledCommit
    from .._transfer.common import Progress as Progress
    from .._transfer.common import Transfer as Transfer
    from .filesystem import FileSystem as FileSystem
    from .view import FileView as FileView
    from .watch import FellBehindError as FellBehindError
    from .watch import Watch as Watch
    from .watch import WatchedChange as WatchedChange
else:
    __getattr__, __dir__, __all__ = _lazy_exports(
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

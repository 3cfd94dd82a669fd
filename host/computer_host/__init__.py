"""A computer for AI agents: one workspace, shared by host code and sandboxed commands."""

from typing import TYPE_CHECKING

from ._common import supported as _supported  # noqa: F401  It must come first.
from ._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from ._common.errors import BackendError, ComputerError, StoreError, SyncError
    from ._common.results import Conflict, ExecResult, NetworkRequest, Output, Skipped
    from ._exec.process import Process
    from ._files.stat import Stat
    from ._history.guard import ForceNeededError
    from ._history.merge import Merge
    from ._history.undo import Undo
    from ._store.branches import Branch
    from ._store.collector import Collected
    from ._store.diff import Change
    from ._store.revisions import RevisionError, Snapshot
    from ._store.steps import Step
    from ._system.description import System, SystemImageError
    from ._system.results import Installed, SystemProgress
    from ._workspace import Workspace
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "BackendError": "._common.errors",
            "Branch": "._store.branches",
            "Change": "._store.diff",
            "Collected": "._store.collector",
            "ComputerError": "._common.errors",
            "Conflict": "._common.results",
            "ExecResult": "._common.results",
            "ForceNeededError": "._history.guard",
            "Installed": "._system.results",
            "Merge": "._history.merge",
            "NetworkRequest": "._common.results",
            "Output": "._common.results",
            "Process": "._exec.process",
            "RevisionError": "._store.revisions",
            "Skipped": "._common.results",
            "Snapshot": "._store.revisions",
            "Stat": "._files.stat",
            "Step": "._store.steps",
            "StoreError": "._common.errors",
            "SyncError": "._common.errors",
            "System": "._system.description",
            "SystemImageError": "._system.description",
            "SystemProgress": "._system.results",
            "Undo": "._history.undo",
            "Workspace": "._workspace",
            "backends": ".backends",
            "fs": ".fs",
        },
    )

__all__ = [
    "BackendError",
    "Branch",
    "Change",
    "Collected",
    "ComputerError",
    "Conflict",
    "ExecResult",
    "ForceNeededError",
    "Installed",
    "Merge",
    "NetworkRequest",
    "Output",
    "Process",
    "RevisionError",
    "Skipped",
    "Snapshot",
    "Stat",
    "Step",
    "StoreError",
    "SyncError",
    "System",
    "SystemImageError",
    "SystemProgress",
    "Undo",
    "Workspace",
]

"""A computer for AI agents: one workspace, shared by host code and sandboxed commands."""

from typing import TYPE_CHECKING

from ._common import supported as _supported  # noqa: F401  It must come first.
from ._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from ._common.errors import BackendError as BackendError
    from ._common.errors import ComputerError as ComputerError
    from ._common.errors import StoreError as StoreError
    from ._common.errors import SyncError as SyncError
    from ._common.results import Conflict as Conflict
    from ._common.results import ExecResult as ExecResult
    from ._common.results import NetworkRequest as NetworkRequest
    from ._common.results import Output as Output
    from ._common.results import Skipped as Skipped
    from ._exec.process import Process as Process
    from ._files.stat import Stat as Stat
    from ._history.guard import ForceNeededError as ForceNeededError
    from ._history.merge import Merge as Merge
    from ._history.system_changes import SystemChanges as SystemChanges
    from ._history.undo import Undo as Undo
    from ._store.branches import Branch as Branch
    from ._store.collector import Collected as Collected
    from ._store.diff import Change as Change
    from ._store.revisions import RevisionError as RevisionError
    from ._store.revisions import Snapshot as Snapshot
    from ._store.steps import Step as Step
    from ._system.description import System as System
    from ._system.description import SystemImageError as SystemImageError
    from ._system.results import Installed as Installed
    from ._system.results import SystemProgress as SystemProgress
    from ._workspace import Workspace as Workspace
else:
    __getattr__, __dir__, __all__ = _lazy_exports(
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
            "SystemChanges": "._history.system_changes",
            "SystemImageError": "._system.description",
            "SystemProgress": "._system.results",
            "Undo": "._history.undo",
            "Workspace": "._workspace",
            "backends": ".backends",
            "fs": ".fs",
        },
    )

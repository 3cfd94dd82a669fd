"""A computer for AI agents: one workspace, shared by host code and sandboxed commands."""

from ._common import supported as _supported  # noqa: F401  It must come first.
from ._common.errors import BackendError, ComputerError, StoreError, SyncError
from ._common.results import Conflict, ExecResult, NetworkRequest, Output, Skipped
from ._exec.process import Process
from ._files.stat import Stat
from ._history.merge import Merge
from ._history.undo import Undo
from ._store.branches import Branch
from ._store.collector import Collected
from ._store.diff import Change
from ._store.revisions import RevisionError, Snapshot
from ._store.steps import Step
from ._workspace import Workspace

__all__ = [
    "BackendError",
    "Branch",
    "Change",
    "Collected",
    "ComputerError",
    "Conflict",
    "ExecResult",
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
    "Undo",
    "Workspace",
]

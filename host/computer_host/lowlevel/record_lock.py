"""A lock between processes, in `ws.records`, that expires if its holder dies."""

from .._store.record_lock import LockLost, RecordLock

__all__ = ["LockLost", "RecordLock"]

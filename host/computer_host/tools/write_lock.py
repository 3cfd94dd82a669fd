"""Lets one tool call at a time change a workspace's files, so that no edit undoes another."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from .. import Workspace
from ..lowlevel.record_lock import RecordLock

_LEASE_LIFETIME = 30.0

# Calls on one Workspace queue here, in order, and so need not poll the record lock. An entry lives
# only while it is held or awaited, so it never outlasts its event loop.
_queues: WeakValueDictionary[Workspace, asyncio.Lock] = WeakValueDictionary()


@contextlib.asynccontextmanager
async def write_lock(ws: Workspace) -> AsyncIterator[None]:
    between_processes = RecordLock(ws.records("tools"), "", _LEASE_LIFETIME)
    async with _queues.setdefault(ws, asyncio.Lock()), between_processes.held():
        yield

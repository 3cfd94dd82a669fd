"""Lets one tool call at a time change a workspace's files, so that no edit undoes another.

Calls on one Workspace queue on a lock. Other processes, and other Workspace objects on the same
file, are kept out by a record that lapses if its holder dies.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from .. import Workspace

_LAPSE = 30.0
_POLL = 0.01
_KEY = "turn"

# A lock lives only while it is held or awaited, so it never outlasts its event loop.
_locks: WeakValueDictionary[Workspace, asyncio.Lock] = WeakValueDictionary()


@contextlib.asynccontextmanager
async def turn(ws: Workspace) -> AsyncIterator[None]:
    records = ws.records("tools")
    lock = _locks.setdefault(ws, asyncio.Lock())
    async with lock:
        mine = b""
        try:
            while True:
                holder = await records.get(_KEY)
                if holder is None or abs(time.time() - float(holder.split()[0])) > _LAPSE:
                    mine = f"{time.time()} {secrets.token_hex(8)}".encode()
                    if await records.update({_KEY: mine}, expect={_KEY: holder}):
                        break
                await asyncio.sleep(_POLL)
            yield
        finally:
            await asyncio.shield(records.update({_KEY: None}, expect={_KEY: mine}))

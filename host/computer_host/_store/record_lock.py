"""A lock between processes, kept in two of a workspace's records.

    PREFIXowner   a random token of the holder's
    PREFIXlease   when the lock expires, and what it is held for

The holder keeps renewing its lease, so the lock frees itself soon after the holder dies. A holder
that only stalled may wake to find the lock taken. `update` then refuses its writes.
"""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping

from .._common.errors import ComputerError, StoreError
from .records import Records

_RETRY_EVERY = 0.02


class LockLost(ComputerError):
    """The lease expired, and someone else has taken the lock since."""


class RecordLock:
    """One object serves one task at a time. `lifetime` is a lease's, in seconds."""

    def __init__(self, records: Records, prefix: str, lifetime: float) -> None:
        self._records = records
        self._owner, self._lease = prefix + "owner", prefix + "lease"
        self._lifetime = lifetime
        self._token: bytes | None = None

    @contextlib.asynccontextmanager
    async def held(self, purpose: str = "") -> AsyncIterator[str | None]:
        """Wait for the lock. Gives the purpose of the last holder, if it died holding it."""
        token = self._token = secrets.token_bytes(8)
        renewing = None
        try:
            abandoned = await self._acquire(purpose)
            renewing = asyncio.create_task(self._renew(purpose))
            yield abandoned
        finally:
            if renewing:
                renewing.cancel()
            if self._token:
                freed = {self._owner: None, self._lease: None}
                with contextlib.suppress(StoreError):  # The lease will expire instead.
                    await asyncio.shield(self._records.update(freed, expect={self._owner: token}))

    async def update(self, changes: Mapping[str, bytes | None], *, release: bool = False) -> None:
        """Change records if the lock is still ours, and `release` it in the same transaction."""
        if release:
            changes = {**changes, self._owner: None, self._lease: None}
        token = self._token
        if not token or not await self._records.update(changes, expect={self._owner: token}):
            raise LockLost("another process took the lock over while this one was stalled")
        if release:
            self._token = None

    async def _acquire(self, purpose: str) -> str | None:
        while True:
            found = await self._records.get(self._lease)
            lease = json.loads(found) if found else None
            # If the clock was set back, a dead holder's lease ends too far ahead to be real.
            if not lease or not 0 < lease["until"] - time.time() <= 2 * self._lifetime:
                mine = {self._owner: self._token, self._lease: self._new_lease(purpose)}
                if await self._records.update(mine, expect={self._lease: found}):
                    return lease["purpose"] if lease else None
            await asyncio.sleep(_RETRY_EVERY)

    async def _renew(self, purpose: str) -> None:
        with contextlib.suppress(LockLost, StoreError):  # The holder's next write reports it.
            while self._token:
                await asyncio.sleep(self._lifetime / 4)
                await self.update({self._lease: self._new_lease(purpose)})

    def _new_lease(self, purpose: str) -> bytes:
        return json.dumps({"until": time.time() + self._lifetime, "purpose": purpose}).encode()

"""A session in the workspace file.

    owner, lease the session's RecordLock, which guards every change
    head         what the other records add up to
    heap/N       a whole heap, for the engine that `head` names, and then each run's changes to it
    entry/N      the journal: all that each successful run took from outside

The heap makes a restart quick and exact. The journal rebuilds it for another engine. A run
changes both in one transaction.
"""

import asyncio
import json
import secrets
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from urllib.parse import quote

import zstandard

from .. import StoreError, Workspace
from ..lowlevel.record_lock import RecordLock

_SPACE = "repl"
_FORMAT = 1
_LEASE_LIFETIME = 4.0


@dataclass(frozen=True)
class SessionHead:
    """`token` is new for each state, and `skipped` lists entries that could not be replayed.

    `size` is the heap's, and `changed` is how many bytes of it the deltas after the first span.
    """

    token: str = ""
    engine: str = ""
    size: int = 0
    deltas: int = 0
    changed: int = 0
    grants: str = ""
    entries: int = 0
    cells: int = 0
    skipped: list[int] = field(default_factory=list)
    format: int = _FORMAT


class Storage:
    """Use it only while `lock` is held."""

    def __init__(self, ws: Workspace, name: str) -> None:
        self._records = ws.records(_SPACE)
        self._name = name
        self._prefix = f"{quote(name, safe='', errors='surrogatepass')}/"
        self.lock = RecordLock(self._records, self._prefix, _LEASE_LIFETIME)

    async def head(self) -> SessionHead:
        stored = await self._records.get(self._prefix + "head")
        fields = json.loads(stored) if stored else {}
        if fields.get("format", _FORMAT) != _FORMAT:
            raise StoreError(f"the session {self._name!r} needs a newer computerd: upgrade it")
        return SessionHead(**fields)

    async def deltas(self) -> list[bytes]:
        return [delta for _, delta in await self._records.items(self._prefix + "heap/")]

    async def entry(self, number: int) -> Any:
        stored = await self._records.get(self._key("entry", number))
        if stored is None:
            raise StoreError(f"the session {self._name!r} has lost entry {number} of its journal")
        return await asyncio.to_thread(lambda: json.loads(zstandard.decompress(stored)))

    async def commit(
        self, head: SessionHead, delta: bytes, entry: Any, *, whole: bool, release: bool
    ) -> SessionHead:
        """Add a delta of the heap, which replaces the others if it is `whole`, and any entry.

        With `release`, the lock is released in the same transaction.
        """
        earlier = range(head.deltas) if whole else range(0)
        changes: dict[str, bytes | None] = {self._key("heap", number): None for number in earlier}
        head = replace(head, token=secrets.token_hex(8), deltas=1 if whole else head.deltas + 1)
        changes[self._key("heap", head.deltas - 1)] = delta
        if entry is not None:
            head = replace(head, entries=head.entries + 1)
            changes[self._key("entry", head.entries)] = await asyncio.to_thread(
                lambda: zstandard.compress(json.dumps(entry).encode())
            )
        changes[self._prefix + "head"] = json.dumps(asdict(head)).encode()
        await self.lock.update(changes, release=release)
        return head

    async def erase(self) -> None:
        stored = await self._records.items(self._prefix)
        await self.lock.update({key: None for key, _ in stored}, release=True)

    def _key(self, kind: str, number: int) -> str:
        return f"{self._prefix}{kind}/{number:010}"

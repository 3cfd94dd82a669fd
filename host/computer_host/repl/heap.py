"""Keeps an engine's heap in step with the stored session."""

import json
from dataclasses import replace
from typing import Any

from ..lowlevel.javascript import Engine, Run
from .storage import SessionHead, Storage

# A replay may meet a slower engine or a busier host than the first run did.
_REPLAY_SLACK = 4
_LEAST_REPLAY_TIME = 30.0
_COMPACT_AT = 2  # Deltas are replaced by one image when they add up to this many heaps.
_SMALL_HEAP = 1 << 20


class Heap:
    """Use it only while the storage is locked."""

    def __init__(self, storage: Storage, memory: int) -> None:
        self.head = SessionHead()
        self._storage = storage
        self._memory = memory
        self._engine: Engine | None = None
        self._token: str | None = None  # Of the state that the engine holds.

    async def current(self, notes: list[str]) -> Engine:
        """An engine that holds the session as it is stored."""
        if self._engine is None or not self._engine.alive:
            await self.close()
            self._engine = await Engine.start()
        engine, head = self._engine, await self._storage.head()
        if head.token != self._token:
            if head.engine == engine.build:
                await engine.load(self._memory, await self._storage.deltas())
            else:
                head = await self._rebuild(engine, head, notes)
        self.head, self._token = head, head.token
        return engine

    async def keep(self, run: Run, timeout: float, *, release: bool, **changes: Any) -> None:
        """Store a run that succeeded. `changes` are to the head."""
        entry = {"steps": run.steps, "calls": run.calls, "timeout": timeout}
        head = replace(self.head, **changes)
        # A restart applies every delta, so their total is bounded.
        whole = head.changed > _COMPACT_AT * max(head.size, _SMALL_HEAP)
        self._token = None
        self.head = await self._store(head, entry, whole=whole, release=release)
        self._token = self.head.token

    async def close(self) -> None:
        engine, self._engine, self._token = self._engine, None, None
        if engine:
            await engine.close()

    async def _rebuild(self, engine: Engine, head: SessionHead, notes: list[str]) -> SessionHead:
        """Replay the journal, which for a new session is empty, and store the heap it gives."""
        await engine.reset(max(self._memory, head.size + head.size // 2))
        skipped, lost = list(head.skipped), []
        for number in range(1, head.entries + 1):
            if number in skipped:
                continue
            entry = await self._storage.entry(number)
            timeout = max(_LEAST_REPLAY_TIME, _REPLAY_SLACK * entry["timeout"])
            run = await engine.replay(entry["steps"], timeout)
            if run.end is not None and "error" not in run.end and run.calls == entry["calls"]:
                await engine.save(whole=False)
            else:
                await engine.undo()
                skipped.append(number)
                lost.append(summary(json.loads(entry["steps"][0][0]).get("code", "(grants)")))
        if lost:
            notes.append(
                "The JavaScript engine has changed, and some earlier cells no longer run as they "
                f"did. What they defined is gone, and their calls were not made again: {lost}"
            )
        head = replace(head, engine=engine.build, skipped=skipped)
        head = await self._store(head, None, whole=True, release=False)
        # The replay had more memory than the session may use. Loading puts the limit back.
        await engine.load(self._memory, await self._storage.deltas())
        return head

    async def _store(
        self, head: SessionHead, entry: Any, *, whole: bool, release: bool
    ) -> SessionHead:
        assert self._engine
        saved, delta = await self._engine.save(whole=whole)
        changed = 0 if whole else head.changed + saved["changed"]
        head = replace(head, size=saved["size"], changed=changed)
        return await self._storage.commit(head, delta, entry, whole=whole, release=release)


def summary(code: str) -> str:
    """Enough of a cell to know it by."""
    words = " ".join(code[:1000].split())
    return words if len(words) <= 80 else f"{words[:80]}…"

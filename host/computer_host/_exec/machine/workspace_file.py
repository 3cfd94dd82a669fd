"""The workspace file, as a keeper holds it: for long, and while users move or delete it."""

import contextlib
import os
from collections.abc import Callable

from computer_protocol.tree import Revision

from ..._common.errors import BackendError, StoreError
from ..._store.store import Quota, Store
from ..spec import Spec
from .rendezvous import Address


class WorkspaceFile:
    def __init__(self, address: Address, spec: Spec) -> None:
        quota = Quota.of(spec.max_bytes, spec.max_files)
        self.store = Store(address.path, quota, branch=address.branch)
        self._address = address
        self._status = os.stat(address.path)
        self._floors: list[Revision] = []

    async def open(self) -> None:
        await self.store.open()
        async with contextlib.AsyncExitStack() as on_error:
            on_error.push_async_callback(self.store.close)
            if self.store.workspace_id != self._address.workspace_id:
                raise StoreError(f"{self.store.path} was replaced by another workspace")
            if not (self._address.remote or self.store.claim_machine()):
                raise BackendError(
                    "this branch already has a machine, which this call cannot reach: it is "
                    "another user's, or its program has a /tmp of its own.\n"
                    "Fix: stop that machine, or work on a branch of your own (`computer branch`)"
                )
            on_error.pop_all()

    def is_in_place(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(self._status, os.stat(self.store.path))
        return False

    async def follow_move(self, hand_over: Callable[[Store], None]) -> None:
        """A project's folder may be moved while its commands run, with the workspace file in it."""
        if self.is_in_place() or not (path := self.store.database.moved_whole()):
            return
        old, new = self.store, Store(path, self.store.quota, branch=self._address.branch)
        await new.open()
        self.store, new.listeners = new, old.listeners
        hand_over(new)
        await old.close()  # That ends the daemon's link, and the next is to the new store.
        if not self._address.remote:
            new.claim_machine()

    async def record_floors(self) -> None:
        """Other processes collect history, and know only the floors that are in the file."""
        if (floors := [each.floor for each in self.store.leases.values()]) != self._floors:
            with contextlib.suppress(StoreError):
                await self.store.renew_leases()
                self._floors = floors

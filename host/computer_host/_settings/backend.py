"""The backend of a workspace that was given none: whatever the saved settings describe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from .._common.errors import ComputerError
from .._common.tasks import running
from .._exec.backend import Backend, Runner
from .._exec.machine import messages as k
from .._exec.machine.guest import GuestRunner, Terms
from .._exec.machine.rendezvous import Address
from .._exec.spec import LIGHT, Spec
from .._store import settings
from .._store.store import Quota, Store
from ..backends._from_spec import light_backend
from ..fs.filesystem import FileSystem
from .saved import Saved
from .terms import Call

_REFRESH_EVERY = 1.0


class SavedBackend(Backend):
    """Unlike other backends, it belongs to one workspace, and its description changes."""

    has_machine = _is_shared = True

    def __init__(self, call: Call | None = None) -> None:
        super().__init__(id="sandbox", description="")
        self._call = call or Call()
        self._guest: GuestRunner | None = None
        self._offer(k.Offering.of(Spec("sandbox")))  # Until the file is open.

    def _for_branch(self) -> Backend:
        return SavedBackend(self._call)

    async def open_runner(self, store: Store, fs: FileSystem, may_join: bool) -> Runner:
        self._store, address = store, Address.of(store.path, store.branch, store.workspace_id)
        # Files work whatever the settings are. The first command says what is wrong with them.
        with contextlib.suppress(ComputerError, ValueError):
            spec = self._call.spec(await self._saved())
            light = light_backend(spec) if spec.kind in LIGHT else None
            self.id, self.has_machine = spec.kind, not light
            self._offer(k.Offering(light.description, True) if light else k.Offering.of(spec))
            if light:
                return await light.open_runner(store, fs, may_join)

        async def terms() -> Terms:
            return await self._call.terms(address, await self._saved())

        self._guest = GuestRunner(address, terms, store, self._call.on_beyond, self._offer)
        return self._guest

    async def _keep_description_true(self) -> None:
        """With no machine to say what it offers, describe the one that a command would start."""
        while guest := self._guest:
            await asyncio.sleep(_REFRESH_EVERY)
            with contextlib.suppress(ComputerError, ValueError):
                if not guest.is_joined:
                    spec = self._call.spec(await self._saved())
                    if spec.kind not in LIGHT:
                        self._offer(k.Offering.of(spec))

    def _offer(self, offering: k.Offering) -> None:
        self.description, self.is_offline = offering.description, offering.is_offline
        self.ephemeral, self._bind_targets = offering.ephemeral, offering.bind_targets

    async def _saved(self) -> Saved:
        return Saved.decode(self._store.path, await self._store.read(settings.read))


@contextlib.asynccontextmanager
async def attending(backends: Sequence[Backend]) -> AsyncIterator[None]:
    """For a server: be a caller from now, before any command, and keep the description true."""
    backend = backends[0]
    assert isinstance(backend, SavedBackend)
    if backend._guest:
        await backend._guest.join()
    async with running(backend._keep_description_true()):
        yield


async def carry_trust(store: Store, fork: str) -> None:
    """What a user trusts in a file, they trust in a fork that they make of it."""
    saved = Saved.decode(store.path, await store.read(settings.read))
    if saved.grants() and saved.is_trusted:
        text = Saved(fork, saved.options).signed().encode()
        await (copy := Store(fork, Quota())).open()
        try:
            await copy.write(lambda db: settings.write(db, text, saved.options.quota))
        finally:
            await copy.close()

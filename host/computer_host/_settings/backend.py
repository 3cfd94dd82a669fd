"""The backend of a workspace that was given none: whatever the saved settings describe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from .._common.errors import ComputerError
from .._exec.backend import Backend, Runner
from .._exec.machine import messages as k
from .._exec.machine.guest import GuestRunner, Terms
from .._exec.machine.rendezvous import Address
from .._store import settings
from .._store.store import Quota, Store
from ..backends._from_spec import create_backend
from ..fs.filesystem import FileSystem
from .options import LIGHT, Options
from .saved import Saved
from .terms import Call

_REFRESH_EVERY = 1.0


class SavedBackend(Backend):
    """Unlike other backends, it belongs to one workspace, and its description changes."""

    _is_shared = True

    def __init__(self, call: Call | None = None) -> None:
        super().__init__(id="sandbox", description="")
        self._call = call or Call()
        self._guest: GuestRunner | None = None
        self._become(Options())

    def _for_branch(self) -> Backend:
        return SavedBackend(self._call)

    async def _prepare(self, store: Store) -> None:
        self._store = store
        # Files work whatever the settings are. The first command says what is wrong with them.
        with contextlib.suppress(ComputerError, ValueError):
            self.adopt(await self._saved())

    def _create_guest(self, store: Store, fs: FileSystem) -> Runner:
        address = Address.of(store.path, store.branch, store.workspace_id)

        async def terms() -> Terms:
            return await self._call.terms(address, await self._saved())

        if not self.has_machine:
            return self._described.create_runner(store, fs)
        self._guest = GuestRunner(address, terms, store, self._call.on_beyond, self._offer)
        return self._guest

    create_runner = _create_guest

    def adopt(self, saved: Saved) -> None:
        """Raises if these settings, with the call's options over them, cannot be used."""
        self._become(saved.under(self._call.options))

    async def _refresh(self) -> None:
        """With no machine to say what it offers, describe the one that a command would start."""
        if self._guest and not self._guest.is_joined:
            with contextlib.suppress(ComputerError, ValueError):
                options = (await self._saved()).under(self._call.options)
                if options.kind not in LIGHT:
                    described = create_backend(options.spec())
                    self._offer(k.Offering(described.description, described.is_offline))

    def _become(self, options: Options) -> None:
        spec = options.spec()
        described = create_backend(replace(spec, variables=spec.variables | self._call.env))
        self._described, self.id, self.has_machine = described, described.id, described.has_machine
        self._is_shared = described.has_machine
        self._offer(k.Offering(described.description, described.is_offline))

    def _offer(self, offering: k.Offering) -> None:
        self.description, self.is_offline = offering.description, offering.is_offline

    async def _saved(self) -> Saved:
        return Saved.decode(self._store.path, await self._store.read(settings.read))


@contextlib.asynccontextmanager
async def attending(backends: Sequence[Backend]) -> AsyncIterator[None]:
    """For a server: be a caller from now, before any command, and keep the description true."""
    backend = backends[0]
    assert isinstance(backend, SavedBackend)

    async def keep_true() -> None:
        while True:
            await asyncio.sleep(_REFRESH_EVERY)
            await backend._refresh()

    if backend._guest:
        await backend._guest.join()
    refreshing = asyncio.create_task(keep_true())
    try:
        yield
    finally:
        refreshing.cancel()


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

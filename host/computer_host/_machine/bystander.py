"""For a call that runs no command, such as `computer snapshot`: its syncs reach the machine."""

from collections.abc import Callable

from .._common.errors import BackendError, ComputerError
from .._common.results import Skipped
from .._exec.backend import Backend, Execution, Request, Runner
from .._exec.process import OutputLog
from .._store.store import Store
from ..fs.filesystem import FileSystem
from .guest import Guest, find_machine
from .rendezvous import Rendezvous


class Bystander(Backend):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(id="machine", description="")
        self._warn = warn

    def create_runner(self, store: Store, fs: FileSystem) -> Runner:
        return _Runner(store, self._warn)


class _Runner(Runner):
    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._warn = warn

    async def sync(self) -> tuple[Skipped, ...]:
        place = Rendezvous(self._store.path, self._store.workspace_id)
        try:
            machine = await find_machine(place)
            return await Guest(place, machine, dependant=False).sync() if machine else ()
        except ComputerError as error:  # `computer gc` must still work when the disk is full.
            self._warn(f"the machine's latest changes may be missing: {error}")
            return ()

    async def ready(self) -> None:
        raise BackendError("this call runs no commands")

    async def start(self, request: Request, output: OutputLog) -> Execution:
        raise BackendError("this call runs no commands")

    async def close(self) -> None:
        pass

"""What all backends that run computerd share: their variables, home and network."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec.structs import replace

from .._common.options import checked_env, typed
from .._exec.backend import Backend, Runner
from .._exec.daemon import Daemon, DaemonSettings, Site
from .._exec.spec import Spec

if TYPE_CHECKING:
    from .._store.store import Store
    from ..fs.filesystem import FileSystem

Mount: TypeAlias = Literal["auto", "fuse", "shim"]
Env: TypeAlias = Mapping[str, str] | None

NO_COMPUTERD = (
    "The image seems to have no computerd on its PATH: `computer image BASE` builds one that has"
)


def check_image(image: str) -> str:
    if not typed(image, "image", str, "a string")[:1].isalnum() or len(image.split()) != 1:
        raise ValueError(f"image must be a name such as 'computerd:latest', not {image!r}")
    return image


class DaemonBackend(Backend):
    """With its default id, it is the branch's one machine. With another, a machine of its own."""

    has_machine = True

    def __init__(
        self,
        id: str,
        description: str | None,
        usual: str,
        env: Env,
        spec: Spec,
        **settings: Any,
    ) -> None:
        self.keep_home = typed(spec.keep_home, "keep_home", bool, "True or False")
        if self.keep_home:
            usual += ". Its home directory is kept too"
        super().__init__(id=id, description=usual if description in (None, "") else description)
        self.env = checked_env(env)
        if shared := self.env.keys() & spec.access.secrets.keys():
            raise ValueError(f"{min(shared)} is both a secret and a variable that commands can see")
        spec = replace(spec, variables=self.env)
        self._settings = DaemonSettings(id, self._launch, spec, **settings)
        self._is_shared = id == spec.kind and not self._settings.outlives_host

    def create_runner(self, store: "Store", fs: "FileSystem") -> Runner:
        from .._exec.daemon_runner import DaemonRunner

        return DaemonRunner(self._settings, store)

    def _create_guest(self, store: "Store", fs: "FileSystem") -> Runner:
        from .._exec.machine.guest import GuestRunner, Terms, this_program
        from .._exec.machine.rendezvous import Address

        address = Address.of(store.path, store.branch, store.workspace_id)

        async def terms() -> Terms:
            spec = replace(self._settings.spec, variables={})
            return Terms(address, this_program(), spec, self.env)

        return GuestRunner(address, terms, store)

    @abstractmethod
    async def _launch(self, site: Site) -> Daemon:
        """Start a daemon for this workspace, or say how to reach one."""

"""What all backends that run computerd share: their variables, home and network."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._common.options import checked_env, typed
from .._exec.backend import Backend
from .._exec.daemon import Daemon, DaemonSettings
from .._exec.daemon_runner import DaemonRunner
from .._store.store import Store
from ..fs.filesystem import FileSystem
from .access import Access

if TYPE_CHECKING:
    pass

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
    has_machine = True

    def __init__(
        self,
        id: str,
        description: str | None,
        usual: str,
        env: Env,
        keep_home: bool,
        access: Access,
        **settings: Any,
    ) -> None:
        self.keep_home = typed(keep_home, "keep_home", bool, "True or False")
        usual += ". Its home directory is kept too" * keep_home
        super().__init__(id=id, description=usual if description in (None, "") else description)
        self.env = checked_env(env)
        if shared := self.env.keys() & access.env.keys():
            raise ValueError(f"{min(shared)} is both a secret and a variable that commands can see")
        self._settings = DaemonSettings(
            id,
            self._launch,
            self.env | access.env,
            access.create_proxy,
            keep_home=keep_home,
            **settings,
        )

    def create_runner(self, store: Store, fs: FileSystem) -> "DaemonRunner":
        return DaemonRunner(self._settings, store)

    @abstractmethod
    async def _launch(self, store: Store) -> Daemon:
        """Start a daemon for this workspace, or say how to reach one."""

"""What all backends that run computerd share: their common options, and their runners.

A backend turns its options into a `Spec`, and keeps none of them. A keeper is sent only that spec,
so `_launch` must find in it whatever it needs.
"""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from msgspec.structs import replace

from .._common.ephemeral import ephemeral_paths
from .._common.options import checked_env, one_of, typed
from .._exec.backend import Backend, Runner
from .._exec.daemon import Daemon, DaemonSettings, Site, Tuning
from .._exec.spec import Spec
from .._network.access import Access, Network, Secrets, uncontrolled_access

if TYPE_CHECKING:
    from .._store.store import Store
    from ..fs.filesystem import FileSystem

Mount: TypeAlias = Literal["auto", "fuse", "shim"]

NO_COMPUTERD = (
    "The image seems to have no computerd on its PATH: `computer image BASE` builds one that has"
)


class Shared(TypedDict, total=False):
    """The options of every backend that runs computerd.

    `network` is True for the machine's own, or a list of the hosts to allow. By default it is
    closed, where that is ours to do. What commands make at the `ephemeral` paths is never stored.
    """

    id: str
    network: Network
    secrets: Secrets
    private_networks: Sequence[str]
    keep_home: bool
    ephemeral: Sequence[str | os.PathLike[str]]
    env: Mapping[str, str] | None
    description: str | None


def check_image(image: str) -> str:
    if not typed(image, "image", str, "a string")[:1].isalnum() or len(image.split()) != 1:
        raise ValueError(f"image must be a name such as 'computerd:latest', not {image!r}")
    return image


class DaemonBackend(Backend):
    """With its default id, it is the branch's one machine. With another, a machine of its own."""

    has_machine = True
    _can_close_network = True

    def __init__(self, own: Spec, shared: Shared, tuning: Tuning | None = None) -> None:
        """`own` holds the options that are not shared."""
        if unknown := shared.keys() - Shared.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}")
        parse = Access.parse if self._can_close_network else uncontrolled_access
        network = shared.get("network", not self._can_close_network)
        given = replace(
            own,
            access=parse(network, shared.get("secrets"), shared.get("private_networks", ())),
            keep_home=typed(shared.get("keep_home", False), "keep_home", bool, "True or False"),
            variables=checked_env(shared.get("env")),
            ephemeral=ephemeral_paths(shared.get("ephemeral", ())),
        )
        spec = self._checked(given)
        description = typed(shared.get("description"), "description", str | None, "a string")
        super().__init__(id=shared.get("id", spec.kind), description=description or spec.describe())
        self.is_offline, self.ephemeral = spec.is_offline, spec.ephemeral
        self._bind_targets = spec.bind_targets
        self._settings = DaemonSettings(self.id, self._launch, spec, tuning or Tuning())
        self._is_shared = self.id == spec.kind and not spec.outlives_host

    @property
    def mount(self) -> str:
        return self._settings.spec.mount

    async def open_runner(self, store: "Store", fs: "FileSystem", may_join: bool) -> Runner:
        if not (may_join and self._is_shared):
            from .._exec.daemon_runner import DaemonRunner

            return DaemonRunner(self._settings, store)
        from .._exec.machine.guest import GuestRunner, Terms, this_program
        from .._exec.machine.rendezvous import Address

        async def terms() -> Terms:
            spec = self._settings.spec
            return Terms(address, this_program(), replace(spec, variables={}), spec.variables)

        address = Address.of(store.path, store.branch, store.workspace_id)
        return GuestRunner(address, terms, store)

    def _checked(self, spec: Spec) -> Spec:
        """The spec in its one spelling. It may be the command line's, and not this backend's."""
        one_of(spec.mount, "mount", Mount)
        spec.check_variables()
        return spec

    @abstractmethod
    async def _launch(self, spec: Spec, site: Site) -> Daemon:
        """Start a daemon for this workspace, or say how to reach one."""

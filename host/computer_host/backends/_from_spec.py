"""Finds the backend for a spec that came from the saved settings, or from another process."""

from typing import Any

from msgspec.structs import replace

from .. import backends
from .._exec.daemon import DaemonSettings
from .._exec.spec import LIGHT, Spec
from .._network.access import Access
from .daemon import DaemonBackend


def daemon_settings(spec: Spec) -> DaemonSettings:
    """Raises ValueError if the spec is malformed, or BackendError if it needs an extra."""
    if spec.kind in LIGHT:
        raise ValueError(f"the settings now choose the {spec.kind} backend: start this call again")
    backend: DaemonBackend = _class_of(spec)(**spec.place)
    given = spec.access
    access = Access.parse(given.is_open or given.hosts, given.secrets, given.private_networks)
    usual = backend._settings  # Its place has the defaults filled in.
    whole = replace(spec, place=usual.spec.place, access=access)
    return replace(usual, spec=backend._checked(whole))


def light_backend(spec: Spec) -> "backends.Backend":
    backend: backends.Backend = _class_of(spec)(env=spec.variables)
    return backend


def check(spec: Spec) -> None:
    (light_backend if spec.kind in LIGHT else daemon_settings)(spec)


def _class_of(spec: Spec) -> Any:
    name = "JavaScript" if spec.kind == "javascript" else spec.kind.title()
    return getattr(backends, f"{name}Backend")

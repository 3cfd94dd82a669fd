"""Makes the backend that a spec describes."""

from importlib import import_module
from typing import Any

from .._exec.backend import Backend
from .._exec.spec import Spec
from ._sandbox.binds import Bind

_CLASSES = {
    "sandbox": "SandboxBackend",
    "container": "ContainerBackend",
    "kubernetes": "KubernetesBackend",
    "remote": "RemoteBackend",
    "shell": "ShellBackend",
    "javascript": "JavaScriptBackend",
}


def create_backend(spec: Spec) -> Backend:
    """Raises ValueError, or BackendError if it needs an extra."""
    kind = getattr(import_module(f".{spec.kind}", __package__), _CLASSES[spec.kind])
    options: dict[str, Any] = {**spec.place, "env": spec.variables}
    if kind.has_machine:
        access, limits = spec.access, spec.limits
        options |= {
            "network": access.is_open or access.hosts,
            "secrets": access.secrets,
            "private_networks": access.private_networks,
            "keep_home": spec.keep_home,
        }
        if spec.kind in ("sandbox", "container"):
            options |= {"memory": None, "processes": None} | dict.fromkeys(limits.defaults, "auto")
        options |= limits.chosen()
        if spec.mount != "auto":
            options["mount"] = spec.mount
        for bind in map(Bind._make, spec.binds):
            options.setdefault("writable_binds" if bind.writable else "binds", []).append(bind)
    backend: Backend = kind(**options)
    return backend

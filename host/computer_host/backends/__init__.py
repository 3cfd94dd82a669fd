"""Places where a workspace's commands run."""

from importlib import import_module
from typing import TYPE_CHECKING

from .._common.secret import Secret
from .._exec.backend import Backend

if TYPE_CHECKING:
    from .container import ContainerBackend
    from .javascript import JavaScriptBackend
    from .kubernetes import KubernetesBackend
    from .remote import RemoteBackend
    from .sandbox import SandboxBackend
    from .shell import ShellBackend

__all__ = [
    "Backend",
    "ContainerBackend",
    "JavaScriptBackend",
    "KubernetesBackend",
    "RemoteBackend",
    "SandboxBackend",
    "Secret",
    "ShellBackend",
]


def __getattr__(name: str) -> object:
    """Import a backend at its first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{name.removesuffix('Backend').lower()}", __name__), name)

"""Places where a workspace's commands run."""

from typing import TYPE_CHECKING

from .._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from .._common.secret import Secret
    from .._exec.backend import Backend
    from .container import ContainerBackend
    from .javascript import JavaScriptBackend
    from .kubernetes import KubernetesBackend
    from .remote import RemoteBackend
    from .sandbox import SandboxBackend
    from .shell import ShellBackend
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "Backend": ".._exec.backend",
            "ContainerBackend": ".container",
            "JavaScriptBackend": ".javascript",
            "KubernetesBackend": ".kubernetes",
            "RemoteBackend": ".remote",
            "SandboxBackend": ".sandbox",
            "Secret": ".._common.secret",
            "ShellBackend": ".shell",
        },
    )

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

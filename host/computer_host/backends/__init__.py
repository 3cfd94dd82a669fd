"""Places where a workspace's commands run."""

from typing import TYPE_CHECKING

from .._common.lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from .._common.secret import Secret as Secret
    from .._exec.backend import Backend as Backend
    from .container import ContainerBackend as ContainerBackend
    from .javascript import JavaScriptBackend as JavaScriptBackend
    from .kubernetes import KubernetesBackend as KubernetesBackend
    from .remote import RemoteBackend as RemoteBackend
    from .sandbox import SandboxBackend as SandboxBackend
    from .shell import ShellBackend as ShellBackend
else:
    __getattr__, __dir__, __all__ = _lazy_exports(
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

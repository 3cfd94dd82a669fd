"""Reaches a daemon of release 0.1, which cannot use its standard streams: it dials a unix socket.

The container sees the socket's folder read-only. That works only with an engine on this machine.
"""

import os
import socket

from ..._sync.endpoint import Endpoint
from ..._sync.link import Transport

REBUILD = (
    "the image has an old computerd, which can reach the host only through a socket on the same "
    "Linux machine: build it again with `computer image`"
)

_FOLDER, _NAME = "/run/computerd", "host.sock"


class SocketLink:
    daemon_arguments = ()
    silence = REBUILD

    def __init__(self, secret: str, folder: str) -> None:
        """The folder is inside a private one, and the container's user may be anyone."""
        self.run_options = (
            f"--volume={folder}:{_FOLDER}:ro",
            *("--env=COMPUTER_TETHERED=1", "--env=COMPUTER_LISTEN=none"),
            f"--env=COMPUTER_HOST_URL=unix:{_FOLDER}/{_NAME}",
        )
        self._endpoint = Endpoint(secret)
        self._listener, handle = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
        try:
            self._listener.bind(f"/proc/self/fd/{handle}/{_NAME}")  # The real path may be too long.
            os.chmod(folder, 0o755)
            os.chmod(os.path.join(folder, _NAME), 0o666)
        finally:
            os.close(handle)

    async def connect(self) -> Transport:
        # Commands can dial the socket too, so it is answered only while the daemon is awaited.
        server = await self._endpoint.serve("/ws", sock=self._listener.dup())
        try:
            return await self._endpoint.claim()
        finally:
            server.close(close_connections=False)

    async def close(self) -> None:
        self._listener.close()

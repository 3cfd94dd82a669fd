"""A daemon whose commands can change user. That needs real root, so it has no user namespace."""

import asyncio
import contextlib
import os
import secrets
import sys

from computer_host import Workspace
from computer_host.backends import RemoteBackend
from tests.support import eventually, need


@contextlib.asynccontextmanager
async def served_by_root(folder, mount):
    """The workspace `folder`/ws.db, on a new daemon."""
    need(os.getuid() == 0, "root")
    secret, own = secrets.token_hex(), folder / secrets.token_hex(2)
    own.mkdir()
    settings = {"RPC_CLIENT_SECRET": secret, "FUSE_MOUNT": mount, "PATH": os.environ["PATH"]}
    settings |= {"COMPUTER_SOCKET": str(address := own / "socket")}
    settings |= {"MOUNT_POINT": str(own / "mount"), "COMPUTER_CACHE_DIR": str(own / "cache")}
    namespaces = ["unshare", "--mount", "--pid", "--net", "--mount-proc", "--kill-child"]
    daemon = await asyncio.create_subprocess_exec(
        *namespaces, sys.executable, "-m", "computerd", env=settings
    )
    try:
        await eventually(address.exists)
        backend = RemoteBackend(f"unix://{address}", secret=secret)
        async with Workspace(folder / "ws.db", backends=[backend]) as ws:
            yield ws
            assert await ws.check() == []
    finally:
        daemon.kill()
        await daemon.wait()

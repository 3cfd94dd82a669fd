"""Puts the daemon's parts together, and stops them in order."""

import contextlib
import logging
import os
from dataclasses import replace
from functools import partial

import trio

from computer_protocol.handshake import VERSIONS

from . import server
from .config import Config
from .exec.capacity import Capacity
from .exec.guard import Guard
from .exec.registry import Registry
from .exec.root import Root
from .exec.spawn import Spawner
from .folders import Folders
from .init import Init
from .peer import LinkDownError
from .processes import kill_descendants
from .projection import Projection
from .replica.sync import Sync
from .session import Sessions
from .threads import Resolver

log = logging.getLogger("computerd")

_HOST_WAIT = 5.0  # Container engines allow ten seconds in all.


async def run(config: Config, projection: Projection) -> None:
    """Serve until asked to stop, then end the process."""
    trio.socket.set_custom_hostname_resolver(Resolver())
    sync, init, stopping = projection.sync, Init(), trio.Event()
    capacity = Capacity(config)
    config = replace(config, command_env=capacity.environment(config.command_env))
    code = 0

    def info() -> dict[str, object]:
        return {
            "protocol_versions": VERSIONS,
            "incarnation": sessions.incarnation,
            "projection": projection.name,
            "mount_point": config.mount_point,
            "pid": os.getpid(),
            "workspace": sessions.workspace or None,
            "connected": sync.uplink.peer is not None,
            "revision": sync.syncer.position[0],
            "commands": commands.running(),
            "unsaved": sync.has_unsaved,
        }

    async def show() -> None:
        nonlocal code
        await projection.serve()
        log.error("%s is no longer mounted", config.mount_point)
        code = 1
        stopping.set()

    async with trio.open_nursery() as nursery:
        spawner = Spawner(
            init, projection, capacity.confine, Root(config) if config.system else None
        )
        folders = Folders(config, projection)
        commands: Registry = Registry(projection, folders, spawner, nursery, config)
        evict = partial(kill_descendants, projection.helper_pids)
        sessions = Sessions(
            sync, folders, commands, projection.name, config.mount_point, stopping.set, evict
        )
        nursery.start_soon(init.run, stopping.set, commands.signal_all)
        nursery.start_soon(show)
        if config.limits:
            nursery.start_soon(Guard(config, commands, projection, capacity).run)
        nursery.start_soon(sync.run)
        nursery.start_soon(server.listen, config, sessions, info, stopping.set)
        await stopping.wait()
        await commands.stop(spared=projection.helper_pids)
        if sessions.workspace and not await _flush(sync, commands):
            log.error("stopped with changes that the host does not have")
            code = 1
        elif sessions.workspace and config.kept:
            await projection.leave()
        # Threads may be waiting on the mount, so there is no unwinding past them.
        projection.close()
        commands.network.close()
        logging.shutdown()
        os._exit(code)


async def _flush(sync: Sync, commands: Registry) -> bool:
    """Store everything, for as long as that takes while the host is there."""
    uplink, stored = sync.uplink, False
    if not (uplink.peer or await sync.find_unsaved()):
        return True
    with uplink.patience(_HOST_WAIT):
        stored = not (await sync.barrier()).error
    with trio.move_on_after(2), contextlib.suppress(LinkDownError):
        await commands.all_finished()
        if uplink.peer:
            await uplink.peer.drain(0)
    return stored

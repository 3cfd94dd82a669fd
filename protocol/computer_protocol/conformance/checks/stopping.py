"""The end of the daemon."""

import contextlib

from ... import messages as m
from ..host import Host
from ..verdict import NonconformanceError, same


async def shutdown(host: Host) -> None:
    """Shutdown ends commands, stores what they wrote, and closes the connection"""
    run = await host.ready("echo last words > file; echo ready; exec sleep 1000")
    host.disown()
    await host.wire.send(m.Shutdown())
    same((await host.exited(run)).status, "killed", "the status")
    same(host.tree.read("file"), b"last words\n", "the content")
    with contextlib.suppress(NonconformanceError):
        await host.until(lambda: False, "the connection's end")

"""Spreads the machines that have a limit on processors over the processors that there are.

Programs count the processors that they may run on, so the daemon keeps commands to as many as the
limit. Left to choose alone, every daemon might choose the same. So each machine holds numbered
places, by a lock on a file for each, and its daemon counts that far round its processors.
"""

import contextlib
import fcntl
import itertools
import math
import os
import socket
import zlib

from .._exec.machine import spawning


def processor_settings(cpus: float | None, held: contextlib.ExitStack) -> dict[str, object]:
    """For the daemon: the first free places, which are ours until `held` is closed, or we die."""
    if not cpus:
        return {}
    os.makedirs(folder := os.path.join(spawning.folder(), "processors"), exist_ok=True)
    # Other users, and hosts in other containers, cannot see our locks. They start elsewhere.
    start = zlib.crc32(f"{os.getuid()}@{socket.gethostname()}".encode())
    places: list[int] = []
    numbers = itertools.count()
    while len(places) < min(math.ceil(cpus), os.cpu_count() or 1):
        lock = os.open(f"{folder}/{(number := next(numbers))}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            held.callback(os.close, lock)
            places.append(start + number)
    return {"cpus": cpus, "places": places}

"""What a sandbox is to show of this machine, as that was at one moment."""

import contextlib
import os
import time

from . import installed, python
from .binds import is_within

_TICK_NS = 20_000_000  # A file's time may lag the clock by this much.


class Survey:
    def __init__(self, shares_network: bool) -> None:
        self.shares_network = shares_network
        self.began_ns = time.time_ns()
        self.python = python.find()
        self.system = installed.binds(shares_network)
        self.private = set(installed.private_files(self.system))
        shown = {*self.python.paths, *(bind.target for bind in self.system)}
        self._shown = shown | set(map(os.path.realpath, shown))

    def shows(self, path: str) -> bool:
        return any(is_within(path, each) for each in self._shown)

    def is_current(self) -> bool:
        """Whether nothing has since been installed, replaced or made private."""
        for path in {*self._shown, *map(os.path.dirname, self._shown), *installed.CONSULTED}:
            with contextlib.suppress(OSError):  # If it has gone, its folder has changed.
                if os.stat(path).st_ctime_ns > self.began_ns - _TICK_NS:
                    return False
        return set(installed.private_files(self.system)) == self.private

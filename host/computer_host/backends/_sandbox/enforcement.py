"""Decides how each of a sandbox's limits is held on this machine, or refuses it."""

import json
import os
import re

from ..._common.errors import BackendError
from ..limits import Limits
from .cgroups import SPARE_PROCESSES, ControlGroup
from .furnish import WRITABLE

_FIX = (
    "\nFix: run under systemd, which must delegate the {} controller to your user "
    "(`Delegate=cpu memory pids` in user@.service), or use ContainerBackend"
)


def daemon_settings(limits: Limits, group: ControlGroup) -> dict[str, str]:
    """The daemon's variables for them."""
    if limits.cpus and "cpu" not in group.controllers:
        problem = "cpus= needs a control group, and this machine gives us none for processors"
        raise BackendError(problem + _FIX.format("cpu"))
    settings: dict[str, object] = {
        name: value for name in ("memory", "processes", "disk") if (value := getattr(limits, name))
    }
    if limits.processes and "pids" not in group.controllers:
        # A fork bomb outruns any watcher. The kernel has a limit for each user, but root is exempt
        # from it, and before 5.14 it counted the user's processes outside the sandbox too.
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        if os.getuid() == 0 or kernel < (5, 14):
            problem = "processes= needs a control group, or Linux 5.14 and a user other than root"
            raise BackendError(problem + _FIX.format("pids"))
        settings["rlimit"] = limits.processes + SPARE_PROCESSES
    if limits.disk:  # Any of these may be a mount of its own.
        settings["scratch"] = ["/", "/dev", "/var", "/home", *WRITABLE[:-1]]
    return {"COMPUTER_LIMITS": json.dumps(settings)} if settings else {}

"""Decides how each of a sandbox's limits is held on this machine, or refuses it."""

import json
from contextlib import ExitStack

from ..._common.errors import BackendError
from ..._exec.limits import Limits
from ..processors import processor_settings
from .cgroups import SPARE_PROCESSES, ControlGroup, has_own_process_limit
from .furnish import WRITABLE
from .kernel import STAND_INS

_FIX = (
    "\nFix: run under systemd, which must delegate the {} controller to your user "
    "(`Delegate=cpu memory pids` in user@.service), or use ContainerBackend"
)


def daemon_settings(limits: Limits, group: ControlGroup, held: ExitStack) -> dict[str, str]:
    """The daemon's variables for them."""
    settings: dict[str, object] = {
        name: value for name in ("memory", "processes", "disk") if (value := getattr(limits, name))
    }
    if limits.cpus and "cpu" not in group.controllers:
        if limits.cpus % 1:
            problem = "cpus= needs a control group, unless it is a whole number"
            raise BackendError(problem + _FIX.format("cpu"))
        settings["pinned"] = True
    if limits.processes and "pids" not in group.controllers:
        # A fork bomb outruns any watcher, so the kernel has to hold it.
        if has_own_process_limit():
            settings["rlimit"] = limits.processes + SPARE_PROCESSES
        elif "processes" not in limits.defaults:  # For the default, the watcher must do.
            problem = "processes= needs a control group, or Linux 5.14 and a user other than root"
            raise BackendError(problem + _FIX.format("pids"))
    if limits.disk:  # Any of these may be a mount of its own.
        settings["scratch"] = ["/", "/dev", "/var", "/home", *WRITABLE[:-1]]
    settings |= processor_settings(limits.cpus, held)
    return {"COMPUTER_LIMITS": json.dumps(settings | {"stand_ins": STAND_INS})} if settings else {}

"""Gives a sandbox with a system its users: root is the caller, and the rest a range of spare ids.

An ordinary user's range is in /etc/subuid and /etc/subgid, and only newuidmap and newgidmap may
hand it out. Without one, the sandbox has root alone.
"""

import contextlib
import json
import logging
import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path

log = logging.getLogger("computer_host")

# For root, which has no range. It lies above all that systemd and shadow give out.
_SPARE = range(0x7000_0000, 0x7010_0000)
_FIRST_TO_ADVISE = 1_000_000
_NOBODY = 65_534  # A range that does not reach this id is of no use: apt, for one, needs it.


def advice() -> str | None:
    """How to get more users than root, if there is no range."""
    if os.geteuid() == 0:
        return None
    if not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        return "sudo apt-get install uidmap (or your system's package that has newuidmap)"
    if min(len(_range("uid")), len(_range("gid"))) < _NOBODY:
        taken = [ids.stop for kind in ("uid", "gid") for _, ids in _ranges(kind)]
        ids = f"{(first := max([_FIRST_TO_ADVISE, *taken]))}-{first + 65_535}"
        return f"sudo usermod --add-subuids {ids} --add-subgids {ids} {_name()}"
    return None


class Mapping:
    """bubblewrap creates the user namespace, says whose it is, and waits for `write`."""

    def __init__(self, opened: contextlib.ExitStack, on_error: contextlib.ExitStack) -> None:
        self._info, told = os.pipe()
        waiting, self._go = os.pipe()
        self.theirs = told, waiting
        for theirs, ours in (told, self._info), (waiting, self._go):
            opened.callback(os.close, theirs)
            on_error.callback(os.close, ours)
        self.arguments = ["--info-fd", str(told), "--userns-block-fd", str(waiting)]

    def write(self) -> None:
        """Blocks. Call once our copies of `theirs` are closed."""
        with open(self._info, "rb") as info, open(self._go, "wb"):
            if text := info.read():  # Otherwise it has failed, and its log says why.
                _map(json.loads(text)["child-pid"])


def _map(pid: int) -> None:
    problem = advice()
    # Groups come first, as other users are of no use without them.
    for kind, own in ("gid", os.getegid()), ("uid", os.geteuid()):
        if not problem:
            try:
                _map_range(pid, kind, own)
                continue
            except subprocess.CalledProcessError as error:
                problem = f"see that {error.cmd[0]} may run here. It said: {error.stderr.strip()}"
            except PermissionError:  # This root is itself in a container that has few ids.
                problem = "run where more ids are mapped"
        if kind == "gid":
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        Path(f"/proc/{pid}/{kind}_map").write_text(f"0 {own} 1\n")
    if problem:
        log.warning("the system has no user but root, and many packages need one. Fix: %s", problem)


def _map_range(pid: int, kind: str, own: int) -> None:
    spare = _SPARE if os.geteuid() == 0 else _range(kind)
    rows = f"0 {own} 1\n1 {spare.start} {len(spare)}\n"
    if os.geteuid() == 0:
        Path(f"/proc/{pid}/{kind}_map").write_text(rows)
    else:
        command = [f"new{kind}map", str(pid), *rows.split()]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=30)


def _range(kind: str) -> range:
    """The user's largest."""
    own = [ids for owner, ids in _ranges(kind) if owner in (_name(), str(os.geteuid()))]
    return max(own, key=len, default=range(0))


def _ranges(kind: str) -> list[tuple[str, range]]:
    try:
        text = Path(f"/etc/sub{kind}").read_text(errors="replace")
    except OSError:
        return []
    rows = re.findall(r"(?m)^([^:\n]+):([0-9]{1,10}):([0-9]{1,10})$", text)
    return [(owner, range(int(at), int(at) + int(count))) for owner, at, count in rows]


def _name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())

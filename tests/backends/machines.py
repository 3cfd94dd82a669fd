"""Stand-ins for machines that are not this one."""

import os
import shutil
import sys
from pathlib import Path

from tests.support import need

# Ubuntu's bwrap-userns-restrict profile denies bubblewrap's child every capability.
WITHOUT_CAPABILITIES = """
kept=()
while (($#)); do
    if [[ $1 == --cap-add ]]; then shift; else kept+=("$1"); fi
    shift
done
exec "$real" "${kept[@]}"
"""

# The `computer` command, in a Python that lacks what it lacks on macOS, and can share no socket.
AS_ON_MACOS = """
import asyncio, fcntl, os, re, select, shutil, signal, socket, ssl, subprocess, sys, urllib.request

for module, names in {
    os: "O_(PATH|TMPFILE|NOATIME|DIRECT)|pidfd_.*|P_PIDFD|memfd_.*|eventfd.*|pipe2|splice|unshare"
    "|sched_[gs]etaffinity|.*xattr|fdatasync|posix_f.*|copy_file_range|getrandom|waitid|setns",
    fcntl: "F_(OFD_.*|[GS]ET(LEASE|SIG|PIPE_SZ)|.*SEAL.*|NOTIFY)|FICLONE.*",
    socket: "SO_(PEERCRED|PASSCRED)|SOCK_(CLOEXEC|NONBLOCK)|MSG_MORE|TCP_(KEEPIDLE|QUICKACK|CORK)",
    signal: "pidfd_.*|SIG(RT.*|PWR)|sig(timedwait|waitinfo)",
    select: "epoll",
}.items():
    for name in filter(re.compile(names).fullmatch, dir(module)):
        delattr(module, name)

def refuse(event, arguments):
    is_linux_path = event in ("open", "os.listdir", "os.scandir") and re.match(
        "(b')?/(proc|sys|dev/(shm|fuse))", str(arguments[0])
    )
    if is_linux_path or event == "socket.bind":
        os.write(2, f"not on macOS: {event} {arguments}".encode())
        os._exit(99)

sys.addaudithook(refuse)
sys.platform = "darwin"
import computer_cli
computer_cli.main()
"""


def wrap_bubblewrap(folder, monkeypatch, script):
    """Put a `bwrap` on PATH that runs this script, in which $real is the machine's own."""
    (programs := folder / "wrapped").mkdir()
    (programs / "bwrap").write_text(f"#!/bin/bash\nreal={shutil.which('bwrap')}\n{script}\n")
    (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")


def as_ordinary_user(*command):
    """As root, become nobody, in a mount namespace where the way to the interpreter is open."""
    if os.getuid() != 0:
        return list(command)
    need(shutil.which("setpriv"), "setpriv")
    needed = {sys.base_prefix, sys.prefix, str(Path(__file__).parents[2])}
    opened = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--tmpfs", str(Path.home())]
    for path in sorted(each for each in needed if Path(each).is_relative_to(Path.home())):
        for parent in reversed(Path(path).parents):
            opened += ["--perms", "755", "--dir", str(parent)]
        opened += ["--bind", path, path]
    return [*opened, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command]


def with_files(files, *command):
    """Run in a mount namespace where each of these paths is the local file or folder given."""
    script = 'while test "$1" != --; do mount --bind "$2" "$1" || exit; shift 2; done; shift; "$@"'
    pairs = [str(path) for pair in files.items() for path in pair]
    isolate = ["unshare", "--mount", *([] if os.getuid() == 0 else ["--map-root-user"])]
    return [*isolate, "sh", "-c", script, "sh", *pairs, "--", *command]

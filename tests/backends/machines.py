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

COMPUTER = (sys.executable, "-c", "import computer_cli; computer_cli.main()")

_AS_ON_MACOS = """
import asyncio, fcntl, os, re, resource, select, shutil, signal, socket, ssl, subprocess, sys
import urllib.request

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
    is_long_address = event == "socket.bind" and len(str(arguments[1])) > 103
    if is_linux_path or is_long_address:
        os.write(2, f"not on macOS: {event} {arguments}".encode())
        os._exit(99)

def lseek(fd, offset, whence, real=os.lseek):
    return real(fd, 0, os.SEEK_END) if whence == os.SEEK_DATA else real(fd, offset, whence)

os.lseek = lseek
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
sys.addaudithook(refuse)
sys.platform = "darwin"
"""


def as_on_macos(folder):
    """An environment in which every Python lacks what it lacks on macOS, and has its limits."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_AS_ON_MACOS)
    return os.environ | {"PYTHONPATH": str(folder)}


def wrap_bubblewrap(folder, monkeypatch, script):
    """Put a `bwrap` on PATH that runs this script, in which $real is the machine's own."""
    (programs := folder / "wrapped").mkdir()
    (programs / "bwrap").write_text(f"#!/bin/bash\nreal={shutil.which('bwrap')}\n{script}\n")
    (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")


def _needed_in_home():
    needed = {sys.base_prefix, sys.prefix, str(Path(__file__).parents[2])}
    return sorted(each for each in needed if Path(each).is_relative_to(Path.home()))


def as_ordinary_user(*command):
    """As root, become nobody, in a mount namespace where the way to the interpreter is open."""
    if os.getuid() != 0:
        return list(command)
    need(shutil.which("setpriv"), "setpriv")
    opened = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--tmpfs", str(Path.home())]
    for path in _needed_in_home():
        for parent in reversed(Path(path).parents):
            opened += ["--perms", "755", "--dir", str(parent)]
        opened += ["--bind", path, path]
    return [*opened, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command]


def with_fuse_for_all(*command, own_network=True):
    """As root: new namespaces, where any user may open /dev/fuse and reach the interpreter."""
    script = """set -e
        mount -t tmpfs none /mnt; mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse
        mkdir /mnt/home; mount --rbind "$1" /mnt/home; mount -t tmpfs -o mode=755 none "$1"
        home=$1; shift
        while test "$1" != --; do
            mkdir -p "$home/$1"; mount --bind "/mnt/home/$1" "$home/$1"; shift
        done
        shift; exec "$@"
    """
    hidden = [str(Path(each).relative_to(Path.home())) for each in _needed_in_home()]
    isolate = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    isolate += ["--net"] if own_network else []
    return [*isolate, "sh", "-c", script, "sh", str(Path.home()), *hidden, "--", *command]


def with_files(files, *command):
    """Run in a mount namespace where each of these paths is the local file or folder given."""
    script = 'while test "$1" != --; do mount --bind "$2" "$1" || exit; shift 2; done; shift; "$@"'
    pairs = [str(path) for pair in files.items() for path in pair]
    isolate = ["unshare", "--mount", *([] if os.getuid() == 0 else ["--map-root-user"])]
    return [*isolate, "sh", "-c", script, "sh", *pairs, "--", *command]

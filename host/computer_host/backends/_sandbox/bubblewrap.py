"""The sandbox's command line: an allowlist of what commands see of the host."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..._common.errors import BackendError
from ..._common.root import LENT
from ..._common.trust import state_folder
from ..._exec.machine import spawning
from ..._exec.spec import Spec
from . import installed, kernel
from .binds import Bind, in_place, is_shown, is_within
from .furnish import HOME, HOST_NAME, USER_ID, WRITABLE
from .survey import Survey

# The shim renames from here into the workspace, and `_above` may make /var a mount of its own.
CACHE = "/.computerd-cache"
SYSTEM_BINDS = "/.computerd-binds"  # From here, the daemon shows them in a system.
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"  # The daemon's has nothing that is writable.

_FOR_NETWORK = ("NET_ADMIN", "NET_RAW", "NET_BIND_SERVICE")
_DEVICES = tuple(f"/dev/{n}" for n in ("null", "zero", "full", "random", "urandom", "tty", "fuse"))


def find() -> str:
    if sys.platform != "linux":
        raise BackendError(
            "SandboxBackend needs Linux.\nFix: run `computer image BASE`, and give the image that "
            "it builds to ContainerBackend, or to --image"
        )
    program = shutil.which("bwrap")
    if program is None:
        raise BackendError(
            "SandboxBackend needs bubblewrap.\nFix: sudo apt-get install bubblewrap (or your "
            "system's package of that name), or use ContainerBackend, RemoteBackend or ShellBackend"
        )
    return os.path.abspath(program)


def arguments(program: str, root: str, survey: Survey, spec: Spec, database: str) -> list[str]:
    """The command that starts computerd in `root`. A spare has no `database`."""
    python, system, own = survey.python, survey.system, _our_own(database)
    binds, mount = [Bind(*each) for each in spec.binds], spec.mount
    for bind in binds:
        if not os.path.exists(bind.source):
            raise BackendError(f"cannot bind {bind.source} into the sandbox: it does not exist")
    command = [program, "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent"]
    command += ["--new-session", "--hostname", HOST_NAME, "--chdir", "/"]
    if spec.system:  # The daemon takes from commands what root must not have.
        command += ["--uid", "0", "--gid", "0", "--cap-add", "ALL"]
        binds = [bind._replace(target=SYSTEM_BINDS + bind.target) for bind in binds]
    else:
        command += ["--uid", str(USER_ID), "--gid", str(USER_ID), "--cap-drop", "ALL"]
        # These are the daemon's alone.
        for capability in ("SETPCAP", "DAC_OVERRIDE", "SYS_ADMIN", *_FOR_NETWORK):
            command += ["--cap-add", f"CAP_{capability}"]
        command += ["--disable-userns"] if _can_disable_userns(program) else []
    command += ["--share-net"] if spec.access.is_open else []
    command += ["--bind", root, "/", *kernel.arguments(root, spec.limits), "--dev", "/dev"]
    if mount != "shim":
        command += ["--dev-bind-try", "/dev/fuse", "/dev/fuse"]
    for path in filter(os.path.islink, installed.SYSTEM):
        command += ["--symlink", os.readlink(path), path]
    code = in_place(python.paths, [Bind(path, path) for path in installed.SYSTEM])
    pinned, sealed = _above(code)
    if spec.keep_home and not spec.system:
        for bind in [*code, *binds]:
            if is_within(bind.target, HOME):
                raise BackendError(
                    f"keep_home would store {bind.source} in the workspace, as the sandbox is "
                    f"shown it inside its home, {HOME}: bind it to another path"
                )
        pinned = sorted({*pinned, HOME})  # As a mount, it shares no hard links with the rest.
    for folder in pinned:
        command += ["--bind", root + folder, folder]
    for folder in sealed:
        command += ["--tmpfs", folder]
    for bind in [*system, *code]:
        command += ["--ro-bind", bind.source, bind.target, *_hide(own, bind)]
    emptied = sorted(filter(os.path.isdir, {*installed.EMPTIED, *python.emptied}))
    emptied = [it for it in emptied if not any(is_within(it, up) for up in set(emptied) - {it})]
    for folder in emptied:
        command += ["--tmpfs", folder]
    inner = in_place(path for path in python.paths if any(is_within(path, it) for it in emptied))
    for bind in inner:
        command += ["--ro-bind", bind.source, bind.target, *_hide(own, bind)]

    def shows(path: str) -> bool:
        is_emptied = any(is_within(path, folder) for folder in emptied)
        # /bin and its like are links into /usr.
        is_system = any(is_within(path, folder) for folder in installed.SYSTEM)
        return is_shown(path, inner) if is_emptied else is_system or is_shown(path, system + code)

    for path in sorted({*survey.private, *filter(shows, python.masked)}):
        command += _mask(path, path)
    for link in sorted(set(python.links)):
        if not shows(link):
            command += ["--symlink", python.program, link]
    for bind in binds:
        command += ["--bind" if bind.writable else "--ro-bind", bind.source, bind.target]
        command += _hide(own, bind)
    for folder in *sealed, *emptied:
        if not is_shown(folder, binds):
            command += ["--remount-ro", folder]
    lent = SYSTEM_BINDS + LENT if spec.system else LENT
    command += ["--tmpfs", lent, "--remount-ro", lent]
    boot = f"import sys; sys.path += {python.import_path!a}; from computerd.main import main"
    if os.geteuid() == 0 and not spec.system and not _leaves_capabilities(program):
        command = [*_with_devices_read_only(), *command]
    return [*command, "--", python.program, "-I", "-S", "-c", f"{boot}; main([])"]


def _above(code: list[Bind]) -> tuple[list[str], list[str]]:
    """The directories that lead to the daemon's code, which a command must not move or add to.

    A mount point cannot be moved, so those that must stay writable are bound onto themselves.
    The first that need not is a read-only tmpfs.
    """
    pinned, sealed = set(), set()
    for bind in code:
        for folder in map(str, reversed(PurePosixPath(bind.target).parents[:-1])):
            if not any(is_within(writable, folder) for writable in WRITABLE):
                sealed.add(folder)
                break
            pinned.add(folder)
    return sorted(pinned), sorted(sealed)


def _our_own(database: str) -> dict[str, bool]:
    """The workspace's files, the key that signs its settings, and the sockets of machines.

    Each comes with whether it is a folder.
    """
    files = [database + suffix for suffix in ("", "-wal", "-shm", "-shares") if database]
    folders = map(os.path.realpath, (state_folder(), spawning.folder_path()))
    return dict.fromkeys(folders, True) | dict.fromkeys(files, False)


def _hide(own: dict[str, bool], bind: Bind) -> Iterator[str]:
    for path, is_folder in own.items():
        if is_within(path, bind.source):
            if is_folder:  # If it were made later, it would show.
                with contextlib.suppress(OSError):
                    os.makedirs(path, 0o700)
            if os.path.exists(path):
                yield from _mask(path, bind.target + path[len(bind.source.rstrip("/")) :])


def _mask(source: str, target: str) -> list[str]:
    if os.path.isdir(source):
        return ["--tmpfs", target, "--remount-ro", target]
    return ["--ro-bind", "/dev/null", target]


@functools.cache
def _can_disable_userns(program: str) -> bool:
    return b"--disable-userns" in subprocess.run([program, "--help"], capture_output=True).stdout


@functools.cache
def _leaves_capabilities(program: str) -> bool:
    """Ubuntu's bwrap-userns-restrict profile takes them all from bubblewrap's child."""
    command = [program, "--unshare-user", "--cap-drop", "ALL", "--cap-add", "CAP_SYS_ADMIN"]
    command += ["--ro-bind", "/", "/", "cat", "/proc/self/status"]
    return b"CapEff:\t" + b"0" * 16 not in subprocess.run(command, capture_output=True).stdout


def _with_devices_read_only() -> list[str]:
    """Root's sandbox owns the host's device nodes, which this daemon could not seal.

    bubblewrap cannot bind one read-only and leave it usable, but its binds inherit that from the
    mounts that they come from. In a container, each node may be a mount of its own.
    """
    with open("/proc/self/mounts", errors="replace") as table:
        mounts = {line.split()[1] for line in table}
    steps = [] if "/dev" in mounts else ["mount --rbind /dev /dev"]
    steps += [f"mount -o remount,bind,ro {p}" for p in ("/dev", *mounts.intersection(_DEVICES))]
    script = " && ".join([*steps, 'exec "$@"'])
    return ["unshare", "--map-root-user", "--mount", "--", "/bin/sh", "-c", script, "sh"]

"""Makes the tree the commands' root directory, for a workspace that has a system.

Theory of operation. The daemon stays outside that root, so no command can break it, and the tree
need hold no program at all. Commands get a mount namespace of their own. Its root is an empty
folder that holds only the tree, at the path where the daemon has it, and they are chrooted into
that. So /proc names their files to us as we know them, and a command that breaks out of its
chroot, as root can, finds nothing. Its capabilities do not let it mount, or enter our namespace.

Some paths are the machine's, and are mounted over the tree: /proc, /sys, /dev, a few files in /etc,
the caller's binds, and /.computerd. The kernel drops a mount when the host replaces the file under
it, as a restore may. So each command's start checks them, and builds a new namespace if need be.
"""

import contextlib
import errno
import os
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from computer_protocol.system import AUTHORITY_FILE, MACHINES_NAMES, OWN_FILES

from .. import linux
from ..config import Config
from ..linux import MS_BIND, MS_MOVE, MS_PRIVATE, MS_REC, mount
from ..owners import GROUPS, USERS
from .boot import fill_run

_ENGINES_OWN = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/")
_NOBODY = 65534
_APT = f"""\
// Every revision is the tree of one instant, so dpkg has no need to wait for each file.
DPkg::Options:: "--force-unsafe-io";
#include "{OWN_FILES}/apt/";
"""
_APT_WITH_ONE_USER = 'APT::Sandbox::User "root";\n'
_MAY_NOT_MOUNT = (
    "a system needs mounts, and this machine may make none.\nFix: run `computer doctor`. "
    "A container needs CAP_SYS_ADMIN, and no profile that forbids mounts"
)


class _NoImports(threading.local):
    """A thread that is in the root would find a command's files on our import path."""

    applies = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.applies:
            raise ImportError(f"{name} cannot be imported inside the system's root")


class Root:
    def __init__(self, config: Config) -> None:
        self._tree = config.root
        self._stage = os.path.join(config.cache_dir, "stage")
        self._namespace = -1
        self._covered: dict[str, os.stat_result] = {}
        self._binds_folder = config.system_binds
        self._bound: set[bytes] = set()
        self._own = own = config.own_files
        for folder in self._stage, f"{own}/apt":
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o755)
        os.chmod(own, 0o755)
        has_nobody = USERS.is_usable(_NOBODY) and GROUPS.is_usable(_NOBODY)
        Path(own, "apt.conf").write_text(_APT if has_nobody else _APT + _APT_WITH_ONE_USER)
        with contextlib.suppress(OSError):
            os.chmod("/dev/shm", 0o1777)
        # Root could ruin our /dev, or lead us astray by a link in it, so it gets a copy.
        devices = [each for each in Path("/dev").iterdir() if each.name != "fuse"]
        self._links = {str(each): os.readlink(each) for each in devices if each.is_symlink()}
        same = ["/sys", *(str(each) for each in devices if not each.is_symlink()), *MACHINES_NAMES]
        # What each path is covered with. /proc is last, or a symlink in the tree could lead a
        # mount through it, and out of the tree.
        self._sources = {OWN_FILES: own} | {path: path for path in same} | _binds(config)
        self._sources["/proc"] = "/proc"
        self._no_imports = _NoImports()
        sys.meta_path.insert(0, self._no_imports)

    @property
    def is_built(self) -> bool:
        return self._namespace >= 0

    def build(self) -> None:
        """Call in a thread that then ends, as it is left in the new namespace."""
        bound = self._bound_now()
        self._no_imports.applies = True
        try:
            linux.checked(linux.libc.unshare(linux.CLONE_NEWNS))
            mount("none", "/", MS_REC | MS_PRIVATE)
        except PermissionError:
            raise OSError(errno.EIO, _MAY_NOT_MOUNT) from None
        with contextlib.ExitStack() as stack:

            def hold(path: str) -> int:
                stack.callback(os.close, fd := os.open(path, os.O_PATH))
                return fd

            mount(self._own, self._own, MS_BIND)  # We write there, and must meet no symlink.
            linux.make_read_only(self._own)
            ours, proc = hold("/"), hold("/proc/thread-self")
            sources = {at: hold(path) for at, path in self._sources.items() if os.path.exists(path)}
            mount("tmpfs", self._stage, kind="tmpfs")
            os.makedirs(inside := self._stage + self._tree)
            mount(self._tree, inside, MS_BIND)
            linux.make_read_only(self._stage)

            os.chroot(inside)  # From here on, the tree's symlinks lead only into the tree.
            os.fchdir(proc)
            fill_run()
            covered = self._make_devices()
            covered |= {at: os.fstat(fd) for at, fd in sources.items() if _cover(at, fd)}

            os.fchdir(ours)
            os.chroot(".")
            mount(self._stage, "/", MS_MOVE)  # Docker's filter forbids pivot_root.
            namespace = os.open("ns/mnt", os.O_RDONLY, dir_fd=proc)
        if self.is_built:  # A thread may be about to enter by the old number.
            os.dup2(namespace, self._namespace, inheritable=False)
            os.close(namespace)
        else:
            self._namespace = namespace
        self._covered, self._bound = covered, bound

    def enter(self) -> None:
        """Move the calling thread, and no other, into the root."""
        self._no_imports.applies = True
        linux.checked(linux.libc.unshare(linux.CLONE_FS))
        linux.checked(linux.libc.setns(self._namespace, linux.CLONE_NEWNS))
        os.chroot(self._tree)
        os.chdir("/")

    def is_whole(self) -> bool:
        """For a thread that has entered: whether all that we made is still there, and no more."""
        try:
            is_covered = all(
                os.path.samestat(os.stat(at, follow_symlinks=at not in self._links), was)
                for at, was in self._covered.items()
            )
            return is_covered and self._bound == self._bound_now()  # That needs the true /proc.
        except OSError:
            return False

    def _bound_now(self) -> set[bytes]:
        """The host adds binds while an agent runs, in the daemon's own namespace."""
        if not self._binds_folder:
            return set()
        folder = os.fsencode(self._binds_folder)
        return {each for each in linux.mount_points() if each.startswith(folder)}

    def _make_devices(self) -> dict[str, os.stat_result]:
        try:
            os.makedirs(place := os.path.realpath("/dev"), exist_ok=True)
            mount("tmpfs", place, kind="tmpfs", options="mode=755,size=1m")
        except OSError as error:
            raise _cannot_mount("/dev", error) from None
        for path, target in self._links.items():
            os.symlink(target, path)
        return {path: os.lstat(path) for path in self._links}


@contextlib.contextmanager
def working_in(folder: str | bytes) -> Iterator[None]:
    """For a thread that has entered. To it, and to a child until that execs, /proc/self holds the
    daemon's root and descriptors. A command's symlink to one of those must not lead us out.
    """
    os.chdir(folder)
    try:
        if not linux.is_under_root():
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        yield
    finally:
        os.chdir("/")


def show_authority() -> None:
    """For a thread that has entered. `su -`, `sudo` and `service` drop the variables that name it.

    It cannot join the system's bundle, which is stored. So it lies beside that, where OpenSSL,
    curl, git and Go look too. A mount would keep a package from removing the folder.
    """
    folder, name = os.path.split(AUTHORITY_FILE)
    with contextlib.suppress(OSError):  # There is no proxy, or no such folder.
        written = os.stat(source := f"{OWN_FILES}/authority.pem").st_mtime_ns
        with working_in(folder):
            with contextlib.suppress(FileNotFoundError):
                if os.lstat(name).st_mtime_ns == written:
                    return
                os.unlink(name)  # It may be a FIFO or a link, which we must not open.
            with open(name, "xb", buffering=0) as file:
                file.write(Path(source).read_bytes())
                os.chmod(file.fileno(), 0o644)
                os.utime(file.fileno(), ns=(written, written))


def _binds(config: Config) -> dict[str, str]:
    """The sandbox has the caller's binds under one folder, and a container has them in place."""
    points = sorted(map(os.fsdecode, linux.mount_points() - {b"/"}))
    if not config.system_binds:
        ours = f"{config.cache_dir}/"
        points = [each for each in points if not f"{each}/".startswith((*_ENGINES_OWN, ours))]
    found: dict[str, str] = {}
    for point in points:
        is_inner = any(point.startswith(f"{outer}/") for outer in found.values())
        if point.startswith(f"{config.system_binds}/") and not is_inner:
            found[point.removeprefix(config.system_binds)] = point
    return found


def _cover(path: str, source: int) -> bool:
    """The working directory is this thread's in /proc. The host has made `path` ephemeral."""
    try:
        place = os.path.realpath(path)  # /etc/resolv.conf is often a link to a file in /run.
        if stat.S_ISDIR(os.fstat(source).st_mode):
            os.makedirs(place, exist_ok=True)
        elif not os.path.exists(place):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            Path(place).touch()
        mount(f"fd/{source}", place, MS_BIND | MS_REC)
    except OSError as error:
        if path in MACHINES_NAMES:  # A command can run without these, and then mend them.
            return False
        raise _cannot_mount(path, error) from None
    return True


def _cannot_mount(path: str, error: OSError) -> OSError:
    return OSError(errno.EIO, f"cannot mount {path} in the system: {error.strerror}")

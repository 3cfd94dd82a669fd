"""The sandbox's command line: an allowlist of what commands see of the host."""

import functools
import glob
import importlib.util
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple, TypeAlias

from .._common.errors import BackendError
from .._common.root import ROOT_PATH
from .._files.paths import PathArg

Binds: TypeAlias = Iterable[PathArg] | Mapping[str, str] | Mapping[PathArg, PathArg]

USER_ID = 1000
HOME = "/home/agent"
# The shim renames from here into the workspace, and `_above` may make /var a mount of its own.
CACHE = "/.computerd-cache"
_WRITABLE = ("/etc", "/tmp", "/var/tmp", HOME, ROOT_PATH)
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust/extracted"),
    *("fonts", "terminfo", "mime.types", "protocols", "services", "os-release", "debian_version"),
    *("java-*", "perl", "python3*", "ImageMagick-*", "texmf", "R", "magic", "inputrc"),
)
_NETWORK_ETC = ("resolv.conf", "hosts")
_OTHER_BACKENDS = "ContainerBackend, RemoteBackend or ShellBackend"


class Bind(NamedTuple):
    source: str
    target: str
    writable: bool = False


def parse_binds(binds: Binds, *, writable: bool) -> list[Bind]:
    if isinstance(binds, str | bytes | os.PathLike):
        raise TypeError(f"binds must be a list of paths or a mapping, not the one path {binds!r}")
    pairs = binds.items() if isinstance(binds, Mapping) else ((path, path) for path in binds)
    parsed = [
        Bind(os.path.realpath(os.fsdecode(source)), os.path.abspath(os.fsdecode(target)), writable)
        for source, target in pairs
    ]
    for bind in parsed:
        if _is_within(bind.target, ROOT_PATH) or bind.target == "/":
            raise ValueError(f"cannot bind over {bind.target}: use ws.fs.upload for the workspace")
    return parsed


def find() -> str:
    if sys.platform != "linux":
        raise BackendError(f"SandboxBackend needs Linux: use {_OTHER_BACKENDS}")
    program = shutil.which("bwrap")
    if program is None:
        raise BackendError(
            "SandboxBackend needs bubblewrap: install it (sudo apt-get install bubblewrap), "
            f"or use {_OTHER_BACKENDS}"
        )
    return program


def environment() -> dict[str, str]:
    """All that the sandbox's environment holds, besides the daemon's settings."""
    folders = [os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "PATH": ":".join(dict.fromkeys([*folders, "/usr/local/sbin", "/usr/sbin", "/sbin"])),
        "HOME": HOME,
        "USER": "agent",
        "LANG": "C.UTF-8",
    }


def arguments(
    program: str, root: str, binds: list[Bind], database: str, network: bool, mount: str
) -> list[str]:
    """Furnish `root`, and return the command that starts computerd in it."""
    for bind in binds:
        if not os.path.exists(bind.source):
            raise BackendError(f"cannot bind {bind.source} into the sandbox: it does not exist")
    _furnish(root)
    command = [program, "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent"]
    command += ["--new-session", "--hostname", "computer", "--chdir", "/"]
    command += ["--uid", str(USER_ID), "--gid", str(USER_ID), "--cap-drop", "ALL"]
    for capability in ("SYS_ADMIN", "SETPCAP", "DAC_OVERRIDE"):  # The daemon's alone.
        command += ["--cap-add", f"CAP_{capability}"]
    command += ["--disable-userns"] if _can_disable_userns(program) else []
    command += ["--share-net"] if network else []
    command += ["--bind", root, "/", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    if mount != "shim":
        command += ["--dev-bind-try", "/dev/fuse", "/dev/fuse"]
    for path in filter(os.path.islink, _SYSTEM):
        command += ["--symlink", os.readlink(path), path]
    import_path, python = _python()
    pinned, sealed = _above(python)
    for folder in pinned:
        command += ["--bind", root + folder, folder]
    for folder in sealed:
        command += ["--tmpfs", folder]
    for bind in [*_system_binds(network), *python, *binds]:
        command += ["--bind" if bind.writable else "--ro-bind", bind.source, bind.target]
        command += _hide(database, bind)
    for folder in sealed:
        if not any(_is_within(folder, bind.target) for bind in binds):
            command += ["--remount-ro", folder]
    boot = f"import sys; sys.path += {import_path!r}; from computerd.main import main; main([])"
    return [*command, "--", sys.executable, "-I", "-S", "-c", boot]


@functools.cache
def cache_bytecode() -> None:
    """Import the daemon once out here, if nothing has: a sandbox cannot save what it compiles."""
    spec = importlib.util.find_spec("computerd")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
    compiled = importlib.util.cache_from_source(os.path.join(folder, "daemon.py"))
    if os.access(folder, os.W_OK) and not os.path.exists(compiled) and not sys.dont_write_bytecode:
        modules = "computerd.daemon, computerd.shim.projection, computerd.fuse.projection"
        subprocess.run([sys.executable, "-P", "-c", f"import {modules}"], capture_output=True)


def explain_exit(code: int, log: Iterable[str]) -> str:
    if any(line.startswith("bwrap:") for line in log):
        return (
            "bubblewrap could not make the sandbox. If user namespaces are off here, "
            f"`computer doctor` says how to allow them; or use {_OTHER_BACKENDS}"
        )
    if code < 0 or code > 128:
        return f"the sandbox's daemon was killed by signal {abs(code) % 128}"
    return f"the sandbox's daemon exited with {code}"


def _furnish(root: str) -> None:
    for folder in _WRITABLE:
        os.makedirs(root + folder)
    files = {
        "passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{USER_ID}:{USER_ID}:agent:{HOME}:/bin/bash\n"
        "nobody:x:65534:65534::/:/bin/false\n",
        "group": f"root:x:0:\nagent:x:{USER_ID}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost computer\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    for name, text in files.items():
        with open(os.path.join(root, "etc", name), "w") as file:
            file.write(text)


def _system_binds(network: bool) -> Iterator[Bind]:
    folders = [path for path in _SYSTEM if not os.path.islink(path)]
    patterns = [f"/etc/{name}" for name in (*_ETC, *(_NETWORK_ETC if network else ()))]
    for path in folders + [match for pattern in patterns for match in glob.glob(pattern)]:
        if os.path.exists(path):
            yield Bind(os.path.realpath(path), path)


def _python() -> tuple[list[str], list[Bind]]:
    """Where the daemon imports from, and the parts of the interpreter and of them to show."""
    paths = [
        os.path.join(prefix, part)
        for prefix in (sys.base_prefix, sys.prefix)
        for part in ("bin", "lib", "lib64", "include", "pyvenv.cfg")
    ]
    paths += [sys.executable, os.path.realpath(sys.executable)]
    import_path = []
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    for package in ("computerd", "computer_protocol", "trio", "websockets", "msgspec", "pyfuse3"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            folder = os.path.dirname(spec.origin)
            import_path.append(parent := os.path.dirname(folder))
            # A source checkout gives up its package alone, not what lies beside it.
            paths.append(parent if parent in sites or package == "trio" else folder)
    binds: list[Bind] = []
    for path in sorted(set(filter(os.path.exists, paths))):
        if not any(_is_within(path, shown) for shown in (*_SYSTEM, *(b.target for b in binds))):
            binds.append(Bind(os.path.realpath(path), path))
    return list(dict.fromkeys(import_path)), binds


def _above(python: list[Bind]) -> tuple[list[str], list[str]]:
    """The directories that lead to the daemon's code, which a command must not move or add to.

    A mount point cannot be moved, so those that must stay writable are bound onto themselves.
    The first that need not is a read-only tmpfs.
    """
    pinned, sealed = set(), set()
    for bind in python:
        for folder in map(str, reversed(PurePosixPath(bind.target).parents[:-1])):
            if not any(_is_within(writable, folder) for writable in _WRITABLE):
                sealed.add(folder)
                break
            pinned.add(folder)
    return sorted(pinned), sorted(sealed)


def _hide(database: str, bind: Bind) -> Iterator[str]:
    for path in (database, f"{database}-wal", f"{database}-shm"):
        if _is_within(path, bind.source) and os.path.exists(path):
            yield from (
                "--ro-bind",
                "/dev/null",
                bind.target + path[len(bind.source.rstrip("/")) :],
            )


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@functools.cache
def _can_disable_userns(program: str) -> bool:
    return b"--disable-userns" in subprocess.run([program, "--help"], capture_output=True).stdout

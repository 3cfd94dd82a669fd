"""The sandbox's own files and variables: its /etc and /run, and a home to install into."""

import contextlib
import glob
import importlib.util
import os
import site
import sys
import sysconfig
import uuid
from pathlib import Path

from ..._common.root import ROOT_PATH
from . import installed
from .binds import Bind
from .python import Python, programs_folder

USER_ID = 1000
HOME = "/home/agent"
HOST_NAME = "computer"
WRITABLE = ("/etc", "/run", "/tmp", "/var/tmp", HOME, ROOT_PATH)

SKELETON = "/etc/computerd/home"  # The daemon gives the home whatever of this it lacks.

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_VENV = f".python-{_VERSION}"
_HOST_PYTHON = "/etc/computerd/python"
_RUNTIME = f"/run/user/{USER_ID}"
_FOLDERS = {
    **dict.fromkeys(("/tmp", "/var/tmp", "/run/lock"), 0o1777),
    **dict.fromkeys(("/var/cache", "/var/lib", "/var/log"), 0o755),
    _RUNTIME: 0o700,
}
_LINKS = {"/var/run": "../run", "/var/lock": "../run/lock", "/etc/mtab": "../proc/self/mounts"}
# The name has an address to itself, or looking that up would give "localhost".
_HOSTS = f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {HOST_NAME}\n"
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{USER_ID}:{USER_ID}:agent:{HOME}:/bin/bash\n"
    "nobody:x:65534:65534::/:/bin/false\n",
    "group": f"root:x:0:\nagent:x:{USER_ID}:\nnogroup:x:65534:\n",
    "hostname": f"{HOST_NAME}\n",
    "shells": "/bin/sh\n/bin/bash\n",
    # A distribution's would set a PATH of its own.
    "profile": 'for i in /etc/profile.d/*.sh; do [ ! -r "$i" ] || . "$i"; done\nunset i\n',
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    # Chromium's own sandbox is made of namespaces, which commands may not create.
    "chromium.d/sandbox": 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"\n',
}
_PIP = "import sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"


def environment() -> dict[str, str]:
    """All that the environment of commands holds, besides the caller's variables."""
    own = [f"{HOME}/{name}" for name in (".local/bin", ".cargo/bin", "go/bin", ".gem/bin")]
    folders = [*own, f"{HOME}/{_VENV}/bin", f"{_HOST_PYTHON}/bin", programs_folder()]
    folders += ["/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin"]
    return {
        "PATH": ":".join(dict.fromkeys(folders)),
        "HOME": HOME,
        "USER": "agent",
        "LOGNAME": "agent",
        "SHELL": "/bin/bash",
        "XDG_RUNTIME_DIR": _RUNTIME,
        "LANG": "C.UTF-8",
        "NPM_CONFIG_PREFIX": f"{HOME}/.local",
        "GEM_HOME": f"{HOME}/.gem",
    }


def for_daemon(root: str, shares_network: bool) -> None:
    """What must be there before the sandbox starts."""
    for folder in WRITABLE:
        os.makedirs(root + folder)
    for folder, mode in _FOLDERS.items():
        os.makedirs(root + folder, exist_ok=True)
        os.chmod(root + folder, mode)
    for link, target in _LINKS.items():
        os.symlink(target, root + link)
    for name, text in (_ETC | {"machine-id": f"{uuid.uuid4().hex}\n"}).items():
        _write(f"{root}/etc/{name}", text.encode(), 0o644)
    hosts = _HOSTS.encode()
    if shares_network:  # The host's names are a part of its network.
        with contextlib.suppress(OSError):
            hosts += Path("/etc/hosts").read_bytes()
    _write(f"{root}/etc/hosts", hosts, 0o644)


def for_commands(root: str, python: Python, shown: list[Bind]) -> None:
    """The rest, which can be added while the daemon starts."""
    settings = installed.packaged_settings()
    covered = tuple(f"{bind.target}/" for bind in shown)
    for path, content, mode in settings:
        if path.removeprefix("/etc/") not in _ETC and not f"{path}/".startswith(covered):
            _write(root + path, content, mode)
    for folder in installed.service_folders(path for path, _, _ in settings):
        with contextlib.suppress(FileExistsError):
            os.mkdir(root + folder)
    _create_environment(python, root)


def _create_environment(python: Python, root: str) -> None:
    """Prepare a virtual environment for the home, which has this Python's packages too.

    What pip installs there goes in front of those. pip's own settings for installing into a home
    would instead apply to every project's environment as well, and break it. The home may be kept
    and used on another machine, so it gets only links to the files that describe this one.
    """
    inherited = site.getsitepackages([sys.base_prefix])
    lines = [f"import site; site.addsitedir({s!a})" for s in python.sites if s not in inherited]
    pip = importlib.util.find_spec("pip")
    lines += [] if pip and pip.origin else _bundled_pip()
    # As they are, commands such as pytest would not find what is installed in the new one.
    scripts = python.scripts | {f"pip{name}": _PIP.encode() for name in ("", "3", _VERSION)}
    settings = f"home = {os.path.dirname(python.program)}\ninclude-system-site-packages = true"
    own = root + _HOST_PYTHON
    _write(f"{own}/pyvenv.cfg", os.fsencode(f"{settings}\nversion = {_VERSION}\n"), 0o644)
    _write(f"{own}/host.pth", os.fsencode("\n".join([*lines, ""])), 0o644)
    os.symlink(python.program, f"{own}/python")
    for name, body in scripts.items():
        _write(f"{own}/bin/{name}", f"#!{HOME}/{_VENV}/bin/python\n".encode() + body, 0o755)

    venv = f"{root}{SKELETON}/{_VENV}"
    os.makedirs(packages := sysconfig.get_path("purelib", "venv", {"base": venv}))
    os.mkdir(f"{venv}/bin")
    os.symlink(f"{_HOST_PYTHON}/pyvenv.cfg", f"{venv}/pyvenv.cfg")
    os.symlink(f"{_HOST_PYTHON}/host.pth", f"{packages}/host.pth")
    for name in ("", "3", _VERSION):
        os.symlink(f"{_HOST_PYTHON}/python", f"{venv}/bin/python{name}")


def _bundled_pip() -> list[str]:
    """The wheel that ensurepip would install. pip runs from it as it is."""
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folder = sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled
    return sorted(glob.glob(f"{glob.escape(folder)}/pip-*.whl"))[-1:]


def _write(path: str, content: bytes, mode: int) -> None:
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)
        os.fchmod(file.fileno(), mode)

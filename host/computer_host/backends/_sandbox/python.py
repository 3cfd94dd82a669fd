"""The Python that runs this program. It runs the daemon too, and commands may use it."""

import functools
import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass

from .binds import Bind, is_shown
from .installed import PREFIX_PARTS

_OWN_PACKAGES = ("computerd", "computer_protocol")
# These may be installed anywhere on the path: by `pip install --target`, say.
_DEPENDENCIES = (
    *("trio", "attrs", "idna", "outcome", "sniffio", "sortedcontainers"),
    *("websockets", "msgspec", "blake3", "zstandard", "pyfastcdc", "pyfuse3"),
)


@dataclass(frozen=True)
class Python:
    program: str  # The interpreter itself, past any virtual environment and link.
    sites: list[str]  # The folders of installed packages, in the order of the path.
    import_path: list[str]  # The daemon's.
    paths: list[str]  # All that must show.


def find() -> Python:
    program = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    holders = {os.path.dirname(path) for path in map(_package, _DEPENDENCIES) if path}
    names = ("site-packages", "dist-packages")
    folders = [os.path.abspath(each) for each in sys.path if os.path.isdir(each)]
    sites = [each for each in folders if each in holders or os.path.basename(each) in names]
    sites = list(dict.fromkeys([*sites, *sorted(holders)]))
    # A source checkout gives up its packages alone, not what lies beside them.
    own = [path for path in map(_package, _OWN_PACKAGES) if path]
    prefixes = (sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix))
    paths = [os.path.join(p, part) for p in prefixes for part in (*PREFIX_PARTS, "pyvenv.cfg")]
    checkouts = [folder for folder in map(os.path.dirname, own) if folder not in sites]
    return Python(program, sites, [*checkouts, *sites], [*paths, program, *sites, *own])


def missing_link(shown: list[Bind]) -> str | None:
    """A link on the way from `sys.executable` to the interpreter that these binds leave out."""
    path = sys.executable
    while is_shown(path, shown) and os.path.islink(path):
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    # /bin and its like are links into /usr, which shows.
    folder, name = os.path.split(path)
    resolved = os.path.join(os.path.realpath(folder), name)
    return None if is_shown(path, shown) or resolved.startswith("/usr/") else path


@functools.cache
def cache_bytecode() -> None:
    """Import the daemon once out here, if nothing has: a sandbox cannot save what it compiles."""
    folder = _package("computerd") or ""
    compiled = importlib.util.cache_from_source(os.path.join(folder, "daemon.py"))
    if os.access(folder, os.W_OK) and not os.path.exists(compiled) and not sys.dont_write_bytecode:
        modules = "computerd.daemon, computerd.shim.projection, computerd.fuse.projection"
        subprocess.run([sys.executable, "-P", "-c", f"import {modules}"], capture_output=True)


def _package(name: str) -> str | None:
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None

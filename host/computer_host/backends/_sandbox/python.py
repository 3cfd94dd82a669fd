"""The Python that runs this program. It runs the daemon too, and commands may use it.

Its prefix is not its alone. People export keys in `bin/activate`, and a virtual environment may be
made at a project's root, or a Python installed into ~/.local. So of a prefix, only the interpreter,
its libraries, and what a package has installed are shown.
"""

import contextlib
import functools
import glob
import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .binds import is_within
from .installed import SYSTEM

_OWN_PACKAGES = ("computerd", "computer_protocol")
# These may be installed anywhere on the path: by `pip install --target`, say.
_DEPENDENCIES = (
    *("trio", "attrs", "attr", "idna", "outcome", "sniffio", "sortedcontainers"),
    *("websockets", "msgspec", "blake3", "zstandard", "pyfastcdc", "pyfuse3"),
)
_SITE_NAMES = ("site-packages", "dist-packages")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
_BUILD_SETTINGS = re.compile(r"python[\d.]*t?-config")
_LIBRARY = re.compile(r".+\.(so(\.[\d.]+)?|a)|python\d+\.zip|(tcl|tk)[\d.]+")
_MOST_BINDS = 24  # Each takes time to mount. Past this, the folder is bound and the rest is masked.
_CONDA_PROGRAMS_WITHIN = 1 << 17  # A package's list of files is sorted, so `bin` is near its start.


@dataclass(frozen=True)
class Python:
    program: str  # The interpreter itself, past any virtual environment and link.
    sites: list[str]  # The folders of installed packages, in the order of the path.
    import_path: list[str]  # The daemon's.
    paths: list[str] = field(default_factory=list)  # All that must show.
    links: list[str] = field(default_factory=list)  # Other names that must lead to `program`.
    masked: list[str] = field(default_factory=list)  # What must not show within `paths`.
    emptied: list[str] = field(default_factory=list)  # Folders of the system that show only those.
    scripts: dict[str, bytes] = field(default_factory=dict)  # Packages' commands, less their `#!`.


def programs_folder() -> str:
    """Where this Python was started from, even if that was by a relative path."""
    return os.path.dirname(os.path.abspath(sys.executable))


def find() -> Python:
    program = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    dependencies = [path for path in map(_package, _DEPENDENCIES) if path]
    holders = set(map(os.path.dirname, dependencies))
    folders = [os.path.abspath(each) for each in sys.path if os.path.isdir(each)]
    sites = [each for each in folders if each in holders or os.path.basename(each) in _SITE_NAMES]
    sites = list(dict.fromkeys([*sites, *sorted(holders)]))
    # A source checkout gives up its packages alone, not what lies beside them.
    own = [path for path in map(_package, _OWN_PACKAGES) if path]
    checkouts = [folder for folder in map(os.path.dirname, own) if folder not in sites]
    python = Python(program, sites, [*checkouts, *sites], [program, *own], list(_way_to_program()))

    # A Python that has been moved may still load its own library from where it was built to.
    if sysconfig.get_config_var("Py_ENABLE_SHARED"):
        python.paths.append(os.path.join(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME")))
    recorded = (_installed_from(each, os.stat(each).st_mtime_ns) for each in sites)
    installed = {*dependencies, *own}.union(*recorded)
    for site in sites:
        if os.path.basename(site) in _SITE_NAMES:
            python.paths.append(site)
            python.masked.extend(_matching(site, ".env*"))
        else:
            _show_some(python, site, installed.__contains__)
    prefix, base = map(os.path.abspath, (sys.prefix, sys.base_prefix))
    for each in {prefix, base, os.path.realpath(base)}:
        if _is_system(each):
            python.masked.extend(_matching(each, "pip.conf"))
        if each != prefix or prefix == base:
            _show_base(python, each)
        elif _is_system(each):
            python.emptied.append(each)
    _show_programs(python, os.path.join(prefix, "bin"), installed | _conda_programs(prefix))
    if prefix != base:
        python.paths.extend(os.path.join(prefix, each) for each in ("pyvenv.cfg", "include/site"))
        _show_some(python, os.path.join(prefix, "lib"), _is_library)
    return python


@functools.cache
def cache_bytecode() -> None:
    """Import the daemon once out here, if nothing has: a sandbox cannot save what it compiles."""
    folder = _package("computerd") or ""
    compiled = importlib.util.cache_from_source(os.path.join(folder, "daemon.py"))
    if os.access(folder, os.W_OK) and not os.path.exists(compiled) and not sys.dont_write_bytecode:
        modules = "computerd.daemon, computerd.shim.projection, computerd.fuse.projection"
        subprocess.run([sys.executable, "-P", "-c", f"import {modules}"], capture_output=True)


def _show_base(python: Python, prefix: str) -> None:
    """The installation itself, which a virtual environment may stand on."""
    python.links.extend(_interpreters(os.path.join(prefix, "bin"), python.program))
    python.paths.extend(_named(os.path.join(prefix, "bin"), _BUILD_SETTINGS))
    if _is_system(prefix):
        return
    roots = dict.fromkeys(("base", "platbase", "installed_base", "installed_platbase"), prefix)
    standard = sysconfig.get_paths("posix_prefix", roots)
    python.paths.extend(standard[each] for each in ("stdlib", "platstdlib", "include"))
    if os.path.isdir(os.path.join(prefix, "conda-meta")):  # Its packages' libraries lie in folders.
        python.paths.append(os.path.join(prefix, "include"))
        python.paths.append(os.path.join(prefix, "lib"))
        python.masked.extend(_matching(prefix, "lib/.env*"))
    else:
        for name in "lib", "lib64":
            _show_some(python, os.path.join(prefix, name), _is_library)
    # A virtual environment that leaves these packages out has no use for them.
    unused = {os.path.realpath(standard["purelib"])} - set(map(os.path.realpath, python.sites))
    if not any(is_within(os.path.realpath(it), each) for each in unused for it in python.paths):
        python.masked.extend(standard["purelib"] for each in unused if os.path.isdir(each))


def _show_programs(python: Python, folder: str, installed: set[str]) -> None:
    """Scripts for this Python are copied instead: see `furnish`."""
    interpreters = _interpreters(folder, python.program)
    python.links.extend(interpreters)
    ours = tuple(os.fsencode(f"#!{each}/python") for each in (folder, os.path.realpath(folder)))
    copied = set(interpreters)
    for path in installed:
        if os.path.dirname(path) == folder and not os.path.islink(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                name = os.path.basename(path)
                if file.readline(4096).startswith(ours) and not name.startswith("python"):
                    python.scripts[name] = file.read()
                    copied.add(path)

    def is_wanted(path: str) -> bool:
        return path in installed and not os.path.basename(path).lower().startswith("activate")

    if not _is_system(folder) or python.emptied:
        _show_some(python, folder, is_wanted, harmless=copied)


def _show_some(
    python: Python, folder: str, is_wanted: Callable[[str], bool], harmless: set[str] | None = None
) -> None:
    """What is `harmless` need not show, and need not be masked."""
    entries = set(_matching(folder, "*")) - (harmless or set())
    wanted = set(filter(is_wanted, entries))
    if len(wanted) <= _MOST_BINDS:
        python.paths.extend(wanted)
    else:
        python.paths.append(folder)
        # A link gives away nothing: what it leads to shows or does not.
        python.masked.extend(each for each in entries - wanted if not os.path.islink(each))


@functools.lru_cache(16)
def _installed_from(site: str, mtime_ns: int) -> frozenset[str]:
    """The programs that a folder's packages have installed, and their names at its top.

    Installing or removing a package changes the folder's time, and so has them read again.
    """
    # In a folder that is only for packages, the rest is not needed, and is slow to go through.
    is_shared = os.path.basename(site) not in _SITE_NAMES
    pattern = rb"\n((?:\.\./)+bin/[^,/]+|[^,/.\n][^,/\n]*)" if is_shared else rb"\n(\.\./[^,\n]+)"
    names = set()
    for record in _matching(site, "*.dist-info/RECORD"):
        with contextlib.suppress(OSError), open(record, "rb") as file:
            names.update(re.findall(pattern, b"\n" + file.read()))
    return frozenset(os.path.normpath(os.path.join(site, os.fsdecode(name))) for name in names)


def _conda_programs(prefix: str) -> set[str]:
    found = set()
    for record in _matching(prefix, "conda-meta/*.json"):
        with contextlib.suppress(OSError), open(record, "rb") as file:
            found.update(re.findall(rb'"(bin/[^"/]+)"', file.read(_CONDA_PROGRAMS_WITHIN)))
    return {os.path.join(prefix, os.fsdecode(name)) for name in found}


def _way_to_program() -> Iterator[str]:
    path = os.path.abspath(sys.executable)
    yield path
    while os.path.islink(path):
        folder = os.path.realpath(os.path.dirname(path))
        yield (path := os.path.normpath(os.path.join(folder, os.readlink(path))))


def _interpreters(folder: str, program: str) -> list[str]:
    """A virtual environment's may be copies."""
    is_virtual = os.path.exists(os.path.join(os.path.dirname(folder), "pyvenv.cfg"))
    named = _named(folder, _INTERPRETER)
    return [each for each in named if is_virtual or os.path.realpath(each) == program]


def _is_library(path: str) -> bool:
    return bool(_LIBRARY.fullmatch(os.path.basename(path)))


def _is_system(path: str) -> bool:
    return any(is_within(path, each) for each in SYSTEM)


def _named(folder: str, pattern: re.Pattern[str]) -> list[str]:
    return [each for each in _matching(folder, "*") if pattern.fullmatch(os.path.basename(each))]


def _matching(folder: str, pattern: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(folder), pattern), include_hidden=True)


def _package(name: str) -> str | None:
    spec = importlib.util.find_spec(name)
    return os.path.abspath(os.path.dirname(spec.origin)) if spec and spec.origin else None

"""What this machine's installed programs need to run, and none of its private files.

/usr is enough for most. The rest is in /etc, /var and /opt, beside passwords and tokens that are
often readable by all. So nothing there shows unless it is of a kind that is known to be public,
or is still exactly as a package shipped it.
"""

import contextlib
import functools
import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator

from computer_protocol.system import BOOT_RULES, run_folders

from .binds import Bind, in_place

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# No program needs this to run, and images keep an application here, with its .env file.
EMPTIED = ("/usr/src",)
_PREFIX_PARTS = ("bin", "lib", "lib64", "include")  # Not etc, var, or what lies beside them.

_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust/extracted"),
    *("ca-certificates/extracted", "crypto-policies", "pki/tls/openssl.cnf"),
    *("fonts", "terminfo", "mime.types", "protocols", "services", "os-release", "debian_version"),
    *("java", "java-*", "perl", "python3*", "ImageMagick-*", "texmf", "R", "magic", "inputrc"),
    *("php/*/mods-available", "php/*/cli/conf.d", "libreoffice/registry", "papersize"),
    *("xml", "sgml", "chromium/chromium.conf"),
)
_NETWORK_ETC = ("resolv.conf",)
_VAR = (
    *("lib/texmf", "lib/ghostscript", "lib/libreoffice", "lib/ghc", "lib/gems", "lib/aspell"),
    *("lib/dictionaries-common", "cache/fontconfig"),
)
_PACKAGED_LINKS = ("/usr/bin", "/etc/alternatives")
_DPKG_STATUS = "/var/lib/dpkg/status"
# These decide what a sandbox gets, and are not themselves bound into it.
CONSULTED = (*_PACKAGED_LINKS, "/usr/local/bin", _DPKG_STATUS, "/etc/hosts")


def binds(network: bool) -> list[Bind]:
    patterns = [f"/etc/{name}" for name in (*_ETC, *(_NETWORK_ETC if network else ()))]
    patterns += [f"/var/{name}" for name in _VAR]
    folders = [path for path in SYSTEM if not os.path.islink(path)]
    return in_place([*folders, *_in_opt(), *(path for p in patterns for path in glob.glob(p))])


def private_files(shown: list[Bind]) -> Iterator[str]:
    """What not all may read among the settings that show. Its owner's sandbox could."""
    folders = ["/usr/local/etc", *(b.target for b in shown if b.target.startswith("/etc/"))]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                if not entry.stat().st_mode & stat.S_IROTH:
                    yield entry.path
                elif entry.is_dir():
                    folders.append(entry.path)


def service_folders(settings: Iterable[str]) -> set[str]:
    """Those that installed servers expect, such as /run/postgresql and /var/log/nginx.

    They are the ones that a boot would create, and the ones named as a package's folder in /etc is.
    """
    names = {path.split("/")[2] for path in settings}
    named = (f"/var/{part}/{name}" for name in names for part in ("cache", "lib", "log"))
    found = set(filter(os.path.isdir, named))
    for path in glob.glob(f"{BOOT_RULES}/*.conf"):
        with contextlib.suppress(OSError), open(path, "rb") as rules:
            found.update(f"/run/{each.name.decode()}" for each in run_folders(rules.read()))
    return found


def packaged_settings() -> list[tuple[str, bytes, int]]:
    """The path, content and mode of each file in /etc that nobody has edited since dpkg put it."""
    try:
        return _unedited(os.stat(_DPKG_STATUS).st_mtime_ns)
    except OSError:
        return []


@functools.lru_cache(1)
def _unedited(_version: int) -> list[tuple[str, bytes, int]]:
    with open(_DPKG_STATUS, "rb") as status:
        listed = re.findall(rb"\n (/etc/.+) ([0-9a-f]{32})(?=\n)", status.read())
    found = []
    for path, digest in listed:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            content = file.read() if mode & stat.S_IROTH else None
            if content is not None and _md5(content) == digest.decode():
                found.append((os.fsdecode(path), content, mode))
    return found


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _in_opt() -> Iterator[str]:
    """The programs under /opt that a link puts on the system's PATH."""
    for folder in (*_PACKAGED_LINKS, "/usr/local/bin"):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for link in filter(os.DirEntry.is_symlink, entries):
                program = os.path.normpath(os.path.join(folder, os.readlink(link)))
                if not program.startswith("/opt/"):
                    continue
                yield program
                prefix, name = os.path.split(parent := os.path.dirname(program))
                if name == "bin":
                    yield from (f"{prefix}/{part}" for part in (*_PREFIX_PARTS, "libexec", "share"))
                elif folder in _PACKAGED_LINKS and parent != "/opt":  # As Google Chrome is.
                    yield parent

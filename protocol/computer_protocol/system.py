"""The paths in a system at which a daemon puts its machine's own files, which no host stores."""

import re
from typing import Final, NamedTuple

OWN_FILES: Final = "/.computerd"
MACHINES_NAMES: Final = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")

# OpenSSL looks an authority up in this folder by a hash of its name, so the name is fixed.
AUTHORITY_NAME: Final = "computerd sandbox"
AUTHORITY_FILE: Final = "/etc/ssl/certs/3cefb370.0"

MACHINES_OWN: Final = ("/proc", "/sys", "/dev", OWN_FILES, *MACHINES_NAMES, AUTHORITY_FILE)

BOOT_RULES: Final = "/usr/lib/tmpfiles.d"
_RUN_FOLDER: Final = re.compile(
    rb"(?m)^[dD][ \t]+(?:/var)?/run/(\w[\w.-]*)/?[ \t]+([0-7]{3,4}|-)[ \t]+(\S+)[ \t]+(\S+)"
)


class RunFolder(NamedTuple):
    name: bytes
    mode: int
    user: bytes
    group: bytes


def run_folders(rules: bytes) -> list[RunFolder]:
    """The folders in /run that a file in BOOT_RULES asks for."""
    return [
        RunFolder(name, 0o755 if mode == b"-" else int(mode, 8), user, group)
        for name, mode, user, group in _RUN_FOLDER.findall(rules)
    ]

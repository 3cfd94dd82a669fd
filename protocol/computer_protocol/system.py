"""The paths in a system at which a daemon puts its machine's own files, which no host stores."""

from typing import Final

OWN_FILES: Final = "/.computerd"
MACHINES_NAMES: Final = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")

# OpenSSL looks an authority up in this folder by a hash of its name, so the name is fixed.
AUTHORITY_NAME: Final = "computerd sandbox"
AUTHORITY_FILE: Final = "/etc/ssl/certs/3cefb370.0"

MACHINES_OWN: Final = ("/proc", "/sys", "/dev", OWN_FILES, *MACHINES_NAMES, AUTHORITY_FILE)

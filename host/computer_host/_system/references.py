"""Names of images in registries, read as Docker reads them."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Final

from .description import SystemImageError
from .image import DIGEST

HUB: Final = "docker.io"
_HUB_ALIASES: Final = ("index.docker.io", "registry-1.docker.io")
_LONGEST_NAME: Final = 255

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::[0-9]{{1,5}})?")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?", re.ASCII)


@dataclass(frozen=True)
class Reference:
    """`version` is a digest if one was given, and otherwise a tag."""

    registry: str
    repository: str
    version: str

    @classmethod
    def parse(cls, text: str) -> "Reference":
        registry, slash, rest = text.partition("/")
        if not (slash and (registry == "localhost" or re.search("[.:A-Z]", registry))):
            registry, rest = HUB, text
        if not (_HOST.fullmatch(registry) and (found := _REST.fullmatch(rest))):
            hint = "; a repository's name is in lower case" if _REST.fullmatch(rest.lower()) else ""
            raise SystemImageError(
                f"it is no file, and no image's name such as debian:12 or HOST/NAME:TAG{hint}"
            )
        repository, tag, digest = found.groups()
        if len(repository) > _LONGEST_NAME:
            raise SystemImageError(f"an image's name may have at most {_LONGEST_NAME} characters")
        if (registry := canonical(registry)) == HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, digest or tag or "latest")

    @property
    def is_pinned(self) -> bool:
        return ":" in self.version

    @property
    def server(self) -> str:
        return _HUB_ALIASES[1] if self.registry == HUB else self.registry

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}{'@' if self.is_pinned else ':'}{self.version}"


def canonical(registry: str) -> str:
    return HUB if registry.lower() in _HUB_ALIASES else registry.lower()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

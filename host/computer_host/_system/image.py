"""Images, and the documents that describe them. Docker's formats and OCI's share these fields."""

import hashlib
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Annotated, Final, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from computer_protocol import limits

from .description import SystemImageError

T = TypeVar("T")

LARGEST_DOCUMENT: Final = 4 * limits.MIB
MOST_LAYERS: Final = 200
MOST_BYTES: Final = 128 * limits.GIB
MOST_FILES: Final = 1_000_000
DEEPEST_INDEX: Final = 4
DIGEST: Final = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"

# What each kind of machine runs, the best first.
_RUNS: Final = {
    "x86_64": ("amd64", "386"),
    "aarch64": ("arm64",),
    "armv7l": ("arm",),
    "i686": ("386",),
}

# A digest becomes part of a URL and of a file's name, so nothing else may pass for one.
Digest: TypeAlias = Annotated[str, Meta(pattern=rf"\A({DIGEST})\Z")]


class Platform(Struct):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class Descriptor(Struct, rename="camel"):
    digest: Digest
    size: Annotated[int, Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(Struct):
    """One image, with a `config`, or an index of `manifests`."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Settings(Struct, rename="pascal"):
    env: list[str] | None = None
    user: str | None = None
    working_dir: str | None = None
    entrypoint: list[str] | None = None
    shell: list[str] | None = None
    on_build: list[str] | None = None

    @property
    def variables(self) -> dict[str, str]:
        pairs = (each.partition("=") for each in self.env or () if "\0" not in each)
        return {name: value for name, _, value in pairs if name}


class _RootFs(Struct):
    diff_ids: list[Digest] | None = None


class _Config(Platform):
    config: Settings | None = None
    rootfs: _RootFs | None = None


@dataclass(frozen=True)
class Layer:
    """A tar, perhaps compressed. `diff_id` is its digest uncompressed, which a bare root lacks."""

    file: IO[bytes]
    size: int
    diff_id: str | None


@dataclass(frozen=True)
class Image:
    """A bare root has no `digest` until it has been read."""

    name: str
    digest: str | None
    settings: Settings
    layers: Sequence[Layer]
    downloaded_bytes: int = 0


def decode(data: bytes, kind: type[T], what: str) -> T:
    if len(data) > LARGEST_DOCUMENT:
        raise SystemImageError(f"its {what} is over the limit of {LARGEST_DOCUMENT >> 20} MiB")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SystemImageError(f"its {what} cannot be read: {error}") from None


def parts_of(manifest: Manifest) -> tuple[Descriptor, list[Descriptor]]:
    """The configuration and layers of a manifest that is no index."""
    config, layers = manifest.config, manifest.layers or []
    if config is None:
        raise SystemImageError("its manifest is not an image's, or has Docker's retired schema 1")
    for each in config, *layers:
        if each.media_type and ".image." not in each.media_type:
            raise SystemImageError(f"it is not a container image: it holds {each.media_type}")
        if each.media_type.endswith("+encrypted"):
            raise SystemImageError("its layers are encrypted")
    if config.size > LARGEST_DOCUMENT:
        raise SystemImageError(f"its configuration is over {LARGEST_DOCUMENT >> 20} MiB")
    check_bytes(sum(each.size for each in layers))
    return config, layers


def read_config(data: bytes, layers: int) -> tuple[Settings, list[str]]:
    """The settings and diff ids of an image that this machine can run."""
    config = decode(data, _Config, "configuration")
    if config.architecture and not _fits(config):
        raise other_platform([config.name])
    diff_ids = (config.rootfs and config.rootfs.diff_ids) or []
    if layers > MOST_LAYERS:
        raise SystemImageError(f"it has {layers} layers, and the limit is {MOST_LAYERS}")
    if len(diff_ids) != layers:
        raise SystemImageError(f"it has {layers} layers, and diff ids for {len(diff_ids)}")
    return config.config or Settings(), diff_ids


def for_this_machine(manifests: Sequence[Descriptor]) -> Descriptor:
    def rank(platform: Platform) -> tuple[int, int]:
        # A later variant needs a later processor. Every 32-bit ARM that we run on has v7.
        level = "".join(filter(str.isdecimal, platform.variant[:2]))
        best = 7 if platform.architecture == "arm" else 0
        return architectures().index(platform.architecture), abs(int(level or 0) - best)

    fitting = [(rank(it.platform), it) for it in manifests if it.platform and _fits(it.platform)]
    if fitting:
        return min(fitting, key=lambda pair: pair[0])[1]
    if unmarked := [each for each in manifests if not each.platform]:
        return unmarked[0]
    if not manifests:
        raise SystemImageError("its index lists no image")
    # Signatures and attestations are listed as being for unknown/unknown.
    names = [it.platform.name for it in manifests if it.platform and it.platform.os != "unknown"]
    raise other_platform(names or ["no known platform"])


def architectures() -> tuple[str, ...]:
    return _RUNS.get(platform.machine(), (platform.machine(),))


def other_platform(names: Sequence[str]) -> SystemImageError:
    return SystemImageError(
        f"it is for {', '.join(dict.fromkeys(names))}, "
        f"and this machine is linux/{architectures()[0]}"
    )


def check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise SystemImageError(f"it is over the limit of {MOST_BYTES >> 30} GiB")


def digest_of(content: bytes | IO[bytes], like: str = "sha256:") -> str:
    """With the algorithm that the digest `like` has."""
    hasher = hashlib.new(like.partition(":")[0])
    if isinstance(content, bytes):
        hasher.update(content)
    else:
        content.seek(0)
        while block := content.read(limits.MIB):
            hasher.update(block)
    return f"{hasher.name}:{hasher.hexdigest()}"


def check_digest(what: str, expected: str, found: str) -> None:
    if found != expected:
        raise SystemImageError(f"{what} has the wrong digest: {found}, in place of {expected}")


def _fits(platform: Platform) -> bool:
    return platform.os in ("linux", "") and platform.architecture in architectures()

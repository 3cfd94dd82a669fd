"""Opens an image on the local disk: an OCI layout, `docker save`'s archive, or a tar of a root."""

import contextlib
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Final, TypeAlias, TypeVar, cast

import msgspec

from .._transfer.common import OwnFiles
from . import image
from .description import SystemImageError
from .image import Descriptor, Image, Layer, Manifest, Settings, check_digest, digest_of
from .layers import RootReader
from .streams import Stream, blocks_of, decompressed

T = TypeVar("T")

_Open: TypeAlias = Callable[[str], IO[bytes] | None]

_IN_A_ROOT: Final = (b"bin", b"etc", b"sbin", b"usr")
_IN_AN_IMAGE: Final = re.compile(rb"oci-layout|blobs|(sha256:)?[0-9a-f]{64}(\.\w+)*")
_NAME_KEYS: Final = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_DIGEST_IN_NAME: Final = re.compile(r"(?:^|[/:])([0-9a-f]{64})(?:\.json)?$")
_SPARE_DISK: Final = "/var/tmp"  # /tmp is often memory.


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def open_local(name: str, path: str, choice: str, files: contextlib.ExitStack) -> Image:
    """`choice` names one image among several. The layers stay open until `files` closes."""
    if os.path.isdir(path):
        if not is_layout(path):
            raise SystemImageError(
                "it is a folder, and no OCI layout. For a root, give a tar of it"
            )
        return _from_layout(name, _opener_of_folder(path, files), choice)
    OwnFiles().refuse(path)
    file: IO[bytes] = files.enter_context(open(path, "rb"))  # noqa: SIM115
    if not file.seekable():
        pipe, file = file, files.enter_context(_scratch_file())
        shutil.copyfileobj(pipe, file)
    reader = RootReader("it")
    if _holds_a_root(reader, file):
        if choice:
            raise SystemImageError(f"it is a tar of a root, so it has no image named {choice!r}")
        return Image(name, None, Settings(), [Layer(file, file.seek(0, os.SEEK_END), None)])
    with reader.explaining_damage():
        if (plain := decompressed(file)) is not file:  # Its parts are not read in their order.
            file = files.enter_context(_scratch_file())
            file.writelines(blocks_of(plain))
        open_member = _opener_of_archive(file)
        if listing := open_member("manifest.json"):
            return _from_saved(name, open_member, _read(listing), choice)
        return _from_layout(name, open_member, choice)


def is_layout(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "oci-layout"))


def _scratch_file() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or _SPARE_DISK)


def _holds_a_root(reader: RootReader, file: IO[bytes]) -> bool:
    """The first name that only a root or only an image would have decides."""
    tops: dict[str, None] = {}
    with Stream(file) as stream:
        for _, _, names in reader.members(cast("IO[bytes]", stream), "r:"):
            if names[0] in _IN_A_ROOT or _IN_AN_IMAGE.fullmatch(names[0]):
                return names[0] in _IN_A_ROOT
            if len(tops) < 5:
                tops[repr(os.fsdecode(names[0]))] = None
    raise SystemImageError(
        "it holds no image, and no root with /bin, /etc or /usr. "
        f"At its top it has {', '.join(tops) or 'nothing'}"
    )


def _opener_of_folder(folder: str, files: contextlib.ExitStack) -> _Open:
    def open_file(name: str) -> IO[bytes] | None:
        path = os.path.join(folder, name)
        return files.enter_context(open(path, "rb")) if os.path.isfile(path) else None

    return open_file


def _opener_of_archive(file: IO[bytes]) -> _Open:
    file.seek(0)
    tar = tarfile.TarFile(fileobj=file)
    members = {posixpath.normpath(each.name): each for each in tar}

    def open_member(name: str) -> IO[bytes] | None:
        try:  # `docker save` links a layer that two images share.
            return tar.extractfile(members[posixpath.normpath(name)])
        except (KeyError, RecursionError):
            return None

    return open_member


def _from_layout(name: str, open_part: _Open, choice: str) -> Image:
    def blob(descriptor: Descriptor, what: str) -> IO[bytes]:
        file = _required(open_part, f"blobs/{descriptor.digest.replace(':', '/')}")
        check_digest(what, descriptor.digest, digest_of(file, descriptor.digest))
        return file

    def names_of(descriptor: Descriptor) -> list[str]:
        return [found for key in _NAME_KEYS if (found := (descriptor.annotations or {}).get(key))]

    index = image.decode(_read(_required(open_part, "index.json")), Manifest, "index")
    top = image.for_this_machine(_named(index.manifests or [], names_of, choice, name))
    manifest = Manifest([top])
    for _ in range(image.DEEPEST_INDEX):
        if manifest.manifests is not None:
            file = blob(image.for_this_machine(manifest.manifests), "its manifest")
            manifest = image.decode(_read(file), Manifest, "manifest")
    config, parts = image.parts_of(manifest)
    settings, diff_ids = image.read_config(_read(blob(config, "its configuration")), len(parts))
    layers = [
        Layer(blob(each, "a layer"), each.size, diff_id)
        for each, diff_id in zip(parts, diff_ids, strict=True)
    ]
    return Image(name, top.digest, settings, layers)


def _from_saved(name: str, open_part: _Open, listing: bytes, choice: str) -> Image:
    entries = image.decode(listing, list[_Saved], "manifest.json")
    if not (entries := _named(entries, lambda each: each.repo_tags or [], choice, name)):
        raise SystemImageError("its manifest.json lists no image")
    config, parts = _read(_required(open_part, entries[0].config)), entries[0].layers or []
    if stated := _DIGEST_IN_NAME.search(entries[0].config):
        check_digest("its configuration", f"sha256:{stated[1]}", digest_of(config))
    settings, diff_ids = image.read_config(config, len(parts))
    layers = [
        Layer(file := _required(open_part, part), file.seek(0, os.SEEK_END), diff_id)
        for part, diff_id in zip(parts, diff_ids, strict=True)
    ]
    return Image(name, digest_of(config), settings, layers)


def _named(
    entries: Sequence[T], names_of: Callable[[T], list[str]], choice: str, source: str
) -> list[T]:
    """Those that have the chosen name. With no choice, they must all have the same."""
    known = ", ".join(dict.fromkeys(name for each in entries for name in names_of(each)))
    if not choice:
        if len({tuple(names_of(each)) for each in entries}) > 1:
            raise SystemImageError(f"it holds several images: {known}. Name one, as {source}:NAME")
        return list(entries)
    endings = (f"/{choice}", f"/{choice}:latest")
    found = [it for it in entries if choice in names_of(it)] or [
        it for it in entries if any(f"/{name}".endswith(endings) for name in names_of(it))
    ]
    if not found:
        raise SystemImageError(f"it has no image named {choice!r}; it has {known or 'no names'}")
    return found


def _required(open_part: _Open, name: str) -> IO[bytes]:
    if (file := open_part(name)) is None:
        raise SystemImageError(f"it lacks {name!r}, and may have been cut short")
    return file


def _read(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(image.LARGEST_DOCUMENT + 1)

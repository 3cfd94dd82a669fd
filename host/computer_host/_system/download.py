"""Gets an image from a registry, by way of the cache."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import IO, Final, TypeVar

from .._common.tasks import running
from . import image
from .cache import Cache
from .description import SystemImageError
from .image import Descriptor, Image, Layer, Manifest, check_digest, digest_of
from .references import Reference
from .registry import Registry, UnavailableError, document
from .results import SystemProgress, SystemProgressHandler, report

T = TypeVar("T")

log = logging.getLogger("computer_host")

_AT_ONCE: Final = 3
_PAUSES: Final = (0.1, 0.5, 2.0)
_ACCEPT: Final = {
    "Accept": "application/vnd.oci.image.index.v1+json, "
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
}


class Download:
    """The connection and the layers stay open until `files` closes."""

    def __init__(
        self, name: str, files: contextlib.AsyncExitStack, progress: SystemProgressHandler | None
    ) -> None:
        self._name, self._files, self._progress = name, files, progress
        self._reference = Reference.parse(name.removeprefix("docker://"))
        self._cache = Cache()
        self._registry = Registry(self._reference)
        files.push_async_callback(self._registry.aclose)
        files.callback(self._cache.trim)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._arrived: dict[str, int] = {}
        self._total = self._downloaded = 0

    async def describe(self) -> Image:
        """The image without its layers, which are not fetched unless it suits this machine."""
        digest = await self._resolve()
        manifest = await self._manifest(digest)
        for _ in range(image.DEEPEST_INDEX):
            if manifest.manifests is not None:
                manifest = await self._manifest(image.for_this_machine(manifest.manifests).digest)
        config, self._layers = image.parts_of(manifest)
        data = await self._document("blobs", config.digest)
        settings, self._diff_ids = image.read_config(data, len(self._layers))
        self._described = Image(self._name, digest, settings, ())
        return self._described

    async def fetch(self) -> Image:
        """The image that was described, whole."""
        wanted = {each.digest: each for each in self._layers}
        self._total = sum(each.size for each in wanted.values())
        async with running() as tasks:
            files = await asyncio.gather(*(tasks.spawn(self._blob(it)) for it in wanted.values()))
        by_digest = dict(zip(wanted, files, strict=True))
        layers = [
            Layer(by_digest[each.digest], each.size, diff_id)
            for each, diff_id in zip(self._layers, self._diff_ids, strict=True)
        ]
        digest, settings = self._described.digest, self._described.settings
        assert digest
        self._cache.note_digest(str(self._reference), digest)
        return Image(self._name, digest, settings, layers, self._downloaded)

    async def _resolve(self) -> str:
        reference = self._reference
        if reference.is_pinned:
            return reference.version
        last = self._cache.last_digest(str(reference))
        try:
            return await _retrying(partial(self._ask_for_tag, last))
        except UnavailableError as error:
            if not last:
                raise
            log.warning("%s; using %s as it was last downloaded", error, self._name)
            return last

    async def _ask_for_tag(self, last: str | None) -> str:
        path = f"manifests/{self._reference.version}"
        if last:  # Docker Hub rations GET, and not HEAD.
            async with self._registry.request("HEAD", path, _ACCEPT) as response:
                if response.headers.get("Docker-Content-Digest") == last:
                    return last
        async with self._registry.request("GET", path, _ACCEPT) as response:
            data = await document(response)
        image.decode(data, Manifest, "manifest")
        digest, stated = digest_of(data), response.headers.get("Docker-Content-Digest", "")
        if re.fullmatch(image.DIGEST, stated) and b'"fsLayers"' not in data:  # See `parts_of`.
            check_digest("its manifest", digest := stated, digest_of(data, stated))
        self._cache.write(digest, data)
        return digest

    async def _manifest(self, digest: str) -> Manifest:
        return image.decode(await self._document("manifests", digest), Manifest, "manifest")

    async def _document(self, kind: str, digest: str) -> bytes:
        async def get() -> bytes:
            headers = _ACCEPT if kind == "manifests" else {}
            async with self._registry.request("GET", f"{kind}/{digest}", headers) as response:
                return await document(response)

        if (data := self._cache.read(digest)) is None:
            data = await _retrying(get)
            what = "its manifest" if kind == "manifests" else "its configuration"
            check_digest(what, digest, digest_of(data, digest))
            self._cache.write(digest, data)
        return data

    async def _blob(self, layer: Descriptor) -> IO[bytes]:
        async with self._slots, self._cache.part(layer.digest) as part:
            if not (file := await asyncio.to_thread(self._cache.open, layer.digest)):
                await self._fill(layer, part)
                file = self._cache.complete(layer.digest, part)
            self._arrived[layer.digest] = layer.size
            return self._files.enter_context(file)

    async def _fill(self, layer: Descriptor, part: IO[bytes]) -> None:
        size = partial(part.seek, 0, os.SEEK_END)
        is_resumed = size() > 0
        await _retrying(partial(self._continue, layer, part), size)
        found = await asyncio.to_thread(digest_of, part, layer.digest)
        if found != layer.digest:
            part.truncate(0)
            if is_resumed:  # The fault may lie in what an earlier process left.
                return await self._fill(layer, part)
        return check_digest("a layer", layer.digest, found)

    async def _continue(self, layer: Descriptor, part: IO[bytes]) -> None:
        if (size := part.seek(0, os.SEEK_END)) >= layer.size:
            return
        headers = {"Range": f"bytes={size}-"} if size else {}
        async with self._registry.request("GET", f"blobs/{layer.digest}", headers) as response:
            repeated = 0 if response.status_code == 206 else size  # It may ignore the range.
            async for block in response.aiter_raw():
                self._downloaded += len(block)
                size += part.write(block[repeated:])
                repeated = max(0, repeated - len(block))
                if size > layer.size:
                    part.truncate(0)
                    raise SystemImageError(f"the layer {layer.digest} is longer than is stated")
                self._arrived[layer.digest] = size
                counts = sum(self._arrived.values()), self._total
                await report(self._progress, SystemProgress("download", self._name, *counts))
        if size < layer.size:
            raise UnavailableError(f"the layer {layer.digest} was cut short")


async def _retrying(work: Callable[[], Awaitable[T]], done: Callable[[], int] = int) -> T:
    """Try again after each pause, and for as long as the attempts get more `done`."""
    pauses = iter(_PAUSES)
    while True:
        before = done()
        try:
            return await work()
        except UnavailableError:
            if done() > before:
                pauses = iter(_PAUSES)
            if (pause := next(pauses, None)) is None:
                raise
        await asyncio.sleep(pause)

"""The user's cache of downloaded layers and manifests, each in a file named by its digest.

Any number of processes may use it. A blob is downloaded into a `.part` file, by whoever has the
lock on that, and renamed once its digest is right. Users hold their blobs open, so it does them
no harm if another process removes one.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Final

from computer_protocol import limits

from .image import DIGEST, digest_of

LARGEST: Final = 10 * limits.GIB
_LOCK_EVERY: Final = 0.05


class Cache:
    def __init__(self) -> None:
        named = os.environ.get("XDG_CACHE_HOME", "")
        top = Path(named) if os.path.isabs(named) else Path.home() / ".cache"
        self.folder = top / "computerd" / "layers"
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # An image may be private.

    def open(self, digest: str) -> IO[bytes] | None:
        """None if the blob is missing, or has been damaged since it was stored."""
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as unless_sound:
            file = unless_sound.enter_context(self._path(digest).open("rb"))
            if digest_of(file, digest) == digest:
                os.utime(file.fileno())
                unless_sound.pop_all()
                file.seek(0)
                return file
        return None

    def read(self, digest: str) -> bytes | None:
        with self.open(digest) or contextlib.nullcontext() as file:
            return file.read() if file else None

    def write(self, digest: str, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, self._path(digest))

    def last_digest(self, reference: str) -> str | None:
        """What a tag stood for when it was last installed."""
        with contextlib.suppress(FileNotFoundError):
            text = self._path(_tag_name(reference)).read_text("latin-1")
            return text if re.fullmatch(DIGEST, text) else None
        return None

    def note_digest(self, reference: str, digest: str) -> None:
        self.write(_tag_name(reference), digest.encode())

    @contextlib.asynccontextmanager
    async def part(self, digest: str) -> AsyncIterator[IO[bytes]]:
        """Waits for the sole use of what has come of a blob so far. Writes go to its end."""
        path = self._part_path(digest)
        while True:
            with path.open("a+b") as file:
                while not _lock(file):
                    await asyncio.sleep(_LOCK_EVERY)
                if _is_at(file, path):  # Else the last holder has renamed or removed it.
                    try:
                        yield file
                    finally:
                        if _is_at(file, path) and not file.seek(0, os.SEEK_END):
                            path.unlink()
                    return

    def complete(self, digest: str, part: IO[bytes]) -> IO[bytes]:
        """Give a part that is whole its name, and open it."""
        part.flush()
        self._part_path(digest).replace(self._path(digest))
        fcntl.flock(part, fcntl.LOCK_UN)  # The copy of its descriptor would hold the lock on.
        return open(os.dup(part.fileno()), "rb")

    def trim(self) -> None:
        """Remove what was used longest ago, until the rest is within the bound."""
        found = []
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        room = LARGEST
        for _, size, path in sorted(found, reverse=True):
            if (room := room - size) < 0:
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    if path.suffix != ".part" or _lock(file):
                        path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / name.replace(":", "-")

    def _part_path(self, digest: str) -> Path:
        return self._path(f"{digest}.part")


def _tag_name(reference: str) -> str:
    return f"tag-{digest_of(reference.encode())}"


def _lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False

"""Puts a whole folder in the place of another, so that no reader or step has a part of it."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from computer_protocol import limits
from computer_protocol.tree import Kind

from .. import Workspace
from .._common.authors import marked_step_id
from .._files.ignore import Ignore
from .._store.publish import Cause
from .._transfer.common import Tally
from .._transfer.local_source import LocalSource
from .._transfer.upload import Arrival, replace_tree


async def replace_folder(
    ws: Workspace, path: str, source: Mapping[str, bytes] | str | os.PathLike[str], *, summary: str
) -> None:
    """Make `path` a copy of a local folder, or hold these files, as one step named `summary`.

    Files are given by their paths inside it. One that starts with `#!` is made executable.
    """
    if isinstance(source, Mapping):
        arrivals = _files(source)
    else:
        arrivals = LocalSource(source, Ignore.of((), False)).arrivals(Tally(None))
    store = ws._open_store()  # noqa: SLF001
    await replace_tree(store, arrivals, path, Cause("write", summary, marked_step_id()))


def _files(files: Mapping[str, bytes]) -> Iterator[Arrival]:
    now = time.time_ns()
    yield Arrival((), Kind.DIRECTORY, 0o755, now)
    for path, data in files.items():
        names = tuple(map(os.fsencode, PurePosixPath(path).parts))
        is_plain = all(len(it) <= limits.MAX_NAME and b"\0" not in it for it in names)
        if not names or path.startswith("/") or b".." in names or not is_plain:
            raise ValueError(f"{path!r} is not a path inside a folder")
        mode = 0o755 if data.startswith(b"#!") else 0o644
        yield Arrival(names, Kind.FILE, mode, now, [data])

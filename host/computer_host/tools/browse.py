"""`ls`."""

from collections.abc import AsyncGenerator

from .. import Stat
from .arguments import integer, object_schema, string
from .display import count, page_of, shown
from .sources import Sources
from .tool import Tool

ENTRIES = 1000
DIRECTORY = string("The directory. Default /workspace.")
OFFSET = integer("Results to skip.", minimum=0)


def ls_tool(sources: Sources, *, max_chars: int) -> Tool:
    async def row(entry: Stat) -> str:
        if entry.kind == "symlink":
            target = await sources.files(entry.path).readlink(entry.path)
            return f"{shown(entry.name)} -> {shown(target)}"
        if entry.kind == "directory":
            return f"{shown(entry.name)}/"
        return f"{shown(entry.name)} ({count(entry.size, 'byte')})"

    async def rows(path: str) -> AsyncGenerator[str, None]:
        found = await (files := sources.files(path)).stat(path)
        for entry in await files.scandir(path) if found.kind == "directory" else [found]:
            yield await row(entry)

    async def ls(path: str = ".", offset: int = 0, limit: int = ENTRIES) -> str:
        page = await page_of(rows(await sources.meant(path or ".")), offset, limit, max_chars)
        return page or "[The directory is empty.]"

    description = "List a directory: files with their sizes, directories with a /, links with ->."
    schema = object_schema({}, path=DIRECTORY, offset=OFFSET, limit=limit_of(ENTRIES))
    return Tool("ls", description, schema, ls, readonly=True, open_world=False)


def limit_of(default: int) -> dict[str, object]:
    return integer(f"The most results. Default {default}.", minimum=1)

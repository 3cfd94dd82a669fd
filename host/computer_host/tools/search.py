"""`find` and `grep`. Both pass over generated files, and say so."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from posixpath import join

from ..fs import Match
from ..lowlevel import name_some
from ..lowlevel.text import Search
from .arguments import boolean, integer, object_schema, string
from .browse import DIRECTORY, ENTRIES, OFFSET, limit_of
from .display import LONGEST_LINE, excerpt, page_of, relative, shown
from .lookalikes import loose_glob, loose_regex
from .read import lines_at
from .reply import ToolError
from .sources import Sources
from .tool import Tool

_MATCHES = 200
_MOST_CONTEXT = 50
_SEARCH_TIME = 5.0
_BRACKETS = re.compile(r"(?<!\\)\[+[^\]/,{}\\]*\]+")
_FOLDER = re.compile(r"[^*?\[{\\]*/(?=[^/])")
_GENERATED = boolean("Look in .venv, node_modules and what git ignores too.")


def find_tool(sources: Sources, *, max_chars: int) -> Tool:
    async def find(
        pattern: str,
        path: str = ".",
        offset: int = 0,
        limit: int = ENTRIES,
        generated: bool = False,
    ) -> str:
        left_out: list[str] = []
        wants_git = ".git/" in f"{pattern}/{path}/"

        async def rows() -> AsyncGenerator[str, None]:
            files = sources.files(top := await sources.meant(path or "."))
            whole = pattern if "/" in pattern.rstrip("/") else f"**/{pattern}"
            # Only a folder that is spelled out may be a link or hold `..`, so it stays as it is.
            folder = _FOLDER.match(whole)
            start = folder[0] if folder and await files.exists(join(top, folder[0])) else ""
            paths = files.glob(
                start + loose_glob(_as_typed(whole.removeprefix(start))),
                top,
                generated=generated or wants_git,
                on_generated=left_out.append,
            )
            async with aclosing(paths):
                async for found in paths:
                    if wants_git or "/.git/" not in found:
                        yield relative(found)

        page = await page_of(rows(), offset, limit, max_chars)
        return (page or "[Nothing matches.]") + _note(left_out)

    description = (
        "Find files and directories by a glob, such as *.py or src/**/test_*.{js,ts}. A glob with "
        "no slash matches at any depth."
    )
    schema = object_schema(
        {"pattern": string("The glob.", minLength=1)},
        path=DIRECTORY,
        generated=_GENERATED,
        offset=OFFSET,
        limit=limit_of(ENTRIES),
    )
    return Tool("find", description, schema, find, readonly=True, open_world=False)


def grep_tool(sources: Sources, *, max_chars: int) -> Tool:
    async def grep(
        pattern: str,
        path: str = ".",
        include: str | None = None,
        literal: bool = False,
        ignore_case: bool = False,
        offset: int = 0,
        limit: int = _MATCHES,
        context: int = 0,
        files_only: bool = False,
        generated: bool = False,
    ) -> str:
        source, left_out = await sources.find(path or "."), list[str]()
        sought = loose_regex(pattern, literal=literal)

        async def matches() -> AsyncGenerator[Match, None]:
            if isinstance(source, bytes):
                search = await asyncio.to_thread(Search, sought, True, ignore_case, _SEARCH_TIME)
                lines = search.in_bytes(path, source)
                while match := await asyncio.to_thread(next, lines, None):
                    yield match
                return
            wants_git = ".git/" in (include or "")
            found = sources.files(source).grep(
                sought,
                source,
                regex=True,
                include=include and loose_glob(_as_typed(include)),
                exclude=None if wants_git else ".git/",
                ignore_case=ignore_case,
                timeout=_SEARCH_TIME,
                generated=generated or wants_git,
                on_generated=left_out.append,
            )
            async with aclosing(found):
                async for match in found:
                    yield match

        def row(match: Match) -> str:
            line = _around_match(match.line, sought, ignore_case)
            return f"{relative(match.path)}:{match.line_number}:{line}"

        async def rows() -> AsyncGenerator[str, None]:
            async with aclosing(matches()) as found:
                if files_only:
                    async for (match,) in _by_file(found, 1, whole=False):
                        yield relative(match.path)
                elif context:
                    async for some in _by_file(found, _MATCHES, whole=True):
                        file = source if isinstance(source, bytes) else some[0].path
                        hits = {match.line_number: row(match) for match in some}
                        reach = min(context, _MOST_CONTEXT)
                        for each in await _in_context(sources, file, some[0].path, hits, reach):
                            yield each
                else:
                    async for match in found:
                        yield row(match)

        try:
            page = await page_of(rows(), offset, limit, max_chars)
        except TimeoutError:
            raise ToolError(
                f"The search timed out after {_SEARCH_TIME:g} s. Use a simpler pattern, set "
                "literal, or search fewer files with path or include."
            ) from None
        except ValueError as error:
            advice = "" if literal else ". To search for plain text, set literal."
            raise ToolError(f"{error}{advice}") from None
        return (page.removesuffix("\n--") or "[No line matches.]") + _note(left_out)

    description = "Search text files, and get path:line number:line for each matching line."
    schema = object_schema(
        {"pattern": string("A regular expression, as in Python.", minLength=1)},
        path=string("A file or a directory. Default /workspace."),
        include=string("Only files that match this glob, such as *.py."),
        literal=boolean("Take the pattern as plain text."),
        ignore_case=boolean("Match either case."),
        context=integer("Lines to show around each match.", minimum=0),
        files_only=boolean("Give only the files' paths."),
        generated=_GENERATED,
        offset=OFFSET,
        limit=limit_of(_MATCHES),
    )
    return Tool("grep", description, schema, grep, readonly=True, open_world=False)


def _as_typed(pattern: str) -> str:
    """Let `[id]` match those four characters too, as web frameworks name folders that way."""
    return _BRACKETS.sub(lambda m: "{%s,%s}" % (m[0], m[0].replace("[", "\\[")), pattern)  # noqa: UP031


def _note(left_out: list[str]) -> str:
    # No model expects .git or __pycache__ to be searched, so naming them would only be noise.
    if paths := [each for each in left_out if not each.endswith(("/.git/", "/__pycache__/"))]:
        names = shown(name_some(paths))
        return f"\n[Passed over as generated: {names}. To look there, set generated.]"
    return ""


async def _by_file(
    matches: AsyncIterator[Match], most: int, *, whole: bool
) -> AsyncIterator[list[Match]]:
    """Runs of up to `most` matches in one file. Unless `whole`, only each file's first run."""
    run: list[Match] = []
    async for match in matches:
        if run and (match.path != run[0].path or (whole and len(run) == most)):
            yield run
            run = []
        if len(run) < most:
            run.append(match)
    if run:
        yield run


async def _in_context(
    sources: Sources, file: str | bytes, path: str, hits: dict[int, str], reach: int
) -> list[str]:
    """The rows for the matches in one file, with the lines around them, as `grep -C` gives them."""
    wanted = {near for hit in hits for near in range(hit - reach, hit + reach + 1)}
    lines = await lines_at(sources, file, wanted)
    rows = []
    for number in sorted(lines.keys() | hits.keys()):
        rows.append(hits.get(number) or f"{relative(path)}-{number}-{excerpt(lines[number], 0)}")
        if number + 1 not in lines and number + 1 not in hits:
            rows.append("--")
    return rows


def _around_match(line: str, pattern: str, ignore_case: bool) -> str:
    if len(line) <= LONGEST_LINE:
        return line
    import regex

    start = 0
    with contextlib.suppress(TimeoutError):  # This runs on the event loop, so it may not be slow.
        if found := regex.search(pattern, line, regex.I if ignore_case else 0, timeout=0.01):
            start = found.start()
    return excerpt(line, start)

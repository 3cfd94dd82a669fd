"""One browsing session: its page, and the tools that work it."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any, Final

from playwright.async_api import BrowserContext, Error, Locator, Page

from .. import ComputerError
from ..tools import Reply, Tool, ToolError, Tools
from ..tools.arguments import boolean, integer, object_schema, string
from .activity import LONGEST_LOAD, Activity
from .confinement import Confinement
from .outline import outline

_LOAD_MS: Final = LONGEST_LOAD * 1000
_LOOK_MS: Final = 10_000
_LONGEST_ACTION: Final = 90.0
_REF: Final = string("The element's ref in the latest view of the page, such as e12.")


class BrowserError(ComputerError):
    """The browser could not start, or has crashed."""


class Session:
    """Each tool's reply is one line on what happened, a blank line, and the page as it now is."""

    def __init__(self, context: BrowserContext, confinement: Confinement, page_chars: int) -> None:
        self._context = context
        self._confinement = confinement
        self._page_chars = page_chars
        self._activity = Activity(context, confinement)
        self._turn = asyncio.Lock()
        self._names: dict[str, str] = {}

    @property
    def page(self) -> Page:
        """Playwright's object for the newest tab, which is the one that the tools work."""
        self.check()
        return self._context.pages[-1]

    def check(self) -> None:
        """Raise BrowserError if the browser or its page is gone."""
        if self._activity.crashed or not self._context.pages:
            raise BrowserError("The browser crashed or was closed.")

    async def screenshot(self) -> bytes | None:
        """A JPEG of the window, or None if the page does not respond."""
        with contextlib.suppress(Error, BrowserError):
            return await self.page.screenshot(type="jpeg", quality=80, timeout=_LOOK_MS)
        return None

    def tools(self) -> Tools:
        def tool(name: str, act: Callable[..., Awaitable[str]], about: str, schema: Any) -> Tool:
            async def run(part: int = 1, **arguments: Any) -> Reply:
                return await self._perform(lambda: act(**arguments), part)

            return Tool(f"browser_{name}", about, schema, run, readonly=name == "read")

        url = string(f"An http or https address on one of these hosts: {self._confinement}.")
        text = {"ref": _REF, "text": string("The field's new text.")}
        submit = boolean("Press Enter afterwards.")
        option = {"ref": _REF, "option": string("The option's label or value.")}
        part = integer("Which part of a long page.", minimum=1)
        return Tools(
            [
                tool("open", self._open, "Go to a web page.", object_schema({"url": url})),
                tool("click", self._click, "Click an element.", object_schema({"ref": _REF})),
                tool("type", self._type, "Fill in a field.", object_schema(text, submit=submit)),
                tool("select", self._select, "Choose in a drop-down list.", object_schema(option)),
                tool("read", self._read, "Look at the page again.", object_schema({}, part=part)),
            ]
        )

    async def _open(self, url: str) -> str:
        if not self._confinement.allows(url):
            raise ToolError(self._refusal(url))
        await self.page.goto(url, wait_until="domcontentloaded", timeout=_LOAD_MS)
        return f"Opened {url}"

    async def _click(self, ref: str) -> str:
        element, name = self._find(ref)
        await element.click(no_wait_after=True)
        return f"Clicked {name}"

    async def _type(self, ref: str, text: str, submit: bool = False) -> str:
        element, name = self._find(ref)
        await element.fill(text)
        if submit:
            await element.press("Enter", no_wait_after=True)
        return f'Typed "{text[:200]}" into {name}' + (" and pressed Enter" if submit else "")

    async def _select(self, ref: str, option: str) -> str:
        element, name = self._find(ref)
        options = await element.evaluate(
            "e => e.options && [...e.options].map(o => [o.label, o.value])"
        )
        if options is None:
            raise ToolError(f"The {name} is not a drop-down list: click it instead.")
        if not any(option in each for each in options):
            labels = ", ".join(label for label, _ in options)
            raise ToolError(f'The {name} has no option "{option}". It has: {labels}')
        await element.select_option(option)
        return f'Selected "{option}" in {name}'

    async def _read(self) -> str:
        return "Read the page"

    def _find(self, ref: str) -> tuple[Locator, str]:
        ref = ref.strip("[] ").removeprefix("ref=")
        if ref not in self._names:
            raise ToolError(f"The page has no element {ref!r}: use a ref from its latest view.")
        return self.page.locator(f"aria-ref={ref}"), self._names[ref]

    async def _perform(self, action: Callable[[], Awaitable[str]], part: int) -> Reply:
        async with self._turn:
            failed = True
            try:
                async with asyncio.timeout(_LONGEST_ACTION):
                    try:
                        outcome, failed = await action(), False
                    except (Error, ToolError) as error:
                        outcome = brief(error)
                    await self._settle()
                    if refused := self._activity.refused:
                        outcome, failed = self._refusal(refused), True
                    for last in (False, True):
                        try:
                            if refused:
                                await self._retreat()
                            view = await self._view(part)
                            break
                        except Error:  # The page may have moved on by itself just then.
                            if last:
                                raise
                            await self._settle()
            except (Error, TimeoutError):
                outcome, failed = "The page stopped responding, and was closed.", True
                view = "No page is open. Use browser_open."
                with contextlib.suppress(Error, TimeoutError):
                    await asyncio.wait_for(self._replace_page(), _LOOK_MS / 1000)
            self.check()
            notes, self._activity.notes = self._activity.notes[:5], []
            summary = " ".join("; ".join([outcome, *notes]).split())[:1500]
            return Reply(f"{summary}\n\n{view}".strip(), is_error=failed)

    async def _settle(self) -> None:
        with contextlib.suppress(Error):  # A round trip, by which the page has seen the action.
            await self.page.locator(":root").wait_for(state="attached")
        await self._activity.settle()

    async def _retreat(self) -> None:
        """Leave the error page that a refused address has put in the tab."""
        self._activity.refused = None
        page = self.page
        if not self._confinement.allows(page.url) and page.url != "about:blank":
            await page.go_back(wait_until="domcontentloaded", timeout=_LOAD_MS)
            if not self._confinement.allows(page.url) and len(self._context.pages) > 1:
                await page.close()

    async def _replace_page(self) -> None:
        stuck = self.page
        self._names = {}
        await self._context.new_page()
        await stuck.close()

    async def _view(self, part: int) -> str:
        page = self.page
        snapshot = await page.aria_snapshot(mode="ai", timeout=_LOOK_MS)
        named = re.findall(r"^ *- '?(.*?)(?: \[[^\]]*\])* \[ref=(\w+)\]", snapshot, re.MULTILINE)
        self._names = {ref: name[:100] for name, ref in named}
        parts = outline(snapshot, self._page_chars)
        part = min(part, len(parts))
        heading = f"URL: {page.url[:500]}\nTitle: {(await page.title())[:200]}\n"
        if len(parts) > 1:
            heading += f"This is part {part} of {len(parts)}. Use browser_read for another.\n"
        return f"{heading}\n{parts[part - 1] or '(The page is empty.)'}"

    def _refusal(self, url: str) -> str:
        return f"{url[:300]} is not allowed. The browser can reach: {self._confinement}"


def brief(error: Exception) -> str:
    """Playwright's message, and the last different lines of its log, which say what was wrong."""
    message, _, log = str(error).partition("Call log:")
    lines = dict.fromkeys(re.sub(r"^[- ]*(\d+ . )?", "", line)[:200] for line in log.splitlines())
    return " ".join(
        [message.strip()[:700], "; ".join([line for line in lines if line][:8])]
    ).strip()

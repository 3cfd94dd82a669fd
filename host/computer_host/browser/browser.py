"""One Chromium, started at first use, shared by sessions, and closed when it has been idle."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Iterable
from typing import Final, Self

from playwright.async_api import Browser as Chromium
from playwright.async_api import Error, async_playwright

from ..lowlevel import Duration, seconds
from .confinement import Confinement, start_refuser
from .session import BrowserError, Session, brief

_NAMES: Final = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_CLOSE_WAIT: Final = 10.0


class Browser:
    """A headless Chromium that can reach the hosts in `allow` and no others.

    A host is "example.com", "*.example.com" (its subdomains) or, off the usual ports, "host:8000".
    `executable` is by default the Chromium on PATH, or else Playwright's own. `sandbox` is
    Chromium's, which is on except for root, for whom it cannot run. `action_timeout` is how long
    an action waits for its element, and `page_chars` how much of a page a model gets at a time.
    """

    def __init__(
        self,
        *,
        allow: Iterable[str],
        idle_timeout: Duration = 180,
        action_timeout: Duration = 5,
        page_chars: int = 12_000,
        executable: str | os.PathLike[str] | None = None,
        sandbox: bool | None = None,
    ) -> None:
        if page_chars < 500:
            raise ValueError(f"page_chars must be at least 500, not {page_chars}")
        self._confinement = Confinement(allow)
        self._idle_timeout = seconds(idle_timeout, "idle_timeout")
        self._action_timeout = seconds(action_timeout, "action_timeout")
        self._page_chars = page_chars
        self._executable = executable or next(filter(None, map(shutil.which, _NAMES)), None)
        self._sandbox = os.geteuid() != 0 if sandbox is None else sandbox
        self._chromium: Chromium | None = None
        self._parts = contextlib.AsyncExitStack()
        self._lock = asyncio.Lock()
        self._sessions = 0
        self._idle: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def running(self) -> bool:
        return self._chromium is not None and self._chromium.is_connected()

    def allows(self, url: str) -> bool:
        return self._confinement.allows(url)

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """A blank page with cookies, storage and a cache of its own, which end with the block."""
        self._sessions += 1
        context = None
        try:
            try:
                context = await (await self._started()).new_context(accept_downloads=False)
                context.set_default_timeout(self._action_timeout * 1000)
                session = Session(context, self._confinement, self._page_chars)
                await context.new_page()
            except Error as error:
                raise BrowserError(f"The browser could not start: {brief(error)}") from error
            yield session
        finally:
            try:
                if context:
                    with contextlib.suppress(Error, TimeoutError):
                        await asyncio.wait_for(context.close(), _CLOSE_WAIT)
            finally:
                self._sessions -= 1
                if not self._sessions:
                    self._stop_waiting()
                    self._idle = asyncio.create_task(self._close_when_idle())

    async def close(self) -> None:
        """Close Chromium now. A later session starts it again."""
        self._stop_waiting()
        async with self._lock:
            await self._stop()

    async def _started(self) -> Chromium:
        self._stop_waiting()
        async with self._lock:
            if not self.running:
                await self._stop()
                refuser = await start_refuser()
                self._parts.callback(refuser.close)
                playwright = await self._parts.enter_async_context(async_playwright())
                self._chromium = await playwright.chromium.launch(
                    executable_path=self._executable and os.fspath(self._executable),
                    chromium_sandbox=self._sandbox,
                    args=self._confinement.chromium_flags(refuser),
                )
            assert self._chromium
            return self._chromium

    async def _stop(self) -> None:
        chromium, self._chromium = self._chromium, None
        if chromium:
            with contextlib.suppress(Error, TimeoutError):
                await asyncio.wait_for(chromium.close(), _CLOSE_WAIT)
        await self._parts.aclose()

    async def _close_when_idle(self) -> None:
        await asyncio.sleep(self._idle_timeout)
        self._idle = None  # From here on a new session waits for the close, and starts afresh.
        await self.close()

    def _stop_waiting(self) -> None:
        if self._idle:
            self._idle.cancel()
            self._idle = None

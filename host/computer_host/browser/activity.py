"""What a browser context does by itself once an action has set it off."""

import asyncio
import contextlib
import time
from typing import Final

from playwright.async_api import BrowserContext, Dialog, Error, Page, Request, Response

from .confinement import Confinement

LONGEST_LOAD: Final = 30.0
_LONGEST_SETTLE: Final = 4.0
_QUIET: Final = 0.25


class Activity:
    """`refused` is an unlisted address that a tab tried to open. `notes` are for the model."""

    def __init__(self, context: BrowserContext, confinement: Confinement) -> None:
        self.crashed = False
        self.refused: str | None = None
        self.notes: list[str] = []
        self._confinement = confinement
        self._loading: set[Request] = set()
        self._opening: Request | None = None  # A page's request, until the page has loaded.
        self._latest = 0.0
        context.on("page", self._on_page)
        context.on("close", self._on_crash)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("requestfinished", self._on_request_end)
        context.on("requestfailed", self._on_request_end)
        context.on("dialog", self._on_dialog)

    async def settle(self) -> None:
        """Wait for the network to go quiet, though not for ever: on some pages it never does."""
        started = self._latest = time.monotonic()
        while self._opening or self._loading or time.monotonic() < self._latest + _QUIET:
            patience = LONGEST_LOAD if self._opening else _LONGEST_SETTLE
            if self.crashed or time.monotonic() > started + patience:
                self._loading.clear()
                self._opening = None
                return
            await asyncio.sleep(0.05)

    def _on_page(self, page: Page) -> None:
        page.on("crash", self._on_crash)
        page.on("download", lambda _: self.notes.append("that is a download, which is not saved"))
        page.on("domcontentloaded", self._on_document)
        self._on_document(page)

    def _on_document(self, _: Page) -> None:
        self._opening = None
        self._latest = time.monotonic()

    def _on_crash(self, _: object) -> None:
        self.crashed = True

    def _on_request(self, request: Request) -> None:
        self._loading.add(request)
        self._latest = time.monotonic()
        if _opens_a_page(request):
            self._opening = request
            if not self._confinement.allows(request.url):
                self.refused = request.url

    def _on_response(self, response: Response) -> None:
        if response.status >= 400 and not self.refused and _opens_a_page(response.request):
            self.notes.append(f"the server answered {response.status}")

    def _on_request_end(self, request: Request) -> None:
        self._loading.discard(request)
        self._latest = time.monotonic()
        if request is self._opening and request.failure == "net::ERR_ABORTED":
            self._opening = None  # A download, say: the page stays as it is.

    async def _on_dialog(self, dialog: Dialog) -> None:
        self.notes.append(f'accepted a dialog that said "{dialog.message[:200]}"')
        with contextlib.suppress(Error):
            await dialog.accept()


def _opens_a_page(request: Request) -> bool:
    try:
        return request.is_navigation_request() and request.frame.parent_frame is None
    except Error:  # A new tab's first request comes before its frame.
        return True

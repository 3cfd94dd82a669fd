"""A web browser for agents: tools that work a page, and a job that pursues a goal with them."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("playwright", extra="browser")

from .agent import browse
from .browser import Browser
from .session import BrowserError, Session

__all__ = ["Browser", "BrowserError", "Session", "browse"]

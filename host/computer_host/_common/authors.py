"""Lets a caller, such as a tool set, tell its own steps from everyone else's.

The ids of an author's steps start with its mark. An id already travels with a command to whichever
process runs it, and is stored with each of its revisions, so nothing else has to.
"""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

_ID_BYTES = 12

_mark: ContextVar[str] = ContextVar("author", default="")


class Author:
    def __init__(self) -> None:
        self._mark = os.urandom(_ID_BYTES // 2).hex()

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Commands and writes that start in this block are the author's, and so is a plain undo."""
        token = _mark.set(self._mark)
        try:
            yield
        finally:
            _mark.reset(token)


def current_mark() -> str:
    """Empty unless an author is at work."""
    return _mark.get()


def new_step_id() -> str:
    mark = _mark.get()
    return mark + os.urandom(_ID_BYTES).hex()[len(mark) :]

"""Lets a caller, such as a tool set, tell its own steps from everyone else's.

The ids of an author's steps start with its mark. An id already travels with a command to whichever
process runs it, and is stored with each of its revisions, so nothing else has to.
"""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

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

    def signing(self, work: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
        async def signed(*args: P.args, **kwargs: P.kwargs) -> T:
            with self.at_work():
                return await work(*args, **kwargs)

        return signed


def current_mark() -> str:
    """Empty unless an author is at work."""
    return _mark.get()


def new_step_id(mark: str | None = None) -> str:
    """The store's thread does not know who is at work, so it gives the `mark`."""
    mark = _mark.get() if mark is None else mark
    return mark + os.urandom(_ID_BYTES).hex()[len(mark) :]


def marked_step_id() -> str | None:
    """For a step of one revision, which needs an id only to carry a mark."""
    return new_step_id() if _mark.get() else None

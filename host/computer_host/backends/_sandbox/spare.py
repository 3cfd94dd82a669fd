"""A keeper's one spare sandbox, started ahead so that the next machine need not wait for it.

A spare is a whole sandbox, made as any other is, that no host has yet connected to. It is made
from a spec with no binds, hosts, secrets or variables, and for no workspace. It goes to one machine
and never comes back, so it can carry nothing from one to another.
"""

import asyncio
import contextlib
import contextvars
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from ..._common.errors import BackendError
from ..._exec.machine import warmth
from ..._exec.spec import Spec
from ..._network.access import Access

# The sandbox that has just been asked for gets the processors first.
_AFTER_A_SPARE, _AFTER_A_LAUNCH = 0.1, 0.4


class Unused(Protocol):
    def suits(self, database: str) -> bool: ...
    async def stop(self) -> None: ...


S = TypeVar("S", bound=Unused)


class Spares(Generic[S]):
    """A spare follows once more than `doubt` like sandboxes have been asked for in a row.

    Each spare that goes unused adds to the doubt, so a program that needs none pays little.
    """

    def __init__(self, create: Callable[[Spec], Awaitable[S]], doubt: int) -> None:
        self._create = create
        self._doubt = doubt
        self._kind: object = None
        self._in_a_row = 0
        self._spare: S | None = None
        self._making = asyncio.Lock()
        self._done = asyncio.Event()  # The task's spare has been taken, or is not wanted.
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_due = self._is_closed = False

    async def take(self, spec: Spec, database: str) -> S | None:
        """The spare, if it is just what a launch would now give."""
        # A bind is a grant, and a limit on processors holds some that others could use.
        if spec.binds or spec.limits.cpus:
            return None
        kind = _kind_of(spec := _bare(spec))
        async with self._making:
            is_alike, taken = kind == self._kind, None
            self._kind, self._in_a_row = kind, self._in_a_row + 1 if is_alike else 1
            if is_alike and self._spare and self._spare.suits(database):
                taken, self._spare = self._spare, None
                self._doubt = max(0, self._doubt - 1)
                self._dismiss()
            elif self._spare or not is_alike:
                self._dismiss()
            if self._in_a_row > self._doubt and not (self._is_due or self._is_closed):
                self._is_due = True
                work = self._keep(spec, _AFTER_A_SPARE if taken else _AFTER_A_LAUNCH, self._done)
                # With this caller's context, its log would go to this caller's machine.
                self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
                task.add_done_callback(self._tasks.discard)
        return taken

    async def close(self) -> None:
        self._is_closed = True
        async with self._making:
            self._dismiss()
        await asyncio.gather(*self._tasks)

    def _dismiss(self) -> None:
        if unused := self._spare:
            self._doubt += 1
            self._tasks.add(task := asyncio.create_task(unused.stop()))
            task.add_done_callback(self._tasks.discard)
        self._done.set()
        self._spare, self._done, self._is_due = None, asyncio.Event(), False

    async def _keep(self, spec: Spec, delay: float, done: asyncio.Event) -> None:
        await _wait(done, delay)
        with contextlib.ExitStack() as held:
            async with self._making:
                if not done.is_set() and (place := warmth.take_place()):
                    held.enter_context(place)
                    # The launch that it was to save will say what is wrong.
                    with contextlib.suppress(BackendError):
                        self._spare = await self._create(spec)
            # Another caller's order may have changed the environment that it was made in.
            if self._spare and _kind_of(spec) == self._kind:
                await _wait(done, warmth.LIFETIME)
            if not done.is_set():
                self._in_a_row = 0
                self._dismiss()


async def _wait(event: asyncio.Event, most: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), most)


def _bare(spec: Spec) -> Spec:
    """Without what a sandbox learns only over its connection."""
    return replace(
        spec,
        access=Access(spec.access.is_open),
        variables={},
        services={},
        ephemeral=(),
        max_bytes=None,
        max_files=None,
    )


def _kind_of(spec: Spec) -> object:
    return spec, warmth.settled(os.environ), list(sys.path)

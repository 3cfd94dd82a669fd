"""Workspace for scripts and notebooks: the same calls, with no `await`.

The async workspace runs on an event loop in a thread of its own. Whatever it returns that has
async methods is wrapped in turn, so `for` and `with` stand in for `async for` and `async with`.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from . import _workspace as workspace
from ._common.errors import ComputerError
from ._files.paths import PathArg

__all__ = ["Workspace"]

_unclosed: "dict[_Loop, workspace.Workspace]" = {}


class _Executor(concurrent.futures.ThreadPoolExecutor):
    """Runs calls in place once the interpreter is exiting, when a pool refuses them."""

    def submit(
        self, work: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> concurrent.futures.Future[Any]:
        with contextlib.suppress(RuntimeError):
            return super().submit(work, *arguments, **options)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(work(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


class _Loop:
    """An event loop in a thread, which starts when it is first needed."""

    def __init__(self) -> None:
        self.closing = threading.RLock()
        self._lock = threading.Lock()
        self._running: tuple[threading.Thread, asyncio.Future[None]] | None = None
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call a function on the loop, and await its result if it is awaitable."""
        if self.is_inherited:
            raise ComputerError("a workspace cannot be used after a fork: open the file again")
        thread, stopped = self._ensure_thread()
        if thread is threading.current_thread():
            raise RuntimeError("a blocking workspace cannot be called from one of its callbacks")
        loop = stopped.get_loop()
        outcome: concurrent.futures.Future[asyncio.Task[Any]] = concurrent.futures.Future()
        tasks: list[asyncio.Task[Any]] = []

        async def run() -> tuple[Any, BaseException | None]:
            try:
                value = function(*arguments, **options)
                return (await value if inspect.isawaitable(value) else value), None
            except (SystemExit, KeyboardInterrupt) as error:  # These would end the loop.
                return None, error

        def begin() -> None:
            tasks.append(loop.create_task(run()))
            tasks[0].add_done_callback(outcome.set_result)

        loop.call_soon_threadsafe(begin)
        try:
            task = outcome.result()
        except BaseException:  # Ctrl-C. Let the call clean up, unless it is pressed again.
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            outcome.result()
            raise
        if task.cancelled():
            raise ComputerError("the workspace was closed during the call")
        value, error = task.result()
        if error:
            raise error
        return value

    def stop(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        # Stopping a loop starts a thread, which newer Pythons forbid at exit.
        if running and threading.main_thread().is_alive():
            thread, stopped = running
            stopped.get_loop().call_soon_threadsafe(stopped.set_result, None)
            thread.join()

    def _ensure_thread(self) -> "tuple[threading.Thread, asyncio.Future[None]]":
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(_Executor())
                stopped = loop.create_future()

                async def wait() -> None:
                    await stopped

                def serve() -> None:
                    with asyncio.Runner(loop_factory=lambda: loop) as runner:
                        runner.run(wait())

                thread = threading.Thread(target=serve, name="computer-workspace", daemon=True)
                thread.start()
                self._running = thread, stopped
            return self._running


class _Twin:
    """The blocking face of an async object. It keeps its workspace from being collected."""

    def __init__(self, target: Any, loop: _Loop, owner: "_Twin | None") -> None:
        self._target = target
        self._loop = loop
        self._owner = owner

    def __repr__(self) -> str:
        return f"<blocking {self._target!r}>"

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._target, name)
        if not inspect.isroutine(value):
            return self._wrap(value)

        @functools.wraps(value)
        def method(*arguments: Any, **options: Any) -> Any:
            return self._call(value, *arguments, **options)

        return method

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        options = {name: _unwrap(value) for name, value in options.items()}
        return self._wrap(self._loop.call(function, *map(_unwrap, arguments), **options))

    def _wrap(self, value: Any) -> Any:
        if value is self._target:
            return self
        twin = _twin_class(value.__class__)
        return twin(value, self._loop, self._owner or self) if twin else value


class _Context(_Twin):
    def __enter__(self) -> Any:
        return self._call(self._target.__aenter__)

    def __exit__(self, *exception: object) -> Any:
        return self._call(self._target.__aexit__, *exception)


class _Iterator(_Twin):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self._call(self._target.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self._target, "aclose") and self._loop.is_running:
            self._call(self._target.aclose)


class Workspace(_Twin):
    """`computer_host.Workspace`, with the same options and calls, each of which blocks.

    It is open at once. Without `with` or `close()`, it is closed when it is collected or when
    the interpreter exits. Ctrl-C cancels the call that is running.
    """

    def __init__(self, path: PathArg, **options: Any) -> None:
        self._adopt(workspace.Workspace(path, **options))

    def branch(self, name: str, at: Any = None) -> "Workspace":
        """Create a branch. The workspace on it is open, and may outlive this one."""
        twin = Workspace.__new__(Workspace)
        twin._adopt(self._loop.call(self._target.branch, name, at))
        return twin

    def _adopt(self, target: workspace.Workspace) -> None:
        _Twin.__init__(self, target, _Loop(), None)
        weakref.finalize(self, _close_later, self._target, self._loop).atexit = False
        try:
            self.open()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open(self) -> Self:
        _unclosed[self._loop] = self._target
        self._loop.call(self._target.open)
        return self

    def close(self) -> None:
        """End its commands, sync, stop any machine that no other call uses, and close the file."""
        _close(self._target, self._loop)


def _close(target: workspace.Workspace, loop: _Loop) -> None:
    with loop.closing:
        try:
            if loop.is_running and not loop.is_inherited:
                try:
                    loop.call(target.close)
                finally:
                    loop.stop()
        finally:
            _unclosed.pop(loop, None)


def _close_later(target: workspace.Workspace, loop: _Loop) -> None:
    # The collector may run in any thread, even one that closing has to wait for.
    if loop.is_running:
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting: see _close_all.
            threading.Thread(target=_close, args=(target, loop), daemon=True).start()


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for loop, target in list(_unclosed.items()):
            stack.callback(_close, target, loop)


def _unwrap(value: Any) -> Any:
    return value._target if isinstance(value, _Twin) else value


@functools.lru_cache(256)
def _twin_class(kind: type) -> type[_Twin] | None:
    """What wraps values of this type, if they need it."""
    if hasattr(kind, "__anext__"):
        return _Iterator
    if hasattr(kind, "__aenter__"):
        return _Context
    methods = [member for base in kind.__mro__ for member in vars(base).values()]
    is_async = any(inspect.iscoroutinefunction(m) or inspect.isasyncgenfunction(m) for m in methods)
    return _Twin if is_async else None


def _forward(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def forward(self: _Twin, /, *arguments: Any, **options: Any) -> Any:
        return self._call(method, self._target, *arguments, **options)

    return forward


# __getattr__ would find these too, but help() and subclasses look on the class.
for _name, _method in inspect.getmembers(workspace.Workspace, inspect.isfunction):
    if not _name.startswith("_") and not hasattr(Workspace, _name):
        setattr(Workspace, _name, _forward(_method))

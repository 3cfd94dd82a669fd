"""Runs the `python` tool's cells. Its text is run in the sandbox, by any Python from 3.8 on.

A request is a line of JSON on standard input. All that a cell prints goes to standard output, and
then the request's `end`. Its result is a line of JSON on what was standard error.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import functools
import importlib
import inspect
import io
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
from typing import Any

_MOST_FIGURES = 8
_UNFORKED = (
    "A process that is started by 'spawn' or 'forkserver' cannot use what a cell has defined. "
    "Put that in a file and import it, or use multiprocessing.get_context('fork')."
)

figures: list[bytes] = []
imported: dict[str, float] = {}  # When each of the project's modules was changed.
sending = threading.local()


def collect_figures(*args: object, **options: object) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for number in pyplot.get_fignums():
                saved = io.BytesIO()
                pyplot.figure(number).savefig(saved, format="png", bbox_inches="tight")
                figures.append(saved.getvalue())
        finally:
            pyplot.close("all")


def from_a_cell(value: object) -> bool:
    return isinstance(value, (types.FunctionType, type)) and value.__module__ == "__main__"


def patch_pyplot(module: Any) -> None:
    """A figure is often closed right after it is shown, and would be gone when the cell ends."""
    module.show = collect_figures


def patch_pickling(module: Any) -> None:
    """A process that is not forked finds a function by importing its module, and a cell has none.

    It would die, and a pool would wait for its answer for ever. So we refuse to send it one.
    """

    def reducer_override(self: object, value: Any) -> Any:
        is_forked = not (module.context.get_spawning_popen() or vars(sending).get("unforked"))
        if from_a_cell(value) and not is_forked:
            raise RuntimeError(f"{value.__qualname__} cannot be sent to that process. {_UNFORKED}")
        return NotImplemented

    module.ForkingPickler.reducer_override = reducer_override


def patch_pool(module: Any) -> None:
    """Each pool sends its tasks from a thread of its own. Tell the pickler when it is in one."""
    set_up = module.Pool._setup_queues  # noqa: SLF001

    def setup_queues(pool: Any) -> None:
        set_up(pool)
        parts = vars(pool)
        put, unforked = parts["_quick_put"], parts["_ctx"].get_start_method() != "fork"

        def send(task: object) -> None:
            sending.unforked = unforked
            put(task)

        parts["_quick_put"] = send

    module.Pool._setup_queues = setup_queues  # noqa: SLF001


class ImportHook:
    """Patches some modules as they are imported, as importing them now would slow every start."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        patch = {
            "matplotlib.pyplot": patch_pyplot,
            "multiprocessing.reduction": patch_pickling,
            "multiprocessing.pool": patch_pool,
        }.get(name)
        if patch is None:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            load(module)
            patch(module)

        spec.loader.exec_module = exec_module
        return spec


class LastingFile(io.FileIO):
    """A wrapper that a cell puts around this would close it, once that is collected."""

    def close(self) -> None:
        pass


class LastingText(io.TextIOWrapper):
    mode = "w"

    def detach(self) -> Any:
        return self.buffer


class Streams:
    """Scripts wrap, replace and close their standard streams, and rely on exiting to flush them.

    A cell does not exit, so its output would be lost, and that of all later cells with it.
    """

    def __init__(self, output: int) -> None:
        self.output = output
        self.own = [
            LastingText(LastingFile(fd, "w"), "utf-8", "backslashreplace", write_through=True)
            for fd in (1, 2)
        ]
        self.restore()

    def restore(self) -> None:
        for name, own in zip(("stdout", "stderr"), self.own):  # noqa: B905 - not in Python 3.8.
            with contextlib.suppress(Exception):
                getattr(sys, name).flush()
            setattr(sys, name, own)
        for fd in 1, 2:  # Last, since a stream that was just dropped may have closed one.
            os.dup2(self.output, fd)


def evaluate(code: str, name: str, variables: dict[str, Any], streams: Streams) -> None:
    """Run a cell, and print the value of its last line."""
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: Any = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    parts = [(tree, "exec")]
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        parts.append((ast.Expression(tree.body.pop().value), "eval"))
    for part in [compile(each, name, mode, flags, dont_inherit=True) for each, mode in parts]:
        value = eval(part, variables)
        if part.co_flags & inspect.CO_COROUTINE:
            import asyncio

            if "__loop__" not in variables:
                variables["__loop__"] = asyncio.new_event_loop()
            value = variables["__loop__"].run_until_complete(value)
    if value is None or code.rstrip().endswith(";"):
        return
    variables["_"] = value
    if hasattr(type(value), "_repr_png_") and isinstance(image := value._repr_png_(), bytes):
        figures.append(image)
    else:
        streams.restore()
        print(repr(value))


def describe(error: BaseException) -> str:
    """A traceback with the user's own frames, and of libraries' only the last."""
    frames = traceback.extract_tb(error.__traceback__)
    start = next((i for i, f in enumerate(frames) if f.filename.startswith("<cell")), len(frames))
    inner = frames[start:]
    kept = [f for f in inner if f is inner[-1] or f.filename.startswith("<cell") or is_own(f[0])]
    lines = traceback.format_list(kept if len(kept) < 12 else kept[:3] + kept[-5:])
    heading = "Traceback (most recent call last):\n" if lines else ""
    text = heading + "".join(lines + traceback.format_exception_only(type(error), error))
    if (cause := error.__cause__) and repr(cause) != repr(error):
        text += "Caused by " + "".join(traceback.format_exception_only(type(cause), cause))
    if type(error).__name__ == "BrokenProcessPool":  # It does not say why its process died.
        text += f"One possible cause: {_UNFORKED}\n"
    return text


def is_own(path: str) -> bool:
    return path.startswith("/workspace/") and "-packages/" not in path


def stale_modules() -> list[str]:
    """The project's files that have changed since they were imported, each reported once."""
    stale = []
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and is_own(path):
            with contextlib.suppress(OSError):
                changed = os.stat(path).st_mtime
                if imported.get(path, changed) != changed:
                    stale.append(path)
                imported[path] = changed
    return stale


def run(request: dict[str, Any], variables: dict[str, Any], streams: Streams) -> dict[str, Any]:
    importlib.invalidate_caches()
    stale, failure = stale_modules(), ""
    cell: Any = functools.partial(evaluate, request["code"], request["name"], variables, streams)
    for work in cell, collect_figures:
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                work()
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            failure = failure or describe(error)
    streams.restore()
    stale_modules()
    images = [base64.b64encode(each).decode() for each in figures[:_MOST_FIGURES]]
    more = len(figures) - len(images)
    figures.clear()
    return {"error": failure, "images": images, "more_images": more, "stale": stale}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, output, results = (os.dup(fd) for fd in (0, 1, 2))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    streams = Streams(output)
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, ImportHook())
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # So that pickling works.
    pid = os.getpid()
    with open(requests, "rb") as incoming, open(results, "w") as outgoing:
        for line in incoming:
            request = json.loads(line)
            result = run(request, module.__dict__, streams)
            if os.getpid() != pid:  # The cell forked, and this is the child.
                os._exit(0)
            os.write(output, request["end"].encode())
            print(json.dumps(result), file=outgoing, flush=True)


if __name__ == "__main__":
    main()

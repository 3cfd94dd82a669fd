"""OpenTelemetry spans. They cost nothing unless the program has imported OpenTelemetry."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Protocol, TypeAlias, cast

from .results import ExecResult

Value: TypeAlias = str | int | float | bool


class Span(Protocol):
    def set_attribute(self, key: str, value: Value) -> None: ...


class _NoSpan:
    def set_attribute(self, key: str, value: Value) -> None:
        pass


_OFF = contextlib.nullcontext(_NoSpan())
_MODULE = "opentelemetry.trace"

# A keeper sets this, to pass its spans to its callers, which `record` them.
sink = ContextVar[Callable[[str, Mapping[str, Value], int, int], None] | None]("sink", default=None)


def is_on() -> bool:
    return _MODULE in sys.modules


def span(
    name: str, attributes: dict[str, Value] | None = None
) -> contextlib.AbstractContextManager[Span]:
    """A span around a block, and the parent of those that start inside it."""
    if (trace := sys.modules.get(_MODULE)) is None:
        return _timed(name, attributes or {}) if sink.get() else _OFF
    started = trace.get_tracer("computerd").start_as_current_span(name, attributes=attributes)
    return cast(contextlib.AbstractContextManager[Span], started)


def record(name: str, attributes: Mapping[str, Value], began_ns: int, ended_ns: int) -> None:
    """A span that has ended, in another process."""
    tracer = sys.modules[_MODULE].get_tracer("computerd")
    tracer.start_span(name, attributes=attributes, start_time=began_ns).end(ended_ns)


@contextlib.contextmanager
def _timed(name: str, attributes: Mapping[str, Value]) -> Iterator[Span]:
    began, report = time.time_ns(), sink.get()
    yield _NoSpan()
    if report:
        report(name, attributes, began, time.time_ns())


def note_result(traced: Span, result: ExecResult) -> None:
    traced.set_attribute("computer.status", result.status)
    if result.exit_code is not None:
        traced.set_attribute("computer.exit_code", result.exit_code)

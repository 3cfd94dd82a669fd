"""OpenTelemetry spans. They cost nothing unless the program has imported OpenTelemetry."""

import contextlib
import sys
from typing import Protocol, TypeAlias, cast

from .results import ExecResult

Value: TypeAlias = str | int | float | bool


class Span(Protocol):
    def set_attribute(self, key: str, value: Value) -> None: ...


class _NoSpan:
    def set_attribute(self, key: str, value: Value) -> None:
        pass


_OFF = contextlib.nullcontext(_NoSpan())


def span(
    name: str, attributes: dict[str, Value] | None = None
) -> contextlib.AbstractContextManager[Span]:
    """A span around a block, and the parent of those that start inside it."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return _OFF
    started = trace.get_tracer("computerd").start_as_current_span(name, attributes=attributes)
    return cast(contextlib.AbstractContextManager[Span], started)


def note_result(traced: Span, result: ExecResult) -> None:
    traced.set_attribute("computer.status", result.status)
    if result.exit_code is not None:
        traced.set_attribute("computer.exit_code", result.exit_code)

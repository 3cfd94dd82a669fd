"""Runs checks, each on a new workspace, and words the report."""

import asyncio
import contextlib
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.client import HTTPException

from websockets.exceptions import InvalidStatus, WebSocketException

from ..errors import ProtocolError
from .checks import Check
from .host import Host
from .target import Target
from .verdict import NonconformanceError

# What a daemon can cause. A ValueError or a LookupError comes from an answer of the wrong form.
_FAILURES = (
    *(NonconformanceError, ProtocolError, WebSocketException, HTTPException),
    *(OSError, ValueError, LookupError, TypeError),
)


class UnusableError(Exception):
    """There is no testing this daemon at all."""


@dataclass(frozen=True)
class Result:
    """`failure` is empty if the check passed."""

    name: str
    rule: str
    failure: str
    seconds: float


async def describe(target: Target, timeout: float) -> str:
    """What the daemon says that it is. Raises if it is out of reach, or serving a workspace."""
    host = Host(target)
    try:
        async with asyncio.timeout(timeout):
            await host.connect()
            await host.tidy()
    except InvalidStatus as error:
        status = error.response.status_code
        hint = "it refused the secret" if status in (401, 403) else "is it a daemon?"
        raise UnusableError(f"{target.url} answered HTTP {status}: {hint}") from None
    except _FAILURES as error:
        raise UnusableError(f"cannot use {target.url}: {_explain(error, host)}") from None
    finally:
        await host.cut()
    welcome = host.welcome
    return f"protocol {welcome.version}, {welcome.projection!r} at {welcome.mount_point!r}"


async def run(
    target: Target, checks: Sequence[Check], timeout: float, say: Callable[[str], None]
) -> list[Result]:
    results, topic = [], ""
    for check in checks:
        if check.topic != topic:
            say(f"\n{(topic := check.topic)}")
        results.append(result := await _run_one(target, check, timeout))
        say(f"  {'FAIL' if result.failure else 'ok':4}  {check.rule}")
        if result.failure:
            say(textwrap.indent(f"{check.name}: {result.failure}", " " * 8))
    return results


async def _run_one(target: Target, check: Check, timeout: float) -> Result:
    host, failure, began = Host(target), "", time.monotonic()
    # Tidying is judged too: it ends with a barrier, which brings out any commit still to come.
    for step in (check.run, Host.tidy):
        try:
            async with asyncio.timeout(timeout):
                await step(host)
        except _FAILURES as error:
            failure = failure or _explain(error, host)
    with contextlib.suppress(*_FAILURES):
        await host.cut()
    return Result(check.name, check.rule, failure, round(time.monotonic() - began, 3))


def _explain(error: Exception, host: Host) -> str:
    if isinstance(error, TimeoutError):
        return f"timed out, waiting for {host.awaiting}"
    is_worded = isinstance(error, NonconformanceError | ProtocolError | OSError)
    text = str(error) if is_worded else f"{type(error).__name__}: {error}"
    # The daemon's own words must not drive the terminal.
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text) or "failed"

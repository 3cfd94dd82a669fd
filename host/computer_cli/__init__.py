"""Starts the `computer` command.

It is outside `computer_host` because importing that package is refused on Windows, and importing
the command line takes long enough for a Ctrl-C to land in it.
"""

import contextlib
import gc
import os
import signal
import sys


def _subcommand() -> str:
    """A guess, for what must be known before the command line can be parsed."""
    words = sys.argv[1:]
    while words and words[0] in ("-w", "--workspace", "-b", "--branch"):
        del words[:2]
    return words[0] if words else ""


def _import_asyncio_without_tls() -> None:
    """Loading OpenSSL is slow, and only the keeper makes connections for `exec`."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]
        try:
            import asyncio  # noqa: F401
        finally:
            del sys.modules["ssl"]


def main() -> None:
    gc.disable()  # Imports create many objects and no garbage.
    # Until there is something to tidy up, Ctrl-C simply ends the process.
    if is_handled := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from computer_host._exec.machine import spawning

        spawning.caller = "exec" if _subcommand() == "exec" else "other command"
        if spawning.caller == "exec":  # The keeper does its imports while we do ours.
            spawning.prepare_if_alone()
            _import_asyncio_without_tls()
        from computer_host import cli
    except ImportError as error:
        if sys.platform == "win32":
            sys.exit(f"computer: {error}")
        raise
    try:
        if is_handled:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        cli.main()
    except SystemExit as ending:
        # `exec` has nothing left to tidy, and taking the interpreter apart is a tenth of its time.
        if _subcommand() == "exec" and isinstance(ending.code, int):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(ending.code)
        raise
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

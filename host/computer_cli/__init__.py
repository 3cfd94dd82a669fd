"""Starts the `computer` command.

It is outside `computer_host` because importing any part of that package imports the whole SDK,
which takes long enough for a Ctrl-C to land in it, and is refused on Windows.
"""

import signal
import sys


def main() -> None:
    # Until there is something to tidy up, Ctrl-C simply ends the process.
    if is_handled := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from computer_host import cli
    except ImportError as error:
        if sys.platform == "win32":
            sys.exit(f"computer: {error}")
        raise
    try:
        if is_handled:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

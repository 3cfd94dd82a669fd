"""Starts the `computer` command.

It is outside `computer_host` because importing that package is refused on Windows, and importing
the command line takes long enough for a Ctrl-C to land in it.
"""

import gc
import signal
import sys


def main() -> None:
    gc.disable()  # Imports create many objects and no garbage.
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

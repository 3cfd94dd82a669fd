"""The bounds on what is kept warm: spare sandboxes, and keepers that wait for another call."""

import contextlib
import fcntl
import os
from collections.abc import Mapping
from typing import BinaryIO

from ..._common.errors import BackendError
from .spawning import folder

LIFETIME = 30.0

_PLACES_FOR_EACH_PROCESSOR = 4
_SET_BY_SHELLS = ("_", "PWD", "OLDPWD")


def is_wanted() -> bool:
    return os.environ.get("COMPUTER_WARM") != "0"


def take_place() -> BinaryIO | None:
    """One of this user's few places for a warm process. Closing it gives it up, as does a crash."""
    if not is_wanted():
        return None
    for number in range(_PLACES_FOR_EACH_PROCESSOR * (os.cpu_count() or 1)):
        with contextlib.suppress(OSError, BackendError), contextlib.ExitStack() as on_error:
            place = on_error.enter_context(open(f"{folder()}/warm-{number}", "ab"))
            fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
            on_error.pop_all()
            return place
    return None


def settled(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that two calls must agree in, for what one has warmed to serve the other."""
    return {name: value for name, value in environment.items() if name not in _SET_BY_SHELLS}

import math
from datetime import timedelta
from typing import TypeAlias

Duration: TypeAlias = float | timedelta


def seconds(duration: Duration, name: str) -> float:
    """A caller's duration in seconds. `name` is the option that it was given for."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(duration).__name__}")
    if value < 0 or not math.isfinite(value):
        raise ValueError(f"{name} must be zero or more seconds, not {value}")
    return float(value)

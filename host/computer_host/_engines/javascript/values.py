"""Python values as JSON, the same way as values.js. What JSON lacks is {"\\0": [kind, text]}."""

import base64
import dataclasses
import datetime
import decimal
import enum
import math
import os
import uuid
from collections.abc import Mapping, Set
from typing import Any

_TAG = "\0"
_DEEPEST = 100
_LARGEST_EXACT = 2**53 - 1


def pack(value: Any, depth: int = 0) -> Any:
    """Raises TypeError for a value that JavaScript cannot be given."""
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return value if abs(value) <= _LARGEST_EXACT else {_TAG: ["int", f"{value:x}"]}
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return {_TAG: ["float", str(value).replace("inf", "Infinity")]}
    if isinstance(value, bytes | bytearray | memoryview):
        return {_TAG: ["bytes", base64.b64encode(value).decode()]}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if depth >= _DEEPEST:
        raise TypeError("a value that holds itself, or is nested so deeply, cannot be copied")
    if isinstance(value, list | tuple | Set):
        return [pack(item, depth + 1) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        value = {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {_key(key): pack(item, depth + 1) for key, item in value.items()}
    raise TypeError(f"a value of type {type(value).__name__} cannot be copied to JavaScript")


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: unpack(item) for key, item in value.items()}
    kind, text = value[_TAG]
    if kind == "bytes":
        return base64.b64decode(text)
    return int(text, 16) if kind == "int" else float(text)


def _key(key: object) -> str:
    if not isinstance(key, str | int) or key == _TAG:
        raise TypeError(f"the key {key!r} cannot be copied to JavaScript")
    return str(key)

"""Checks on what a caller passes as options. A wrong type is never taken for a default."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

T = TypeVar("T")


def typed(value: T, name: str, kind: Any, expected: str) -> T:
    """`kind` is as for isinstance, except that True and False do not pass for numbers."""
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    return value


def one_of(value: T, name: str, literal: Any) -> T:
    *others, last = map(repr, get_args(literal))
    if typed(value, name, str, expected := f"{', '.join(others)} or {last}") in get_args(literal):
        return value
    raise ValueError(f"{name} must be {expected}, not {value!r}")


def check_program_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise ValueError(f"{name!r} is no name: use up to 64 letters, digits, dots and hyphens")


def checked_env(env: Mapping[str, str] | None) -> dict[str, str]:
    """A copy, in which a value that was given as a path is a string."""
    checked = {}
    for name, given in (typed(env, "env", Mapping | None, "a mapping") or {}).items():
        value = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"env must map str to str, and has {name!r}: {type(value).__name__}")
        if not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} is not a valid name for an environment variable")
        if "\0" in value:
            raise ValueError(f"the environment variable {name} contains a NUL character")
        checked[name] = value
    return checked

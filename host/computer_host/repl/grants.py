"""What a session may reach: Python functions, objects and data, and a workspace's files."""

import asyncio
import dataclasses
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from .. import ComputerError
from ..fs import FileView
from ..lowlevel.javascript import FileService, pack
from . import describe

_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_TAKEN = re.compile(
    "help|emit|console|globalThis|undefined|NaN|Infinity|arguments|eval|await|break|case|catch|"
    "class|const|continue|debugger|default|delete|do|else|enum|export|extends|false|finally|for|"
    "function|if|implements|import|in|instanceof|interface|let|new|null|package|private|protected|"
    "public|return|static|super|switch|this|throw|true|try|typeof|var|void|while|with|yield"
)
_DEEPEST = 8
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class GrantError(ComputerError):
    """The code called something that it does not have, or has no longer."""


@dataclass
class _Grant:
    """`shape` tells the heap what to create, and `calls` has what may be called, by its path."""

    shape: dict[str, Any] = dataclasses.field(default_factory=dict)
    help: list[str] = dataclasses.field(default_factory=list)
    calls: dict[tuple[str, ...], Callable[..., Any]] = dataclasses.field(default_factory=dict)
    digest: str = ""


class Grants:
    def __init__(self) -> None:
        self._grants: dict[str, _Grant] = {}

    @property
    def help(self) -> dict[str, str]:
        return {name: "\n".join(grant.help) for name, grant in self._grants.items()}

    @property
    def digest(self) -> str:
        return _digest({name: grant.digest for name, grant in self._grants.items()})

    def manifest(self) -> dict[str, Any]:
        """The input that gives a heap these grants."""
        return {
            "start": "grants",
            "grants": {name: grant.shape for name, grant in self._grants.items()},
            "digests": {name: grant.digest for name, grant in self._grants.items()},
            "help": self.help,
        }

    def add(self, name: str, value: object) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"a grant's name must be a JavaScript identifier, not {name!r}")
        if _TAKEN.fullmatch(name):
            raise ValueError(f"a grant cannot be named {name!r}: the session needs that word")
        grant = _Grant()
        try:
            grant.shape = self._shape(grant, (name,), value)
        except TypeError as error:
            raise TypeError(f"cannot grant {name!r}: {error}") from None
        grant.digest = _digest([grant.shape, grant.help])
        self._grants[name] = grant

    def remove(self, name: str) -> None:
        if self._grants.pop(name, None) is None:
            raise KeyError(f"there is no grant {name!r}")

    async def call(self, target: list[str], arguments: list[Any]) -> Any:
        if (grant := self._grants.get(target[0])) is None:
            raise GrantError(f"the grant `{target[0]}` was revoked")
        if (function := grant.calls.get(tuple(target))) is None:
            raise GrantError(f"`{'.'.join(target)}` is no longer granted")
        positional, named = _bind(function, arguments)
        if inspect.iscoroutinefunction(function):
            return await function(*positional, **named)
        result = await asyncio.to_thread(function, *positional, **named)
        return await result if inspect.isawaitable(result) else result

    def _shape(self, grant: _Grant, path: tuple[str, ...], value: Any) -> dict[str, Any]:
        name = ".".join(path)
        if isinstance(value, FileView):
            # Its own methods would include upload and download, which reach the host's disk.
            operations = FileService(value).operations
            grant.calls |= {(*path, each): function for each, function in operations.items()}
            grant.help.append(describe.FILES.format(name))
            return {"kind": "files"}
        if callable(value):
            grant.calls[path] = value
            grant.help.append(describe.function(name, value))
            return {"kind": "function"}
        members = self._members(value, _DEEPEST - len(path))
        if members is None:
            data = pack(value)
            grant.help.append(describe.data(name, value, data))
            return {"kind": "data", "value": data}
        if not isinstance(value, Mapping | SimpleNamespace):
            grant.help += describe.heading(name, value)
        shapes = {key: self._shape(grant, (*path, key), each) for key, each in members.items()}
        return {"kind": "object", "members": shapes}

    def _members(self, value: Any, depth: int) -> Mapping[str, Any] | None:
        """What an object or a namespace offers, or None if the value is data."""
        if isinstance(value, SimpleNamespace):
            return vars(value)
        if isinstance(value, Mapping):
            is_namespace = depth > 0 and any(
                callable(each) or self._members(each, depth - 1) for each in value.values()
            )
            return {str(key): each for key, each in value.items()} if is_namespace else None
        if not dataclasses.is_dataclass(value) and _is_data(value):
            return None
        # Only methods: an attribute may be a secret, and a property may have an effect.
        members = {
            name: getattr(value, name)
            for name in dir(value)
            if not name.startswith("_") and _is_method(inspect.getattr_static(value, name, None))
        }
        return members or None


def _is_method(member: object) -> bool:
    return isinstance(member, classmethod) or (callable(member) and not isinstance(member, type))


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple | set | frozenset):
        return True  # Treated as an object, a container would expose its own methods.
    try:
        pack(value)
    except TypeError:
        return False
    return True


def _bind(function: Callable[..., Any], arguments: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """A last argument that is an object gives keywords, if its keys all name options."""
    signature = describe.signature(function)
    if not signature or not arguments or not isinstance(arguments[-1], dict):
        return arguments, {}
    *positional, last = arguments
    parameters = list(signature.parameters.values())
    places = [each for each in parameters if each.kind in _POSITIONAL][len(positional) :]
    if places and (places[0].default is Parameter.empty or not last):
        return arguments, {}
    has_room = places or any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
    try:
        signature.bind(*positional, **last)
    except TypeError:
        if has_room:
            return arguments, {}
    return positional, last


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]

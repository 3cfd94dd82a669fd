"""A tool, defined without reference to any agent framework."""

import copy
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .. import ComputerError
from ..lowlevel import span
from .arguments import Arguments, Checker
from .reply import Reply

log = logging.getLogger("computer_host.tools")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # What every model provider accepts.


@dataclass(frozen=True, eq=False)
class Tool:
    """`function` is awaited with the checked arguments as keywords, and gives text or a Reply.

    `schema` is the JSON Schema of the arguments. `readonly` says that a call changes nothing,
    `destructive` that it may remove or overwrite, and `open_world` that it may reach the network.
    None leaves a hint unsaid. `live` gives new values for fields that can change, as a description
    of a backend does with the saved settings. `accepts` maps arguments to the schemas that they
    are really checked by, where some provider would refuse those in `schema`. A tool that
    reaches outside /workspace gives way to the `confined` one in a set with no `exec`.
    """

    name: str
    description: str
    schema: dict[str, Any] = field(repr=False)
    function: Callable[..., Awaitable[Reply | str]] = field(repr=False)
    _: KW_ONLY
    readonly: bool = False
    destructive: bool | None = None
    open_world: bool | None = None
    accepts: Mapping[str, Any] = field(default_factory=dict, repr=False)
    live: Callable[[], dict[str, Any]] = field(default=dict, repr=False)
    confined: "Tool | None" = field(default=None, repr=False)
    _checker: Checker = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"a tool's name must be 1 to 64 letters, digits, _ or -, not {self.name!r}"
            )
        if self.schema.get("type") != "object":
            raise ValueError(f'the schema of the tool {self.name} must have "type": "object"')
        object.__setattr__(self, "_checker", Checker(self.schema, self.accepts))
        vars(self).update(self.live())

    async def run(self, arguments: Arguments = None, /, **named: Any) -> Reply:
        """Call it with a dict, a JSON string or keywords. A failure is an error reply."""
        if named:
            if not isinstance(arguments, Mapping | None):
                raise TypeError("give a tool's arguments as JSON or as keywords, not both")
            arguments = {**(arguments or {}), **named}
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": self.name}
        with span(f"execute_tool {self.name}", {**attributes}) as traced:
            try:
                answer = await self.function(**self._checker.check(arguments))
                reply = answer if isinstance(answer, Reply) else Reply(answer)
            except Exception as error:
                traced.set_attribute("error.type", type(error).__name__)
                reply = Reply(self._explain(error), is_error=True)
            traced.set_attribute("computer.tool.is_error", reply.is_error)
            return reply

    def current(self) -> "Tool":
        """The tool as it should be described to a model at this moment."""
        current = copy.copy(self)
        vars(current).update(self.live())
        return current

    def _explain(self, error: Exception) -> str:
        if isinstance(error, OSError) and error.strerror:
            where = f": {os.fsdecode(error.filename)[:1000]}" if error.filename else ""
            return f"{error.strerror}{where}"
        if isinstance(error, ComputerError | ValueError | TimeoutError):
            return str(error) or type(error).__name__
        log.error("the tool %s failed", self.name, exc_info=error)
        return f"The tool failed with {type(error).__name__}: {error}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Addition(Tool):
    """A tool of ours with a common name, such as `undo`. A caller's tool of that name replaces it.

    It leaves a set along with the tool that it `needs`.
    """

    needs: str = ""

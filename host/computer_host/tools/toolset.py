"""A set of tools with distinct names."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from . import formats
from .arguments import Arguments
from .formats import definition, field
from .history import UndoTool
from .reply import Reply
from .tool import Addition, Tool


class Tools:
    """Iterate over it, index it by name, or make a larger one with `+`."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"a tool set holds Tool objects, not {type(tool).__name__}")
            taken = self._tools.setdefault(tool.name, tool)
            if isinstance(taken, Addition) and not isinstance(tool, Addition):
                self._tools[tool.name] = tool
            elif taken is not tool and isinstance(taken, Addition) == isinstance(tool, Addition):
                raise ValueError(f"two tools are named {tool.name!r}: drop one with without()")

    def __repr__(self) -> str:
        return f"Tools({', '.join(self._tools)})"

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, item: object) -> bool:
        return item in self._tools or item in self._tools.values()

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __add__(self, more: Tool | Iterable[Tool]) -> "Tools":
        return Tools([*self, *([more] if isinstance(more, Tool) else more)])

    def without(self, *names: str) -> "Tools":
        """Dropping `exec` also drops every other way to run code, or to reach the sandbox."""
        if unknown := set(names) - set(self._tools):
            raise ValueError(f"{self!r} has no tool named {min(unknown)!r}")
        return Tools(
            tool.confined if tool.confined and "exec" in names else tool
            for tool in self
            if tool.name not in names and not (isinstance(tool, Addition) and tool.needs in names)
        )

    async def execute(self, name: str, arguments: Arguments = None) -> Reply:
        """Run one call from a model. `arguments` is a dict or JSON. A failure is an error reply."""
        if not isinstance(name, str) or name not in self._tools:
            known = ", ".join(self._tools) or "none"
            return Reply(f"There is no tool {name!r:.100}. The tools are: {known}.", is_error=True)
        # What the caller's own tools change is the set's work too, for a plain undo to find.
        undo = self._tools.get("undo")
        with undo.author.at_work() if isinstance(undo, UndoTool) else contextlib.nullcontext():
            return await self._tools[name].run(arguments)

    # Definitions and messages are typed Any, so that they fit the providers' own TypedDicts.

    def for_openai(self) -> list[Any]:
        """`tools=` for the Chat Completions API."""
        return [{"type": "function", "function": definition(tool, "parameters")} for tool in self]

    def for_openai_responses(self) -> list[Any]:
        """`tools=` for the Responses API."""
        # Strict mode, the default there, would make every optional argument required.
        return [{"type": "function", **definition(t, "parameters"), "strict": False} for t in self]

    def for_anthropic(self) -> list[Any]:
        """`tools=` for the Messages API."""
        return [definition(tool, "input_schema") for tool in self]

    async def answer_openai(self, tool_calls: Iterable[object] | None) -> list[Any]:
        """Run a message's `tool_calls` in order, and return the messages to append."""
        calls = [(field(call, "id"), field(call, "function")) for call in tool_calls or ()]
        return formats.openai_messages(await self._answer(calls, "arguments"))

    async def answer_openai_responses(self, output: Iterable[object]) -> list[Any]:
        """Run the calls in a response's `output` in order, and return the items to append."""
        calls = [(field(i, "call_id"), i) for i in output if field(i, "type") == "function_call"]
        return formats.responses_items(await self._answer(calls, "arguments"))

    async def answer_anthropic(self, content: Iterable[object]) -> list[Any]:
        """Run the calls in a message's `content` in order, and return the messages to append."""
        calls = [(field(b, "id"), b) for b in content if field(b, "type") == "tool_use"]
        return formats.anthropic_messages(await self._answer(calls, "input"))

    async def _answer(self, calls: list[tuple[str, object]], key: str) -> formats.Answers:
        # One at a time: a model often writes a file and runs it in the same turn.
        return [
            (call_id, await self.execute(field(call, "name"), field(call, key)))
            for call_id, call in calls
        ]

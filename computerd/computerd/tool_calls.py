"""Divides an agent's changes among its tool calls, so that each call is a writer.

An agent is one command for hours. Its hooks say when each call begins and ends, and calls may
overlap: subagents work side by side, and a server outlives the call that started it. So time alone
cannot say whose a change is.

- A shell call runs in a session of its own. We know that session by its leader, which has the
  call's id in its environment or the command among its arguments. It stays the call's for good.
- The agent makes its edits itself, and its helpers, such as MCP servers, act for it. What these
  change belongs to the edit that is under way, as `exec/hooks.py` lets only one be.
- With no edit under way, it belongs to whichever other calls are, or else to the last that was
  heard of. So a formatter that the project runs after each edit is part of that edit.

If that leaves several calls, all are credited, and the host logs the change as shared.
"""

import re
import time
from collections.abc import Collection, Iterable
from itertools import count
from typing import Any, Literal, TypeAlias

from computer_protocol import messages as m

from .processes import how_started
from .writers import Writer

Role: TypeAlias = Literal["shell", "edit", "other"]

_MOST_OPEN = 256
_START_TIME = 1.0  # A shell call with no process after this long has probably been refused.
_PATCHED = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)")


class ToolCall(Writer):
    """`key` is the agent's id for it, and `thread` says which of its subagents made it."""

    def __init__(
        self, agent: Writer, id: str, title: str, role: Role, key: str, thread: str
    ) -> None:
        super().__init__(id, title, background=False)
        self.command = agent
        self.call = "command" if role == "shell" else "write"
        self.role, self.key, self.thread = role, key, thread
        self.script = b""
        self.sessions: set[int] = set()

    def stand_in(self) -> "ToolCall":
        """The same step, even once what this call has left running is in the background."""
        twin = ToolCall(self.command, self.id, self.title, self.role, self.key, self.thread)
        twin.background = self.background
        return twin


class ToolCalls:
    """Of the command that is `writer`. `running` is that of its `Writers`."""

    def __init__(
        self, writer: Writer, agent: m.Agent, running: dict[Writer, None], root: str
    ) -> None:
        self.open: dict[str, ToolCall] = {}
        self._writer = writer
        self._agent = agent
        self._running = running
        self._root = root
        self._numbers = count(1)
        self._latest: ToolCall | None = None
        writer.owner_of = self._owner_of

    def is_passive(self, event: dict[str, Any]) -> bool:
        return event.get("tool_name") in self._agent.passive

    def edits(self) -> list[ToolCall]:
        return self._with_role("edit")

    def begin(self, event: dict[str, Any]) -> None:
        tool, given, agent = text_in(event, "tool_name"), event.get("tool_input"), self._agent
        given = given if isinstance(given, dict) else {}
        role: Role = "shell" if tool in agent.shells else "edit" if tool in agent.edits else "other"
        call = ToolCall(
            self._writer,
            f"{self._writer.id}/{next(self._numbers)}",
            _title(tool, role, given, self._root),
            role,
            text_in(event, "tool_use_id"),
            thread_of(event),
        )
        surplus = list(self.open.values())[:-_MOST_OPEN]
        self.close([*surplus, *filter(None, [self.open.get(call.key)])])
        for each in self._unseen():  # On the shim, it would be a suspect for every later change.
            if call.prompted_at - each.prompted_at > _START_TIME:
                del self._running[each]
        if role == "shell":
            call.script = _letters(text_in(given, "command").encode())
            call.background = given.get("run_in_background") is True
            self._running[call] = None
        self.open[call.key], self._latest = call, call.stand_in()
        self._turn()

    def has_ended(self, call: ToolCall) -> None:
        """So it did run, however late, and what has yet to be stored may be from it."""
        call.has_exited = True
        if call.role == "shell":
            self._running[call] = None

    def close(self, calls: Iterable[ToolCall], is_latest: bool = False) -> None:
        """What they have changed so far should be stored first."""
        for call in calls:
            if is_latest:
                self._latest = call.stand_in()
            self.open.pop(call.key, None)
            self._running.pop(call, None)
            call.has_exited = call.background = True
        self._turn()

    def rest(self, thread: str | None) -> None:
        """A turn is over, or with no `thread`, the agent is.

        An agent does not report the end of every call: not of one that fails, or is interrupted.
        A shell that it has left running is still its call's, but is in the background now.
        """
        self._latest = None
        self.close([each for each in self.open.values() if thread in (None, each.thread)])

    def abandoned(self, sessions: Collection[int]) -> list[ToolCall]:
        """The open calls whose processes have all ended."""
        shells = self._with_role("shell")
        return [each for each in shells if each.sessions and each.sessions.isdisjoint(sessions)]

    def _with_role(self, role: Role) -> list[ToolCall]:
        return [each for each in self.open.values() if each.role == role]

    def _unseen(self) -> list[ToolCall]:
        return [it for it in self._with_role("shell") if it in self._running and not it.sessions]

    def _turn(self) -> None:
        """Say whose the agent's own changes are from now on."""
        calls = self.edits() or self._with_role("other") or self._unseen()
        owners: list[Writer] = [*calls] or [self._latest or self._writer]
        self._writer.alone = frozenset(owners)
        self._writer.part_of = None if owners == [self._writer] else owners[-1]
        self._writer.prompted_at = time.monotonic()

    def _owner_of(self, session: int) -> Writer | None:
        if not (shells := self._with_role("shell")):
            return None
        arguments, environment = how_started(session)
        arguments = _letters(arguments)
        found = [each for each in shells if f"={each.key}\0".encode() in environment]
        found = found or [each for each in shells if each.script and each.script in arguments]
        if not found:
            return None
        # `make` is also among the arguments of `make test`.
        call = max(found, key=lambda each: (len(each.script), not each.sessions))
        call.sessions.add(session)
        self._running[call] = None
        self._turn()
        return call


def text_in(fields: dict[str, Any], name: str) -> str:
    """JSON can hold half of a surrogate pair, which nothing could encode."""
    value = fields.get(name)
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def thread_of(event: dict[str, Any]) -> str:
    return f"{text_in(event, 'session_id')} {text_in(event, 'agent_id')}"


def _title(tool: str, role: Role, given: dict[str, Any], root: str) -> str:
    if role == "shell":
        command, purpose = text_in(given, "command") or tool, text_in(given, "description")
        return f"{command}  # {purpose}" if purpose else command
    paths = [text_in(given, name) for name in given if name.endswith("path")]
    paths += _PATCHED.findall(text_in(given, "command"))
    named = ", ".join(each.strip().removeprefix(f"{root}/") for each in paths if each)
    return f"{tool} {named}".strip() or "a tool call"


def _letters(text: bytes) -> bytes:
    """Without what quoting for a shell changes."""
    return re.sub(rb"""[\s'"\\\0]""", b"", text)

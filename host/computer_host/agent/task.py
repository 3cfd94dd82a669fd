"""The task loop: ask the model, run the tools that it calls, and ask again."""

import contextlib
import textwrap
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Any, Final, Literal

from .. import Workspace
from ..skills import Skills
from ..tools import Reply, Tools, create_tools, formats
from .conversation import Message, is_task
from .model import ChatModel, Completion, Refusal

INSTRUCTIONS: Final = (
    "You work in a workspace whose files are under /workspace and last between tasks. Use the "
    "tools to do the user's task, check your work, then answer briefly with what you did."
)
_MOST_SUSPECTS: Final = 3
_NOT_RUN: Final = Reply("The task was stopped before this call, so it did not run.", is_error=True)
_INTERRUPTED: Final = Reply(
    "The task was stopped during this call, which may have had some of its effect.", is_error=True
)


@dataclass(frozen=True)
class TaskEvent:
    """One thing that happened in a task.

    | `kind` | `text` |
    |---|---|
    | "text" | what the model said on its way |
    | "tool_call" | the arguments for `tool`, as JSON |
    | "tool_result" | the reply of `tool`, which may be an error |
    | "notice" | what was taken out of the conversation, as the provider refused it |
    | "answer" | the model's answer; the last event |
    | "limit" | that the turns ran out; the last event |
    """

    kind: Literal["text", "tool_call", "tool_result", "notice", "answer", "limit"]
    text: str
    tool: str | None = None
    is_error: bool = False


async def run_task(
    ws: Workspace,
    model: ChatModel,
    task: str,
    *,
    history: list[dict[str, Any]] | None = None,
    tools: Tools | None = None,
    instructions: str = INSTRUCTIONS,
    max_turns: int = 10,
) -> AsyncGenerator[TaskEvent, None]:
    """Work on a task with `tools` (by default the workspace's) and the workspace's skills.

    Skills are read again before each turn. Pass the same `history` list again to go on with a
    conversation: it stays usable if a task is stopped, or the provider refuses a request. Pass
    the same `tools` too, if its background commands and its Python variables are to last.
    """
    messages = [] if history is None else history
    messages.append({"role": "user", "content": task})
    tools = create_tools(ws) if tools is None else tools
    skills = Skills(ws)
    for _ in range(max_turns):
        skills_prompt = await skills.prompt()
        offered = tools
        if skills_prompt:
            offered += [tool for tool in skills.tools() if tool.name not in tools]
        system = {"role": "system", "content": f"{instructions}\n\n{skills_prompt}".strip()}
        turn, left_out = await _next_turn(model, system, messages, offered)
        if left_out:
            notice = f"The provider refused the conversation until this was left out: {left_out}."
            yield TaskEvent("notice", notice)
        if not turn.tool_calls:
            messages.append(turn.message)
            yield TaskEvent("answer", turn.text)
            return
        if turn.text.strip():
            yield TaskEvent("text", turn.text)
        # The task may be stopped at any await or yield, so the history is kept true at each.
        messages.append(turn.message)
        start, replies = len(messages), {call.id: _NOT_RUN for call in turn.tool_calls}
        messages[start:] = formats.openai_messages(list(replies.items()))
        for call in turn.tool_calls:
            # A caller that saves the history at this event may be killed before the next one.
            replies[call.id], reply = _INTERRUPTED, _NOT_RUN
            messages[start:] = formats.openai_messages(list(replies.items()))
            try:
                yield TaskEvent("tool_call", call.arguments, call.name)
                reply = _INTERRUPTED
                reply = await offered.execute(call.name, call.arguments)
            finally:
                replies[call.id] = reply
                messages[start:] = formats.openai_messages(list(replies.items()))
            yield TaskEvent("tool_result", reply.text, call.name, reply.is_error)
    yield TaskEvent("limit", f"Stopped after {max_turns} turns with no answer.", is_error=True)


async def _next_turn(
    model: ChatModel, system: Message, messages: list[Message], tools: Tools
) -> tuple[Completion, str | None]:
    """Ask for the next turn. Also gives what had to be taken out of `messages`, if anything.

    Each request carries the whole conversation, so a message that the provider objects to would be
    refused for ever. But a refusal may have nothing to do with the messages. So one is taken out
    only when the request is accepted without it.
    """
    try:
        return await model.complete([system, *messages], tools), None
    except Refusal as error:
        refusal = error
    for left_out, earlier in _without_suspects(messages[:-1]) if is_task(messages[-1]) else ():
        with contextlib.suppress(Refusal):
            turn = await model.complete([system, *earlier, messages[-1]], tools)
            messages[:-1] = earlier
            return turn, left_out
    raise refusal


def _without_suspects(messages: list[Message]) -> Iterator[tuple[str, list[Message]]]:
    """Ways to leave out what the provider has never accepted, the smallest first.

    That is the model's last turn, which is first checked when it is sent back, and all after it.
    """
    last = max((n for n, each in enumerate(messages) if each["role"] == "assistant"), default=-1)
    unanswered = [n for n in range(last + 1, len(messages)) if is_task(messages[n])]
    for n in reversed(unanswered[-_MOST_SUSPECTS:]):
        quoted = textwrap.shorten(str(messages[n]["content"]), 60, placeholder="…")
        yield f'the message "{quoted}"', [*messages[:n], *messages[n + 1 :]]
    if len(unanswered) > 1:
        yield "the unanswered messages", messages[: unanswered[0]]
    if last < 0:
        return
    what, note = "the model's last answer", "(The provider refused the answer that I gave here.)"
    if calls := messages[last].get("tool_calls"):
        names = ", ".join(call["function"]["name"] for call in calls)
        what = f"the last calls ({names}) and their results"
        note = f"(I called: {names}. The provider refused the calls or their results.)"
    before = [*messages[:last], {"role": "assistant", "content": note}]
    yield what, [*before, *(messages[n] for n in unanswered)]
    if unanswered:
        yield f"{what}, and the unanswered messages", before

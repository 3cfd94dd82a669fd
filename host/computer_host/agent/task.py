"""The task loop: ask the model, run the tools that it calls, and ask again."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Final, Literal

from .. import Workspace
from ..skills import Skills
from ..tools import Reply, Tools, create_tools, formats
from .model import ChatModel, Completion, Refusal

INSTRUCTIONS: Final = (
    "You work in a workspace whose files are under /workspace and last between tasks. Use the "
    "tools to do the user's task, check your work, then answer briefly with what you did."
)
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
    | "answer" | the model's answer; the last event |
    | "limit" | that the turns ran out; the last event |
    """

    kind: Literal["text", "tool_call", "tool_result", "answer", "limit"]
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
        try:
            turn = await _next_turn(model, system, messages, offered)
        except Refusal:
            _withdraw(messages)
            raise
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
    model: ChatModel, system: dict[str, Any], messages: list[dict[str, Any]], tools: Tools
) -> Completion:
    """Ask for the next turn, without the model's own last answer if the provider refuses that.

    A provider first checks an answer when it comes back with the user's next message. If the fault
    is in the answer, withdrawing only the message would leave every later request refused.
    """
    try:
        return await model.complete([system, *messages], tools)
    except Refusal:
        if [each["role"] for each in messages[-2:]] != ["assistant", "user"]:
            raise
    note = {"role": "assistant", "content": "(The provider refused the answer that I gave here.)"}
    turn = await model.complete([system, *messages[:-2], note, messages[-1]], tools)
    messages[-2] = note
    return turn


def _withdraw(messages: list[dict[str, Any]]) -> None:
    """Take out what the provider had not seen before the request that it refused.

    That is the model's last turn and all that follows. A plain answer stays, and tool calls
    become a note, so the model still knows of them.
    """
    while messages and messages[-1]["role"] in ("user", "tool"):
        messages.pop()
    if messages and (calls := messages[-1].get("tool_calls")):
        names = ", ".join(call["function"]["name"] for call in calls)
        note = f"(I called: {names}. The provider refused the calls or their results.)"
        messages[-1] = {"role": "assistant", "content": note}

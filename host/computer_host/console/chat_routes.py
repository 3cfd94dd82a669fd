"""The chat with the task agent."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ..agent import ChatModel, ModelError
from . import markdown
from .chat import Event
from .common import EVENTS, Events, Open, event_stream
from .responses import Json, Stream

router = APIRouter(tags=["agent"])


class Message(BaseModel, extra="forbid"):
    text: str = Field(pattern=r"\S")
    detach: bool = Field(False, description="End the stream at once, and leave the agent working.")


@dataclass(frozen=True)
class Chat:
    """If `model` is null, `problem` says what to set. `started` tells one chat from the next.

    `output` is the end of what the running call has printed.
    """

    model: str | None
    problem: str | None
    events: list[dict[str, Any]]
    busy: bool
    started: float | None
    output: str


@router.get("/chat", response_model=Chat)
async def show_chat(branch: Open, offset: Annotated[int, Query(ge=0)] = 0) -> Json:
    """The model, and the conversation's events from `offset` on."""
    conversation = branch.conversation
    await conversation.refresh()
    try:
        model, problem = ChatModel.from_env().name, None
    except ModelError as error:
        model, problem = None, str(error)
    events, busy = conversation.events[offset:], conversation.busy_anywhere
    started = conversation.events[0]["time"] if conversation.events else None
    output = await conversation.output()
    if events:
        events = await asyncio.to_thread(list, map(_with_markdown, events))
    return Json(Chat(model, problem, events, busy, started, output))


@router.post("/chat", response_class=Stream, status_code=200, responses=EVENTS)
async def send_message(branch: Open, body: Message) -> Stream:
    """`user`, then `text`, `tool_call`, `tool_result` and `notice`, then `answer`, `limit`,
    `error` or `stopped`. Hanging up stops the agent.
    """
    model, conversation = ChatModel.from_env(), branch.conversation

    async def events() -> Events:
        start = await conversation.send(model, body.text)
        if body.detach:
            yield conversation.events[start]
            return
        try:
            async for event in conversation.follow(start):
                yield event
        finally:
            if not any(each["type"] == "user" for each in conversation.events[start + 1 :]):
                await conversation.stop()

    return event_stream(events())


@router.post("/chat/stop", status_code=204)
async def stop_agent(branch: Open) -> None:
    """Stop the agent, in whichever console it is working."""
    await branch.conversation.stop_anywhere()


@router.delete("/chat", status_code=204)
async def clear_chat(branch: Open) -> None:
    """Start a new conversation, and end the last one's background commands."""
    await branch.conversation.clear()


def _with_markdown(event: Event) -> Event:
    is_prose = event["type"] in ("text", "answer")
    return event | {"markdown": markdown.parse(event["text"])} if is_prose else event

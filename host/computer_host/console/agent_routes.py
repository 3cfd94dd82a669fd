"""Skills, the chat with the task agent, and jobs."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field

from ..agent import ChatModel, ModelError, run_task
from ..jobs import Job, Jobs, JobStep
from ..skills import Skills
from ..skills.library import FOLDER
from ..skills.manifest import deviation
from ..tools import Tools, create_tools
from .common import EVENTS, Events, Ws, event_stream
from .responses import Json, Stream

router = APIRouter(tags=["agent"])

_MOST_TURNS = 30


class NewSkill(BaseModel, extra="forbid"):
    name: str
    description: str
    instructions: str
    replace: bool = False


@dataclass(frozen=True)
class ListedSkill:
    """`path` is its folder, whose SKILL.md has the rest."""

    name: str
    description: str
    path: str


class Message(BaseModel, extra="forbid"):
    text: str = Field(pattern=r"\S")


@dataclass
class Conversation:
    """`history` is what the model is sent, and `events` what the page shows."""

    history: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    busy: bool = False
    tools: Tools | None = None  # They hold its jobs, and its Python process.

    def check_idle(self) -> None:
        if self.busy:
            raise HTTPException(409, "The agent is still working on the last message.")

    def record(self, **event: Any) -> dict[str, Any]:
        self.events.append(event)
        return event


@dataclass(frozen=True)
class Chat:
    """If `model` is null, `problem` says what to set."""

    model: str | None
    problem: str | None
    events: list[dict[str, Any]]


@dataclass(frozen=True)
class JobLog:
    job: Job
    steps: Sequence[JobStep]


async def _conversation(request: Request) -> Conversation:
    conversation: Conversation = request.app.state.conversation
    return conversation


_Conversation: TypeAlias = Annotated[Conversation, Depends(_conversation)]


async def _skills(request: Request) -> Skills:
    skills: Skills = request.app.state.skills  # One for all, so a broken skill is logged once.
    return skills


_Skills: TypeAlias = Annotated[Skills, Depends(_skills)]


@router.get("/skills", response_model=list[ListedSkill])
async def list_skills(skills: _Skills) -> Json:
    """The usable skills, by name."""
    # Not the frontmatter: YAML's aliases let a few lines stand for gigabytes of JSON.
    return Json([ListedSkill(s.name, s.description, s.path) for s in await skills.list()])


@router.post("/skills", status_code=204)
async def add_skill(ws: Ws, skills: _Skills, body: NewSkill) -> None:
    """Write a skill. The agent has it from its next turn."""
    folder = f"{FOLDER}/{body.name}"
    is_sound = not deviation(body.name, body.description)  # Or else `add` says what is wrong.
    if is_sound and not body.replace and await ws.fs.exists(folder):  # Even if it is not listed.
        raise HTTPException(409, f"There is already a skill named {body.name}, in {folder}.")
    await skills.add(body.name, description=body.description, instructions=body.instructions)


@router.delete("/skills/{name}", status_code=204)
async def delete_skill(skills: _Skills, name: str) -> None:
    """Remove a skill's folder."""
    await skills.delete(name)


@router.get("/chat", response_model=Chat)
async def show_chat(conversation: _Conversation) -> Json:
    """The model, and the conversation so far."""
    try:
        return Json(Chat(ChatModel.from_env().name, None, conversation.events))
    except ModelError as error:
        return Json(Chat(None, str(error), conversation.events))


@router.post("/chat", response_class=Stream, status_code=200, responses=EVENTS)
async def send_message(ws: Ws, conversation: _Conversation, body: Message) -> Stream:
    """`user`, then `text`, `tool_call` and `tool_result`, then `answer` or `limit`.

    Hanging up stops the agent.
    """
    model = ChatModel.from_env()

    async def events() -> Events:
        conversation.check_idle()
        conversation.busy = True
        try:
            yield conversation.record(type="user", text=body.text)
            tools = conversation.tools = conversation.tools or create_tools(ws)
            task = run_task(
                ws,
                model,
                body.text,
                history=conversation.history,
                tools=tools,
                max_turns=_MOST_TURNS,
            )
            async with contextlib.aclosing(task):
                async for each in task:
                    yield conversation.record(
                        type=each.kind, text=each.text, tool=each.tool, is_error=each.is_error
                    )
        except ModelError as error:
            yield conversation.record(type="error", detail=str(error))
        finally:
            conversation.busy = False

    return event_stream(events())


@router.delete("/chat", status_code=204)
async def clear_chat(conversation: _Conversation) -> None:
    """Start a new conversation."""
    conversation.check_idle()
    conversation.history.clear()
    conversation.tools = None
    conversation.events.clear()


@router.get("/jobs", response_model=list[Job])
async def list_jobs(ws: Ws) -> Json:
    """Every job, newest first."""
    return Json(await Jobs(ws).list())


@router.get("/jobs/{job_id}", response_model=JobLog)
async def show_job(ws: Ws, job_id: str) -> Json:
    """A job, and its steps so far."""
    jobs = Jobs(ws)
    if (job := await jobs.get(job_id)) is None:
        raise HTTPException(404, f"There is no job {job_id}.")
    return Json(JobLog(job, await jobs.steps(job_id)))


@router.delete("/jobs/{job_id}", status_code=204)
async def remove_job(ws: Ws, job_id: str) -> None:
    """Forget a job that has ended. Its screenshots stay in the workspace."""
    await Jobs(ws).remove(job_id)

"""Skills and jobs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from ..jobs import Job, Jobs, JobStep
from ..skills.library import FOLDER
from ..skills.manifest import deviation
from . import markdown
from .common import Open, Ws
from .responses import Json

router = APIRouter(tags=["agent"])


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


@dataclass(frozen=True)
class Fault:
    name: str
    fault: str
    path: str


@dataclass(frozen=True)
class JobLog:
    """`markdown` has the model's words as trees: each step's by its number, and the `result`."""

    job: Job
    steps: Sequence[JobStep]
    markdown: dict[str, list[Any]]


@router.get("/skills", response_model=list[ListedSkill])
async def list_skills(branch: Open) -> Json:
    """The usable skills, by name."""
    # Not the frontmatter: YAML's aliases let a few lines stand for gigabytes of JSON.
    return Json([ListedSkill(s.name, s.description, s.path) for s in await branch.skills.list()])


@router.get("/skills/faults", response_model=list[Fault])
async def list_faults(branch: Open) -> Json:
    """The skills that the agent is not offered, and why."""
    faults = await branch.skills.faults()
    return Json([Fault(name, fault, f"{FOLDER}/{name}") for name, fault in faults.items()])


@router.post("/skills", status_code=204)
async def add_skill(branch: Open, body: NewSkill) -> None:
    """Write a skill. The agent has it from its next turn."""
    folder = f"{FOLDER}/{body.name}"
    # A bad name is left for `add` to explain. A broken skill is not listed, so look for its folder.
    is_sound = not deviation(body.name, body.description)
    if is_sound and not body.replace and await branch.ws.fs.exists(folder):
        raise HTTPException(409, f"There is already a skill named {body.name}, in {folder}.")
    await branch.skills.add(body.name, description=body.description, instructions=body.instructions)


@router.delete("/skills/{name}", status_code=204)
async def delete_skill(branch: Open, name: str) -> None:
    """Remove a skill's folder."""
    await branch.skills.delete(name)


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
    steps = await jobs.steps(job_id)
    # An error, or the action that a screenshot follows, quotes a page or what was typed into it.
    prose = {str(it.number): it.text for it in steps if not (it.is_error or it.screenshot)}
    if job.status == "completed" and job.result:
        prose["result"] = job.result
    trees = await asyncio.to_thread(lambda: {key: markdown.parse(prose[key]) for key in prose})
    return Json(JobLog(job, steps, trees))


@router.delete("/jobs/{job_id}", status_code=204)
async def remove_job(ws: Ws, job_id: str) -> None:
    """Forget a job that has ended. Its screenshots stay in the workspace."""
    await Jobs(ws).remove(job_id)

"""Jobs and their step logs, kept in the workspace file, where any process can read them."""

import asyncio
import contextlib
import dataclasses
import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import Workspace
from .lowlevel.held_files import hold, read_held

__all__ = ["Job", "JobStep", "Jobs", "RunningJob"]


@dataclass(frozen=True)
class Job:
    """`result` is the answer of a completed job, or why one failed. Times are Unix seconds."""

    id: str
    kind: str
    title: str
    status: Literal["running", "completed", "failed"]
    started: float
    ended: float | None = None
    result: str | None = None


@dataclass(frozen=True)
class JobStep:
    """One entry of a job's log, numbered from 1. `screenshot` is a path in the workspace."""

    number: int
    time: float
    text: str
    is_error: bool = False
    screenshot: str | None = None


class RunningJob:
    """The writing end of a job. Set `result` to its answer before it ends."""

    def __init__(self, ws: Workspace, job_id: str) -> None:
        self.id = job_id
        self.result: str | None = None
        self._steps = ws.records("job steps")
        self._count = 0

    async def log(
        self, text: str, *, is_error: bool = False, screenshot: str | None = None
    ) -> JobStep:
        """Add a step, which is durable when this returns."""
        self._count += 1
        step = JobStep(self._count, time.time(), text, is_error, screenshot)
        await self._steps.update({f"{self.id}/{step.number:09}": _encode(step)})
        return step


class Jobs:
    """A workspace's jobs. One whose process died reads as failed, and keeps its log."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._jobs = ws.records("jobs")
        self._steps = ws.records("job steps")

    @contextlib.asynccontextmanager
    async def start(self, title: str, *, kind: str = "task") -> AsyncIterator[RunningJob]:
        """Run the block as a job, which fails if the block raises and otherwise completes."""
        job = Job(secrets.token_hex(8), kind, title, "running", time.time())
        running = RunningJob(self._ws, job.id)
        with hold(self._lock_path(job.id), mode=self._ws.path.stat().st_mode & 0o660):
            await self._jobs.update({job.id: _encode(job)})
            try:
                yield running
            except BaseException as error:
                reason = str(error) or type(error).__name__
                reason = reason if isinstance(error, Exception) else "The job was cancelled."
                job = dataclasses.replace(job, status="failed", result=reason)
                raise
            else:
                job = dataclasses.replace(job, status="completed", result=running.result)
            finally:
                job = dataclasses.replace(job, ended=time.time())
                await asyncio.shield(self._jobs.update({job.id: _encode(job)}))

    async def list(self) -> Sequence[Job]:
        """Every job, newest first."""
        jobs = [await self._decode(record) for _, record in await self._jobs.items()]
        return sorted(filter(None, jobs), key=lambda job: job.started, reverse=True)

    async def get(self, job_id: str) -> Job | None:
        record = await self._jobs.get(job_id)
        return await self._decode(record) if record else None

    async def steps(self, job_id: str) -> Sequence[JobStep]:
        """A job's log so far, in order."""
        return [
            JobStep(**json.loads(record)) for _, record in await self._steps.items(f"{job_id}/")
        ]

    async def remove(self, job_id: str) -> None:
        """Forget a job that has ended, and its log. Its screenshots stay in the workspace."""
        job = await self.get(job_id)
        if job and job.status == "running":
            raise ValueError(f"job {job_id} is still running")
        await self._steps.update({key: None for key, _ in await self._steps.items(f"{job_id}/")})
        await self._jobs.update({job_id: None})

    async def _decode(self, record: bytes) -> Job | None:
        """A job whose process has died still says "running", so store it as failed."""
        job = Job(**json.loads(record))
        if job.status != "running" or read_held(self._lock_path(job.id)) is not None:
            return job
        steps = await self.steps(job.id)
        failed = dataclasses.replace(
            job,
            status="failed",
            ended=steps[-1].time if steps else job.started,
            result="The process that ran this job ended before the job did.",
        )
        # The job may have ended by itself since its record was read.
        await self._jobs.update({job.id: _encode(failed)}, expect={job.id: record})
        return await self.get(job.id)

    def _lock_path(self, job_id: str) -> Path:
        return Path(f"{self._ws.path}-job-{job_id}")


def _encode(record: Job | JobStep) -> bytes:
    return json.dumps(dataclasses.asdict(record)).encode()

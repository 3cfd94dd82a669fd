"""A service that browses towards a goal, and streams each step as a line of JSON.

BROWSER_ALLOW=example.com python examples/browser_agent/app.py
curl -N localhost:8000 --json '{"baseUrl": "https://example.com", "goal": "Find the price"}'
"""

import asyncio
import collections
import dataclasses
import json
import math
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, StringConstraints

from computer_host import ComputerError, Workspace
from computer_host.agent import ChatModel
from computer_host.browser import Browser, browse
from computer_host.jobs import Job, JobStep


class Order(BaseModel):
    base_url: str = Field(alias="baseUrl", max_length=4000)
    goal: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]


class RateLimit:
    """At most `most` requests in any `window` seconds, from all callers together."""

    def __init__(self, most: int = 2, window: float = 10) -> None:
        self._times: collections.deque[float] = collections.deque(maxlen=most)
        self._window = window

    def admit(self) -> None:
        now = time.monotonic()
        if len(self._times) == self._times.maxlen and now < self._times[0] + self._window:
            wait = str(math.ceil(self._times[0] + self._window - now))
            raise HTTPException(429, f"Too many jobs: wait {wait} s.", {"Retry-After": wait})
        self._times.append(now)


def create_app(ws: Workspace, model: ChatModel, browser: Browser) -> FastAPI:
    limit = RateLimit()
    running: set[asyncio.Task[Job]] = set()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with ws, browser:
            yield
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    app = FastAPI(title="Browser agent", lifespan=lifespan)
    # There is no login, so a web page must not get here under a name of its own.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.post("/")
    async def start(order: Order) -> StreamingResponse:
        if not browser.allows(order.base_url):
            raise HTTPException(403, "baseUrl must be an http(s) address on an allowed host.")
        limit.admit()
        steps: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()

        def on_step(job_id: str, step: JobStep) -> None:
            steps.put_nowait({"type": "step", "job": job_id, **dataclasses.asdict(step)})

        # A task of its own, so that the job goes on if the caller hangs up.
        task = asyncio.create_task(
            browse(ws, model, browser, url=order.base_url, goal=order.goal, on_step=on_step)
        )
        running.add(task)
        task.add_done_callback(running.discard)
        task.add_done_callback(lambda _: steps.put_nowait(None))

        async def lines() -> AsyncIterator[str]:
            while step := await steps.get():
                yield json.dumps(step) + "\n"
            job = task.result()
            yield json.dumps({"type": job.status, "job": job.id, "text": job.result}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    return app


def main() -> None:
    hosts = os.environ.get("BROWSER_ALLOW", "").replace(",", " ").split()
    if not hosts:
        sys.exit("Set BROWSER_ALLOW to the hosts to browse, such as example.com,*.example.com")
    try:
        model, browser = ChatModel.from_env(), Browser(allow=hosts)
    except (ComputerError, ValueError) as error:
        sys.exit(str(error))
    ws = Workspace(os.environ.get("COMPUTER_WORKSPACE", "workspace.db"), backends=[])
    port = int(os.environ.get("PORT", 8000))
    uvicorn.run(create_app(ws, model, browser), port=port, timeout_graceful_shutdown=2)


if __name__ == "__main__":
    main()

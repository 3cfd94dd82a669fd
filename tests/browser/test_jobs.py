import asyncio
import json
import os
import signal
import threading

import pytest
from fastapi import HTTPException

from computer_host import Workspace
from computer_host.browser import browse
from computer_host.jobs import Jobs
from examples.browser_agent.app import RateLimit
from tests.browser.pricing import FIND_THE_PRICE, act
from tests.examples.serving import run_example, started_example
from tests.scripted_model import Raw, ScriptedModel, answer, call, last_text
from tests.support import eventually


async def test_the_model_recovers_from_a_failure_and_sees_only_the_latest_page(
    files, site, browser
):
    with ScriptedModel(call("browser_click", ref="e999"), call("nope"), *FIND_THE_PRICE) as model:
        job = await browse(files, model.client(), browser, url=site.url, goal="7 Team seats?")
    assert (job.status, job.result, job.kind) == ("completed", "$84", "browser")
    assert "7 Team seats?" in last_text(model.requests[0])
    assert last_text(model.requests[1]).startswith("Error: The page has no element 'e999'")
    assert json.dumps(model.requests[-1]["messages"]).count("URL: ") == 1

    steps = await Jobs(files).steps(job.id)
    assert [step.is_error for step in steps] == [False, True, True, False, False, False]
    assert [step.text for step in steps[3:]] == [
        'Clicked link "Pricing"',
        'Typed "7" into textbox "Seats"',
        'Selected "Team" in combobox "Plan"',
    ]
    images = [await files.fs.read_bytes(step.screenshot) for step in steps]
    assert all(image.startswith(b"\xff\xd8\xff") for image in images)
    assert len(set(images[2:])) == 4


async def test_the_step_cap_and_other_failures_end_the_job(files, site, browser):
    async def failure(*script, url=site.url):
        with ScriptedModel(*script) as model:
            job = await browse(files, model.client(), browser, url=url, goal="g", max_steps=2)
        assert job.status == "failed"
        return job.result, len(await Jobs(files).steps(job.id))

    read = call("browser_read")
    assert await failure(read, [read, read]) == ("Stopped after 2 steps with no answer.", 3)
    assert "answered 400: no such model" in (await failure(Raw(400, "no such model")))[0]
    assert "finish_reason: length" in (await failure(answer("length", content="It co")))[0]
    assert "no answer" in (await failure(answer(content="")))[0]
    assert "is not allowed" in (await failure(url="about:blank"))[0]


async def test_a_crashed_browser_fails_the_job_and_the_next_job_gets_a_new_one(
    files, site, browser
):
    async with browser.session() as session:
        devtools = await session.page.context.browser.new_browser_cdp_session()
        processes = (await devtools.send("SystemInfo.getProcessInfo"))["processInfo"]
    [pid] = [process["id"] for process in processes if process["type"] == "browser"]

    def crash(request):
        os.kill(pid, signal.SIGKILL)
        return act("type", "textbox", text="7")(request)

    with ScriptedModel(FIND_THE_PRICE[0], crash, "fine") as model:
        job = await browse(files, model.client(), browser, url=site.url, goal="g")
        assert (job.status, job.result) == ("failed", "The browser crashed or was closed.")
        assert (await Jobs(files).steps(job.id))[1].text == 'Clicked link "Pricing"'
        job = await browse(files, model.client(), browser, url=site.url, goal="g")
        assert (job.status, job.result) == ("completed", "fine")


async def test_the_service_streams_limits_and_survives_a_restart(tmp_path, site):
    order = {"baseUrl": site.url, "goal": "What do 7 Team seats cost?"}
    first_line_seen, finished = threading.Event(), threading.Event()

    def after(event, step):
        return lambda request: step(request) if event.wait(90) else "timed out"

    with ScriptedModel(after(first_line_seen, FIND_THE_PRICE[0]), *FIND_THE_PRICE[1:]) as model:
        env = model.env | {"BROWSER_ALLOW": site.host}
        async with started_example("browser_agent", tmp_path, **env) as (process, client):
            assert (await client.post("/", json=order | {"goal": " "})).status_code == 422
            unlisted = order | {"baseUrl": model.url}
            assert (await client.post("/", json=unlisted)).status_code == 403
            renamed = await client.post("/", json=unlisted, headers={"Host": "a.test"})
            assert renamed.status_code == 400
            events = []
            async with client.stream("POST", "/", json=order) as response:
                async for line in response.aiter_lines():
                    events.append(json.loads(line))
                    first_line_seen.set()
            assert [event["type"] for event in events] == ["step"] * 4 + ["completed"]
            assert events[-1]["text"] == "$84"

            model.script += [FIND_THE_PRICE[0], after(finished, lambda request: "too late")]
            async with client.stream("POST", "/", json=order):
                pass  # The job goes on without its caller.
            await eventually(lambda: not model.script, 60)
            process.kill()
            await asyncio.to_thread(process.wait)
            finished.set()

        async with Workspace(tmp_path / "workspace.db", backends=[]) as ws:
            cut_short, done = await Jobs(ws).list()
            assert (cut_short.status, done.status) == ("failed", "completed")
            steps = await Jobs(ws).steps(cut_short.id)
            assert [await ws.fs.exists(step.screenshot) for step in steps] == [True, True]

        model.script += ["one", "two"]
        async with started_example("browser_agent", tmp_path, **env) as (_, client):
            responses = await asyncio.gather(*(client.post("/", json=order) for _ in range(3)))
        *accepted, refused = sorted(responses, key=lambda response: response.status_code)
        assert {json.loads(r.text.splitlines()[-1])["text"] for r in accepted} == {"one", "two"}
        assert refused.status_code == 429
        assert 1 <= int(refused.headers["Retry-After"]) <= 10


def test_the_rate_limit_slides(monkeypatch):
    limit = RateLimit()
    for now, admitted in [(0, True), (6, True), (9.9, False), (10, True), (15, False), (16, True)]:
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        if admitted:
            limit.admit()
        else:
            with pytest.raises(HTTPException):
                limit.admit()


def test_the_service_says_what_to_set():
    assert "BROWSER_ALLOW" in run_example("browser_agent").stderr
    assert "OPENAI_BASE_URL" in run_example("browser_agent", BROWSER_ALLOW="127.0.0.1").stderr

import contextlib
import json

import pytest

from computer_host.agent import ChatModel, ModelError, run_task
from computer_host.skills import Skills
from tests.assets.programs import free_ports
from tests.scripted_model import Raw, ScriptedModel, answer, call, last_text

HELLO = [{"role": "user", "content": "hello"}]


def offered(request):
    return {tool["function"]["name"] for tool in request["tools"]}


async def test_a_task_streams_what_happens(files):
    write = {"function": {"name": "write", "arguments": {"path": "a", "content": "1"}}}
    script = [
        answer(content=[{"type": "text", "text": "On it."}], tool_calls=[write]),
        {"name": "read", "arguments": "{broken"},
        "Done.",
    ]
    with ScriptedModel(*script) as model:
        events = [event async for event in run_task(files, model.client(), "Write a")]
    assert [(event.kind, event.tool, event.is_error) for event in events] == [
        ("text", None, False),
        ("tool_call", "write", False),
        ("tool_result", "write", False),
        ("tool_call", "read", False),
        ("tool_result", "read", True),
        ("answer", None, False),
    ]
    assert json.loads(events[1].text) == {"path": "a", "content": "1"}
    assert "not valid JSON" in last_text(model.requests[-1])
    assert await files.fs.read_text("a") == "1"


async def test_a_task_stops_after_ten_turns(files):
    with ScriptedModel(*[call("ls")] * 11) as model:
        events = [event async for event in run_task(files, model.client(), "Loop")]
    assert (events[-1].kind, len(model.requests)) == ("limit", 10)


async def test_a_conversation_goes_on_after_a_cut_and_sees_new_skills(files):
    history = []
    with ScriptedModel(call("ls"), "one", [call("ls"), call("ls")], "three") as model:
        async for _ in run_task(files, model.client(), "first", history=history):
            pass
        cut = run_task(files, model.client(), "second", history=history)
        async with contextlib.aclosing(cut):
            await anext(cut), await anext(cut)
        await Skills(files).add("shout", description="Say it loudly.", instructions="Capitals.")
        async for _ in run_task(files, model.client(), "third", history=history):
            pass
    first, last = model.requests[0], model.requests[-1]
    said = [message["content"] for message in last["messages"] if message["role"] == "user"]
    assert said == ["first", "second", "third"]
    assert "Say it loudly." in last["messages"][0]["content"]
    assert offered(last) - offered(first) == {"activate_skill", "read_skill_resource"}


async def test_a_busy_server_is_tried_again_but_not_for_ever():
    busy = Raw(429, "slow down", {"Retry-After": "0"})
    with ScriptedModel(busy, busy, "hi", busy, busy, busy) as model:
        assert (await model.client().complete(HELLO)).text == "hi"
        with pytest.raises(ModelError, match="answered 429: slow down"):
            await model.client().complete(HELLO)


async def test_failures_name_their_cause_and_never_the_key():
    with ScriptedModel(Raw(200, "<html>Sign in"), Raw(200, {"choices": []})) as model:
        for words in ("Sign in", "choices"):
            with pytest.raises(ModelError, match=f"not answer with a chat completion.*{words}"):
                await model.client().complete(HELLO)
        with pytest.raises(ModelError, match=r"401.*Bearer <key>"):
            await ChatModel(model.url + "/", "m", api_key="sk-wrong").complete(HELLO)
    [port] = free_ports(1)
    with pytest.raises(ModelError, match=f"127.0.0.1:{port} gave no answer"):
        await ChatModel(f"http://127.0.0.1:{port}", "m").complete(HELLO)
    with pytest.raises(ModelError, match="http://"):
        ChatModel("localhost:11434", "m")


async def test_only_the_given_key_goes_and_only_to_the_given_address(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    with ScriptedModel("hi") as other:
        moved = Raw(307, "moved", {"Location": f"{other.url}/chat/completions"})
        with ScriptedModel(moved) as model:
            with pytest.raises(ModelError, match=r"401.*bad key: None"):
                await ChatModel(model.url, "m").complete(HELLO)
            with pytest.raises(ModelError, match="answered 307"):
                await model.client().complete(HELLO)
            with pytest.raises(ModelError, match=r"no such route: /v1/chat/completions\?v=1"):
                await ChatModel(f"{model.url}?v=1", "m").complete(HELLO)


def test_a_key_alone_chooses_no_endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_MODEL", "m")
    with pytest.raises(ModelError, match=r"missing: OPENAI_BASE_URL\)"):
        ChatModel.from_env()


async def test_each_call_is_a_span(monkeypatch):
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace.get_tracer", provider.get_tracer)
    with ScriptedModel("hi") as model:
        await model.client().complete(HELLO)
    [span] = spans.get_finished_spans()
    assert (span.name, span.attributes["gen_ai.usage.output_tokens"]) == ("chat scripted", 1)

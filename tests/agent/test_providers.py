"""The client keeps to providers' rules, and a conversation outlives any refused request."""

import asyncio
import contextlib
import copy
import json

import pytest
from PIL import Image

from computer_host.agent import ModelError, run_task
from computer_host.tools import Tool, create_tools
from tests.scripted_model import DROP, Raw, ScriptedModel, answer, call, last_text

HELLO = [{"role": "user", "content": "hello"}]


class Chat:
    """As the console's, it has one history and a new client for each message."""

    def __init__(self, ws):
        self.ws, self.history = ws, []

    async def say(self, model, text, **options):
        task = run_task(self.ws, model.client(), text, history=self.history, **options)
        return [event async for event in task][-1].text


@pytest.fixture
def chat(files):
    return Chat(files)


def sent(model, index=-1):
    return json.dumps(model.requests[index]["messages"])


async def add_image(ws, tmp_path, name, colour):
    Image.new("RGB", (4, 4), colour).save(tmp_path / name)
    await ws.fs.write_bytes(name, (tmp_path / name).read_bytes())


@pytest.mark.parametrize("reason", ["length", "content_filter", "model_length", "error"])
async def test_an_unfinished_answer_is_an_error_and_runs_nothing(chat, reason):
    write = {"id": "a", "function": call("write", path="f", content="half")}
    with ScriptedModel(answer(reason, content="", tool_calls=[write]), "Hi.") as model:
        with pytest.raises(ModelError, match=f"finish_reason: {reason}"):
            await chat.say(model, "Write")
        assert await chat.say(model, "Hello") == "Hi."
    assert not await chat.ws.fs.exists("f")


async def test_reasoning_goes_back_only_to_a_provider_that_takes_it(chat):
    with ScriptedModel(call("ls"), "one") as plain:
        await chat.say(plain, "first")
    with ScriptedModel(call("ls"), "two", thinking=True) as thinking:
        assert await chat.say(thinking, "second") == "two"
    assert "Thought 1." in sent(thinking) and len(thinking.refusals) == 1
    with ScriptedModel("three", thinking=False) as strict:
        assert await chat.say(strict, "third") == "three"


async def test_signatures_go_back_as_they_came(chat):
    signed = {"id": "a", "function": call("ls"), "extra_content": {"thought_signature": "s1"}}
    details = [{"type": "reasoning.encrypted", "data": "s2"}]
    with ScriptedModel(answer(tool_calls=[signed], reasoning_details=details), "Done.") as model:
        await chat.say(model, "List")
    turn = model.requests[-1]["messages"][2]
    assert turn["reasoning_details"] == details
    assert turn["tool_calls"][0]["extra_content"] == signed["extra_content"]


async def test_a_model_that_takes_no_images_is_told_so(chat, tmp_path):
    await add_image(chat.ws, tmp_path, "a.png", "red")
    with ScriptedModel(call("read", path="a.png"), call("ls"), "No.", "Hi.", images=False) as model:
        assert await chat.say(model, "Look") == "No."
        assert "provider refused it" in sent(model, 1) and len(model.refusals) == 1
        assert await chat.say(model, "Hello") == "Hi."


@pytest.mark.parametrize("status", [400, 404])
async def test_one_refused_image_does_not_cost_the_others(chat, tmp_path, status):
    await add_image(chat.ws, tmp_path, "a.png", "red")
    await add_image(chat.ws, tmp_path, "b.png", "blue")
    script = call("read", path="a.png"), call("read", path="b.png"), Raw(status, "bad image"), "Ok."
    with ScriptedModel(*script) as model:
        assert await chat.say(model, "Look") == "Ok."
    assert [sent(model, index).count("data:image") for index in (-2, -1)] == [2, 1]


async def test_what_a_model_wrote_badly_is_not_sent_back(chat):
    calls = [
        {"id": "same", "function": {"name": "write", "arguments": '{"path": "f", "content": "cu'}},
        {"id": "same", "function": {"name": "functions.ls<|end|>", "arguments": "[]"}},
    ]
    with ScriptedModel(answer(tool_calls=calls), answer(content=""), "Hi.") as model:
        assert await chat.say(model, "Write caf\udce9") == ""
        assert "not valid JSON" in sent(model) and "There is no tool" in sent(model)
        assert await chat.say(model, "Hello") == "Hi."


async def test_a_long_conversation_is_trimmed_from_its_oldest_part(chat):
    await chat.ws.fs.write_text("f", "a line of the file\n" * 100)
    with ScriptedModel(context=8000) as model:
        for number in range(12):
            model.script += [call("read", path="f"), call("read", path="f"), "reply " * 150]
            await chat.say(model, f"task {number}.")
            assert f"task {number}." in sent(model)
            assert last_text(model.requests[-1]).count("a line of the file") == 100
    assert "task 0." not in sent(model) and "task 10." in sent(model)
    assert json.dumps(chat.history).count("a line of the file") == 12 * 2 * 100


async def test_one_result_that_is_too_long_is_cut(chat):
    await chat.ws.fs.write_text("f", "a line of the file\n" * 1000)
    with ScriptedModel(call("read", path="f"), "Done.", context=5000) as model:
        assert await chat.say(model, "Read") == "Done."
    assert "a line" in last_text(model.requests[-1]) and "Left out" in last_text(model.requests[-1])


@pytest.mark.parametrize("text", ["x" * 9000, "a forbidden word"], ids=["long", "banned"])
async def test_a_refused_message_is_withdrawn(chat, text):
    with ScriptedModel("one", "two", context=5000, banned="forbidden") as model:
        await chat.say(model, "first")
        with pytest.raises(ModelError, match=r"400.*(context length|content policy)"):
            await chat.say(model, text)
        assert await chat.say(model, "second") == "two"
    assert text not in sent(model) and chat.history[0]["content"] == "first"


async def test_only_a_message_that_is_at_fault_is_withdrawn(chat):
    with ScriptedModel(Raw(400, "no credit"), banned="forbidden") as model:
        for text, cause in ("first", "no credit"), ("forbidden", "content policy"):
            with pytest.raises(ModelError, match=cause):
                await chat.say(model, text)
        model.script += ["Done."]
        task = run_task(chat.ws, model.client(), "third", history=chat.history)
        notice, answer = [event async for event in task]
    assert (notice.kind, '"forbidden"' in notice.text, answer.text) == ("notice", True, "Done.")
    assert [each["content"] for each in chat.history] == ["first", "third", "Done."]


async def test_a_refused_result_is_withdrawn_and_the_call_is_remembered(chat):
    await chat.ws.fs.write_text("f", "forbidden")
    with ScriptedModel(call("read", path="f"), "Hi.", banned="forbidden") as model:
        with pytest.raises(ModelError, match="content policy"):
            await chat.say(model, "Read")
        assert await chat.say(model, "Hello") == "Hi."
    assert "I called: read" in sent(model)


async def test_an_answer_that_is_refused_when_sent_back_is_withdrawn(chat):
    with ScriptedModel("forbidden", "two", "three", banned="forbidden") as model:
        replies = [await chat.say(model, text) for text in ("first", "second", "third")]
    assert (replies, len(model.refusals)) == (["forbidden", "two", "three"], 1)


async def test_an_outage_costs_no_history(chat):
    down = Raw(503, "down", {"Retry-After": "0"})
    with ScriptedModel(call("ls"), down, down, down, "Hi.") as model:
        with pytest.raises(ModelError, match="503"):
            await chat.say(model, "List")
        before = copy.deepcopy(chat.history)
        assert await chat.say(model, "Go on") == "Hi."
    assert chat.history[:3] == before and before[-1]["role"] == "tool"


async def test_a_dropped_connection_and_an_overloaded_server_are_tried_again():
    with ScriptedModel(DROP, Raw(529, "overloaded", {"Retry-After": "0"}), "hi") as model:
        assert (await model.client().complete(HELLO)).text == "hi"


async def test_a_stopped_task_tells_the_model_of_each_call(chat):
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Event().wait()

    tools = create_tools(chat.ws) + [Tool("wait", "Waits.", {"type": "object"}, wait)]  # noqa: RUF005
    calls = [call("write", path="f", content="1"), call("wait"), call("ls")]
    with ScriptedModel(calls, "Hi.") as model:
        task = asyncio.create_task(chat.say(model, "Go", tools=tools))
        await started.wait()
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        await chat.say(model, "What happened?")
    results = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    for result, words in zip(results, ["Created", "during this call", "did not run"], strict=True):
        assert words in result


@pytest.mark.parametrize(
    "reason", ["A maximum of 100 PDF pages may be provided.", "Too many images in request"]
)
async def test_too_much_media_costs_the_oldest(chat, tmp_path, reason):
    for colour in "red", "green", "blue":
        await add_image(chat.ws, tmp_path, colour + ".png", colour)
    reads = [call("read", path=f"{colour}.png") for colour in ("red", "green", "blue")]
    with ScriptedModel(*reads, Raw(400, reason), "Done.") as model:
        assert await chat.say(model, "Look") == "Done."
    parts = [m["content"][1] for m in model.requests[-1]["messages"][2:] if m["role"] == "user"]
    assert [part["type"] for part in parts] == ["text", "image_url", "image_url"]
    assert json.dumps(chat.history).count("data:image") == 3

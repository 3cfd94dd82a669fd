"""An OpenAI-compatible server on loopback that answers from a script, in place of a model.

    with ScriptedModel(call("write", path="a.txt", content="hi"), "Done.") as model:
        ...  # Use model.client(), or give a program model.env.
        assert "Wrote" in last_text(model.requests[-1])

A step of the script is text (an answer), a `call` or a list of them, a `Raw` response, or a
function from the request's JSON to one of those. Append to `model.script` for more.

A request that breaks a rule of any well-known provider fails the test: see `_check`. What depends
on the model is set by options, and is refused as a provider would, without using up a step.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from computer_host.agent import ChatModel

KEY = "test-key"


@dataclass
class Raw:
    """A response that is sent as it is. `body` is text, or anything else as JSON."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


DROP = Raw(0)  # Closes the connection with no response.


def answer(finish_reason="stop", **message):
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish_reason}]})


def call(tool, /, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


def last_text(request):
    """The text of a request's last message: usually the reply to the last tool call."""
    return request["messages"][-1]["content"]


class ScriptedModel:
    """`context` is in characters, and a request that holds `banned` breaks a content policy.

    With `thinking` True it gives its reasoning and wants it back, as DeepSeek does. With False it
    refuses the field, as Groq does.
    """

    def __init__(self, *script, images=True, context=None, thinking=None, banned=None):
        self.images, self.context, self.thinking, self.banned = images, context, thinking, banned
        self.refusals = []
        self.script = list(script)
        self.requests = []
        self._errors = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.respond = self._respond
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_MODEL": "scripted", "OPENAI_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def client(self):
        return ChatModel(self.url, "scripted", api_key=KEY)

    def _respond(self, path, headers, request):
        if path not in ("/v1/chat/completions", "/v1/responses"):
            return Raw(404, f"no such route: {path}")
        if headers["Authorization"] != f"Bearer {KEY}":
            return Raw(401, {"error": {"message": f"bad key: {headers['Authorization']}"}})
        try:
            (_check if "messages" in request else _check_responses)(request)
            if refusal := self._refusal(request.get("messages", [])):
                self.refusals.append(refusal)
                return Raw(400, {"error": {"message": refusal, "type": "invalid_request_error"}})
            self.requests.append(request)
            assert self.script, f"the script has run out, at: {str(request)[-500:]}"
            step = self.script.pop(0)
            step = step(request) if callable(step) else step
        except Exception as error:
            self._errors.append(error)
            return Raw(400, {"error": {"message": repr(error)}})
        if isinstance(step, Raw):
            return step
        if path == "/v1/responses":
            return _response(step, f"{len(self.requests)}")
        message = {"role": "assistant", "content": step if isinstance(step, str) else None}
        if not isinstance(step, str):
            message["tool_calls"] = [
                {"id": f"call_{len(self.requests)}_{index}", "type": "function", "function": each}
                for index, each in enumerate(step if isinstance(step, list) else [step])
            ]
        if self.thinking:
            message["reasoning_content"] = f"Thought {len(self.requests)}."
        reason = "stop" if isinstance(step, str) else "tool_calls"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        usage = {"prompt_tokens": len(request["messages"]), "completion_tokens": 1}
        return Raw(200, {"object": "chat.completion", "choices": [choice], "usage": usage})

    def _refusal(self, messages):
        text = json.dumps(messages)
        replies = [each for each in messages if each["role"] == "assistant"]
        if not self.images and '"type": "image_url"' in text:
            return "Invalid content type. image_url is only supported by certain models."
        if self.context and len(text) > self.context:
            return f"This model's maximum context length is {self.context // 4} tokens."
        if self.thinking and any("reasoning_content" not in each for each in replies):
            return "The reasoning_content in the thinking mode must be passed back to the API."
        if self.thinking is False and any("reasoning_content" in each for each in replies):
            return "property 'reasoning_content' is unsupported"
        if self.banned and self.banned in text:
            return "The request was rejected by the content policy."
        return None


def _check(request):
    json.dumps(request, ensure_ascii=False).encode()  # Anthropic: no half of a surrogate pair.
    assert request.get("tools") != [], "OpenAI: tools must not be empty"
    roles = " ".join(message["role"] for message in request["messages"])
    assert re.match("(system )?user", roles), f"Mistral: the user speaks first: {roles}"
    assert roles.endswith(("user", "tool")), f"Mistral: the user or a tool speaks last: {roles}"
    unalternating = re.search("(user|tool) user|assistant assistant", roles)
    assert not unalternating, f"Mistral, Gemma: roles must alternate: {roles}"
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "OpenAI: a result must follow its call"
            waiting.remove(message["tool_call_id"])
            assert "image_url" not in [*map(_kind, message["content"])], "OpenAI: text only"
            continue
        assert not waiting, f"OpenAI: tool calls with no reply: {waiting}"
        calls = message.get("tool_calls", ())
        assert calls != [], "OpenAI: tool_calls must not be empty"
        assert calls or str(message["content"] or "").strip(), "Mistral, Kimi: no empty message"
        waiting = [each["id"] for each in calls]
        assert len(set(waiting)) == len(waiting), "Anthropic: ids must be unique"
        for function in (each["function"] for each in calls):
            assert re.fullmatch("[a-zA-Z0-9_-]{1,64}", function["name"]), "OpenAI: a bad name"
            assert isinstance(json.loads(function["arguments"]), dict), "vLLM: not an object"
    assert not waiting, f"OpenAI: tool calls with no reply: {waiting}"


def _check_responses(request):
    calls, outputs = (
        sorted(item["call_id"] for item in request["input"] if item.get("type", "").endswith(end))
        for end in ("_call", "_call_output")
    )
    assert calls == outputs, "OpenAI: each call needs one output"


def _response(step, number):
    """A step, for the Responses API. A call with `input` is to a tool that takes free text."""
    if isinstance(step, str):
        text = {"type": "output_text", "text": step, "annotations": []}
        items = [{"type": "message", "role": "assistant", "content": [text]}]
    else:
        items = [
            each
            | {"type": "custom_tool_call" if "input" in each else "function_call"}
            | {"call_id": f"call_{number}_{index}"}
            for index, each in enumerate(step if isinstance(step, list) else [step])
        ]
    output = [
        each | {"id": f"item_{number}_{i}", "status": "completed"} for i, each in enumerate(items)
    ]
    return Raw(200, {"id": f"resp_{number}", "object": "response", "output": output})


def _kind(part):
    return part["type"] if isinstance(part, dict) else "text"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        raw = self.server.respond(self.path, self.headers, request)
        if raw is DROP:
            return
        body = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)} | raw.headers
        try:
            self.send_response(raw.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # The test has stopped waiting.

    def log_message(self, *arguments):
        pass

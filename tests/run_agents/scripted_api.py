"""Anthropic's Messages API and OpenAI's Responses API on loopback, with a scripted model."""

import contextlib
import gzip
import itertools
import json
from http.server import BaseHTTPRequestHandler

import zstandard
from websockets.datastructures import Headers
from websockets.frames import Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from tests.network.sites import serving

KEY = "sk-made-up-0123456789abcdefghijklmnop"
_numbers = itertools.count(1)


class Model:
    """Answers a prompt that it has been taught with each of its turns, and then with "All done".

    A turn is a list of tool calls to make at once, each a name and an input.
    """

    def __init__(self):
        self.url = ""
        self.requests = []  # The bodies of those that had the key.
        self.sockets = 0
        self._scripts = {}
        self._latest = iter(())

    def teach(self, prompt, *turns):
        self._scripts[prompt] = iter(turns)

    def next_turn(self, body):
        self.requests.append(body)
        said = json.dumps([each for each in _items(body) if each.get("role") == "user"])
        if found := [each for each in self._scripts if each in said]:
            self._latest = self._scripts[max(found, key=said.rfind)]
        is_aside = body.get("generate") is False or "title" in json.dumps(body.get("text", ""))
        if is_aside or ("messages" in body and not body.get("tools")):  # A warm-up or a title.
            return []
        return next(self._latest, [])

    def heard(self):
        """All that the agent has sent, tools' results included."""
        return json.dumps([_items(each) for each in self.requests])


def _items(body):
    return body.get("messages") or body.get("input") or []


def _message(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    start = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": start | {"model": "scripted", "usage": usage}}
    for index, (name, arguments) in enumerate(calls or [(None, None)]):
        block = {"type": "tool_use", "id": f"toolu_{next(_numbers):08}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        if not name:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "All done"}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _response(calls):
    response = {"id": f"resp_{next(_numbers)}"}
    yield {"type": "response.created", "response": response}
    for name, arguments in calls:
        item = {"type": "function_call", "arguments": json.dumps(arguments)}
        if isinstance(arguments, str):
            item = {"type": "custom_tool_call", "input": arguments}
        item |= {"name": name, "call_id": f"call_{next(_numbers):08}"}
        yield {"type": "response.output_item.done", "item": item}
    if not calls:
        content = [{"type": "output_text", "text": "All done"}]
        item = {"type": "message", "role": "assistant", "content": content}
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


class _Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments, model):
        self.model = model
        super().__init__(*arguments)

    def log_message(self, *arguments):
        pass

    def answer(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def is_allowed(self):
        if self.headers["x-api-key"] == KEY or self.headers["Authorization"] == f"Bearer {KEY}":
            return True
        error = {"type": "authentication_error", "message": "that is not the key"}
        return self.answer(401, json.dumps({"type": "error", "error": error}))

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if encoding := self.headers["Content-Encoding"]:
            zstd = zstandard.ZstdDecompressor().decompressobj()
            data = gzip.decompress(data) if encoding == "gzip" else zstd.decompress(data)
        play = {"/v1/messages": _message, "/v1/responses": _response}.get(self.path.split("?")[0])
        if not play:
            self.answer(404, "{}")
        elif self.is_allowed():
            events = play(self.model.next_turn(json.loads(data)))
            stream = (f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
            self.answer(200, "".join(stream), "text/event-stream")

    def do_GET(self):
        if not self.headers["Upgrade"]:
            self.answer(404, "{}")
        elif self.is_allowed():
            self.model.sockets += 1
            self.close_connection = True
            self.converse()

    def converse(self):
        accepted = ServerProtocol().accept(Request(self.path, Headers(self.headers.items())))
        self.wfile.write(accepted.serialize())
        socket, text = ServerProtocol(state=State.OPEN, max_size=None), b""
        while data := self.connection.recv(1 << 16):
            socket.receive_data(data)
            for frame in socket.events_received():
                if frame.opcode in (Opcode.TEXT, Opcode.CONT):
                    text += frame.data
                    if frame.fin:
                        for event in _response(self.model.next_turn(json.loads(text))):
                            socket.send_text(json.dumps(event).encode())
                        text = b""
            self.wfile.write(b"".join(socket.data_to_send()))


@contextlib.contextmanager
def scripted_api(context=None):
    """With a TLS `context`, it speaks HTTPS."""
    model = Model()
    with serving(_Api, context, model=model) as server:
        model.url = f"{'https' if context else 'http'}://localhost:{server.server_port}"
        yield model

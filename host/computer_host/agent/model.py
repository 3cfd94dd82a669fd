"""A client for the Chat Completions API, which most model servers offer."""

import asyncio
import functools
import json
import os
import secrets
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Self
from urllib.parse import urlsplit

from .. import ComputerError
from .._common.durations import Duration, seconds
from .._common.extras import require
from .._common.tracing import span

if TYPE_CHECKING:
    import httpx

    from ..tools import Tools

_HOW_TO_SET: Final = (
    "Set OPENAI_BASE_URL to an OpenAI-compatible endpoint (such as http://127.0.0.1:11434/v1), "
    "OPENAI_MODEL to a model there that can call tools and, if it needs a key, OPENAI_API_KEY."
)
_PASSING: Final = frozenset({408, 429, 500, 502, 503, 504})
_RETRY_WAITS: Final = (0.5, 2.0)
_LONGEST_WAIT: Final = 30


class ModelError(ComputerError):
    """No model is set, or it could not be reached, or its answer made no sense."""


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is JSON as the model wrote it, which may not be valid."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Completion:
    """A model's turn. `message` is the same, in the form to append to the conversation."""

    text: str
    tool_calls: tuple[ToolCall, ...]
    message: dict[str, Any]


class ChatModel:
    """The model called `name` at `base_url`. A busy server is tried three times."""

    def __init__(
        self, base_url: str, name: str, *, api_key: str | None = None, timeout: Duration = 300
    ) -> None:
        require("httpx", extra="agents", error=ModelError)
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ModelError(f"The model's address must start with http:// or https://: {base_url}")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ModelError("The API key holds a character that no key has: copy it again.")
        self.name = name
        self._url = parts._replace(path=f"{parts.path.rstrip('/')}/chat/completions").geturl()
        self._where = parts.netloc.rpartition("@")[2]
        self._key = api_key
        self._timeout = seconds(timeout, "timeout")

    def __repr__(self) -> str:
        return f"ChatModel({self.name!r} at {self._where})"

    @classmethod
    def from_env(cls) -> Self:
        """The model that OPENAI_BASE_URL, OPENAI_MODEL and OPENAI_API_KEY describe."""
        values = {
            name: os.environ.get(f"OPENAI_{name}", "").strip()
            for name in ("BASE_URL", "MODEL", "API_KEY")
        }
        if unset := [f"OPENAI_{name}" for name in ("BASE_URL", "MODEL") if not values[name]]:
            raise ModelError(f"No model is set (missing: {', '.join(unset)}). {_HOW_TO_SET}")
        return cls(values["BASE_URL"], values["MODEL"], api_key=values["API_KEY"] or None)

    async def complete(
        self, messages: Sequence[Mapping[str, Any]], tools: "Tools | None" = None
    ) -> Completion:
        """Ask for the model's next turn."""
        request: dict[str, Any] = {"model": self.name, "messages": list(messages)}
        if tools:
            request["tools"] = tools.for_openai()
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": self.name}
        with span(f"chat {self.name}", {**attributes}) as traced:
            response = await self._post(json.dumps(request))
            try:
                body = response.json()
                completion = _completion(body["choices"][0]["message"])
                usage = body.get("usage") or {}
                for ours, theirs in ("input", "prompt"), ("output", "completion"):
                    if isinstance(count := usage.get(f"{theirs}_tokens"), int):
                        traced.set_attribute(f"gen_ai.usage.{ours}_tokens", count)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise self._failure("did not answer with a chat completion", response) from None
            return completion

    async def _post(self, body: str) -> "httpx.Response":
        import httpx

        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        waits = list(_RETRY_WAITS)
        try:
            async with httpx.AsyncClient(verify=_tls(), timeout=self._timeout) as client:
                while True:
                    response = await client.post(self._url, content=body, headers=headers)
                    if response.is_success:
                        return response
                    if response.status_code not in _PASSING or not waits:
                        raise self._failure(f"answered {response.status_code}", response)
                    wait, asked = waits.pop(0), response.headers.get("Retry-After", "")
                    await asyncio.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdigit() else wait)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error) or type(error).__name__
            raise ModelError(f"The model at {self._where} gave no answer: {reason}") from error

    def _failure(self, what: str, response: "httpx.Response") -> ModelError:
        text = response.text.replace(self._key, "<key>") if self._key else response.text
        return ModelError(f"The model at {self._where} {what}: {' '.join(text.split())[:500]}")


def _completion(message: dict[str, Any]) -> Completion:
    """Servers differ: some leave out ids, or send arguments as objects and text in parts."""
    text = message.get("content") or message.get("refusal") or ""
    if not isinstance(text, str):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    text = text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair.
    calls = []
    for call in message.get("tool_calls") or ():
        function = call["function"]
        arguments = function.get("arguments") or "{}"
        function["arguments"] = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call["id"] = call.get("id") or f"call_{secrets.token_hex(8)}"
        call["type"] = "function"
        calls.append(ToolCall(call["id"], str(function["name"]), function["arguments"]))
    kept: dict[str, Any] = {"role": "assistant", "content": text}
    if calls:
        kept |= {"content": text or None, "tool_calls": message["tool_calls"]}
    return Completion(text, tuple(calls), kept)


@functools.cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()

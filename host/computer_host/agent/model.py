"""A client for the Chat Completions API, which most model servers offer."""

import asyncio
import contextlib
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
from .conversation import REASONING_FIELDS, Adjustments

if TYPE_CHECKING:
    import httpx

    from ..tools import Tools

_HOW_TO_SET: Final = (
    "Set OPENAI_BASE_URL to an OpenAI-compatible endpoint (such as http://127.0.0.1:11434/v1), "
    "OPENAI_MODEL to a model there that can call tools and, if it needs a key, OPENAI_API_KEY."
)
_TRANSIENT: Final = frozenset({408, 409, 429, *range(500, 600)}) - {501, 505}
_REFUSALS: Final = frozenset({400, 403, 413, 415, 422, 451})
_UNFINISHED: Final = {
    "length": "reached its limit of tokens before it finished",
    "model_length": "reached the end of its context before it finished",
    "content_filter": "was stopped by the provider's content filter",
    "insufficient_system_resource": "was stopped because the provider is overloaded",
    "error": "failed before it finished",
}
_RETRY_WAITS: Final = (0.5, 2.0)
_LONGEST_WAIT: Final = 30


class ModelError(ComputerError):
    """No model is set, or it could not be reached, or it gave no usable answer."""


class Refusal(ModelError):
    """The provider will not take what the request holds, so sending it again cannot help."""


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
    """The model called `name` at `base_url`. A busy or unreachable server is tried three times."""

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
        self._adjustments = Adjustments()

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
        """Ask for the model's next turn. Raises ModelError if it was cut off or filtered.

        If the provider refuses an image, or the conversation's length, it is sent less.
        """
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": self.name}
        with span(f"chat {self.name}", {**attributes}) as traced:
            response = await self._accepted(messages, tools)
            try:
                body = response.json()
                usage = body.get("usage") or {}
                for ours, theirs in ("input", "prompt"), ("output", "completion"):
                    if isinstance(count := usage.get(f"{theirs}_tokens"), int):
                        traced.set_attribute(f"gen_ai.usage.{ours}_tokens", count)
                choice = body["choices"][0]
                if (reason := choice.get("finish_reason")) in _UNFINISHED:
                    kind = Refusal if reason == "content_filter" else ModelError
                    what = f"{_UNFINISHED[reason]} (finish_reason: {reason})"
                    raise kind(f"The model at {self._where} {what}.")
                return _completion(choice["message"])
            except (ValueError, LookupError, TypeError, AttributeError):
                problem = self._describe("did not answer with a chat completion", response)
                raise ModelError(problem) from None

    async def _accepted(
        self, messages: Sequence[Mapping[str, Any]], tools: "Tools | None"
    ) -> "httpx.Response":
        """Adjust the request until the provider takes it, and remember how for the next."""
        request = {"model": self.name, **({"tools": tools.for_openai()} if tools else {})}
        adjustments: Adjustments | None = self._adjustments
        while adjustments:
            text = json.dumps(
                request | {"messages": adjustments.apply(messages)}, ensure_ascii=False
            )
            # An odd file name can bring in half a surrogate pair, which providers refuse.
            response = await self._post(text.encode(errors="replace"))
            if response.is_success:
                self._adjustments = adjustments
                return response
            status, reason = response.status_code, response.text.lower()
            problem = self._describe(f"answered {status}", response)
            # Some servers report a model that takes no images as missing, or as their own fault.
            if status not in _REFUSALS and not (status in (404, 500) and "image" in reason):
                raise ModelError(problem)
            adjustments = adjustments.after_refusal(
                messages, "too large" * (status == 413) + reason
            )
        raise Refusal(problem)

    async def _post(self, body: bytes) -> "httpx.Response":
        import httpx

        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            async with httpx.AsyncClient(verify=_tls(), timeout=self._timeout) as client:
                post = functools.partial(client.post, self._url, content=body, headers=headers)
                for wait in _RETRY_WAITS:
                    with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                        response = await post()
                        if response.status_code not in _TRANSIENT:
                            return response
                        if (asked := response.headers.get("Retry-After", "")).isdecimal():
                            wait = min(int(asked), _LONGEST_WAIT)
                    await asyncio.sleep(wait)
                return await post()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error) or type(error).__name__
            raise ModelError(f"The model at {self._where} gave no answer: {reason}") from error

    def _describe(self, what: str, response: "httpx.Response") -> str:
        text = response.text.replace(self._key, "<key>") if self._key else response.text
        return f"The model at {self._where} {what}: {' '.join(text.split())[:500]}"


def _completion(message: dict[str, Any]) -> Completion:
    """Servers differ: some omit or repeat ids, or send arguments as objects and text in parts."""
    text = message.get("content") or message.get("refusal") or ""
    if not isinstance(text, str):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    text = text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair.
    calls: list[ToolCall] = []
    for call in message.get("tool_calls") or ():
        function = call["function"]
        arguments = function.get("arguments") or "{}"
        function["arguments"] = arguments if isinstance(arguments, str) else json.dumps(arguments)
        if not call.get("id") or any(call["id"] == other.id for other in calls):
            call["id"] = secrets.token_hex(5)[:9]  # Mistral takes only nine letters and digits.
        call["type"] = "function"
        calls.append(ToolCall(call["id"], str(function["name"]), function["arguments"]))
    kept: dict[str, Any] = {"role": "assistant", "content": text}
    # DeepSeek, Kimi, Gemini and OpenRouter each want the model's reasoning sent back as it came.
    for name in (*REASONING_FIELDS, "extra_content"):
        if message.get(name) is not None:
            kept[name] = message[name]
    if calls:
        kept |= {"content": text or None, "tool_calls": message["tool_calls"]}
    return Completion(text, tuple(calls), kept)


@functools.cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()

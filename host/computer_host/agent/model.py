"""A client for the Chat Completions API, which most model servers offer."""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Self
from urllib.parse import urlsplit

from .. import ComputerError
from ..lowlevel import Duration, require, seconds, span
from .conversation import REASONING_FIELDS, Adjustments

if TYPE_CHECKING:
    from ..tools import Tools

_HOW_TO_SET: Final = (
    "Set OPENAI_BASE_URL to an OpenAI-compatible endpoint (such as http://127.0.0.1:11434/v1), "
    "OPENAI_MODEL to a model there that can call tools and, if it needs a key, OPENAI_API_KEY."
)
_REFUSALS: Final = frozenset({400, 403, 413, 415, 422, 451})
_UNFINISHED: Final = {
    "length": "reached its limit of tokens before it finished",
    "model_length": "reached the end of its context before it finished",
    "content_filter": "was stopped by the provider's content filter",
    "insufficient_system_resource": "was stopped because the provider is overloaded",
    "error": "failed before it finished",
}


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
        require("openai", extra="agents", error=ModelError)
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
            answer = await self._accepted(messages, tools)
            try:
                body = json.loads(answer)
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
                problem = self._describe("did not answer with a chat completion", answer)
                raise ModelError(problem) from None

    async def _accepted(self, messages: Sequence[Mapping[str, Any]], tools: "Tools | None") -> str:
        """Adjust the request until the provider takes it, and remember how for the next."""
        import openai

        request = {"model": self.name, **({"tools": tools.for_openai()} if tools else {})}
        adjustments: Adjustments | None = self._adjustments
        while adjustments:
            try:
                answer = await self._post(request | {"messages": adjustments.apply(messages)})
            except openai.APIStatusError as error:
                status, reason = error.status_code, error.response.text.lower()
                problem = self._describe(f"answered {status}", error.response.text)
            except openai.APIError as error:
                reason = str(error.__cause__ or "") or error.message
                raise ModelError(self._describe("gave no answer", reason)) from error
            else:
                self._adjustments = adjustments
                return answer
            # Some servers report a model that takes no images as missing, or as their own fault.
            if status not in _REFUSALS and not (status in (404, 500) and "image" in reason):
                raise ModelError(problem)
            reason = f"too large {reason}" if status == 413 else reason
            adjustments = adjustments.after_refusal(messages, reason)
        raise Refusal(problem)

    async def _post(self, request: dict[str, Any]) -> str:
        """Gives the answer unparsed, as many servers' answers do not fit the package's types."""
        from openai import AsyncOpenAI, Omit

        # An odd file name can bring in half a surrogate pair, which providers refuse.
        body = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
        # The package would take these from the environment, where they may be another server's.
        headers: dict[str, str | Omit] = {
            "Authorization": f"Bearer {self._key}" if self._key else Omit(),
            "OpenAI-Organization": Omit(),
            "OpenAI-Project": Omit(),
        }
        async with AsyncOpenAI(base_url=self._url, api_key="-", timeout=self._timeout) as client:
            return await client.post(
                self._url,
                cast_to=str,
                body=body,
                options={"headers": headers, "follow_redirects": False},
            )

    def _describe(self, what: str, text: str) -> str:
        text = text.replace(self._key, "<key>") if self._key else text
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

"""Turns a conversation into one that a provider accepts. The caller's messages never change.

Every request carries the whole conversation, so a message that is refused once would be refused for
ever. `Adjustments.apply` always fixes what some providers refuse and none needs. What differs by
provider (images, the size of the context, reasoning) is learned from a refusal.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, Self, TypeAlias

Message: TypeAlias = dict[str, Any]

REASONING_FIELDS: Final = ("reasoning_content", "reasoning_details", "reasoning")

_TOO_LONG: Final = re.compile(r"(?i)context|token|too (long|large)|length|maximum size")
_TOO_MANY: Final = re.compile(
    r"(maximum of|at most|up to|too m(any|uch)) [\w ]*(pages|image|media)"
)
_MEDIA_CHARS: Final = 4000  # An image takes about as many tokens as this much text.
_SHORTEST_RESULT: Final = 500
_MEDIA_NOTE: Final = "[An image or document is left out: the model's provider refused it.]"
_OLD_MEDIA_NOTE: Final = "[An image or document is left out, to make room for later ones.]"
_TRIM_NOTE: Final = "[Left out, to fit the model's context.]"


@dataclass(frozen=True)
class Adjustments:
    """What one provider has been found to need."""

    refused_media: frozenset[int] = frozenset()
    most_media: int | None = None
    max_chars: int | None = None
    reasoning: Literal["as given", "required", "refused"] = "as given"

    def apply(self, conversation: Sequence[Mapping[str, Any]]) -> list[Message]:
        messages = [self._adjusted(dict(message)) for message in conversation]
        if self.most_media is not None:
            _keep_newest_media(messages, self.most_media)
        if self.max_chars is not None:
            messages = _trimmed(messages, self.max_chars)
        messages = list(_alternating(messages))
        for message in messages:
            if message["role"] == "assistant" and self.reasoning == "required":
                message.setdefault("reasoning_content", "")
        return messages

    def after_refusal(self, conversation: Sequence[Mapping[str, Any]], reason: str) -> Self | None:
        """The next thing to try, or None if nothing is left."""
        sent = self.apply(conversation)
        candidates = []
        if "reasoning" in reason and self.reasoning != "refused":
            candidates += [replace(self, reasoning="required"), replace(self, reasoning="refused")]
        if _TOO_MANY.search(reason) and (number := sum(len(_media(each)) for each in sent)) > 1:
            # No one of them is at fault. Dropping the newest would blind the model from here on.
            candidates.append(replace(self, most_media=number * 2 // 3))
        if "image" in reason or not _TOO_LONG.search(reason):
            for suspects in sent[-1:], sent:  # The newest first, so that good ones are kept.
                media = {_key(part) for message in suspects for part in _media(message)}
                candidates.append(replace(self, refused_media=self.refused_media | media))
        if _TOO_LONG.search(reason):
            size = min(sum(map(_size, sent)), self.max_chars or sys.maxsize)
            candidates.append(replace(self, max_chars=size * 2 // 3 or 1))
        return next((each for each in candidates if each.apply(conversation) != sent), None)

    def _adjusted(self, message: Message) -> Message:
        if self.refused_media and (media := _media(message)):
            note = {"type": "text", "text": _MEDIA_NOTE}
            message["content"] = [
                note if part in media and _key(part) in self.refused_media else part
                for part in message["content"]
            ]
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [_well_formed(call) for call in calls]
        elif message["role"] == "assistant" and not str(message.get("content") or "").strip():
            message["content"] = "(no reply)"
        for name in REASONING_FIELDS if self.reasoning == "refused" else ():
            message.pop(name, None)
        return message


def _keep_newest_media(messages: list[Message], most: int) -> None:
    for message in reversed(messages):
        if _media(message):
            parts = message["content"] = list(message["content"])
            for index in reversed(range(len(parts))):
                if parts[index]["type"] != "text" and (most := most - 1) < 0:
                    parts[index] = {"type": "text", "text": _OLD_MEDIA_NOTE}


def _well_formed(call: Message) -> Message:
    """A provider may refuse a call that its own model wrote. Its result says what was wrong."""
    function = dict(call["function"])
    function["name"] = re.sub(r"[^a-zA-Z0-9_-]", "_", str(function["name"]))[:64] or "_"
    try:
        is_object = isinstance(json.loads(function["arguments"]), dict)
    except (ValueError, TypeError, RecursionError):
        is_object = False
    return call | {"function": function if is_object else function | {"arguments": "{}"}}


def _alternating(messages: list[Message]) -> Iterator[Message]:
    """Mistral and many chat templates refuse a user's message after a user's or a tool's."""
    previous = None
    for message in messages:
        if message["role"] == "user" and previous in ("user", "tool"):
            yield {"role": "assistant", "content": "(no reply)"}
        yield message
        previous = message["role"]


def _trimmed(messages: list[Message], max_chars: int) -> list[Message]:
    """Give up old tool results, then old turns, and last the ends of the newest results."""
    excess = sum(map(_size, messages)) - max_chars
    latest = max((i for i, each in enumerate(messages) if each["role"] == "assistant"), default=0)
    task = max((i for i, each in enumerate(messages) if is_task(each)), default=0)
    for message in messages[:latest]:
        if excess > 0 and message["role"] == "tool" and _size(message) > _SHORTEST_RESULT:
            excess -= _size(message)
            message["content"] = _TRIM_NOTE
            excess += _size(message)
    kept, dropping = [], False
    for index, message in enumerate(messages):
        # Calls and their results go together, and a conversation must start with the user.
        if is_task(message) or (index > task and message["role"] == "assistant"):
            dropping = excess > 0 and index != task and index < max(task, latest)
        if dropping and message["role"] != "system":
            excess -= _size(message)
        else:
            kept.append(message)
    results = [each for each in kept if each["role"] == "tool" and isinstance(each["content"], str)]
    for message in sorted(results, key=_size, reverse=True):
        text = message["content"]
        length = max(_SHORTEST_RESULT, len(text) * max_chars // (max_chars + max(excess, 0)))
        if length + len(_TRIM_NOTE) < len(text):
            message["content"] = f"{text[:length]}\n{_TRIM_NOTE}"
    return kept


def is_task(message: Message) -> bool:
    """Whether the user wrote it. Images from tools are sent in the user's name too."""
    content = message.get("content")
    first = content[0].get("text", "") if content and isinstance(content, list) else ""
    return message["role"] == "user" and not first.startswith("From tool call ")


def _media(message: Message) -> list[Message]:
    parts = message.get("content")
    return [part for part in parts if part["type"] != "text"] if isinstance(parts, list) else []


def _key(part: Message) -> int:
    return hash(json.dumps(part))


def _size(message: Message) -> int:
    media = _media(message)
    return len(json.dumps(message)) - len(json.dumps(media)) + _MEDIA_CHARS * len(media)

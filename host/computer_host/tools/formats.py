"""Tool definitions, calls and results, as the OpenAI and Anthropic APIs spell them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .reply import Media, Reply
from .tool import Tool

Json: TypeAlias = dict[str, Any]
Answers: TypeAlias = Sequence[tuple[str, Reply]]


def field(item: object, name: str) -> Any:
    """A field of a dict, or of the object that a provider's SDK makes of it."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def definition(tool: Tool, schema_key: str) -> Json:
    schema = copy.deepcopy(tool.schema)  # Some clients rewrite what they are given.
    return {"name": tool.name, "description": tool.current().description, schema_key: schema}


def openai_messages(answers: Answers) -> list[Json]:
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": call_id, "content": _marked(reply)}
        for call_id, reply in answers
    ]
    # A tool message holds only text, and nothing may come between those of one turn.
    parts = [
        part
        for call_id, reply in answers
        for media in reply.media
        for part in ({"type": "text", "text": f"From tool call {call_id}:"}, _openai_part(media))
    ]
    return [*messages, {"role": "user", "content": parts}] if parts else messages


def responses_items(answers: Answers) -> list[Json]:
    def output(reply: Reply) -> str | list[Json]:
        if not reply.media:
            return _marked(reply)
        return [{"type": "input_text", "text": _marked(reply)}, *map(_responses_part, reply.media)]

    return [
        {"type": "function_call_output", "call_id": call_id, "output": output(reply)}
        for call_id, reply in answers
    ]


def anthropic_messages(answers: Answers) -> list[Json]:
    results = [
        {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": [{"type": "text", "text": _text(reply)}, *map(_block, reply.media)],
            "is_error": reply.is_error,
        }
        for call_id, reply in answers
    ]
    return [{"role": "user", "content": results}] if results else []


def _text(reply: Reply) -> str:
    return reply.text if reply.text.strip() else "(no output)"  # Blank text is refused.


def _marked(reply: Reply) -> str:
    """OpenAI's formats have no error flag."""
    return f"Error: {_text(reply)}" if reply.is_error else _text(reply)


def _openai_part(media: Media) -> Json:
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": media.data_url}}
    return {"type": "file", "file": _file(media)}


def _responses_part(media: Media) -> Json:
    if media.is_image:
        return {"type": "input_image", "image_url": media.data_url}
    return {"type": "input_file", **_file(media)}


def _file(media: Media) -> Json:
    return {"filename": media.name or "document.pdf", "file_data": media.data_url}


def _block(media: Media) -> Json:
    source = {"type": "base64", "media_type": media.media_type, "data": media.base64}
    return {"type": "image" if media.is_image else "document", "source": source}

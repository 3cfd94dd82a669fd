"""Reads and writes SKILL.md. Reading forgives what it can; writing keeps to the specification."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..lowlevel.text import EncodingError, detect

MAX_SIZE = 256 << 10
MAX_DESCRIPTION = 1024
_MAX_NAME = 64
_MAX_FRONTMATTER = 16 << 10

_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
# A field's first line, and the indented lines that carry its text on.
_FIELD = re.compile(r"^([\w-]+): +(\S.*(?:\n\s*[ \t]\S.*)*)", re.M)
_BLOCK = re.compile(r"[|>][+-]?\d?[+-]?\s*(?:#.*)?$", re.M)


@dataclass(frozen=True)
class Skill:
    """`path` is its folder. `frontmatter` holds every field of SKILL.md, with scalars as text."""

    name: str
    description: str
    path: str
    instructions: str = field(repr=False)
    frontmatter: Mapping[str, Any] = field(repr=False, hash=False)


def parse(data: bytes, path: str) -> Skill:
    """The skill in the folder at `path`, or a ValueError that says why there is none."""
    if len(data) > MAX_SIZE:
        raise ValueError(f"SKILL.md is larger than {MAX_SIZE:,} bytes")
    encoding = detect(data)
    if encoding is None:
        raise ValueError("SKILL.md is not text")
    try:
        text = re.sub(r"\r\n?", "\n", encoding.decode(data))
    except EncodingError:
        raise ValueError(f"SKILL.md is not valid {encoding.codec}") from None
    found = _FRONTMATTER.match(text)
    if not found:
        raise ValueError("SKILL.md does not start with YAML between two lines of ---")
    fields = _fields(found[1])
    name, description = (_text(fields, key) for key in ("name", "description"))
    folder = path.rpartition("/")[2]
    if unicodedata.normalize("NFKC", name) != unicodedata.normalize("NFKC", folder):
        raise ValueError(f"its name, {name!r}, differs from its folder's, {folder!r}")
    return Skill(name, description, path, text[found.end() :].strip(), fields)


def render(name: str, description: str, instructions: str) -> bytes:
    if problem := deviation(name, description):
        raise ValueError(f"cannot add the skill {name!r}: {problem}")
    import yaml

    fields = {"name": name, "description": description}
    head = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=4 * MAX_DESCRIPTION)
    return f"---\n{head}---\n\n{instructions.strip()}\n".encode()


def deviation(name: str, description: str) -> str | None:
    """How a name or a description breaks the specification, if one does."""
    words = name.split("-")
    if len(name) > _MAX_NAME or name != name.lower() or not all(map(str.isalnum, words)):
        return f"a name is up to {_MAX_NAME} lowercase letters and digits, with single hyphens"
    if not 0 < len(description.strip()) <= MAX_DESCRIPTION:
        return f"a description is 1 to {MAX_DESCRIPTION} characters"
    return None


def _fields(source: str) -> dict[str, Any]:
    import yaml

    if len(source) > _MAX_FRONTMATTER:
        raise ValueError(f"its frontmatter is longer than {_MAX_FRONTMATTER:,} characters")
    try:
        # BaseLoader makes only strings, lists and dicts, so a skill may be named 404.
        fields = yaml.load(_FIELD.sub(_as_typed, source), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its frontmatter is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(fields, dict):
        raise ValueError("its frontmatter has no name or description")
    return fields


def _as_typed(field: re.Match[str]) -> str:
    """Quote what people mean as text and YAML does not: `Use when: ...`, `Posts to #news`."""
    import yaml

    key, text = field[1], field[2]
    if _BLOCK.match(text):
        return field[0]
    is_plain = text[0] not in "\"'[{"
    with contextlib.suppress(yaml.YAMLError):
        yaml.load(field[0], yaml.BaseLoader)
        if not (key == "description" and is_plain and "#" in text):
            return field[0]
    if not is_plain and key != "description":
        return field[0]  # It is a mistake to report.
    return f"{key}: {json.dumps(' '.join(text.split()), ensure_ascii=False)}"


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"it has no {key}")
    return value.strip()

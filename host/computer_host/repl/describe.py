"""The words that tell a model what it has: the text of `help()` and of the `js` tool."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

_LONGEST_DATA = 200

_TOOL = """\
Run JavaScript in a durable session. Variables and functions last from one call to the next, and \
a call that fails leaves them as they were. The last expression is the value. console.log prints, \
and emit(value) returns further structured results. There are no imports, files or network but \
for the grants below, which help() also lists.

Every call to a grant is asynchronous and must be awaited. Top-level await works."""

FILES = """\
{0}: the workspace's files, as in node:fs/promises. Relative paths start at /workspace.
await {0}.readFile(path, "utf8")
    Without an encoding it gives bytes.
await {0}.writeFile(path, data)
    Creates missing folders.
await {0}.appendFile(path, data)
await {0}.readdir(path, {{ recursive, withFileTypes }})
await {0}.stat(path)
await {0}.exists(path)
await {0}.mkdir(path, {{ recursive }})
await {0}.rm(path, {{ recursive, force }})
await {0}.rename(from, to)
await {0}.cp(from, to, {{ recursive }})"""


def tool(help: Mapping[str, str]) -> str:
    return "\n\n".join([_TOOL, *(help.values() or ["There are no grants."])])


def heading(name: str, value: object) -> list[str]:
    doc = value.__doc__
    is_written = isinstance(doc, str) and not doc.startswith(f"{type(value).__name__}(")
    return [f"{name}: {inspect.cleandoc(doc)}"] if doc and is_written else []


def data(name: str, value: object, packed: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return f"{name} = <{len(value)} bytes>"
    text = json.dumps(packed, ensure_ascii=False)
    if len(text) > _LONGEST_DATA:
        text = f"{text[:_LONGEST_DATA]}… ({len(text)} characters as JSON)"
    return f"{name} = {text}"


def function(name: str, value: Callable[..., Any]) -> str:
    line = f"await {name}(…)"
    if found := signature(value):
        plain: list[str] = []
        options: list[str] = []
        for each in found.parameters.values():
            is_option = each.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
            (options if is_option else plain).append(_parameter(each))
        if options:
            plain.append(f"{{ {', '.join(options)} }}")
        line = f"await {name}({', '.join(plain)})"
        if found.return_annotation not in (Parameter.empty, None, "None"):
            line += f" -> {_type(found.return_annotation)}"
    doc = inspect.getdoc(getattr(value, "func", value))  # Look through functools.partial.
    return f"{line}\n{textwrap.indent(doc, '    ')}" if doc else line


def signature(value: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(value)
    except (TypeError, ValueError):
        return None


def _parameter(parameter: Parameter) -> str:
    is_rest = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    text = f"...{parameter.name}" if is_rest else parameter.name
    if parameter.annotation is not Parameter.empty:
        text += f": {_type(parameter.annotation)}"
    if parameter.default is not Parameter.empty:
        # Text is not shown: it may be a key that was bound with functools.partial.
        is_shown = isinstance(parameter.default, int | float | None)
        text += f" = {json.dumps(parameter.default) if is_shown else '…'}"
    return text


def _type(annotation: object) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"[\w<>.]+\.(?=\w)", "", text)

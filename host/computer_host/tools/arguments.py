"""Turns what a model sent into checked arguments, or says what is wrong with it."""

import itertools
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from .reply import ToolError

Arguments: TypeAlias = Mapping[str, Any] | str | bytes | None

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 300


class Checker:
    def __init__(self, schema: Mapping[str, Any], accepts: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator

        # Arguments become keywords, so a name that the schema does not list cannot be passed on.
        self._schema = {"additionalProperties": "properties" not in schema, **schema}
        self._listed = list(schema.get("properties", ()))
        if accepts:
            self._schema["properties"] = {**schema.get("properties", {}), **accepts}
        self._validator = Draft202012Validator(self._schema)

    def check(self, arguments: Arguments) -> dict[str, Any]:
        checked: dict[str, Any] = _forgive(_parse(arguments), self._schema)
        errors = itertools.islice(self._validator.iter_errors(checked), _MOST_PROBLEMS)
        if problems := [_describe(error.json_path, error.message) for error in errors]:
            raise ToolError(f"Invalid arguments: {'; '.join(problems)}. {self._usage()}")
        return checked

    def _usage(self) -> str:
        required = self._schema.get("required", ())
        names = [name if name in required else f"{name} (optional)" for name in self._listed]
        return f"This tool takes: {', '.join(names) or 'no arguments'}."


def _parse(arguments: object) -> dict[str, Any]:
    if isinstance(arguments, str | bytes):
        try:
            arguments = _loads(arguments) if arguments.strip() else None
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments are not valid JSON: {error}.") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        raise ToolError(f"The arguments must be a JSON object, not {type(arguments).__name__}.")
    return dict(arguments)


def _loads(text: str | bytes) -> Any:
    return json.loads(text, strict=False)  # Models leave raw newlines in strings.


def _forgive(value: Any, schema: Any) -> Any:
    """Forgive slips with one meaning: null for an option, 2.0 for 2, and JSON inside a string."""
    if not isinstance(schema, Mapping):
        return value
    wanted = schema.get("type", ())
    wanted = {wanted} if isinstance(wanted, str) else set(wanted)
    if isinstance(value, str) and "string" not in wanted and wanted - {"null"}:
        try:
            value = _loads(value)
        except (ValueError, RecursionError):
            return value
    if "integer" in wanted and isinstance(value, float) and value.is_integer():
        return int(value)
    if "array" in wanted and isinstance(value, list | tuple):
        return [_forgive(item, schema.get("items")) for item in value]
    if "object" in wanted and isinstance(value, Mapping):
        known, required = schema.get("properties", {}), schema.get("required", ())
        return {
            name: _forgive(item, known.get(name))
            for name, item in value.items()
            if item is not None or name in required or name not in known
        }
    return value


def _describe(json_path: str, message: str) -> str:
    if len(message) > _LONGEST_PROBLEM:  # It quotes the value, which may be a whole file.
        half = _LONGEST_PROBLEM // 2
        message = f"{message[:half]} ... {message[-half:]}"
    where = json_path.removeprefix("$").removeprefix(".")
    return f"{where}: {message}" if where else message


def object_schema(required: Mapping[str, Any], **optional: Any) -> dict[str, Any]:
    """Our schemas keep to what every provider takes. Gemini is the strictest: it has no union of
    types, no `additionalProperties`, and no object without properties.
    """
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def string(description: str, **constraints: Any) -> dict[str, Any]:
    return {"type": "string", "description": description, **constraints}


def integer(description: str, *, minimum: int, **constraints: Any) -> dict[str, Any]:
    return {"type": "integer", "description": description, "minimum": minimum, **constraints}


def boolean(description: str) -> dict[str, Any]:
    return {"type": "boolean", "description": description}

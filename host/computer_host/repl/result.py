"""What a cell gives back, and how that reads as text."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ..tools.display import shares, without_repeats

_FRAME = re.compile(r"cell-(\d+):(\d+):\d+\)?$", re.MULTILINE)
_MOST_FRAMES = 5


@dataclass(frozen=True)
class CellError:
    """Why a cell failed. `line` is in that cell's code, and counts from 1."""

    name: str
    message: str
    line: int | None = None
    stack: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" + (f" (line {self.line})" if self.line else "")


@dataclass(frozen=True)
class CellResult:
    """`value` is that of the cell's last expression, and `text` is how JavaScript shows it.

    `results` holds what the cell emitted, and `notes` has hints and warnings about it.
    """

    value: Any = None
    logs: list[str] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    error: CellError | None = None
    notes: list[str] = field(default_factory=list)
    text: str = field(default="", repr=False)

    def render(self, *, limit: int = 30_000) -> str:
        """The result as a model should read it, in about `limit` characters at most."""
        emitted = [f"[{n}] {_as_json(each)}" for n, each in enumerate(self.results, 1)]
        sections = {
            "Logs": without_repeats("".join(f"{each}\n" for each in self.logs)).removesuffix("\n"),
            "Results": "\n".join(emitted),
            "Value": self.text,
            "Error": _explain(self.error) if self.error else "",
            "Notes": "\n".join(self.notes),
        }
        present = {title: body for title, body in sections.items() if body}
        rooms = shares({title: len(body) for title, body in present.items()}, max(0, limit))
        present = {title: _shorten(body, rooms[title]) for title, body in present.items()}
        if list(present) == ["Value"]:
            return present["Value"]
        return "\n\n".join(f"{title}:\n{body}" for title, body in present.items()) or "(no value)"


def cell_error(error: dict[str, Any], number: int) -> CellError:
    lines = [int(line) for cell, line in _FRAME.findall(error["stack"]) if int(cell) == number]
    return CellError(error["name"], error["message"], lines[0] if lines else None, error["stack"])


def _explain(error: CellError) -> str:
    frames = list(dict.fromkeys(error.stack.splitlines()))[:_MOST_FRAMES]
    aftermath = "The session is as it was before this cell. Calls that it made are not undone."
    return "\n".join([str(error), *(frames if len(frames) > 1 else ()), aftermath])


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=lambda data: f"<{len(data)} bytes>")
    except ValueError:  # Python will not print an integer of thousands of digits.
        return "<a very large number>"


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    left_out = f"\n[… {len(text) - 2 * half} characters left out …]\n"
    return text[:half] + left_out + text[len(text) - half :]

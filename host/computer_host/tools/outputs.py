"""Fits output into a reply, and keeps what did not fit under a name that `read` and `grep` take."""

import itertools
import re

from .display import count, shares
from .reply import ToolError

_NAME = re.compile(r"output:\d+")
_MOST_BYTES = 64 << 20


class Outputs:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._kept: dict[str, bytes] = {}
        self._numbers = itertools.count(1)

    def find(self, name: str) -> bytes | None:
        """None if the name is not of this kind."""
        if not _NAME.fullmatch(name):
            return None
        if name not in self._kept:
            raise ToolError(f"{name} is no longer kept. Run its command again.")
        return self._kept[name]

    def fit(self, texts: dict[str, str]) -> dict[str, str]:
        """Those that are not empty. A short one leaves its spare room to the rest."""
        texts = {label: text.removesuffix("\n") for label, text in texts.items() if text}
        sizes = {label: len(text) for label, text in texts.items()}
        for label, share in shares(sizes, self._max_chars).items():
            if share < sizes[label]:
                texts[label] = self._ends(texts[label], share)
        return texts

    def _ends(self, text: str, size: int) -> str:
        head, tail = text[: size // 2], text[len(text) - size // 2 :]
        # Whole lines, unless that would waste most of the room.
        head = head[:end] if (end := head.rfind("\n")) > len(head) // 2 else head
        tail = tail[start + 1 :] if 0 <= (start := tail.find("\n")) < len(tail) // 2 else tail
        missing = count(len(text) - len(head) - len(tail), "character")
        line, lines = head.count("\n") + 1, count(text.count("\n") + 1, "line")
        where = f"To see them, read or grep the path {self._keep(text)} ({lines})"
        return f"{head}\n[... truncated after line {line}: {missing}. {where} ...]\n{tail}"

    def _keep(self, text: str) -> str:
        name = f"output:{next(self._numbers)}"
        self._kept[name] = text.encode(errors="replace") + b"\n"
        while len(self._kept) > 1 and sum(map(len, self._kept.values())) > _MOST_BYTES:
            del self._kept[next(iter(self._kept))]
        return name

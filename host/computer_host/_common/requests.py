"""How a step's network requests read in a log."""

from collections.abc import Sequence

from .results import NetworkRequest

_MOST_NAMED = 20


def request_lines(requests: Sequence[NetworkRequest]) -> list[str]:
    lines = []
    for verb, allowed in ("reached", True), ("refused", False):
        if names := [_spelled(each) for each in requests if each.allowed == allowed]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            lines.append(f"{verb}  {', '.join(names[:_MOST_NAMED])}{more}")
    return lines


def _spelled(request: NetworkRequest) -> str:
    return f"{request.host}:{request.port}" if request.port else request.host

"""Words for what `generated=False` left out, which every reader gets in one line."""

from collections import Counter
from collections.abc import Iterable

from .root import ROOT_PATH

_MOST_NAMED = 5


def name_some(paths: Iterable[str]) -> str:
    """Name the paths that `on_generated` was given most often. Those of one name count as one."""
    counts = Counter(paths)
    by_name: dict[str, list[str]] = {}
    for path in counts:
        by_name.setdefault(path[path.rfind("/", 0, -1) + 1 :], []).append(path)

    def rank(name: str) -> tuple[bool, int]:
        return name in (".git/", "__pycache__/"), -sum(counts[path] for path in by_name[name])

    names = [
        f"{name} in {len(places):,} places"
        if len(places := by_name[name]) > 1
        else places[0].removeprefix(ROOT_PATH + "/")
        for name in sorted(by_name, key=rank)
    ]
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

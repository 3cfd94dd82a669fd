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
        name = path[path.rfind("/", 0, -1) + 1 :] if path.startswith(ROOT_PATH + "/") else path
        by_name.setdefault(name, []).append(path)

    def rank(name: str) -> tuple[bool, bool, int]:
        """The home comes first, as a change there may be to settings or keys."""
        is_dull = name in (".git/", "__pycache__/")
        return not name.startswith("~/"), is_dull, -sum(counts[path] for path in by_name[name])

    names = [
        f"{name} in {len(places):,} places"
        if len(places := by_name[name]) > 1
        else places[0].removeprefix(ROOT_PATH + "/")
        for name in sorted(by_name, key=rank)
    ]
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

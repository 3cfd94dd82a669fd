"""How history looks on a terminal. Names and content come from commands, and are not trusted."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import click

from .. import Change, Conflict
from .._common.root import ROOT_PATH
from .._history.review import Comparison, Review
from .common import counted, printable, program

_MOST_LISTED = 100
_CHANGE_COLOURS = {"added": "green", "removed": "red", "modified": "yellow", "renamed": "cyan"}
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _choose_colour(context: click.Context, option: click.Parameter, choice: bool | None) -> None:
    """`click.echo` goes by this. With None, it colours only what goes to a terminal."""
    context.color = False if choice is None and os.environ.get("NO_COLOR") else choice


colour_option = click.option(
    "--color/--no-color",
    default=None,
    callback=_choose_colour,
    expose_value=False,
    help="By default, colour is for terminals.",
)


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def change_line(change: Change) -> str:
    slash = "/" if change.file_kind == "directory" else ""
    return _line(change.kind, change.path + slash, change.old_path and change.old_path + slash)


def _line(kind: str, path: str, old_path: str | None) -> str:
    names = " -> ".join(printable(each) for each in (old_path, path) if each)
    return f"{click.style(f'{kind:8}', fg=_CHANGE_COLOURS[kind])} {names}"


def relative_to(top: str, change: Change) -> Change:
    top = os.path.normpath(os.path.join(ROOT_PATH, top))

    def shortened(path: str) -> str:
        is_the_file = path == top and change.file_kind != "directory"
        return os.path.basename(path) if is_the_file else os.path.relpath(path, top)

    old_path = change.old_path and shortened(change.old_path)
    return replace(change, path=shortened(change.path), old_path=old_path)


def first_change_lines(changes: Sequence[Change]) -> list[str]:
    """A line for each change, until there are too many to read."""
    return _some([change_line(each) for each in changes[:_MOST_LISTED]], len(changes))


def _some(lines: list[str], total: int) -> list[str]:
    more = total - len(lines)
    return [*lines, f"... and {more:,} more; --json lists them all"] if more else lines


def outline(changes: Comparison) -> list[str]:
    """As many changes as can be read, removals first. Generated ones would crowd them out."""
    source = changes.source
    lines = _some([_line(*each) for each in source.first(_MOST_LISTED)], source.total)
    if total := changes.generated.total - changes.in_system:
        lines.append(generated_line(total, changes.generated_names))
    if changes.system:
        lines.append(printable(changes.system))
    return [f"    {line}" for line in lines]


async def outline_between(review: Review, before: int, after: int) -> list[str]:
    """As `outline`, or one line where the comparison would take more than the change did."""
    if not (growth := await review.growth_if_huge(before, after)):
        return outline(await review.compare(before, after))
    net = f"{abs(growth[0]):,} {'fewer' if growth[0] < 0 else 'more'} files and folders"
    return [
        f"    Too many changes to list, with {net}: {program()} diff {before} {after} --summary"
    ]


def conflict_name(conflict: Conflict) -> str:
    return printable(f"the whole system ({conflict.reason})" if conflict.reason else conflict.path)


def generated_line(total: int, names: str) -> str:
    return f"{counted(total, 'generated change')}: {printable(names)}"


def patch_lines(patch: bytes) -> Iterator[str]:
    in_hunk = False
    for line in patch.decode(errors="surrogateescape").split("\n")[:-1]:
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        shown = "\t".join(map(printable, line.split("\t")))
        if not in_hunk:
            yield click.style(shown, bold=True)
        elif colour := _LINE_COLOURS.get(line[0]):
            yield click.style(shown, fg=colour)
        else:
            yield shown

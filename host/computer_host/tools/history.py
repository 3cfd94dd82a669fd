"""`changes` and `undo`: the model sees its own work, and takes some of it back."""

import contextlib
from dataclasses import dataclass, field

from .. import ForceNeededError, RevisionError, Step
from ..lowlevel import Author, name_some, request_lines
from .arguments import boolean, integer, object_schema, string
from .changed import change_rows, conflict_rows, first_of, listed
from .display import excerpt, shown
from .outputs import Outputs
from .reply import Reply, ToolError
from .sources import Sources
from .tool import Addition
from .write_lock import write_lock

_STEPS = 20
_ROWS_FOR_A_STEP = 4
_LONGEST_SUMMARY = 120


def changes_tool(sources: Sources, outputs: Outputs) -> Addition:
    ws = sources.ws

    async def recent_steps(path: str | None) -> str:
        await ws.sync()
        lines = []
        for step in await ws.log(limit=_STEPS, path=path):
            lines.append(_heading(step))
            if step.kind != "write" or step.summary.startswith("upload"):
                with contextlib.suppress(RevisionError):
                    rows = await change_rows(ws, [step], step.revision, path)
                    if not rows and path is None:
                        rows = ["(nothing under /workspace)"]
                    lines += [f"  {row}" for row in first_of(rows, _ROWS_FOR_A_STEP)]
            lines += [f"  {line}" for line in request_lines(step.requests)]
        return "\n".join(lines) or "[No step has changed it.]"

    async def changes(since: int | str | None = None, path: str | None = None) -> str:
        path = await sources.meant(path) if path else None
        if since is None or since == "":
            return await recent_steps(path)
        if not (rows := await change_rows(ws, since, path=path)):
            return "[Nothing has changed since then.]"
        patch = await ws.patch(since, path=path, brief=True, generated=False)
        lines = patch.decode(errors="surrogateescape").split("\n")
        text = "\n".join(excerpt(line.removesuffix("\r"), 0) for line in lines)
        return "\n".join([listed("Files changed", rows), *outputs.fit({"": text}).values()])

    description = (
        "List the recent steps that changed files, newest first and numbered. With since, get "
        "the diff of all that changed after that step, leaving out generated files."
    )
    schema = object_schema(
        {},
        since=string("A step's number, or a snapshot."),
        path=string("Only this file or directory."),
    )
    accepts = {"since": {"type": ["integer", "string"]}}
    return Addition(
        "changes", description, schema, changes, readonly=True, open_world=False, accepts=accepts
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class UndoTool(Addition):
    """With no step, it takes the latest of its `author`."""

    author: Author = field(repr=False)


def undo_tool(sources: Sources, author: Author) -> UndoTool:
    ws = sources.ws

    async def undo(step: int | None = None, path: str | None = None, force: bool = False) -> Reply:
        path = await sources.meant(path) if path else None
        try:
            async with write_lock(ws):
                done = await ws.undo(step, path=path, force=force)
        except ForceNeededError as error:
            raise ToolError(f"Not undone: {shown(error.reason)}, or set force.") from None
        changed = done.revision != done.revision_before
        rows = await change_rows(ws, done.revision_before, done.revision)
        if done.home:
            rows.append(f"in the home: {shown(name_some(done.home))}")
        verb = "Undid" if changed else "Nothing is left to undo of"
        if done.conflicts:
            verb = "Partly undid" if rows else "Could not undo"
        subject = f"{shown(path)} in " if path else ""
        parts = [
            f"{verb} {subject}step {_heading(done.step)}",
            listed("Files changed", rows),
            listed("Left as they are, as later work overlaps it", conflict_rows(done.conflicts)),
            f"[This is step {done.revision}, and can itself be undone.]" if rows else "",
        ]
        return Reply("\n".join(filter(None, parts)), is_error=bool(done.conflicts and not rows))

    description = "Reverse what one step did to the files, and keep all later work."
    schema = object_schema(
        {},
        step=integer("Its number, from changes. Default: your latest change.", minimum=0),
        path=string("Only this file or directory."),
        force=boolean("Go on after a refusal."),
    )
    return UndoTool(
        "undo", description, schema, undo, destructive=True, open_world=False, author=author
    )


def _heading(step: Step) -> str:
    summary = shown(" ".join(step.summary.split()))
    if len(summary) > _LONGEST_SUMMARY:
        summary = f"{summary[:_LONGEST_SUMMARY]}..."
    in_background = step.kind == "background" and step.id is not None
    notes = {
        "background": in_background,
        "shared with another command": step.shared_with,
        f"exit {step.exit_code}": step.exit_code,
    }
    prompt = "$ " if step.kind == "command" or in_background else ""
    remarks = "".join(f" ({note})" for note, applies in notes.items() if applies)
    return f"{step.revision}: {prompt}{summary}{remarks}"

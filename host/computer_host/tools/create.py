"""Chooses the tools that a workspace offers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from .. import Workspace
from ..lowlevel import Author, Duration, seconds
from .background import Background
from .browse import ls_tool
from .change import delete_tool, edit_tool, write_tool
from .context import Context
from .execute import exec_tool
from .fetch import FetchPolicy, fetch_tool
from .history import changes_tool, undo_tool
from .machine import Machines
from .outputs import Outputs
from .preview import preview_tool
from .publish import publish_tool
from .python import python_tool
from .read import MAX_CHARS, read_tool
from .search import find_tool, grep_tool
from .sources import Sources
from .tool import Tool
from .toolset import Tools

_EXEC_TIMEOUT = 300.0


def create_tools(
    ws: Workspace,
    *,
    readonly: bool = False,
    publish: bool | None = None,
    fetch: FetchPolicy | Sequence[str] | None = None,
    media: bool = True,
    max_chars: int = MAX_CHARS,
    preview: bool = False,
    exec_timeout: Duration | None = None,
    link_lifetime: Duration = timedelta(days=1),
) -> Tools:
    """The tools for a workspace. With `readonly`, only those that change nothing.

    `publish` is offered by default if the workspace was given `assets=`, unless `readonly`.
    `fetch` is a URL allowlist or a FetchPolicy, and adds `fetch_url`. Turn `media` off for a model
    that takes only text. `max_chars` bounds the content of one reply. `preview` lets the model
    open ports on the host's loopback. `exec_timeout` bounds every command; by default it is
    300 s, and background commands have no bound.
    """
    if not isinstance(ws, Workspace):
        raise TypeError(f"tools need a computer_host.Workspace, the async one, not {ws!r}")
    if not isinstance(max_chars, int) or max_chars < 100:
        raise ValueError(f"max_chars must be a whole number, 100 or more, not {max_chars!r}")
    longest = None if exec_timeout is None else seconds(exec_timeout, "exec_timeout")
    outputs, machines, author = Outputs(max_chars), Machines(ws), Author()

    def signed(tool: Tool) -> Tool:
        return replace(tool, function=author.signing(tool.function))

    def reaching(create: Callable[[Sources], Tool]) -> Tool:
        confined = create(Sources(ws, outputs))
        if readonly:
            return confined
        return replace(create(Sources(ws, outputs, machines)), confined=signed(confined))

    tools = [
        reaching(partial(read_tool, max_chars=max_chars, media=media)),
        reaching(partial(ls_tool, max_chars=max_chars)),
        reaching(partial(find_tool, max_chars=max_chars)),
        reaching(partial(grep_tool, max_chars=max_chars)),
    ]
    if not readonly:
        edit = partial(edit_tool, max_chars=max_chars)
        tools += [reaching(write_tool), reaching(edit), reaching(delete_tool)]
    if ws.backends and not readonly:
        waited_for = _EXEC_TIMEOUT if longest is None else longest
        context = Context(ws, outputs, machines, Background(), waited_for, longest)
        tools += [exec_tool(context), context.background.tool(context.reach)]
        if machines.ids:
            tools.append(python_tool(context, media=media))
            if preview:
                tools.append(preview_tool(context))
    tools.append(reaching(partial(changes_tool, outputs=outputs)))
    if not readonly:
        tools.append(reaching(partial(undo_tool, author=author)))
    if publish or (publish is None and not readonly and ws.assets.configured):
        tools.append(publish_tool(ws, lifetime=seconds(link_lifetime, "link_lifetime")))
    if fetch is not None:
        policy = fetch if isinstance(fetch, FetchPolicy) else FetchPolicy(fetch)
        tools.append(fetch_tool(ws, policy, max_chars=max_chars, media=media, readonly=readonly))
    return Tools(map(signed, tools))

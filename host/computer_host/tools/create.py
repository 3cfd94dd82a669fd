"""Chooses the tools that a workspace offers."""

from collections.abc import Sequence
from datetime import timedelta

from .. import Workspace
from .._common.durations import Duration, seconds
from .browse import find_tool, grep_tool, ls_tool
from .change import delete_tool, edit_tool, write_tool
from .execute import exec_tool
from .fetch import FetchPolicy, fetch_tool
from .publish import publish_tool
from .read import MAX_CHARS, read_tool
from .toolset import Tools


def create_tools(
    ws: Workspace,
    *,
    readonly: bool = False,
    publish: bool | None = None,
    fetch: FetchPolicy | Sequence[str] | None = None,
    media: bool = True,
    max_chars: int = MAX_CHARS,
    exec_timeout: Duration = 300,
    link_lifetime: Duration = timedelta(days=1),
) -> Tools:
    """The tools for a workspace. With `readonly`, only those that change nothing.

    `publish` is offered by default if the workspace was given `assets=`, unless `readonly`.
    `fetch` is a URL allowlist or a FetchPolicy, and adds `fetch_url`. Turn `media` off for a model
    that takes only text. `max_chars` bounds the content of one reply.
    """
    if not isinstance(ws, Workspace):
        raise TypeError(f"tools need a computer_host.Workspace, the async one, not {ws!r}")
    if not isinstance(max_chars, int) or max_chars < 100:
        raise ValueError(f"max_chars must be a whole number, 100 or more, not {max_chars!r}")
    longest = seconds(exec_timeout, "exec_timeout")
    tools = [
        read_tool(ws, max_chars=max_chars, media=media),
        ls_tool(ws, max_chars=max_chars),
        find_tool(ws, max_chars=max_chars),
        grep_tool(ws, max_chars=max_chars),
    ]
    if not readonly:
        tools += [write_tool(ws), edit_tool(ws, max_chars=max_chars), delete_tool(ws)]
        if ws.backends:
            tools.append(exec_tool(ws, max_chars=max_chars, longest=longest))
    if publish or (publish is None and not readonly and ws.assets.configured):
        tools.append(publish_tool(ws, lifetime=seconds(link_lifetime, "link_lifetime")))
    if fetch is not None:
        policy = fetch if isinstance(fetch, FetchPolicy) else FetchPolicy(fetch)
        tools.append(fetch_tool(ws, policy, max_chars=max_chars, media=media, readonly=readonly))
    return Tools(tools)

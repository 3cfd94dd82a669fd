"""What `computer run claude` and its like add to `run`: the set-up, and a summary at the end."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from .._agents.description import Agent, described
from .._agents.preparation import Orders, prepare
from .._agents.state import State
from .._common.errors import BackendError, ComputerError
from .._common.left_out import name_some
from .._common.results import NetworkRequest
from .._exec.machine import messages as k
from .._network.hints import allowlist_entry, not_allowed
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store.branches import MAIN_NAME
from .._store.identity import peek
from .backend_options import as_usage_error
from .common import chosen, failure, printable, program, warn, with_workspace

if TYPE_CHECKING:
    from .. import Workspace

COMPANION = "computer_host._agents.companion:AgentCompanion"

_LOOKING = ("-h", "--help", "-v", "-V", "--version")
_MOST_REASONS = 5


def set_up(argv: Sequence[str], call: Call, plan: k.Plan, user: str) -> tuple[Call, k.Plan]:
    """Raises, before anything starts, if the agent could not run."""
    agent, arguments = described(argv[0]), argv[2:] if argv[1:2] == ("--",) else argv[1:]
    path, branch = os.path.realpath(chosen().workspace), chosen().branch
    if not (found := peek(path, branch)):  # Opening it says why, or else upgrades or creates it.
        is_named = bool(click.get_current_context().find_root().params["workspace"])
        with_workspace(lambda ws: ws.revision(), create=is_named)
        if not (found := peek(path, branch)):
            raise failure(f"cannot read the workspace at {path}")
    whole = peek(path, MAIN_NAME) or found  # Each branch has an id of its own.
    state = State.of(agent, path, whole.workspace_id, found.workspace_id)
    with as_usage_error():
        spec = call.spec(Saved.decode(path, found.settings))
    ready = prepare(agent, arguments, spec, state, shlex.join(argv), user)
    if found.has_system:
        with_workspace(lambda ws: _check_system(ws, agent, ready.needs))
    if not (ready.can_ask or {agent.login_command[0], *_LOOKING}.intersection(arguments)):
        login = shlex.join([agent.name, *agent.login_command])
        advice = (
            f"{agent.title} has no key, and no login in this workspace. Your own is never copied."
            f"\nFix: set ${agent.usual_key}, or log in with `{program()} run {login}`"
        )
        if agent.is_unattended(arguments):
            raise BackendError(advice)
        for line in advice.splitlines():
            warn(line)
    plan = replace(plan, companion=COMPANION, settings=msgspec.to_builtins(ready.orders))
    return replace(call, extra=ready.access), plan


def summarise(ended: k.Program) -> None:
    with contextlib.suppress(ComputerError):  # Its history may have been collected since.
        for line in with_workspace(lambda ws: _summary(ws, ended)):
            click.echo(line, err=True)


async def _check_system(ws: "Workspace", agent: Agent, needs: list[str]) -> None:
    for path in needs:
        if not await ws.root.exists(path):
            raise BackendError(
                f"the {agent.title} that is installed here needs {path}, which this workspace's "
                "system lacks.\nFix: use a system that has it, such as debian:12"
            )


async def _summary(ws: "Workspace", ended: k.Program) -> list[str]:
    from .._history.review import Review
    from .._pull.folders import Folders
    from .._store.revisions import PROMPT
    from .rendering import outline

    assert ended.ending
    orders = msgspec.convert(ended.plan.settings, Orders)
    agent = described(orders.name)
    before, computer, compare = ended.revision_before, program(), Review(ws).compare
    after, start = max(before, ended.ending.revision_after or 0), str(before)
    prompts = [each for each in await ws.snapshots() if PROMPT.match(each.name)]
    prompts = [it for it in prompts if ended.since <= it.time.timestamp() <= (ended.until or 0)]
    # Until its first prompt, it has usually only set its home up.
    if prompts and not (await compare(before, prompts[0].revision)).source.total:
        before, start = prompts[0].revision, prompts[0].name.partition(":")[0]
    changes = await compare(before, max(before, after))
    lines = [f"{ended.name} changed no file."] if prompts else []
    ways = {}
    # The agent has just named a command that would look for the conversation on the host.
    if prompts and not agent.is_unattended(orders.command):
        ways[f"run {agent.name} {agent.resume}"] = "takes the conversation up again"
    if changes.source.total or (prompts and changes.generated.total):
        lines = [f"\nChanged while {ended.name} ran:", *outline(changes)]
        if not prompts:
            lines.append("Its hooks did not report, so its tool calls are not separate steps.")
        folders = await ws._open_store().read(lambda db: Folders(db, str(ws.path)).all)
        ways["log"] = "lists the steps, and `undo REV` takes one back"
        ways[f"restore {start}"] = "goes back to before it all"
        ways["pull" if folders else "get . FOLDER"] = "brings the work home"
    width = max(map(len, ways), default=0)
    return [
        *lines,
        *_refusals(agent, ended.ending.requests, computer),
        *(f"  {computer} {way:{width}}  # {meaning}" for way, meaning in ways.items()),
    ]


def _refusals(agent: Agent, requests: Sequence[NetworkRequest], computer: str) -> list[str]:
    """Most are simply not on the allowlist. The others say why."""
    refused = [each for each in requests if not each.allowed]
    unlisted = [each for each in refused if each.reason == not_allowed(each.host, each.port)]
    reasons = list(dict.fromkeys(each.reason for each in refused if each not in unlisted))
    lines = [f"Refused: {printable(each)}" for each in reasons[:_MOST_REASONS]]
    hosts = list(dict.fromkeys(allowlist_entry(each.host, each.port) for each in unlisted))
    if needless := [each for each in hosts if each in agent.needless]:
        lines.append(f"Refused: {name_some(needless)}, which {agent.title} itself does not need")
    if hosts := [each for each in hosts if each not in needless]:
        which = shlex.quote(hosts[0]) if len(hosts) == 1 else "HOST"
        fix = f"`{computer} config --allow {which}` allows it"
        lines.append(printable(f"Refused: {name_some(hosts)}. {fix}"))
    return lines

"""Works out, before anything starts, how an agent is to run and what it is to be granted."""

import contextlib
import fnmatch
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from .._common.errors import BackendError
from .._common.secret import Secret
from .._exec.daemon import Loan
from .._exec.spec import Spec
from .._network.access import Access
from . import installation
from .description import Agent, Situation
from .state import State, short_hash


class Orders(Struct, frozen=True):
    """For the keeper. `command` takes the place of what the user typed."""

    name: str
    title: str
    user: str
    command: list[str]
    env: dict[str, str]
    program: list[Loan]
    state: State
    files: dict[str, str]
    seeds: dict[str, str]


class Prepared(NamedTuple):
    """`needs` are the files that a system must have. It `can_ask` if it has a key or a login."""

    orders: Orders
    access: Access
    needs: list[str]
    can_ask: bool


def prepare(
    agent: Agent, arguments: Sequence[str], spec: Spec, state: State, title: str, user: str
) -> Prepared:
    """`spec` is what the call would get without the agent."""
    if spec.kind != "sandbox":
        raise BackendError(
            f"the {spec.kind} backend cannot be shown the {agent.title} that is installed here.\n"
            "Fix: add --backend sandbox, with `computer system IMAGE` for an image's programs"
        )
    parts = installation.find(agent)
    base_url = {**os.environ, **spec.variables}.get(agent.base_url_variable, "").strip()
    access = _access(agent, base_url, spec)
    situation = Situation(
        arguments, f"{agent.place}/home", f"{agent.place}/shared", access.placeholders, base_url
    )
    setup = agent.set_up(situation)
    env = {name: os.environ[name] for name in fnmatch.filter(os.environ, agent.passed)}
    env |= {agent.base_url_variable: base_url} if base_url else {}
    env = {name: value for name, value in env.items() if name not in spec.variables}
    loans = [_loan(agent, each) for each in parts]
    command = [it._replace(source=loan.target).path for it, loan in zip(parts, loans, strict=True)]
    orders = Orders(
        agent.name,
        title,
        user,
        [*command, *setup.arguments],
        {**env, **setup.env},
        loans,
        state,
        dict(setup.files),
        dict(setup.seeds),
    )
    # A secret of the user's own may be a key for a provider that they have set the agent up with.
    has_key = access.secrets or spec.access.secrets or spec.variables.keys() & set(agent.keys)
    needs = [installation.loader_of(parts[0].path), "/bin/sh"]
    return Prepared(
        orders, access, list(filter(None, needs)), bool(has_key) or state.has_login(agent)
    )


def _access(agent: Agent, base_url: str, spec: Spec) -> Access:
    api = _server(agent, base_url) if base_url else f"https://{agent.api}"
    secrets = _key(agent, api, spec.variables)
    hosts = [api, *(f"https://{each}" for each in agent.login_hosts)]
    # A secret's hosts need no allowing, and an agent with a key needs no login.
    allowed = () if spec.access.is_open or secrets else tuple(dict.fromkeys(hosts))
    return Access(hosts=allowed, secrets=secrets, agents=(agent.name,))


def _key(agent: Agent, api: str, own: Mapping[str, str]) -> dict[str, Secret]:
    """One that the user has given as a plain variable is theirs to show."""
    for name in () if own.keys() & set(agent.keys) else agent.keys:
        if value := os.environ.get(name, "").strip():
            try:
                return {name: Secret(value, hosts=[api])}
            except ValueError as error:
                raise BackendError(f"cannot lend ${name}: {error}") from None
    return {}


def _server(agent: Agent, base_url: str) -> str:
    """The URL is never quoted, as it may hold a password."""
    with contextlib.suppress(ValueError):
        url = urlsplit(base_url)
        is_one_server = url.hostname and url.port != 0 and not {"@", "*"} & set(url.netloc)
        if is_one_server and url.scheme in ("http", "https"):
            return f"{url.scheme}://{url.netloc}"
    raise BackendError(
        f"${agent.base_url_variable} must be a URL such as https://example.com/v1, with no password"
    )


def _loan(agent: Agent, part: installation.Part) -> Loan:
    """Each version has a place of its own, as an older may still be running."""
    found = os.stat(part.path)
    version = short_hash(f"{part.source} {found.st_ino} {found.st_mtime_ns}")
    name = "node" if os.path.basename(part.source) == "node" else agent.name
    return Loan(part.source, f"{agent.place}/{version}/{name}", writable=False)

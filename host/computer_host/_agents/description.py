"""What we must know of an agent to run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from .._common.root import LENT

_HOOK_TIMEOUT = 30  # The daemon answers well within this.


@dataclass(frozen=True)
class Situation:
    """`home` is the agent's own folder for this branch, and `shared` that for every branch, as it
    sees them. `keys` has the placeholder of each key that is lent, by its variable.
    """

    arguments: Sequence[str]
    home: str
    shared: str
    keys: Mapping[str, str]
    base_url: str


@dataclass(frozen=True)
class Setup:
    """`files` are written in its home at each start, and `seeds` in the shared folder once."""

    arguments: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    seeds: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Agent:
    name: str  # Its command.
    title: str
    package: str  # On npm.
    # Where that package, or one for this platform beside it, has the native program.
    natives: Sequence[str]
    # A file that is in the folder above the program's if all of that belongs to the agent.
    manifest: str = ""

    api: str  # Its API's host, unless `base_url_variable` names another.
    base_url_variable: str
    keys: Sequence[str]  # Variables. The first that is set is lent.
    passed: str = ""  # A pattern for the other variables that it gets from the caller.
    needless: Sequence[str] = ()  # Hosts that it asks for by itself, and works without.

    login_hosts: Sequence[str]
    login_command: Sequence[str]
    logins: Mapping[str, bytes]  # Shared files, each with what is in it after a login.
    linked: Sequence[str]  # Files in its home that are links to the shared ones.
    unattended: Sequence[str]  # With one of these arguments, it cannot ask for a login.
    resume: str  # The arguments with which it takes up its last conversation.

    # Its tools, as its hooks name them. The passive ones change no file by themselves.
    shells: Sequence[str]
    edits: Sequence[str]
    passive: Sequence[str]

    set_up: Callable[[Situation], Setup]

    def is_unattended(self, arguments: Sequence[str]) -> bool:
        return any(each in self.unattended for each in arguments)

    @property
    def usual_key(self) -> str:
        return self.base_url_variable.replace("BASE_URL", "API_KEY")

    @property
    def place(self) -> str:
        """Where commands see its files."""
        return f"{LENT}/{self.name}"


def described(name: str) -> Agent:
    agent: Agent = import_module(f".{name}", __package__).AGENT
    return agent


def hooks(**events: str) -> dict[str, Any]:
    """In the form that most agents take. Each event is a `prompt`, `begin`, `end` or `rest`."""

    def hook(what: str) -> dict[str, Any]:
        # An agent obeys a hook's output and its exit code, so there must be neither.
        command = f'/bin/sh "$COMPUTER_HOOK" {what} >/dev/null 2>&1 || true'
        return {"type": "command", "command": command, "timeout": _HOOK_TIMEOUT}

    return {"hooks": {event: [{"hooks": [hook(what)]}] for event, what in events.items()}}

"""What a guest and a keeper say to each other.

A guest opens with the daemon's `Hello`. It follows its commands with the daemon's own messages, and
so with the same windows and credit. The messages here add what only a host knows.

A question has a number, and is answered by an `Answer` with that number.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from computer_protocol import messages as m
from computer_protocol.tree import Revision

from ..._common.errors import BackendError, ComputerError, StoreError, StoreFullError, SyncError
from ..._common.results import Skipped
from ..._network.access import Access
from ..backend import Ending
from ..spec import Spec

# Raise this when a message changes. A guest does not join a keeper with another.
VERSION = 4

# "tools" is `computer mcp`: the user typed its options, but a model uses it.
Role: TypeAlias = Literal["person", "tools", "program", "up"]

_ERRORS = (SyncError, StoreFullError, StoreError, BackendError, ValueError, OSError)


class Caller(Struct, frozen=True):
    """`name` is a subcommand's or a program's. `is_plain` says that it gave no options, and
    `variables` names those that it sets for itself.

    Unless it `follows_settings`, it named a backend of its own, and gets exactly that. One with
    a `program` stands for that program, which it started and may not outlive.
    """

    name: str
    pid: int
    role: Role
    is_plain: bool = False
    follows_settings: bool = False
    variables: tuple[str, ...] = ()
    program: str = ""

    def __str__(self) -> str:
        if self.program:
            return f"the running program {self.program}"
        who = f"the program {self.name}" if self.role == "program" else f"`computer {self.name}`"
        return f"{who} (process {self.pid})"


class Facts(Struct, frozen=True):
    """A machine's account of itself. `projection` is empty while it has no daemon running."""

    starter: Caller
    callers: list[Caller]
    is_up: bool
    holds_unstored: bool
    pid: int
    sandbox_pid: int | None
    since: float
    flags: list[str]
    projection: str
    commands: list[str]


class Plan(Struct, frozen=True):
    """How to keep a program. Each of the `ports` is the host's, or 0 for any, and the machine's.

    With no `name`, it gets a free one that is made from `stem`, or from its executable's. One that
    `is_tied` ends with the call that started it.
    `companion` names a `Companion` as "module:class", and that is given the `settings`.
    """

    name: str = ""
    ports: tuple[tuple[int, int], ...] = ()
    companion: str = ""
    settings: dict[str, Any] = {}
    is_tied: bool = False
    stem: str = ""


class Program(Struct, frozen=True):
    """It has a `size` if it has a terminal, and an `ending` and a `report` once it has ended."""

    id: str
    name: str
    summary: str
    since: float
    size: tuple[int, int] | None
    plan: Plan
    is_service: bool = False
    revision_before: int = 0
    ports: tuple[tuple[int, int], ...] = ()
    watchers: int = 0
    ending: Ending | None = None
    until: float | None = None
    report: tuple[str, ...] = ()


class Listener(Struct, frozen=True):
    """`program` is empty if the process is no program's. `host_port` leads to it, if any does."""

    port: int
    process: str
    program: str
    host_port: int | None


class Failure(Struct, frozen=True):
    """An exception, on its way to the process whose call it belongs to."""

    kind: str
    text: str
    errno: int | None = None
    filename: str | None = None

    @classmethod
    def of(cls, error: ComputerError | OSError | ValueError) -> "Failure":
        kind = next((each for each in _ERRORS if isinstance(error, each)), BackendError).__name__
        if isinstance(error, OSError) and error.errno:
            filename = None if error.filename is None else str(error.filename)
            return cls(kind, str(error.strerror), error.errno, filename)
        return cls(kind, str(error))

    def error(self) -> Exception:
        kind: type[Exception] = next(each for each in _ERRORS if each.__name__ == self.kind)
        if self.errno and issubclass(kind, OSError):
            return kind(self.errno, self.text, self.filename)
        return kind(self.text)


# From a guest.


class Join(m.Message, frozen=True):
    """Makes the guest a caller, which keeps the machine running. Answered with `beyond`.

    `is_eager` says that a command follows at once, and `is_traced` that it wants `Traced`.
    """

    id: int
    caller: Caller
    spec: Spec
    is_eager: bool
    is_traced: bool


class Ready(m.Message, frozen=True):
    id: int


class Leave(m.Message, frozen=True):
    """Ends the caller's commands, and stores their changes. The last one stops the machine."""

    id: int


class Describe(m.Message, frozen=True):
    id: int


class Amend(m.Message, frozen=True):
    """The saved settings have gained `access` and `services`, and lost the options in `dropped`."""

    id: int
    access: Access
    dropped: list[str]
    services: dict[str, str] = {}  # noqa: RUF012


class Stop(m.Message, frozen=True):
    id: int
    force: bool


class Run(m.Message, frozen=True):
    """`summary` is what the log calls it. Answered by `Started`, or at once by `Ended`."""

    start: m.Start
    summary: str
    user: str


class Step(m.Message, frozen=True):
    """What a command changes from now on is a new step."""

    id: int
    command: str
    summary: str


class Forwarding(m.Message, frozen=True):
    """Whether the caller has a port open, which keeps the machine from stopping as idle."""

    is_on: bool


class Launch(m.Message, frozen=True):
    """Starts a program. If it `is_watched`, the guest follows it as a command with the same id."""

    id: int
    start: m.Start
    summary: str
    user: str
    plan: Plan
    is_watched: bool


class Watch(m.Message, frozen=True):
    """Follows a program as a command whose id is `watch`. Answered with none if none has `name`."""

    id: int
    watch: str
    name: str
    size: tuple[int, int] | None


class Unwatch(m.Message, frozen=True):
    id: str


class End(m.Message, frozen=True):
    """Stops a program, and is answered with it once it has ended."""

    id: int
    name: str


class Programs(m.Message, frozen=True):
    id: int


class Listeners(m.Message, frozen=True):
    id: int


class Open(m.Message, frozen=True):
    """Forwards `ports` until the guest hangs up. That does not keep the machine running."""

    id: int
    ports: tuple[tuple[int, int], ...]


# From a keeper.


class Answer(m.Message, frozen=True):
    """`failure`, or else whichever of the other fields the question calls for."""

    id: int
    failure: Failure | None = None
    beyond: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    running: list[m.Running] = []  # noqa: RUF012  msgspec copies it.
    facts: Facts | None = None
    programs: tuple[Program, ...] = ()
    listeners: tuple[Listener, ...] = ()
    ports: tuple[tuple[int, int], ...] = ()


class Shown(m.Message, frozen=True):
    """The program that is watched under this id: at first, with each new size, and at its end."""

    id: str
    program: Program


class Ended(m.Message, frozen=True):
    """In place of the daemon's `Exited` or `Failed`. It has neither part for an unknown id."""

    id: str
    output_size: int = 0
    ending: Ending | None = None
    failure: Failure | None = None


class Serving(m.Message, frozen=True):
    """Names the daemon that takes commands from now on."""

    incarnation: str


class Offering(m.Message, frozen=True):
    """What to tell a model about the machine. It is sent on joining, and when it changes."""

    description: str
    is_offline: bool
    ephemeral: tuple[str, ...] = ()
    bind_targets: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Spec) -> "Offering":
        return cls(spec.describe(), spec.is_offline, spec.ephemeral, spec.bind_targets)


class Logged(m.Message, frozen=True):
    logger: str
    level: int
    text: str


class Traced(m.Message, frozen=True):
    name: str
    attributes: Mapping[str, str | int | float | bool]
    began_ns: int
    ended_ns: int


class Stopped(m.Message, frozen=True):
    """The keeper's last word. Whatever it has not answered, it has not begun."""


# From either.


class Advanced(m.Message, frozen=True):
    """The sender has stored this revision. The other would otherwise find it at its next poll."""

    revision: Revision


AboutPrograms: TypeAlias = Launch | Watch | End | Programs | Listeners | Open
Question: TypeAlias = (
    Join | Ready | Leave | Describe | Amend | Stop | Step | m.Barrier | m.Survey | AboutPrograms
)
FromGuest: TypeAlias = (
    Question | Run | Unwatch | Forwarding | Advanced
    | m.Hello | m.Attach | m.Input | m.Credit | m.Signal | m.Resize
)  # fmt: skip
FromKeeper: TypeAlias = (
    Answer | Ended | Shown | Serving | Offering | Logged | Traced | Stopped | Advanced
    | m.Refusal | m.Started | m.Output | m.Credit
)  # fmt: skip

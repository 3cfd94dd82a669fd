"""Every message. One WebSocket frame carries one, as a msgpack array: its tag, then its fields.

docs/internals/protocol.md gives the order in which they may be sent.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from . import limits
from .chunking import Chunk, Hash
from .tree import (
    WORKSPACE,
    Count,
    Entry,
    EntryChange,
    Id,
    Node,
    NodeChange,
    Owner,
    Record,
    Revision,
    RevisionNumber,
    check_name,
)

_FRAME = Meta(max_length=limits.MAX_FRAME_ITEMS)

Text: TypeAlias = Annotated[str, Meta(max_length=limits.MAX_TEXT)]
Token: TypeAlias = Annotated[str, Meta(max_length=128)]
Nonce: TypeAlias = Annotated[bytes, Meta(max_length=16)]
Hashes: TypeAlias = Annotated[list[Hash], Meta(max_length=limits.MAX_HASHES)]
StreamData: TypeAlias = Annotated[bytes, Meta(max_length=limits.MAX_STREAM_DATA)]
Cells: TypeAlias = Annotated[int, Meta(ge=1, le=65_535)]
Port: TypeAlias = Annotated[int, Meta(ge=0, le=65_535)]
Host: TypeAlias = Annotated[str, Meta(max_length=254, pattern=r"\A[a-z0-9_.:-]*\Z")]


class Message(Record, frozen=True, tag=str.lower):
    pass


# The handshake. Hello and Refusal keep their form in every version.


class Hello(Message, frozen=True):
    versions: Annotated[list[Count], Meta(max_length=64)]
    workspace: Token
    frame_size: Annotated[int, Meta(ge=limits.MIN_FRAME_SIZE, le=limits.DEFAULT_FRAME_SIZE)]


class Welcome(Message, frozen=True):
    """Who the daemon is, and how far its replica has read. A fresh replica has no nonce."""

    version: Count
    incarnation: Token
    projection: Token
    mount_point: Text
    revision: RevisionNumber
    nonce: Nonce
    watched: Annotated[list[Id], Meta(max_length=limits.MAX_WATCHED)]


class Resume(Message, frozen=True):
    """Whether the replica may go on from where it was, its last stored commit, and its ids.

    `folders` are those that commands are to see. What they make at or under the `ephemeral` paths
    is never committed.
    """

    continuous: bool
    sequence: Count
    first_id: Id
    last_id: Id
    folders: Annotated[list[Id], Meta(max_length=8)] = field(default_factory=lambda: [WORKSPACE])
    ephemeral: list[bytes] = field(default_factory=list)


class Refusal(Message, frozen=True):
    """Why the sender is closing the connection."""

    reason: Text


class Ping(Message, frozen=True):
    id: Count


class Pong(Message, frozen=True):
    id: Count


# The stream, from host to daemon.


class Changes(Message, frozen=True):
    """Current state, to be applied with the next Advance. An entry with node 0 is gone."""

    entries: list[Entry]
    nodes: list[Node]
    gone: list[Id]


class Room(Record, frozen=True):
    """What the quotas leave."""

    bytes: Count
    files: Count


class Ack(Record, frozen=True):
    """A commit is durable. Each alias maps a node to the one that it was merged into.

    At `revision`, each unit that the commit wrote to was exactly as the replica had it.
    """

    sequence: Count
    aliases: list[tuple[Id, Id]]
    revision: RevisionNumber = Revision(0)


class Advance(Message, frozen=True):
    """Ends a run of Changes. The directories in `listed` were sent whole."""

    revision: RevisionNumber
    nonce: Nonce
    listed: list[Id]
    room: Room
    ack: Ack | None


class List(Message, frozen=True):
    """Asks for directories. The extras are entries below them or in `likely`, and small files."""

    directories: Annotated[list[Id], Meta(max_length=limits.MAX_HASHES)]
    likely: Annotated[list[Id], Meta(max_length=limits.MAX_HASHES)]
    extra_entries: Count
    extra_bytes: Count


class Lookup(List, frozen=True):
    """A List that settles for one name in a directory of more than `most_entries`."""

    name: bytes
    most_entries: Count

    def __post_init__(self) -> None:
        check_name(self.name)


class Partial(Message, frozen=True):
    """In an update: the directory is watched, and of its names only this was sent."""

    directory: Id
    name: bytes


class Trail(Message, frozen=True):
    """The nodes that commands have read, in order, for later daemons to prefetch."""

    nodes: Annotated[list[Id], Meta(max_length=limits.MAX_TRAIL)]


# Content, either way.


class Fetch(Message, frozen=True):
    hashes: Hashes


class Chunks(Message, frozen=True):
    """`absent` names the chunks of a Fetch that the host cannot give."""

    chunks: Annotated[list[Chunk], _FRAME]
    absent: Hashes


class Offer(Message, frozen=True):
    hashes: Hashes


class Wanted(Message, frozen=True):
    """Answers an Offer. The host keeps the chunks that it does not ask for."""

    hashes: Hashes


# Commits.


class Proposal(Message, frozen=True):
    nodes: Annotated[list[NodeChange], _FRAME]
    entries: Annotated[list[EntryChange], _FRAME]


class Writer(Record, frozen=True):
    """A command by its id, or a program that runs on by itself. `title` names it to people.

    An agent's tool call has the agent's id, a slash and a suffix. Unless it is in the background,
    `call` is the kind of step that it makes.
    """

    id: Token
    title: Text
    call: Literal["", "command", "write"] = ""


class Claim(Message, frozen=True):
    """Who changed these nodes. Several writers all did, or one of them: the likeliest is first."""

    writers: Annotated[list[Writer], Meta(max_length=limits.MAX_WRITERS)]
    nodes: Annotated[list[Id], _FRAME]


class Behind(Record, frozen=True):
    """A name, or the unit that it names, which a replica still shows as it was at `revision`."""

    directory: Id
    name: Annotated[bytes, Meta(max_length=limits.MAX_NAME)]  # Empty for the root itself.
    revision: RevisionNumber


class Commit(Message, frozen=True):
    """Publishes the Proposals sent since the last Commit, and credits them as the Claims say.

    `floor` is the oldest revision that the replica needs once this is stored. A `yielding` commit
    loses every contest for a name. `forgotten` names directories that the replica no longer holds.
    The changes were made to the tree of `revision`, but for the parts that are `behind`.
    """

    sequence: Count
    floor: RevisionNumber
    yielding: bool
    forgotten: Annotated[list[Id], Meta(max_length=limits.MAX_WATCHED)]
    revision: RevisionNumber | None = None
    behind: Annotated[list[Behind], Meta(max_length=limits.MAX_BEHIND)] = field(
        default_factory=list
    )


class Rejection(Message, frozen=True):
    """A sound commit that could not be stored, as on a full disk. It may be made again."""

    sequence: Count
    reason: Text


class Skipped(Record, frozen=True):
    path: Annotated[bytes, Meta(max_length=limits.MAX_TEXT)]
    reason: Text


class Outcome(Record, frozen=True):
    """How a barrier ended. `error` is empty if everything but `skipped` is stored."""

    floor: RevisionNumber
    skipped: Annotated[list[Skipped], Meta(max_length=limits.MAX_SKIPPED)]
    error: Text


class Barrier(Message, frozen=True):
    id: Count


class Synced(Message, frozen=True):
    id: Count
    outcome: Outcome


class Survey(Message, frozen=True):
    """Asks what is running, and which files it has open for writing, or else for the `ports`."""

    id: Count
    ports: bool = False


class Running(Record, frozen=True):
    writer: Writer
    files: Annotated[list[Id], _FRAME]


class Listening(Record, frozen=True):
    """A TCP port, the name of the process that listens on it, and the command whose that is."""

    port: Port
    process: Text
    command: Token


class Activity(Message, frozen=True):
    """Answers a Survey."""

    id: Count
    running: Annotated[list[Running], _FRAME]
    listening: Annotated[list[Listening], _FRAME] = field(default_factory=list)


# Commands.


class Terminal(Record, frozen=True):
    rows: Cells
    columns: Cells


class Account(Record, frozen=True):
    user: Owner
    group: Owner
    groups: Annotated[list[Owner], Meta(max_length=65_536)]


class Agent(Record, frozen=True):
    """A command whose hooks report its tool calls. The lists name its tools, by what they do."""

    title: Text
    shells: list[str]
    edits: list[str]
    passive: list[str]


class Start(Message, frozen=True):
    """Runs `argv`, at most once for an id. With a `port`, connects to it on loopback instead.

    A `background` command is a server or the like, which nobody is waiting for. With no
    `account`, it runs as the daemon's user. The daemon's own variables and a profile's replace
    `defaults`, and `env` replaces those.

    A "program" or "service" that cannot be run is Failed, where a command exits as in a shell.
    Commands and programs wait for a service that is still starting.
    """

    id: Token
    argv: list[bytes]
    cwd: bytes
    env: dict[bytes, bytes]
    stdin: bool
    terminal: Terminal | None
    timeout: Annotated[float, Meta(ge=0)] | None
    port: Port
    background: bool = False
    account: Account | None = None
    defaults: dict[bytes, bytes] = field(default_factory=dict)
    agent: Agent | None = None
    role: Literal["command", "program", "service"] = "command"


class Prompted(Message, frozen=True):
    """An agent was given a prompt, which starts with `text`. Its earlier changes are stored."""

    id: Token
    text: Text


class Attach(Message, frozen=True):
    """Asks for a command's output from `offset` on, and then for its end."""

    id: Token
    offset: Count


class Started(Message, frozen=True):
    """Answers Start and Attach: the revision that it began at, and how much input it has had."""

    id: Token
    revision: RevisionNumber
    input_offset: Count


class Failed(Message, frozen=True):
    """Answers a Start that could not run, or with ESRCH an Attach to an unknown command."""

    id: Token
    errno: Annotated[int, Meta(ge=0, le=4095)]
    reason: Text


class Input(Message, frozen=True):
    id: Token
    offset: Count
    data: StreamData
    last: bool


class Output(Message, frozen=True):
    """`offset` counts both streams together, so a jump in it shows that output was dropped."""

    id: Token
    offset: Count
    stream: Literal[1, 2]
    data: StreamData


class Credit(Message, frozen=True):
    """The receiver of a command's Input or Output has used it up to `offset`."""

    id: Token
    offset: Count


class Signal(Message, frozen=True):
    """With a `grace`, the command ends only with all that it started. That is killed after it."""

    id: Token
    number: Annotated[int, Meta(ge=1, le=64)]
    grace: Annotated[float, Meta(ge=0, le=3600)] = 0.0


class Resize(Message, frozen=True):
    id: Token
    terminal: Terminal


class Exited(Message, frozen=True):
    """Sent once the command has ended and what it wrote is committed."""

    id: Token
    status: Literal["completed", "timed_out", "killed"]
    exit_code: Annotated[int, Meta(ge=0, le=255)]
    output_size: Count
    outcome: Outcome


class Shutdown(Message, frozen=True):
    """Stop as on SIGTERM."""


class Listen(Message, frozen=True):
    """Gives commands a proxy whose connections go to the host.

    They are to trust `authorities`, and Node is to load `node_preload` if it must use the proxy's
    variables. `loopback` has the servers on the host's loopback that they may reach on their own.
    With no `proxy`, their network is open, and they only get the authorities.
    """

    authorities: bytes
    java_authorities: bytes
    node_preload: bytes
    loopback: list[tuple[str, Port]]
    proxy: bool


class Opened(Message, frozen=True):
    """A command is connecting to `host`, or with none, to the proxy.

    The host accepts it by attaching to this id, and refuses it with a Signal.
    """

    id: Token
    command: Token
    host: Host
    port: Port


class Resolve(Message, frozen=True):
    """A command has looked up a name."""

    id: Token
    command: Token
    name: Host


class Resolved(Message, frozen=True):
    """An IPv4 address that stands for the name, or 0 if that is not allowed."""

    id: Token
    address: Annotated[int, Meta(ge=0, lt=1 << 32)]


FromHost: TypeAlias = (
    Hello | Resume | Refusal | Ping | Changes | Advance | Chunks | Wanted | Rejection | Barrier
    | Start | Attach | Input | Credit | Signal | Resize | Shutdown | Listen | Partial
    | Trail | Survey | Resolved
)  # fmt: skip
FromDaemon: TypeAlias = (
    Welcome | Refusal | Pong | List | Fetch | Chunks | Offer | Proposal | Commit | Synced
    | Started | Failed | Output | Credit | Exited | Opened | Lookup | Trail | Claim
    | Activity | Resolve | Prompted
)  # fmt: skip

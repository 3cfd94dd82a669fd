"""What commands write reaches the host, in sound commits."""

import random

from ... import limits
from ... import messages as m
from ...content import chunks_of, digest
from ...tree import CONTENT, HOME, NEW, NO_NODE, WORKSPACE, EntryChange, Kind, NodeChange, NodeId
from .. import codec
from ..host import Host
from ..verdict import require, same
from .reading import ODD_NAMES

_PATIENCE = 0.3


def _changes_to(host: Host, node_id: NodeId) -> list[NodeChange]:
    return [change for each in host.stored for change in each.nodes if change.id == node_id]


def _entries(host: Host) -> set[EntryChange]:
    return {entry for each in host.stored for entry in each.entries}


async def barrier(host: Host) -> None:
    """Exited waits until what the command wrote is acknowledged"""
    host.answering = False
    run = await host.start("echo saved > file")
    await host.until(lambda: host.held or run.has_ended, "a Commit")
    await host.quietly_for(_PATIENCE)
    require(not run.has_ended, "Exited came before the command's writes were acknowledged")
    host.answering = True
    await host.answer(host.held.pop())
    await host.exited(run)
    same(host.tree.read("file"), b"saved\n", "the stored content")


async def home(host: Host) -> None:
    """a home that is asked for is $HOME, and is stored with the workspace"""
    host.folders.append(HOME)
    host.tree.write("~/given", b"kept\n")
    await host.shell('cat "$HOME/given" > copy; mv copy "$HOME/moved"; echo new > file')
    same(host.tree.read("~/moved"), b"kept\n", "the file in the home")
    same((host.tree.find("copy"), host.tree.read("file")), (None, b"new\n"), "the workspace")


async def owners(host: Host) -> None:
    """new files have the owner 0, and a file that is written to keeps its owner"""
    host.tree.write("theirs", b"old\n", mode=0o666)
    host.tree.change("theirs", owner=61_001, group=61_002)
    await host.shell("echo new >> theirs; touch ours")
    found = [(node.owner, node.group) for node in (host.tree["ours"], host.tree["theirs"])]
    same(found, [(0, 0), (61_001, 61_002)], "the stored owners and groups")


async def tree(host: Host) -> None:
    """files, directories, links, modes and times are stored as the command left them"""
    await host.shell(
        "mkdir -p a/b empty; echo text > a/b/file; : > nothing; ln a/b/file hard; "
        "ln -s ../nowhere soft; chmod 640 hard; chmod 700 a; TZ=UTC touch -t 200109090146.40 hard"
    )
    file, soft = host.tree["a/b/file"], host.tree["soft"]
    same(host.tree.read("a/b/file"), b"text\n", "the content")
    same(host.tree["hard"].id, file.id, "the hard link's node")
    same((file.mode, file.mtime_ns), (0o640, 10**18), "the file's mode and time")
    same((soft.kind, soft.content), (Kind.SYMLINK, b"../nowhere"), "the symlink")
    same((host.tree["a"].mode, host.tree["empty"].kind), (0o700, Kind.DIRECTORY), "the directories")
    same(host.tree["nothing"].content, b"", "the empty file's extents")


async def names(host: Host) -> None:
    """names are stored byte for byte"""
    await host.shell("; ".join(f"printf {n} > './{name}'" for n, name in enumerate(ODD_NAMES)))
    same(b"".join(map(host.tree.read, ODD_NAMES)), b"012345", "what the files hold")


async def edit(host: Host) -> None:
    """an edit keeps the node, and carries the digest of the content that it began from"""
    host.tree.write("file", b"one\n")
    await host.connect()
    for line in ("two", "three"):
        before = host.tree["file"]
        host.stored.clear()
        await host.shell(f"echo {line} >> file")
        same(host.tree["file"].id, before.id, "the node")
        edits = [change for change in _changes_to(host, before.id) if change.changed & CONTENT]
        same([change.base for change in edits], [digest(before.content)], "the base")
    same(host.tree.read("file"), b"one\ntwo\nthree\n", "the content")


async def move(host: Host) -> None:
    """renaming a directory is two entry changes in one commit, whatever lies under it"""
    host.tree.write("old/inner/file", b"stays")
    node = host.tree["old"].id
    await host.shell("mv old new")
    expected = {
        EntryChange(WORKSPACE, b"old", node, NO_NODE),
        EntryChange(WORKSPACE, b"new", NO_NODE, node),
    }
    same([set(each.entries) for each in host.stored if each.entries], [expected], "the entries")
    same(host.tree.read("new/inner/file"), b"stays", "the file below")


async def removal(host: Host) -> None:
    """removing or replacing a file carries the base of the version that was replaced"""
    host.tree.write("removed", b"one")
    host.tree.write("folder/replaced", b"two")
    replaced = [host.tree["removed"], host.tree["folder/replaced"]]
    await host.shell("rm removed; echo three > draft; mv draft folder/replaced")
    same((host.tree.find("removed"), host.tree.find("draft")), (None, None), "the old names")
    same(host.tree.read("folder/replaced"), b"three\n", "the content")
    for node in replaced:
        same({each.base for each in _changes_to(host, node.id)}, {digest(node.content)}, "the base")


async def claims(host: Host) -> None:
    """each changed file is claimed for the command that wrote it, though another is running"""
    first = await host.ready("exec 3> held; echo ready; read line; echo one >&3")
    second = await host.start("echo two > other")
    await host.exited(second)
    await host.go_on(first)
    made = [claim for each in host.stored for claim in each.claims]
    for name, run in ("held", first), ("other", second):
        named = {w.id for each in made if host.tree[name].id in each.nodes for w in each.writers}
        same(named, {run.id}, f"the writers of {name}")


async def survey(host: Host) -> None:
    """a Survey names each running command, with the files that it has open for writing"""
    host.tree.write("read", b"")
    host.tree.write("written", b"")
    run = await host.ready("exec 3< read 4>> written; echo ready; read line")
    found = [(each.writer.id, each.files) for each in await host.survey()]
    same(found, [(run.id, [host.tree["written"].id])], "what is running")
    await host.go_on(run)
    same(await host.survey(), [], "what is running once the command has ended")


async def unseen(host: Host) -> None:
    """a directory that was never listed is not taken for an empty one"""
    host.tree.write("a/b/c/file", b"kept")
    await host.shell("if rmdir a/b/c; then exit 1; fi; echo new > a/b/c/other")
    same(host.tree.read("a/b/c/file"), b"kept", "the file that was there")


async def large(host: Host) -> None:
    """a large file is cut at the standard points, and chunks that the host has are not sent"""
    data = random.Random(2).randbytes(1_500_000)
    host.tree.write("original", data)
    await host.shell("cat original | cat > copy")
    same(host.tree.read("copy"), data, "the content")
    same(host.tree["copy"].content, host.tree["original"].content, "the extents")
    await host.shell("(echo first; cat original) > shifted")
    same(host.tree.read("shifted"), b"first\n" + data, "the content after an insertion")
    sent = {c.hash for each in host.heard if isinstance(each, m.Chunks) for c in each.chunks}
    had = chunks_of(host.tree["original"].content)
    resent = [each for each in sent if had.get(each, 0) > limits.INLINE_CHUNK]
    require(not resent, f"{len(resent)} chunks that the host had were sent to it")


async def frames(host: Host) -> None:
    """a commit is spread over frames of about the size that Hello names"""
    host.frame_size = limits.MIN_FRAME_SIZE
    await host.shell("for n in $(seq 60); do echo $n > file-$n; done")
    same(host.tree.read("file-60"), b"60\n", "the last file")
    same(len(host.tree.entries), 60, "the number of files")
    sizes = [len(codec.encode(e)) for e in host.heard if isinstance(e, m.Proposal | m.Chunks)]
    require(max(sizes) <= 2 * host.frame_size, f"a frame of small items has {max(sizes)} bytes")


async def background(host: Host) -> None:
    """a running command's writes are committed unasked"""
    await host.start("echo early > file; read line", stdin=True)

    def has_arrived() -> bool:
        return bool(host.tree.find("file")) and host.tree.read("file") == b"early\n"

    await host.until(has_arrived, "a Commit")


async def synced(host: Host) -> None:
    """Synced comes once what was written before the Barrier is stored, with no wait for quiet"""
    script = "echo one > file; echo ready; while :; do echo more >> log; sleep 0.02; done"
    await host.ready(script)
    same((await host.barrier()).error, "", "the outcome's error")
    same(host.tree.read("file"), b"one\n", "the content")


async def in_flight(host: Host) -> None:
    """a write made while a commit is in flight is not lost to its acknowledgement"""
    host.answering = False
    run = await host.start("echo one > f; read line; echo two >> f; echo done", stdin=True)
    await host.until(lambda: host.held, "a Commit")
    await host.wire.send(m.Input(run.id, 0, b"\n", True))
    await host.said(run, b"done\n")
    host.answering = True
    await host.answer(host.held.pop())
    await host.exited(run)
    same(host.tree.read("f"), b"one\ntwo\n", "the content")


async def rejection(host: Host) -> None:
    """a rejected commit is reported in the outcome, and made again"""
    host.answering = False
    run = await host.start("echo kept > file")
    while not run.has_ended:
        await host.until(lambda: host.held or run.has_ended, "a Commit")
        if host.held and (commit := host.held.pop().commit):
            host.tree.chunks.clear()
            await host.wire.send(m.Rejection(commit.sequence, "the disk is full"))
    error = (await host.exited(run)).outcome.error
    require("the disk is full" in error, f"the outcome's error is {error!r}")
    host.answering = True
    same((await host.barrier()).error, "", "the next outcome's error")
    same(host.tree.read("file"), b"kept\n", "the content")


async def alias(host: Host) -> None:
    """a directory that both sides made becomes one, under the host's id"""
    await host.shell("ls")
    host.tree.write("both/hosts", b"1")
    await host.shell("mkdir both; printf 2 > both/daemons", update=False)
    same(await host.shell("cat both/hosts both/daemons; echo 3 > both/later"), b"12", "the files")
    later = [entry.parent for entry in _entries(host) if entry.name == b"later"]
    same(later, [host.tree["both"].id], "the directory that a later commit names")


async def replaced(host: Host) -> None:
    """a write to an open file that the host has since replaced is kept, and not mixed in"""
    host.tree.write("file", b"old\n")
    old = host.tree["file"]
    run = await host.ready("exec 3>> file; echo ready; read line; echo mine >&3")
    host.tree.write("file", b"the host's\n")
    await host.shell("cat file")
    await host.go_on(run)
    if b"old\nmine\n" not in host.tree.strays:  # Then the host must be able to see the conflict.
        same(host.tree.read("file"), b"old\nmine\n", "the content")
        bases = [c.base for c in _changes_to(host, old.id) if c.changed & (CONTENT | NEW)]
        same(bases[:1], [digest(old.content)], "the base")

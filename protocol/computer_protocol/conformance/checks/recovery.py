"""Connections that are cut, and histories that do not go on."""

from ... import messages as m
from ...tree import NO_NODE, WORKSPACE, Entry
from ..host import Host
from ..tree import Tree
from ..verdict import require, same


async def continuity(host: Host) -> None:
    """after a cut, Welcome gives the same incarnation, the last Advance and what is watched"""
    host.tree.write("folder/file", b"old")
    await host.shell("cat folder/file")
    await host.ping()
    incarnation, position = host.welcome.incarnation, host.position
    await host.cut()
    host.tree.write("folder/file", b"new")
    await host.connect()
    same(host.welcome.incarnation, incarnation, "the incarnation")
    same((host.welcome.revision, host.welcome.nonce), position, "the revision and nonce")
    same(await host.shell("cat folder/file"), b"new", "a file that changed meanwhile")


async def half_update(host: Host) -> None:
    """Changes whose Advance never came are dropped"""
    host.tree.write("file", b"kept")
    await host.shell("cat file")
    node = host.tree["file"]
    await host.wire.send(m.Changes([Entry(WORKSPACE, b"file", NO_NODE)], [], [node.id]))
    await host.ping()
    await host.cut()
    await host.connect()
    same(await host.shell("cat file"), b"kept", "the content")


async def command_survives(host: Host) -> None:
    """a command outlives a cut, and its input and output go on from where they were"""
    first = await host.start("read a; echo $a; read b; echo $b; echo $a $b > file", stdin=True)
    await host.wire.send(m.Input(first.id, 0, b"one\n", False))
    await host.said(first, b"one\n")
    await host.cut()
    await host.connect()
    run = await host.attach(first.id, first.received)
    await host.until(lambda: run.started or run.has_ended, "a Started")
    same(run.started and run.started.input_offset, 4, "the input that it has had")
    await host.wire.send(m.Input(run.id, 4, b"two\n", True))
    await host.exited(run)
    same(run.stdout, b"two\n", "the rest of the output")
    same(host.tree.read("file"), b"one two\n", "the content")


async def start_again(host: Host) -> None:
    """a Start that is sent again on a new connection joins the command that is running"""
    script = "echo ran >> count; echo ready; read line"
    first = await host.ready(script)
    await host.barrier()
    await host.cut()
    await host.connect()
    run = await host.start(script, stdin=True, id=first.id)
    await host.go_on(run)
    same(host.tree.read("count"), b"ran\n", "the record of runs")


async def _cut_before_the_answer(host: Host, *, stored: bool) -> None:
    host.answering = False
    first = await host.start("mkdir folder; echo once >> folder/file")
    await host.until(lambda: host.held, "a Commit")
    if stored:
        host.store(host.held[0])
    else:
        host.tree.chunks.clear()
    await host.cut()
    host.answering = True
    await host.connect()
    exited = await host.exited(await host.attach(first.id, 0))
    same(exited.outcome.error, "", "the outcome's error")
    same(host.tree.read("folder/file"), b"once\n", "the content")
    await host.shell("echo more >> folder/file")
    same(host.tree.read("folder/file"), b"once\nmore\n", "the content after another commit")


async def lost_answer(host: Host) -> None:
    """a commit that was stored but never answered is not made a second time"""
    await _cut_before_the_answer(host, stored=True)


async def lost_commit(host: Host) -> None:
    """a commit that was never stored is made again, with its chunks"""
    await _cut_before_the_answer(host, stored=False)


async def new_history(host: Host) -> None:
    """with no continuity, what was clean is dropped, and what was unsaved is offered as yielding"""
    host.tree.write("clean", b"from a lost history")
    await host.shell("cat clean")
    host.answering = False
    await host.ready("echo precious > unsaved; echo ready; read line")
    await host.until(lambda: host.held, "a Commit")
    await host.cut()
    host.answering, host.tree = True, Tree()
    host.tree.write("restored", b"from a backup\n")
    await host.connect(afresh=True)
    await host.barrier()
    same(host.tree.read("unsaved"), b"precious\n", "the unsaved file")
    require(host.stored[0].commit and host.stored[0].commit.yielding, "the commit does not yield")
    same(await host.shell("ls; cat restored"), b"restored\nunsaved\nfrom a backup\n", "the tree")
    same(host.tree.find("clean"), None, "the clean file")


async def next_workspace(host: Host) -> None:
    """the next workspace gets none of the last one's files or commands"""
    host.tree.write("private/hosts", b"x")
    await host.shell("cat private/hosts; echo y > private/daemons", id=host.workspace)
    await host.tidy()
    await host.cut()
    other = Host(host.target)
    host.awaiting = "the next workspace to be served"
    try:
        await other.connect()
        same(await other.shell("ls"), b"", "the listing")
        run = await other.finish(await other.attach(host.workspace, 0))
        require(run.failed, "it can attach to the last workspace's command")
        same(other.stored, [], "the commits")
    finally:
        await other.cut()
        host.disown()

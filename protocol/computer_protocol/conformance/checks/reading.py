"""Commands see the host's tree, and each change to it."""

import random

from ... import limits
from ... import messages as m
from ...content import chunks_of
from ..host import Host
from ..verdict import require, same

ODD_NAMES = ("with space", "-dash", "new\nline", "é€😀", "not-utf8-\udcff", "n" * limits.MAX_NAME)


async def tree(host: Host) -> None:
    """files, directories, links, modes and times are shown as the host has them"""
    host.tree.write("a/b/c/deep", b"deep\n")
    host.tree.write("empty")
    host.tree.write("run", b"#!/bin/sh\necho ran\n", mode=0o750)
    host.tree.symlink("soft", b"a/b/c/deep")
    host.tree.link("a/hard", "run")
    same(await host.shell("ls"), b"a\nempty\nrun\nsoft\n", "the listing")
    same(await host.shell("cat empty soft; readlink soft"), b"deep\na/b/c/deep\n", "the link")
    same(await host.shell("./run; test run -ef a/hard"), b"ran\n", "the program's output")
    got = await host.shell("stat -c '%a %s %h %Y' run")
    same(got, b"750 19 2 1600000000\n", "mode, size, link count and time")


async def names(host: Host) -> None:
    """a name is any bytes but '/' and NUL"""
    for number, name in enumerate(ODD_NAMES):
        host.tree.write(name, b"%d" % number)
    script = "cat " + " ".join(f"'./{name}'" for name in ODD_NAMES)
    same(await host.shell(script), b"012345", "what the files hold")


async def content(host: Host) -> None:
    """a file is put together from plain chunks, compressed chunks and holes"""
    noise = random.Random(1).randbytes(600_000)
    host.tree.write("large", noise, 300_000, b"text " * 200_000, noise, 100_000)
    same(await host.shell("cat large"), host.tree.read("large"), "the content")


async def no_commit(host: Host) -> None:
    """joining a workspace and reading it changes nothing"""
    host.tree.write("folder/file", b"kept")
    await host.shell("ls -lR; cat folder/file")
    await host.barrier()
    same(host.stored, [], "the commits")


async def overwrite(host: Host) -> None:
    """a command sees new content, though it has the old size and time and the old was cached"""
    host.tree.write("file", b"0000")
    await host.connect()
    for number in range(5):
        host.tree.write("file", data := b"%d" % number * 4)
        same(await host.shell("cat file"), data, "the content")


async def entries(host: Host) -> None:
    """a command sees what the host has made, moved, removed and changed since it last looked"""
    host.tree.write("old/file", b"moved")
    host.tree.write("doomed", b"x")
    host.tree.write("becomes-directory", b"x")
    await host.shell("cat old/file doomed becomes-directory; test ! -e made; test ! -e new")
    host.tree.write("made", b"made ")
    host.tree.move("old", "new")
    host.tree.change("new/file", mode=0o600)
    host.tree.remove("doomed")
    host.tree.remove("becomes-directory")
    host.tree.mkdir("becomes-directory")
    same(await host.shell("ls"), b"becomes-directory\nmade\nnew\n", "the listing")
    same(await host.shell("cat made new/file"), b"made moved", "the content")
    same(await host.shell("stat -c %a new/file"), b"600\n", "the mode")
    await host.shell("test ! -e doomed; test ! -e old/file; test -d becomes-directory")
    same(host.stored, [], "the commits")


async def swap(host: Host) -> None:
    """one update may exchange two names, and turn a directory and its parent inside out"""
    host.tree.write("a", b"a")
    host.tree.write("b", b"b")
    host.tree.write("outer/inner/file", b"c")
    await host.shell("cat a b outer/inner/file")
    moves = [("a", "t"), ("b", "a"), ("t", "b"), ("outer/inner", "inner"), ("outer", "inner/outer")]
    for source, target in moves:
        host.tree.move(source, target)
    same(await host.shell("cat a b inner/file; ls inner"), b"bacfile\nouter\n", "what is shown")


async def advance(host: Host) -> None:
    """Changes are shown only once their Advance has come"""
    host.tree.write("file", b"old")
    await host.shell("cat file")
    host.tree.write("file", b"new")
    changes = host.changes([])
    await host.wire.send(*(m.Changes([], [node], []) for node in changes.nodes))
    same(await host.shell("cat file", update=False), b"old", "the content before the Advance")
    await host.wire.send(host.advance([], None))
    same(await host.shell("cat file", update=False), b"new", "the content after it")


async def running(host: Host) -> None:
    """a command that is running comes to see the host's changes, with no barrier"""
    run = await host.ready("test ! -e late; echo ready; until cat late; do sleep 0.02; done")
    host.tree.write("late", b"arrived")
    await host.update()
    await host.said(run, b"arrived")
    await host.finish(run)


async def damage(host: Host) -> None:
    """a chunk that is absent or fails its hash is never shown, and is asked for again"""
    for name in ("absent", "corrupt", "sound"):
        host.tree.write(name, name.encode())
    sound = dict(host.tree.chunks)
    del host.tree.chunks[next(iter(chunks_of(host.tree["absent"].content)))]
    host.tree.chunks[next(iter(chunks_of(host.tree["corrupt"].content)))] = b"CORRUPT"
    for name in ("absent", "corrupt"):
        run = await host.start(f"cat {name}")
        exited = await host.exited(run)
        require(exited.exit_code and not run.stdout, f"the {name} file read as {run.stdout!r}")
    same(await host.shell("cat sound"), b"sound", "the file beside them")
    host.tree.chunks = sound
    same(await host.shell("cat absent corrupt"), b"absentcorrupt", "the files, once fixed")
    same(host.stored, [], "the commits")

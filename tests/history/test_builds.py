"""After a merge, an undo or the restore of a path, `make` builds what the sources now say."""

import shutil

import pytest

from tests.history.databases import change
from tests.support import need, run

PROJECT = {"Makefile": "app: a b\n\tcat a b >app\n", "a": "a1\n", "b": "b1\n"}
IGNORED = {".gitignore": "app\n"}


async def build(ws):
    """What `make` does with that Makefile. Returns what the output then holds."""
    times = {each.name: each.mtime_ns for each in await ws.fs.scandir(".")}
    if max(times["a"], times["b"]) > times.get("app", 0):
        await ws.fs.write_text("app", await ws.fs.read_text("a") + await ws.fs.read_text("b"))
    return " ".join((await ws.fs.read_text("app")).split())


async def perform(ws, script):
    for word in script.split():
        await (build(ws) if word == "make" else ws.fs.write_text(word[0], word + "\n"))


@pytest.fixture
async def project(files):
    await change(files, PROJECT | IGNORED)
    await build(files)
    return files


@pytest.mark.parametrize("first", ["ours", "theirs"])
@pytest.mark.parametrize(
    ("ours", "theirs", "wanted"),
    [
        ("b2", "a2 make", "a2 b2"),
        ("b2 make", "a2", "a2 b2"),
        ("b2 make", "a2 make", "a2 b2"),
        ("", "a2 make a3", "a3 b1"),
        ("", "a2 make a1", "a1 b1"),
        ("a3", "a2 make a3", "a3 b1"),
        ("b2", "a2 make a1", "a1 b2"),
        ("b2 make b1", "a2 make", "a2 b1"),
    ],
)
async def test_after_a_merge(project, ours, theirs, wanted, first):
    async with await project.branch("other") as other:
        turns = [(project, ours), (other, theirs)]
        for ws, script in turns if first == "ours" else turns[::-1]:
            await perform(ws, script)
    for conflict in (await project.merge("other")).conflicts:
        await project.resolve(conflict, "other")
    assert await build(project) == wanted


async def test_a_generated_file_keeps_its_time_and_an_untouched_source_too(project):
    async with await project.branch("other") as other:
        await perform(other, "a2 make")
        built = await other.fs.stat("app")
    untouched = await project.fs.stat("b")
    await project.merge("other")
    assert (await project.fs.stat("app")).mtime_ns == built.mtime_ns
    assert await project.fs.stat("b") == untouched


async def test_a_merge_that_brings_no_build_leaves_our_sources_alone(project):
    async with await project.branch("other") as other:
        await change(other, {"a": "a2\n", ".git/HEAD": "ref"})
    await perform(project, "b2")
    ours = await project.fs.stat("b")
    await project.merge("other")
    assert await project.fs.stat("b") == ours


async def test_an_output_that_nothing_marks_as_generated_is_rebuilt_too(files):
    await change(files, PROJECT)
    await build(files)
    async with await files.branch("other") as other:
        await perform(other, "a2 make")
    await perform(files, "b2")
    await files.merge("other")
    assert await build(files) == "a2 b2"


@pytest.mark.parametrize("undone", ["a", "app"])
async def test_after_an_undo(project, undone):
    await perform(project, "a2 make")
    (step,) = await project.log(path=undone, limit=1)
    await project.undo(step)
    assert await build(project) == ("a1 b1" if undone == "a" else "a2 b1")


async def test_after_undoing_the_removal_of_a_build(project):
    await project.fs.remove("app")
    step = await project.step()
    await perform(project, "b2")
    await project.undo(step)
    assert await build(project) == "a1 b2"


@pytest.mark.parametrize(
    ("script", "path", "wanted"),
    [("a2 make", "a", "a1 b1"), ("a2 make", "app", "a2 b1"), ("a2 make a1", "a", "a1 b1")],
)
async def test_after_the_restore_of_a_path(project, script, path, wanted):
    revision = await project.revision()
    await perform(project, script)
    await project.restore(revision, path=path)
    assert await build(project) == wanted


async def test_with_make_itself(ws):
    need(shutil.which("make"), "make")
    await change(ws, PROJECT | IGNORED)
    await run(ws, "make -s")
    await ws.snapshot("first")
    async with await ws.branch("other") as other:
        await run(other, "echo a2 >a; make -s")
    await run(ws, "echo b2 >b")
    await ws.merge("other")
    assert await run(ws, "make -s; cat app") == "a2\nb2\n"
    await ws.restore("first", path="a")
    assert await run(ws, "make -s; cat app") == "a1\nb2\n"

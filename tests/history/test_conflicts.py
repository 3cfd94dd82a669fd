import pytest

from computer_host import ComputerError, Workspace
from tests.history import conflicting
from tests.history.databases import change
from tests.history.trees import sql, tree


@pytest.fixture
async def conflict(files):
    await files.fs.write_text("d/f", "host", mode=0o600)
    return await conflicting.rewrite(files, "d/f", b"replica")


async def test_what_lost_outlives_collection_and_can_be_put_back(files, conflict):
    assert (conflict.path, conflict.kind, conflict.size) == ("/workspace/d/f", "content", 4)
    await files.gc(keep=0)
    assert await files.read_conflict(conflict) == await files.read_conflict(conflict.id) == b"host"
    await files.resolve(conflict, keep="other")
    assert (await files.fs.read_text("d/f"), await files.conflicts()) == ("host", [])
    (step,) = await files.log(limit=1)
    assert step.summary == "resolve /workspace/d/f"
    await files.restore(step.revision_before)
    assert await files.fs.read_text("d/f") == "replica"


async def test_keeping_the_current_version_frees_the_other(files, conflict):
    before = await tree(files)
    await files.resolve(conflict, keep="current")
    await files.gc(keep=0)
    assert await tree(files) == before
    assert sql(files.path, "SELECT data FROM chunks") == [(b"replica",)]
    for call in (files.resolve, files.read_conflict):
        with pytest.raises(ComputerError, match="no conflict 1"):
            await call(conflict)


async def test_what_lost_comes_back_after_its_directory_is_gone(files, conflict):
    await files.fs.remove("d", recursive=True)
    await files.resolve(conflict, keep="other")
    assert (await files.fs.read_text("d/f"), (await files.fs.stat("d/f")).mode) == ("host", 0o600)


async def test_a_link_at_the_path_is_replaced_and_not_followed(files, conflict):
    await files.fs.write_text("target", "another")
    await files.fs.remove("d/f")
    await files.fs.symlink("../target", "d/f")
    await files.resolve(conflict, keep="other")
    assert [await files.fs.read_text(path) for path in ("d/f", "target")] == ["host", "another"]


async def test_a_resolution_that_fails_keeps_the_conflict(files, conflict):
    await files.fs.remove("d", recursive=True)
    await files.fs.write_text("d", "a file now")
    with pytest.raises(NotADirectoryError):
        await files.resolve(conflict, keep="other")
    with pytest.raises(ValueError, match="keep must be"):
        await files.resolve(conflict, keep="both")
    assert await files.conflicts() == [conflict]


async def test_a_version_that_was_never_seen_is_not_discarded(files):
    await files.fs.write_text("f", "host")
    listed = await conflicting.write_to_replaced(files, "f", b"one")
    latest = await conflicting.write_to_replaced(files, "f", b"one, two")
    with pytest.raises(ComputerError, match="list it again"):
        await files.resolve(listed)
    await files.resolve(latest, keep="other")
    assert await files.fs.read_text("f") == "one, two"


async def test_a_link_that_lost_its_name(files):
    await files.fs.symlink("somewhere", "f")
    conflict = await conflicting.take_name(files, "f", b"replica")
    assert (conflict.kind, await files.read_conflict(conflict)) == ("name", b"somewhere")
    await files.resolve(conflict, keep="other")
    assert await files.fs.readlink("f") == "somewhere"


@pytest.mark.parametrize(("keep", "names"), [("current", ["d", "d.conflict-1"]), ("other", ["d"])])
async def test_a_directory_that_lost_its_name(files, keep, names):
    await files.fs.write_text("d/f", "host")
    conflict = await conflicting.take_name(files, "d", b"replica")
    with pytest.raises(ComputerError, match=r"the directory /workspace/d\.conflict-1"):
        await files.read_conflict(conflict)
    await files.resolve(conflict, keep=keep)
    assert await files.fs.listdir() == names
    assert await files.fs.read_text(f"{names[-1]}/f") == "host"


@pytest.mark.parametrize(("keep", "home"), [(1000, "x/b"), (0, "b")])
async def test_a_refused_move_is_made_by_undoing_the_one_that_won(files, keep, home):
    conflict = await conflicting.cross_moves(files)
    assert (conflict.path, conflict.other_path) == ("/workspace/a", "/workspace/a/b/a")
    await files.gc(keep=keep)
    await files.resolve(conflict, keep="other")
    assert await files.fs.listdir(home) == ["a"]
    assert not await files.fs.exists("a")


async def test_a_refused_move_displaces_nothing(files):
    conflict = await conflicting.cross_moves(files)
    for path in ("x/b", "b"):
        await files.fs.write_text(path, "in the way")
    with pytest.raises(FileExistsError):
        await files.resolve(conflict, keep="other")
    assert await files.conflicts() == [conflict]


@pytest.mark.parametrize(("at", "count"), [(None, 1), (1, 0)])
async def test_a_fork_has_the_conflicts_of_its_history(files, conflict, tmp_path, at, count):
    await files.fork(tmp_path / "fork.db", at)
    async with Workspace(tmp_path / "fork.db", backends=[]) as other:
        lost = [await other.read_conflict(each) for each in await other.conflicts()]
        assert (lost, await other.check()) == ([b"host"] * count, [])


@pytest.fixture
async def overlap(files):
    """The conflict of a merge, in `d/f`."""
    lines = "".join(f"line {n}\n" for n in range(10))
    await files.fs.write_text("d/f", "base\n" + lines)
    async with await files.branch("other") as other:
        await other.fs.write_text("d/f", "theirs\n" + lines)
    await files.fs.write_text("d/f", "ours\n" + lines)
    (conflict,) = (await files.merge("other")).conflicts
    return conflict


async def test_a_conflict_keeps_its_base_until_it_is_resolved(files, overlap):
    await files.delete_branch("other")
    await files.gc(keep=0)
    base = await files.read_conflict(overlap, side="base")
    assert (base[:11], overlap.base_size) == (b"base\nline 0", len(base))
    assert await files.read_conflict(overlap, side="base", offset=1, length=2) == b"as"
    await files.resolve(overlap)
    await files.gc(keep=0)
    assert sql(files.path, "SELECT count(*) FROM chunks") == [(1,)]


async def test_two_new_files_have_no_base(files):
    await files.fs.write_text("f", "host")
    conflict = await conflicting.take_name(files, "f", b"replica")
    assert conflict.base_size is None
    with pytest.raises(ComputerError, match="has no base"):
        await files.read_conflict(conflict, side="base")
    with pytest.raises(ValueError, match="side must be"):
        await files.read_conflict(conflict, side="ours")


@pytest.mark.parametrize("collected", [False, True])
@pytest.mark.parametrize(("old", "new", "path"), [("d/f", "g", "g"), ("d", "e", "e/f")])
async def test_a_conflict_follows_its_file(files, overlap, old, new, path, collected):
    await files.fs.rename(old, new)
    if collected:
        await files.fs.write_text("unrelated", "")
        await files.delete_branch("other")
        await files.gc(keep=0)
    assert [each.path for each in await files.conflicts()] == [f"/workspace/{path}"]
    await files.resolve(overlap, "other")
    assert (await files.fs.read_text(path)).startswith("theirs")
    assert not await files.fs.exists("d/f")


async def test_it_does_not_go_to_another_file_that_took_the_name(files, overlap):
    await files.fs.rename("d/f", "g")
    await files.fs.write_text("d/f", "another")
    await files.resolve(overlap.id, "other")
    assert [(await files.fs.read_text(each))[:6] for each in ("d/f", "g")] == ["anothe", "theirs"]


async def test_the_conflicts_in_one_generated_folder_are_one(files):
    names = [f"web/node_modules/p{n}/index.js" for n in range(300)]
    gone, few = names[0], ["a/node_modules/x", "source.js"]
    await change(files, dict.fromkeys(names + few, "base"))
    async with await files.branch("other") as other:
        await change(other, dict.fromkeys(names + few, "theirs") | {gone: None})
    await change(files, dict.fromkeys(names + few, "ours"))
    *singles, folded = (await files.merge("other")).conflicts
    assert [each.path for each in singles] == [f"/workspace/{each}" for each in few]
    assert (folded.kind, folded.path) == ("generated", "/workspace/web/node_modules")
    await files.resolve(folded, "other")
    assert {await files.fs.read_text(each) for each in names[1:]} == {"theirs"}
    assert not await files.fs.exists(gone)

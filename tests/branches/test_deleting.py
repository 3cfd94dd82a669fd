"""A deleted branch can be restored, whole, until its history is collected."""

import os

import pytest

from computer_host import RevisionError, StoreError, Workspace, blocking
from tests.branches.test_branches import branch_with
from tests.history.trees import size_on_disk


def names(found):
    return [each.name for each in found]


async def test_all_of_it_comes_back(files, tmp_path):
    await branch_with(files, "try", "contested", "work")
    await files.fs.write_text("contested", "main")

    async def seen(path):
        async with Workspace(path, branch="try", backends=[]) as ws:
            lists = ws.log(), ws.snapshots(), ws.conflicts(), ws.records("app").items()
            return [await each for each in (*lists, ws.patch(0))]

    async with Workspace(files.path, branch="try", backends=[]) as branch:
        await branch.merge("main")
        await branch.snapshot("mark")
        await branch.records("app").update({"key": b"value"})
    before = await seen(files.path)
    await files.delete_branch("try")
    await files.gc()
    assert (names(await files.branches()), await files.check()) == (["main"], [])
    with pytest.raises(RevisionError, match="was deleted, and can be restored"):
        await seen(files.path)
    await files.fork(tmp_path / "fork.db")
    with blocking.Workspace(tmp_path / "fork.db", backends=[]) as fork:
        assert fork.restore_branch("try").name == "try"
    await files.restore_branch("try")
    assert await seen(files.path) == await seen(tmp_path / "fork.db") == before and all(before)


async def test_a_name_that_was_used_again(files):
    for path in "first", "second":
        await branch_with(files, "try", path)
        await files.delete_branch("try")
    await files.branch("try")
    with pytest.raises(StoreError, match="restore under another name"):
        await files.restore_branch("try")
    for path in "second", "first":
        await files.restore_branch("try", new_name=path)
        assert await files.fs.at(path).listdir() == [path]
    with pytest.raises(StoreError, match="'try' is not deleted"):
        await files.restore_branch("try")


async def test_several_go_together_or_not_at_all_and_return_in_order(files):
    await files.branch("parent")
    await files.branch("child", at="parent")
    with pytest.raises(RevisionError, match="no branch 'typo'"):
        await files.delete_branch("child", "typo")
    assert await files.deleted_branches() == []
    await files.delete_branch("parent", "child")
    with pytest.raises(StoreError, match="of 'parent': first restore that"):
        await files.restore_branch("child")
    await files.restore_branch("parent")
    assert (await files.restore_branch("child")).parent == "parent"
    await files.delete_branch("parent", "child")
    await files.delete_branch("parent", purge=True)
    with pytest.raises(RevisionError, match=r"has been collected.* none"):
        await files.restore_branch("child")


async def test_deleted_branches_are_bounded_as_history_is(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=2 << 20) as main:
        for number in range(6):
            async with await main.branch(f"b{number}") as branch:
                await branch.fs.write_bytes("large", os.urandom(1 << 20))
            await main.delete_branch(f"b{number}")
        assert names(await main.deleted_branches()) == ["b5", "b4"]
        assert size_on_disk(main) < 3 << 20
        for _ in range(8):
            await main.fs.write_bytes("churn", os.urandom(1 << 20))
        assert (await main.deleted_branches(), await main.check()) == ([], [])


async def test_a_branch_is_merged_until_it_has_new_work_or_the_merge_is_undone(files):
    async def is_merged():
        return (await files.branches())[1].merged

    await branch_with(files, "try", "a")
    seen = [await is_merged()]
    for step in files.merge("try"), files.undo(), files.undo(), branch_with(files, "try", "b"):
        await step
        seen.append(await is_merged())
    assert seen == [False, True, False, True, False]

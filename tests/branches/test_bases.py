"""A merge has the right base after any history. test_against_git.py has the random ones."""

import contextlib
import os
from random import Random

import pytest

from computer_host import StoreError
from computer_host._history.restore import restore_head
from computer_host._history.undo import undo
from computer_host._store import deletion
from computer_host._store.check import check
from tests.branches.histories import Branch
from tests.history.trees import size_on_disk
from tests.simulation.host import new_host

LINES = b"".join(b"%d\n" % number for number in range(1, 10))


@pytest.fixture
def main():
    with new_host() as host:
        branch = Branch(host)
        branch.write("base", LINES)
        yield branch
        assert check(host.db) == []


def start(parent, *names):
    return [Branch(parent.branch(name, parent.host.revision)) for name in names]


def take_back(branch, merged):
    return undo(branch.host, merged.revision, branch.db)


def clean(ours, theirs):
    assert ours.merge(theirs).conflicts == ()
    return sorted(ours.tree())


def test_a_branch_that_both_merged_is_their_base_after_it_is_gone(main):
    fix, other = start(main, "fix", "try")
    fix.write("f", b"bad")
    main.merge(fix), other.merge(fix)
    fix.write("later", b"never merged")
    deletion.delete(main.db, "fix", purge=True)
    main.remove("f")
    main.collect(), other.collect()
    assert fix.kept() == [1, 2]
    assert clean(main, other) == ["base"]
    other.merge(main)
    main.collect(), other.collect()
    assert fix.kept() == []


def test_two_latest_ancestors_are_both_in_the_base(main):
    fix, other = start(main, "fix", "try")
    main.write("secret", b"token")
    other.merge(main)
    for number in range(3):
        fix.write(f"fix{number}", b"")
    main.merge(fix), other.merge(fix)
    main.remove("secret"), other.remove("fix1")
    assert clean(main, other) == ["base", "fix0", "fix2"]


@pytest.mark.parametrize("data", [LINES, LINES.decode().encode("utf-16"), b"\0" + LINES])
@pytest.mark.parametrize("are_alike", [False, True])
def test_ancestors_that_disagree_conflict_unless_both_settled_it_alike(main, data, are_alike):
    main.write("f", data)
    a, b = start(main, "a", "b")
    a.write("f", data.replace(b"5", b"a")), b.write("f", data.replace(b"5", b"b"))
    (x,), (y,) = start(a, "x"), start(b, "y")
    assert x.merge(b).conflicts and y.merge(a).conflicts
    if are_alike:
        y.write("f", data.replace(b"5", b"a"))
    assert len(x.merge(y).conflicts) == (0 if are_alike else 1)
    assert x.tree()["f"][0] == data.replace(b"5", b"a")


@pytest.mark.parametrize("paths", [("app.db", "app.db-wal"), ("pg/base/1", "pg/base/2")])
@pytest.mark.parametrize("are_alike", [False, True])
def test_ancestors_that_disagree_on_a_database_do_too(main, paths, are_alike):
    def store(branch, path, letter):
        branch.write(path, letter * 4096)

    main.write("pg/PG_VERSION", b"16")
    for path in paths:
        store(main, path, b"\0")
    a, b = start(main, "a", "b")
    store(a, paths[0], b"\1"), store(b, paths[1], b"\2")
    (x,), (y,) = start(a, "x"), start(b, "y")
    assert x.merge(b).conflicts and y.merge(a).conflicts
    if are_alike:
        store(y, paths[0], b"\1"), store(y, paths[1], b"\0")
    assert [each.kind for each in x.merge(y).conflicts] == ([] if are_alike else ["database"])
    assert x.tree() == a.tree()


def test_after_an_older_merge_is_undone_all_of_the_branch_comes(main):
    (b,) = start(main, "b")
    b.write("one", b"1")
    first = main.merge(b)
    b.write("two", b"2")
    main.merge(b)
    take_back(main, first)
    b.remove("two")
    main.collect(), b.collect()
    assert clean(main, b) == ["base", "one"]


def test_a_merge_that_changed_nothing_is_not_credited_to_an_earlier_branch(main):
    (b,) = start(main, "b")
    b.write("f", b"")
    (early,) = start(main, "early")
    early.merge(b)
    b.remove("f")
    assert main.merge(b).changes == ()
    assert clean(early, b) == ["base"]


def test_branches_that_keep_merging_each_other_keep_no_old_bases(main):
    (b,) = start(main, "b")
    for number in range(20):
        main.write("main", b"%d" % number), b.write("b", b"%d" % number)
        main.merge(b), b.merge(main)
    for each in main, b, main, b:
        each.collect()
    assert len(main.kept()) <= 3 and len(b.kept()) <= 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", 40))))
def test_however_merges_are_taken_back_no_branch_loses_its_work(main, seed):
    """Each branch writes only its own files, so none may conflict, and in the end main has all."""
    chance, owners = Random(seed), start(main, "x", "y", "z")
    own, merges = {each: set() for each in owners}, []
    for number in range(40):
        owner, roll = chance.choice(owners), chance.random()
        if roll < 0.3:
            owner.write(name := f"{owner.name}{number}", b"%d" % number)
            own[owner].add(name)
        elif roll < 0.4 and own[owner]:
            owner.remove(name := chance.choice(sorted(own[owner])))
            own[owner].remove(name)
        elif roll < 0.65:
            done = main.merge(owner)
            assert done.conflicts == ()
            merges += [done] if done.changes else []
        elif roll < 0.75:
            assert owner.merge(main).conflicts == ()
        elif roll < 0.93 and merges:
            with contextlib.suppress(StoreError):  # It has been collected.
                done = merges.pop(chance.randrange(len(merges)))
                if roll < 0.88:
                    take_back(main, done)
                else:
                    restore_head(main.host, done.revision_before, None, main.db)
                    merges = [each for each in merges if each.revision < done.revision]
        else:
            chance.choice([main, *owners]).collect()
        assert {name for name in owner.tree() if name[0] == owner.name} == own[owner]
    for owner in owners:
        clean(main, owner)
    assert main.tree().keys() == {"base"}.union(*own.values())


async def test_a_merge_that_is_undone_and_purged_returns_its_space(files):
    async with await files.branch("try") as branch:
        await branch.fs.write_bytes("large", os.urandom(4 << 20))
    await files.merge("try")
    await files.undo()
    await files.delete_branch("try")
    await files.gc(keep=0)
    assert size_on_disk(files) < 1 << 20

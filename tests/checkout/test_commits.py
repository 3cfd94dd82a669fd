"""Commits travel as commits, and uncommitted work stays uncommitted, in both directions."""

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.checkout.sides import Sides, commit, first_quick, reasons


@pytest.mark.parametrize("init", first_quick(1, ["--object-format=sha256", ""]))
async def test_three_rounds_with_work_of_both_kinds_on_both_sides(sides, init):
    await sides.start(init=init)
    await sides.agent(commit("one", "sed -i s/1/one/ a") + "; echo draft >>b; echo new >new")
    before = sides.picture()
    preview = await sides.pull(dry_run=True)
    assert (sides.picture(), sides.user("git branch -r")) == (before, "")
    pulled = await sides.pull()
    assert (pulled.changes, pulled.commits) == (preview.changes, preview.commits)
    assert [each.subject for each in pulled.commits] == ["one"]
    assert sides.here() == await sides.there() == "M b, ?? new, one, start"

    sides.user("sed -i s/9/nine/ a; git commit -qm mine a; sed -i s/5/staged/ a; git add a")
    sides.user("sed -i s/7/unstaged/ a")
    await sides.agent(commit("two", "sed -i s/3/three/ a") + "; git gc -q")
    assert not (await sides.pull()).conflicts
    assert sides.here() == "MM a, Merge computer/main, two, mine, one, start"
    assert sides.user("git show HEAD:a") == "one, 2, three, 4, 5, 6, 7, 8, nine"
    assert sides.user("git show :a") == "one, 2, three, 4, staged, 6, 7, 8, nine"

    await sides.push()
    assert await sides.there() == sides.here()
    sides.user("git commit -qam more; git mv b c; git commit -qm move; git tag -am v1 v1")
    await sides.agent(commit("three", "sed -i s/11/eleven/ b") + "; echo x >later")
    assert not (await sides.push()).conflicts
    assert (await sides.there()).startswith("?? later, Merge the workspace's commits into main")
    assert await sides.agent("head -1 c; git tag") == "eleven, v1"
    await sides.pull()
    assert sides.here() == await sides.there()
    for again in await sides.pull(), await sides.push():
        assert (again.changes, again.commits, again.revision) == ((), (), None)


@pytest.mark.parametrize(
    "rewrite",
    first_quick(
        1,
        [
            "git reset -q --soft HEAD~2; git commit -qm squashed",
            "git commit -q --amend -m squashed",
        ],
    ),
)
@pytest.mark.parametrize("direction", ["pull", "push"])
async def test_commits_that_the_user_rewrote_never_come_back(sides, rewrite, direction):
    await sides.start()
    await sides.agent(f"{commit('one')}; {commit('two')}")
    await sides.pull()
    kept = sides.user(f"{rewrite}; git log --format=%s")
    assert (await sides.pull()).commits == ()
    await sides.agent(commit("three", "echo 3 >>two"))
    await getattr(sides, direction)()
    assert (sides.here() if direction == "pull" else await sides.there()) == f"three, {kept}"
    await sides.pull()
    await sides.push()
    assert sides.here() == await sides.there() == f"three, {kept}"


AWKWARD = [
    ("git switch -qc other", "", "you are on the branch other", "git switch -q main"),
    ("git switch -q --detach", "", "a detached HEAD", "git switch -q main"),
    (
        "GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi HEAD~ 2>&1",
        "",
        "a rebase is in progress",
        "git rebase --abort",
    ),
    ("", "git reset -q --hard HEAD~", "rewritten or dropped", "git reset -q --keep computer/main"),
    ("touch .git/index.lock", "", "index.lock", "rm .git/index.lock"),
]


@pytest.mark.parametrize(("user", "agent", "reason", "way_on"), AWKWARD)
async def test_at_an_awkward_moment_a_pull_only_fetches(sides, user, agent, reason, way_on):
    await sides.start()
    await sides.agent(commit("one"))
    await sides.pull()
    sides.user(user or ":")
    await sides.agent(f"{agent or ':'}; {commit('two')}; echo draft >>a")
    before = sides.picture()
    assert reason in reasons(await sides.pull())
    assert sides.picture() == before
    assert sides.user("git log -1 --format=%s computer/main") == "two"
    sides.user(way_on)
    assert not (await sides.pull()).conflicts
    assert sides.here() == await sides.there()


async def test_the_users_branch_never_goes_back(sides):
    await sides.start()
    await sides.agent(commit("one"))
    await sides.pull()
    await sides.ws.undo()
    assert "rewritten or dropped" in reasons(await sides.pull())
    await sides.pull(keep="workspace")
    assert sides.here() == "D one, one, start"


async def test_a_push_carries_the_work_over_to_the_users_new_branch(sides):
    await sides.start()
    await sides.agent(commit("one"))
    sides.user(f"git switch -qc feature; {commit('mine')}")
    await sides.push()
    assert (
        await sides.agent("git branch --show-current; git log -1 --format=%s main")
        == "feature, one"
    )
    await sides.pull()
    assert sides.user("git status -s; ls; git log --format=%s main") == "a, b, mine, one, start"


STATES = [
    "git reset -q --hard HEAD~",
    "git switch -q --detach $(git rev-parse HEAD~)",
    "git mv a c; echo n >n; git add -N n; chmod +x b",
    "git branch -D old; git branch old/new; git tag v1; git gc -q",
    "git switch -q --orphan fresh; echo n >n; git add n",
    "git switch -q old; sed -i s/1/x/ a; git commit -qam x; ! git merge main",
    "git update-index --index-version 4 --split-index; git rm -q b",
]


@pytest.mark.parametrize("change", first_quick(2, STATES[::-1]))
async def test_a_push_gives_an_untouched_repository_the_users_state(sides, change):
    await sides.start(f"git branch old; {commit('one', 'sed -i s/1/y/ a')}; git pack-refs --all")
    await sides.agent("git status -s")
    sides.user(change)
    assert not (await sides.push()).conflicts
    look = "git fsck --no-dangling 2>/dev/null; git status; git show-ref; git ls-files -s; ls"
    assert await sides.agent(look) == sides.user(look)
    sides.user("git reset -q --hard; git clean -qfd; git switch -q main")
    assert not (await sides.push()).conflicts
    assert await sides.agent(look) == sides.user(look)


@pytest.mark.parametrize("direction", ["pull", "push"])
@pytest.mark.parametrize(
    ("keep", "line"), first_quick(1, [("workspace", "theirs"), ("local", "mine")])
)
async def test_overlapping_commits_change_nothing_until_a_side_is_kept(
    sides, direction, keep, line
):
    await sides.start()
    await sides.agent(commit("theirs", "sed -i 's/1/theirs/; s/9/nine/' a"))
    sides.user(commit("mine", "sed -i s/1/mine/ a; echo 20 >>b"))
    before, move = (sides.picture(), await sides.ws.revision()), getattr(sides, direction)
    assert [each.path for each in (await move()).conflicts] == ["/workspace/a"]
    assert (sides.picture(), await sides.ws.revision()) == before
    assert not (await move(keep=keep)).conflicts
    await sides.pull()
    await sides.push()
    look = "git status -s; git rev-list --count HEAD; sed -n '1p;$p' a; tail -1 b"
    assert sides.user(look) == await sides.agent(look) == f"4, {line}, nine, 20"


async def test_files_alone_first_and_the_commits_later(sides):
    await sides.start()
    await sides.agent(commit("one"))
    await sides.pull(commits=False)
    assert (sides.here(), sides.user("git branch -r")) == ("?? one, start", "")
    await sides.pull()
    assert sides.here() == "one, start"
    sides.user(commit("mine"))
    await sides.push(commits=False)
    assert await sides.there() == "?? mine, one, start"
    await sides.push()
    assert await sides.there() == "mine, one, start"


async def test_the_agents_own_branches_and_an_ignored_file_that_it_committed(sides):
    await sides.start(commit("rules", "echo '*.log' >.gitignore"))
    await sides.agent(f"git switch -qc idea; {commit('idea')}; git switch -qc fix main")
    await sides.agent(
        "echo 1 >kept.log; echo 2 >other.log; git add -f kept.log; git commit -qm fix"
    )
    await sides.pull()
    assert sides.user("git branch -r") == "computer/fix, computer/idea, computer/main"
    assert (sides.here(), sides.user("ls")) == ("fix, rules, start", "a, b, kept.log")


async def test_a_pull_is_undone_with_its_commits_and_can_be_made_again(sides):
    await sides.start()
    await sides.agent(commit("one", "sed -i s/1/one/ a; git mv b c"))
    sides.user(commit("mine") + "; sed -i s/5/five/ a; git add a")
    before = sides.picture()
    await sides.pull()
    pulled = sides.here()
    await sides.ws.fs.undo_pull()
    assert sides.picture() == before
    await sides.pull()
    assert sides.here() == pulled


async def test_undoing_a_push_leaves_the_users_commits_to_push_again(sides):
    await sides.start()
    sides.user(commit("mine") + "; echo draft >>a; git tag v1")
    await sides.ws.undo((await sides.push()).revision)
    await sides.agent(commit("one"))
    assert not (await sides.pull()).conflicts
    assert sides.here() == "M a, Merge computer/main, one, mine, start"
    await sides.push()
    assert (await sides.there(), await sides.agent("git tag")) == (sides.here(), "v1")


async def test_a_folder_that_becomes_a_repository(sides):
    sides.folder.mkdir()
    sides.user("echo 1 >a")
    await sides.ws.fs.upload(sides.folder, ".", gitignore=True)
    sides.user(f"git init -q; {commit('first')}; git rm -q --cached a")
    await sides.push()
    await sides.agent("git commit -qm second")
    await sides.pull()
    assert sides.here() == await sides.there() == "?? a, second, first"


def on_branch(sides, name, mount):
    return Workspace(sides.ws.path, branch=name, backends=[SandboxBackend(mount=mount)])


@pytest.mark.parametrize("their_branch", first_quick(1, ["git switch -qc idea;", ""]))
async def test_merging_two_branches_that_committed_gives_both(sides, mount, their_branch):
    await sides.start("git update-index --index-version 4")
    await sides.ws.branch("try")
    async with on_branch(sides, "try", mount) as other:
        work = commit("theirs", "sed -i s/1/one/ a; git mv b c")
        await Sides(other, None).agent(f"{their_branch} {work}; git gc -q; echo x >draft")
    await sides.agent(commit("ours", "sed -i s/9/nine/ a; echo 20 >>b"))
    assert (await sides.ws.merge("try")).conflicts == ()
    assert await sides.there() == "?? draft, Merge try, theirs, ours, start"
    await sides.pull()
    assert sides.here() == await sides.there()


@pytest.mark.parametrize(
    ("then", "conflicts", "status"),
    [
        (":", ["content"], "Merge try, theirs, ours, start"),
        ("echo 1 >>b; git stash -q", ["repository", "content"], "?? theirs, ours, start"),
    ],
)
async def test_a_merge_leaves_to_a_person_what_git_would(sides, mount, then, conflicts, status):
    await sides.start()
    await sides.ws.branch("try")
    async with on_branch(sides, "try", mount) as other:
        work = commit("theirs", "sed -i s/1/theirs/ a; touch theirs")
        await Sides(other, None).agent(f"{work}; {then}")
    await sides.agent(f"{commit('ours', 'sed -i s/1/ours/ a')}; {then}")
    assert [each.kind for each in (await sides.ws.merge("try")).conflicts] == conflicts
    assert (await sides.there(), await sides.agent("head -1 a")) == (status, "ours")


@pytest.mark.parametrize(
    "form", first_quick(1, ["--split-index", "--index-version 4", "--untracked-cache"])
)
async def test_mere_use_of_git_is_no_change_to_merge(sides, mount, form):
    await sides.start(f"git update-index {form}")
    await sides.ws.branch("try")
    async with on_branch(sides, "try", mount) as other:
        await Sides(other, None).agent(f"{commit('theirs')}; echo 1 >>b; git add b")
    await sides.agent("touch a b; git status; git diff; git log")
    assert (await sides.ws.merge("try")).conflicts == ()
    assert await sides.there() == "M  b, theirs, start"


async def test_a_branch_pulls_and_pushes_and_main_then_knows(sides, mount):
    await sides.start()
    await sides.agent(commit("early"))
    await sides.ws.branch("try")
    async with on_branch(sides, "try", mount) as other:
        branch = Sides(other, sides.folder)
        await branch.agent(commit("one", "sed -i s/1/one/ a"))
        await branch.pull()
        assert (sides.here(), sides.user("git branch -r")) == (
            "one, early, start",
            "computer-try/main",
        )
        sides.user("echo mine >mine")
        await branch.push()
        assert await branch.there() == sides.here()
    sides.user("sed -i s/one/uno/ a; git commit -q --amend -am uno")
    merged = await sides.ws.merge("try")
    await sides.ws.delete_branch("try")
    pulled = await sides.pull()
    assert (pulled.conflicts, pulled.commits, sides.here()) == (
        (),
        (),
        "?? mine, uno, early, start",
    )
    await sides.ws.undo(merged.revision)
    await sides.pull()
    assert sides.user("cat mine; head -1 a") == "mine, uno"

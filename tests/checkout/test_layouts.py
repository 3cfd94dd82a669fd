"""Submodules, linked worktrees, shallow and sparse clones, and filters: each works, or says so."""

import shutil

import pytest

from tests.checkout.sides import START, commit, first_quick, reasons, shell
from tests.support import need

SUBMODULE = (
    f"git init -q ../lib; (cd ../lib; {START}); git submodule -q add ../lib vendor/lib;"
    "git commit -qm vendor"
)


async def test_commits_in_a_submodule_go_both_ways(sides):
    await sides.start(SUBMODULE)
    await sides.agent(f"(cd vendor/lib; {commit('theirs')}); git commit -qam bump")
    sides.user(f"(cd vendor/lib; {commit('mine')}); git commit -qam my-bump")
    assert not (await sides.pull()).conflicts
    await sides.push()
    look = "git status -s; git submodule status | cut -c1-41; cd vendor/lib; git fsck; ls"
    assert sides.user(look) == await sides.agent(look)
    assert sides.user(look)[40:] == ", a, b, mine, theirs"


@pytest.mark.parametrize(
    "change",
    first_quick(
        1, ["git mv vendor/lib moved", "git rm -q vendor/lib", "git mv vendor third-party"]
    ),
)
@pytest.mark.parametrize("then", [":", "git commit -qm change"])
async def test_a_submodule_that_the_agent_moved_stops_a_pull(sides, change, then):
    await sides.start(SUBMODULE)
    await sides.agent(f"{change}; {then}; echo 10 >>a")
    before = sides.picture()
    assert "submodule" in reasons(await sides.pull())
    assert sides.picture() == before
    sides.user(change)
    assert not (await sides.pull()).conflicts
    assert sides.user("git submodule status >/dev/null; tail -1 a") == "10"


async def test_a_submodule_that_the_user_adds_moves_and_removes(sides):
    await sides.start()
    look = "git status -s; git submodule status | cut -c1-41; ls"
    for change in SUBMODULE, "git mv vendor/lib moved; git commit -qm mv", "git rm -q moved":
        sides.user(change)
        assert not (await sides.push()).conflicts
        assert await sides.agent(look) == sides.user(look)


CLONES = [
    "git -C ../origin worktree add -q -b side ../project",
    "git clone -q --depth 1 file://$PWD/../origin .",
    "git clone -q --filter=blob:none file://$PWD/../origin .",
    "git clone -q --sparse ../origin .",
]


@pytest.mark.parametrize("clone", first_quick(2, CLONES))
async def test_other_kinds_of_checkout_go_both_ways(sides, tmp_path, clone):
    history = f"{START}; {commit('old', 'mkdir d; echo 1 >d/f; echo 10 >>a')}"
    shell(tmp_path, f"git init -q origin; mkdir project; cd origin; {history}")
    shell(tmp_path, "git -C origin config uploadpack.allowFilter true")
    sides.user(clone)
    await sides.ws.fs.upload(sides.folder, ".", gitignore=True)
    for number, direction in enumerate([sides.pull, sides.push]):
        await sides.agent(commit(f"theirs{number}"))
        sides.user(commit(f"mine{number}"))
        assert not (await direction()).conflicts
    await sides.pull()
    assert sides.here() == await sides.there()
    assert sides.here().startswith("Merge the workspace's")


async def test_a_worktree_that_the_agent_made_comes_only_as_its_branch(sides):
    await sides.start()
    await sides.agent(f"git worktree add -q trees/x; cd trees/x; {commit('x')}")
    pulled = await sides.pull()
    assert [each.path for each in pulled.skipped] == ["/workspace/trees/x"]
    assert sides.user("git status -s; git log -1 --format=%s computer/x") == "x"
    assert (await sides.push()).changes == ()


async def test_a_commit_that_bypassed_the_users_filter_is_refused(sides, git_settings):
    sides.folder.parent.joinpath("gitconfig").write_text(
        git_settings.read_text() + '[filter "lfs"]\nclean = rev\nsmudge = rev\nrequired = true\n'
    )
    await sides.start(commit("large", "echo '*.bin filter=lfs' >.gitattributes; echo abc >x.bin"))
    await sides.agent("echo 10 >>a; git commit -qm fine a")
    assert not (await sides.pull()).conflicts
    sides.user(commit("mine", "echo def >x.bin"))
    await sides.push()
    assert await sides.agent("cat x.bin; git show HEAD:x.bin") == "def, fed"
    await sides.agent(commit("raw", "echo ghi >x.bin"))
    before = sides.picture()
    assert "x.bin, which has to pass through your `lfs` filter" in reasons(await sides.pull())
    assert sides.picture() == before
    await sides.pull(commits=False)
    assert sides.user("git status -s; cat x.bin") == "M x.bin, ghi"


async def test_git_lfs_files_stay_pointers_and_a_refused_pull_has_a_way_on(sides, tmp_path):
    need(shutil.which("git-lfs"), "git-lfs")
    shell(tmp_path, "git lfs install --skip-repo")
    await sides.start(commit("large", "git lfs track '*.bin'; seq 500 >x.bin"))
    assert await sides.agent(f"{commit('text')}; git show --name-only --format=") == "text"
    assert not (await sides.pull()).conflicts
    await sides.agent(commit("larger", "seq 600 >x.bin"))
    assert "`lfs` filter" in reasons(await sides.pull())
    await sides.pull(commits=False)
    sides.user("git commit -qam mine")
    assert not (await sides.pull()).conflicts
    await sides.push()
    assert sides.here() == await sides.there()
    assert sides.user("git status -s; git lfs fsck; tail -1 x.bin") == "Git LFS fsck OK, 600"


async def test_global_settings_that_give_bytes_their_meaning_go_in(sides, git_settings, tmp_path):
    git_settings.write_text(
        git_settings.read_text() + "[core]\nautocrlf = true\nsafecrlf = false\n"
    )
    shell(tmp_path, "mkdir -p config/git; cd config/git; echo '*.raw -text' >attributes")
    shell(tmp_path, "echo '*.swp' >config/git/ignore")
    await sides.start(commit("raw", r"printf '1\r\n' >x.raw") + "; rm a b; git checkout -q .")
    edit = "touch x.raw b a.swp; sed -i s/2/two/ a"
    assert await sides.agent(f"{commit('one', edit)}; git show --numstat --format=") == "1\t1\ta"
    await sides.pull()
    assert (sides.here(), sides.user("grep -c $'\\r' a")) == ("one, raw, start", "9")

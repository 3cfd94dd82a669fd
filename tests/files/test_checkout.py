"""A checkout arrives as git sees it. Set CHECKOUT_SEEDS to try more random repositories."""

import os
import random
import shutil

import pytest

from tests.files.checkouts import files_in, git, put, random_repository, repository, seen_by_git
from tests.support import run

FILES = {
    ".gitignore": "*.log\n*.idx\nbuild/\n.*\n",
    "sample.log": "",
    "pkg/a.py": "",
    "pkg/b.log": "",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    return put(tmp_path / "home", {".gitconfig": ""})


@pytest.fixture
def main(tmp_path):
    return put(repository(tmp_path / "main", FILES), {"new.py": "", "pkg/junk.log": ""})


@pytest.fixture
def copied(files, tmp_path_factory):
    async def copy(local, **options):
        """The result of an upload, and a plain download of what arrived."""
        result = await files.fs.upload(local, "copy", gitignore=True, **options)
        await files.fs.download("copy", copy := tmp_path_factory.mktemp("copy"))
        return result, copy

    return copy


def state(directory):
    git(directory, "fsck", "--no-dangling")
    status = git(directory, "status", "--porcelain", "--branch", "-uall")
    return (
        status,
        git(directory, "log", "--all", "--format=%H %D"),
        git(directory, "ls-files", "-s"),
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHECKOUT_SEEDS", 6))))
async def test_a_random_repository_is_the_same_to_git(files, copied, tmp_path, seed):
    tree = random_repository(tmp_path / "tree", random.Random(seed))
    expected = seen_by_git(tree)
    result, copy = await copied(tree)
    assert (files_in(copy), result.skipped, result.notes) == (expected, (), ())
    assert state(copy) == state(tree)

    await files.fs.upload(tree, "all")
    await files.fs.download("all", tmp_path / "down", gitignore=True)
    await files.fs.download_tar("all", tmp_path / "all.tar")
    await files.fs.upload_tar(tmp_path / "all.tar", "tar", gitignore=True)
    await files.fs.download("tar", tmp_path / "tar")
    for other in tmp_path / "down", tmp_path / "tar":
        assert (files_in(other), state(other)) == (expected, state(tree))
    source = {
        p.removeprefix("/workspace/all/") async for p in files.fs.glob("all/**", generated=False)
    }
    assert {path for path in source if (tree / path).is_file()} == expected


async def test_git_in_the_sandbox_agrees(ws, main, tmp_path):
    git(main, "submodule", "add", "-q", repository(tmp_path / "lib", FILES), "lib")
    git(main, "commit", "-qm", "Add a library")
    git(main, "gc", "-q")
    git(main, "worktree", "add", "-q", tmp_path / "linked")
    git(tmp_path / "linked", "submodule", "update", "-q", "--init")
    asking = "git status --porcelain --branch; git log --format=%H; git -C lib status -s; git fsck"
    for name in "main", "linked":
        tree = put(tmp_path / name, {"pkg/a.py": "edited", "lib/sample.log": "edited"})
        await ws.fs.upload(tree, name, gitignore=True)
        expected = "".join(git(tree, *each.split()[1:]) for each in asking.split(";"))
        assert await run(ws, f"set -e; cd {name}; {asking}") == expected


async def test_given_patterns_reach_into_git_only_by_naming_it(copied, main):
    git(main, "gc", "-q")
    put(main, {".git/hooks/secret": ""})
    _, copy = await copied(main, ignore=["*.idx", "objects", "build/", ".git/hooks", "sample.log"])
    assert " D sample.log" in state(copy)[0]
    assert not (copy / ".git/hooks").exists()


@pytest.mark.parametrize("setting", ["", "[core]\nexcludesFile = ~/mine\n"])
async def test_the_users_own_excludes_count(copied, main, home, setting):
    put(home, {".gitconfig": setting, "git/ignore": "*.swp\n", "mine": "*.bak\n*.py\n"})
    put(main, {"a.swp": "", "a.bak": "", "b.bak": "", ".git/info/exclude": "!b.bak"})
    _, copy = await copied(main)
    assert files_in(copy) == seen_by_git(main)
    assert ("a.swp" in files_in(copy), "a.bak" in files_in(copy)) == (bool(setting), not setting)


@pytest.mark.parametrize("kind", ["worktree", "worktree of bare", "submodule", "sparse"])
async def test_a_checkout_whose_git_lies_elsewhere_gets_its_own(copied, main, tmp_path, kind):
    tree = tmp_path / "linked"
    if kind == "submodule":
        git(main, "submodule", "add", "-q", repository(tmp_path / "lib", FILES), "lib")
        tree = main / "lib"
    else:
        if kind == "worktree of bare":
            git(tmp_path, "clone", "-q", "--bare", main, main := tmp_path / "bare.git")
        git(main, "worktree", "add", "-q", "-b", "topic", tree)
        put(main, {".git/MERGE_HEAD": git(main, "rev-parse", "HEAD")})
    if kind == "sparse":
        git(tree, "sparse-checkout", "set", "--sparse-index", "other")
    git(put(tree, {"staged.log": "", "junk.log": "", "new": ""}), "add", "-f", "staged.log")
    expected = seen_by_git(tree), state(tree)
    result, copy = await copied(tree)
    shutil.rmtree(main)
    assert ((files_in(copy), state(copy)), result.skipped) == (expected, ())
    assert not (copy / ".git/MERGE_HEAD").exists()
    git(copy, "commit", "-qm", "It stands alone")


async def test_a_worktree_inside_its_repository_does_not_lead_back_to_the_disk(copied, main):
    git(main, "worktree", "add", "-q", "trees/one")
    expected = state(main / "trees/one")
    _, copy = await copied(main)
    shutil.rmtree(main)
    assert state(copy / "trees/one") == expected


async def test_a_subfolder_obeys_its_repository_and_has_no_history(copied, main):
    result, copy = await copied(main / "pkg")
    assert files_in(copy) == {"a.py", "b.log"}
    assert "copy the whole repository" in result.notes[0]


async def test_patterns_ignore_case_where_git_does(copied, main):
    put(main, {"Prod.LOG": "", "Kept.LOG": "", "Build/x": ""})
    git(main, "config", "core.ignoreCase", "true")
    git(main, "add", "-f", "Kept.LOG")
    assert files_in((await copied(main))[1]) == seen_by_git(main)


async def test_a_database_is_ignored_whole_or_not_at_all(copied, main):
    kept = ["kept.db", "kept.db-wal", "pg/PG_VERSION", "pg/build/1", "pg/a.log", "trip-journal"]
    put(main, dict.fromkeys([*kept, "app.db", "app.db-wal", "app.db-shm", "trip"], "x"))
    put(main, {".git/info/exclude": "app.db\ntrip\nkept.db-wal\n"})
    assert files_in((await copied(main))[1]) == {*FILES, "new.py", *kept}


async def test_naming_an_ignored_folder_copies_it(copied, main):
    _, copy = await copied(put(main / "build", {"out.log": "", ".gitignore": "x", "x": ""}))
    assert files_in(copy) == {".gitignore", "out.log"}


async def test_a_git_that_would_not_work_is_left_out_with_the_reason(files, copied, main, tmp_path):
    git(tmp_path, "clone", "-q", "--shared", main, tmp_path / "trees/borrower")
    put(tmp_path, {"trees/planted/.git": f"gitdir: {main}/.git", "trees/lost/.git": "gitdir: ../x"})
    result, copy = await copied(tmp_path / "trees")
    reasons = {each.path.split("/")[-2]: each.reason for each in result.skipped}
    assert "git repack -a -d" in reasons["borrower"]
    assert "does not name this folder" in reasons["planted"]
    assert "is not there" in reasons["lost"]
    assert not list(copy.rglob(".git"))
    assert (copy / "borrower/sample.log").exists()

    git(tmp_path / "trees/borrower", "repack", "-a", "-d")
    (tmp_path / "trees/borrower/.git/objects/info/alternates").unlink()
    _, copy = await copied(tmp_path / "trees")
    assert state(copy / "borrower") == state(tmp_path / "trees/borrower")


async def test_a_damaged_index_is_an_error_and_not_a_guess(copied, main):
    (main / ".git/index").write_bytes(b"DIRC\0\0\0\x09\0\0\0\0")
    with pytest.raises(OSError, match=r"index is unreadable.*main/.git/index"):
        await copied(main)


async def test_a_second_upload_shows_a_branch_that_git_has_packed_since(copied, main):
    await copied(main)
    git(main, "commit", "-qm", "Later", "--allow-empty")
    git(main, "gc", "-q")
    _, copy = await copied(main)
    assert state(copy) == state(main)

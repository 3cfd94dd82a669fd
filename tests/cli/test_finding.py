"""`computer init`, and finding its workspace from a folder below."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import need


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def found(computer):
    return json.loads(computer("status", "--json").stdout)["workspace"]


@pytest.fixture
def project(computer, tmp_path, monkeypatch):
    git("init", "-q", "project")
    (tmp_path / "project/src/deep").mkdir(parents=True)
    (tmp_path / "project/src/deep/f").write_text("local\n")
    monkeypatch.chdir(tmp_path / "project")
    git("add", ".")
    git("commit", "-qm", "first")
    return tmp_path / "project"


def test_a_checkouts_workspace_is_found_from_below_and_git_leaves_it_alone(computer, project):
    os.chdir("src")
    computer("init")
    assert found(computer) == f"{project}/.git/computer/workspace.db"
    computer("exec", "-n", "-C", "/workspace", "mkdir -p src/deep")
    assert (
        computer.pipe("exec", "pwd; echo kept >~/note; echo x >deep/new")[1] == b"/workspace/src\n"
    )
    assert computer.pipe("exec", "-C", "deep", "pwd")[1] == b"/workspace/src/deep\n"
    assert computer("ls").stdout == "deep/\n"
    assert computer("cat", "deep/new", "/workspace/src/deep/new").stdout == "x\nx\n"
    os.chdir(project)
    assert git("status", "--porcelain", "--ignored") == ""
    git("clean", "-fdxq")
    computer("config", "--memory", "1g")
    computer("init")
    assert computer.pipe("exec", "cat ~/note src/deep/new")[1] == b"kept\nx\n"
    assert computer("config").stdout == "--keep-home\n--memory 1g\n"
    assert not list(project.glob("**/src/**/workspace.db"))


def test_historys_paths_start_in_the_subfolder(computer, project):
    computer("init")
    computer("exec", "-n", "echo top >f")
    computer("snapshot", "before")
    computer("exec", "-n", "echo edited | tee f src/deep/f")
    os.chdir("src/deep")
    assert "echo top" not in computer("log", "f").stdout
    assert computer("diff", "--summary", "--path", "f").stdout == "modified /workspace/src/deep/f\n"
    computer("restore", "before", "f")
    assert computer("cat", "f", "/workspace/f").stdout == "local\nedited\n"
    computer("undo", "--path", "f")
    assert computer("cat", "f").stdout == "edited\n"
    assert "src/deep/missing" in computer("share", "missing", code=1).stderr


def test_a_moved_project_and_a_linked_worktree_each_have_their_own(computer, project, tmp_path):
    computer("init")
    shutil.copytree(project, tmp_path / "copy")
    os.chdir(tmp_path / "copy/src")
    assert found(computer) == f"{tmp_path}/copy/.git/computer/workspace.db"
    git("worktree", "add", "-q", tmp_path / "linked")
    os.chdir(tmp_path / "linked/src")
    assert "computer init" in computer("status", code=1).stderr
    computer("init")
    assert found(computer) == f"{tmp_path}/copy/.git/worktrees/linked/computer/workspace.db"


def test_a_plain_folder_keeps_its_workspace_when_it_becomes_a_repository(computer, tmp_path):
    computer("init")
    git("init", "-q")
    assert git("status", "--porcelain") == ""
    os.mkdir("below")
    os.chdir("below")
    computer("init")
    assert found(computer) == f"{tmp_path}/.computer/workspace.db"


def test_the_search_finds_only_what_this_users_init_made(computer, project, monkeypatch):
    computer("-w", project / "workspace.db", "config", "--keep-home")
    os.chdir("src")
    assert "there is no workspace" in computer("status", code=1).stderr

    os.mkdir(project / ".computer")
    os.rename(project / "workspace.db", project / ".computer/workspace.db")
    assert "was not made by your" in computer("exec", "true", code=1).stderr

    computer("init")
    Path("workspace.db").touch()
    assert found(computer) == f"{project}/src/workspace.db"
    os.chdir("deep")
    monkeypatch.setenv("COMPUTER_WORKSPACE", "../workspace.db")
    assert found(computer) == f"{project}/src/workspace.db"


def test_the_search_stops_at_another_users_file(computer, project):
    need(os.geteuid() == 0, "root, to give a file away")
    computer("init")
    os.chown(".git/computer/workspace.db", 12345, 12345)
    os.chdir("src")
    assert "belongs to another user" in computer("exec", "true", code=1).stderr
    assert not os.path.exists("workspace.db")

"""`init`, `pull`, `push`, `put`, `diff` and `get` on a git checkout."""

import json
import os
import shutil

import pytest

from computer_host.cli import init
from tests.checkout.sides import START, commit, lines, shell, use_own_git_settings
from tests.files.checkouts import git, put, repository


def test_diff_leaves_out_generated_files_and_counts_them(computer, tmp_path):
    project = repository(tmp_path / "proj", {".gitignore": "*.log\n", "app.py": "one\n"})
    computer("put", "proj", "--gitignore")
    computer("snapshot", "before")
    written = ["app.py", "a.log", "a/__pycache__/a.pyc", "__pycache__/b.pyc", "env/pyvenv.cfg"]
    computer("put", put(tmp_path / "work", dict.fromkeys(written, "two\n")), "proj")

    options = ["diff", "before", "--path", "proj/", "--relative", "--no-generated"]
    result = computer(*options, "--summary")
    assert result.stdout == "added    a/\nmodified app.py\n"
    assert result.stderr == (
        "Left out 7 generated changes: proj/env/, proj/a.log, __pycache__/ in 2 places\n"
    )
    (tmp_path / "patch").write_bytes(computer(*options, "--patch").stdout_bytes)
    git(project, "apply", tmp_path / "patch")
    assert git(project, "status", "--porcelain", "--ignored") == " M app.py\n"
    assert "+++ b/proj/a.log" in computer("diff", "before", "--patch").stdout


def test_get_refuses_to_replace_local_work(computer, tmp_path):
    project = put(tmp_path / "proj", {"both": "first", "local": "one", "remote": "two", "same": ""})
    computer("put", "proj")
    put(project, {"both": "mine", "local": "mine too", "same": ""})
    os.utime(project / "both", (1, 1))  # The workspace's edit is the later one.
    computer("put", put(tmp_path / "work", {"both": "theirs", "remote": "theirs"}), "proj")

    shown = computer("get", "proj", code=1).stderr
    assert "changes to 2 files:\n  proj/both\n  proj/local\n" in shown
    assert "computer pull proj proj" in shown
    assert [(project / name).read_text() for name in ("both", "remote")] == ["mine", "two"]
    computer("get", "proj", "--force")
    assert (project / "both").read_text() == "theirs"


def test_a_forced_put_names_the_workspaces_changes_that_it_replaces(computer, tmp_path):
    project = put(tmp_path / "proj", {"theirs": "old\n", "mine": "old\n"})
    computer("put", "proj")
    computer("exec", "-n", "echo agent >>proj/theirs; echo agent >proj/new")
    (project / "mine").write_text("edited\n")

    said = computer("put", "proj", "-q", "--force").stderr.splitlines()
    assert said[:-1] == [
        "computer: replaced 1 file that had changed in the workspace:",
        "  /workspace/proj/theirs",
    ]
    (project / "mine").write_text("edited again\n")
    assert computer("put", "proj/mine", "/workspace/proj/", "-q").stderr == ""
    computer(*said[-1].split()[-2:], code=1)
    assert computer("cat", "proj/theirs").stdout == "old\nagent\n"


@pytest.fixture
def project(computer, tmp_path, monkeypatch):
    use_own_git_settings(tmp_path, monkeypatch)
    shell(
        tmp_path, f"git init -q p; cd p; mkdir src; echo out/ >.gitignore; echo 1 >src/f; {START}"
    )
    monkeypatch.chdir(tmp_path / "p")
    return tmp_path / "p"


def test_a_round_needs_only_init_exec_pull_and_push(computer, project, monkeypatch):
    shell(project, "mkdir out; echo 1 >out/x; echo KEY=1 >.env")
    monkeypatch.chdir("src")
    said = computer("init")
    assert f"Copied {project} to /workspace: " in said.stdout
    assert "Left out what git ignores: out/" in said.stdout
    assert ".env: it may hold credentials" in said.stderr
    computer("exec", "-n", f"test ! -e ../.git/computer; {commit('one')}; echo 2 >>f")
    assert "already set up" in computer("init").stdout

    pulled = computer("pull")
    assert pulled.stdout.split()[2:] == ["one", "modified", "src/f", "added", "src/one"]
    assert pulled.stderr.splitlines() == [
        f"Pulled 1 commit and 2 changes into {project}",
        "To take this back: computer pull --undo",
    ]
    computer("pull", "--undo")
    assert lines(shell(project, "git status -s; git log --format=%s")) == "?? .env, start"
    shell(project, "echo mine >>src/f")
    assert "computer push --keep local" in computer("push", code=1).stderr
    assert json.loads(computer("push", "--keep", "local", "--json").stdout)["revision"]
    assert computer("cat", "f").stdout == "1\nmine\n"


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_copied_project_pulls_into_itself(computer, project, monkeypatch, is_repository):
    if not is_repository:
        shutil.rmtree(project / ".git")
    computer("init")
    computer("branch", "try")
    computer("put", put(project.parent, {"new": "1"}) / "new")
    monkeypatch.chdir(shutil.copytree(project, project.parent / "copy"))
    computer("pull")
    assert (os.path.exists("new"), (project / "new").exists()) == (True, False)
    computer("-b", "try", "push")
    assert computer("-b", "try", "cat", "new").stdout == "1"


@pytest.mark.parametrize("kind", ["git worktree add -q in", "git submodule -q add ../p in"])
def test_init_in_a_checkout_whose_git_lies_elsewhere(computer, project, monkeypatch, kind):
    shell(project, kind)
    monkeypatch.chdir("in")
    computer("init")
    assert computer.pipe("exec", f"test ! -e .git/computer && {commit('one')}")[0] == 0
    computer("pull")
    assert lines(shell(".", "git status -s; git log --format=%s")) == "one, start"
    monkeypatch.chdir(project)
    computer("init")
    assert "workspace.db" not in computer("ls", "-R").stdout


def test_an_ephemeral_folder_is_saved_as_typed_and_is_no_deleted_work(
    computer, project, monkeypatch
):
    shell(project, "mkdir -p app/dist; echo mine >app/dist/old.js")
    computer("init")
    monkeypatch.chdir(project / "app")
    monkeypatch.setenv("HOME", str(project.parent))
    typed = "dist", project / "target", project.parent / ".cache"
    said = computer("config", *(f"--ephemeral={each}" for each in typed))
    assert "at /workspace/app/dist stays stored until it is removed" in said.stderr
    paths = ["/workspace/app/dist", "/workspace/target", "~/.cache"]
    assert json.loads(computer("config", "--json").stdout)["ephemeral"] == paths
    assert "not all of it" in computer("config", "--ephemeral", "..", code=2).stderr
    assert "without a system" in computer("config", "--ephemeral", "/opt/a").stderr
    computer("config", "--unset", "ephemeral=/opt/a")

    build = "rm -r dist; mkdir dist; echo new >dist/new.js; echo work >work"
    assert computer.pipe("exec", build) == (0, b"", b"")
    computer("pull")
    assert shell(project, "cat app/work app/dist/*") == "work\nmine\n"
    shell(project, "echo edited >app/dist/old.js; echo more >app/more")
    computer("push")
    assert computer("ls").stdout.split() == ["more", "work"]

    computer("config", "--unset", "ephemeral=dist")
    assert json.loads(computer("config", "--json").stdout)["ephemeral"] == paths[1:]


def test_an_empty_workspace_is_filled_by_a_push(computer, project):
    computer("init", "--empty")
    assert computer("ls").stdout == ""
    computer("push")
    assert computer.pipe("exec", "git status -s; git log --format=%s")[1] == b"start\n"


def test_a_home_folder_or_a_huge_tree_needs_confirming(computer, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert "is your home folder" in computer("init", code=1).stderr
    monkeypatch.setenv("HOME", str(project.parent / "home"))
    monkeypatch.setattr(init, "_MOST_FILES", 3)
    assert "holds over 3 files" in computer("init", code=1).stderr
    assert not (project / ".git/computer").exists()
    computer("init", "--yes")


def test_a_pull_that_is_killed_is_finished_by_a_push(computer, project):
    shell(project, "mkdir d; for n in $(seq 100 399); do seq $n 420 >d/f$n; done; git add -A")
    computer("init")
    computer("exec", "-n", "git commit -qm files; git mv d e; git commit -qm move")
    shell(project, "for f in d/*; do echo MINE >>$f; done")
    with computer.start("pull") as pull:
        while not (project / "e/f150").exists() and pull.poll() is None:
            pass
        pull.kill()
    computer("push")
    look = "git fsck --no-dangling; git log -1 --format=%s; ls; git diff --shortstat"
    expected = "move, a, b, e, src, 300 files changed, 300 insertions(+)"
    assert lines(shell(project, look)) == lines(computer.pipe("exec", look)[1].decode()) == expected

"""`put`, `diff` and `get` on a git checkout."""

import os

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


def test_put_names_the_workspaces_changes_that_it_replaces(computer, tmp_path):
    project = put(tmp_path / "proj", {"theirs": "old\n", "mine": "old\n"})
    computer("put", "proj")
    computer("exec", "-n", "echo agent >>proj/theirs; echo agent >proj/new")
    (project / "mine").write_text("edited\n")

    said = computer("put", "proj", "-q").stderr.splitlines()
    assert said[:-1] == [
        "computer: replaced 1 file that had changed in the workspace:",
        "  /workspace/proj/theirs",
    ]
    (project / "mine").write_text("edited again\n")
    assert computer("put", "proj/mine", "/workspace/proj/", "-q").stderr == ""
    computer(*said[-1].split()[-2:], code=1)
    assert computer("cat", "proj/theirs").stdout == "old\nagent\n"

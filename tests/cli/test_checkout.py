"""`put`, `diff` and `get` on a git checkout."""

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

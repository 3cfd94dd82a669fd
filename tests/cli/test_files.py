import contextlib
import json
import os
import pty
import sqlite3
from pathlib import Path

import pytest

from computer_host.cli import progress
from computer_host.cli.main import main
from tests.files.trees import ODD_NAME, make_tree, picture, write_files


@pytest.fixture
def project(computer):
    write_files(Path("project"), {"a.txt": "one\r\n", "d/b.txt": "two"})
    os.symlink("d", "project/link")
    computer("put", "project")


def test_every_command_has_help(computer):
    overview = computer("--help").stdout
    for name in main.list_commands(None):
        assert f"\n  {name} " in overview
        assert computer(name, "-h").stdout.startswith("Usage:")


def test_ls(computer, project):
    assert computer("ls").stdout == "project/\n"
    assert computer("ls", "-R", "project").stdout == "a.txt\nd/\nd/b.txt\nlink\n"
    assert computer("ls", "project/link").stdout == "b.txt\n"
    assert computer("ls", "project/a.txt").stdout == "project/a.txt\n"
    first, _, last = computer("ls", "-la", "project").stdout.splitlines()
    assert first.split()[1] == "5" and last.startswith("lrwx") and last.endswith("link -> d")
    rows = json.loads(computer("ls", "--json", "project").stdout)
    assert [(row["path"], row["kind"], row["target"]) for row in rows] == [
        ("/workspace/project/a.txt", "file", None),
        ("/workspace/project/d", "directory", None),
        ("/workspace/project/link", "symlink", "d"),
    ]


def test_odd_names_cannot_steer_the_terminal(computer):
    computer("put", write_files(Path("t"), {ODD_NAME: "x", "é": ""}), ".")
    assert computer("ls").stdout == "caf\\xe9 \\n\\x1b[31m\né\n"
    assert json.loads(computer("ls", "--json").stdout)[0]["name"] == ODD_NAME
    assert computer("cat", ODD_NAME).stdout == "x"
    assert computer("cat", ODD_NAME * 2, code=1).stderr.count("\\x1b") == 2


def test_cat_and_rm_go_on_after_a_bad_path(computer, project):
    result = computer("cat", "project/a.txt", "gone", "project/link/b.txt", code=1)
    assert result.stdout_bytes == b"one\r\ntwo"
    assert result.stderr == "Error: No such file or directory: gone\n"
    assert "not empty" in computer("rm", "project/d", "project/a.txt", code=1).stderr
    assert computer("ls", "project").stdout == "d/\nlink\n"
    computer("rm", "-rf", "project", "gone")
    assert computer("ls").stdout == ""


def test_reading_the_past(computer, project):
    computer("rm", "-r", "project")
    assert computer("cat", "--at", 1, "project/d/b.txt").stdout == "two"
    assert computer("ls", "--at", 1).stdout == "project/\n"
    computer("get", "--at", 1, "project", "old")
    assert picture("old") == picture("project")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ls gone", "No such file or directory: gone"),
        ("cat /etc/passwd", "outside the workspace root /workspace"),
        ("cat project", "Is a directory: project"),
        ("cat --at never f", "there is no snapshot 'never'"),
        ("rm -r .", "cannot be moved or removed"),
        ("get gone", "No such file or directory: gone"),
        ("get project -", "Is a directory"),
        ("get project/a.txt workspace.db", "workspace's own file"),
        ("put --tar project/a.txt", "not a tar archive"),
        ("-w new.db put gone", "No such file or directory: gone"),
        ("-w new.db ls", "there is no workspace at new.db"),
        ("-w project/a.txt ls", "not a workspace file"),
    ],
)
def test_an_error_is_one_line(computer, project, arguments, message):
    (line,) = computer(*arguments.split(), code=1).stderr.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["project", "workspace.db"]


def test_where_a_copy_goes(computer, project):
    computer("put", "project/a.txt", "project/d")
    computer("put", "project/d", "into/")
    computer("put", "project/d/", "named")
    assert "1 unchanged" in computer("put", "project/d", "named", "--force").stderr
    for path in "project/d/a.txt", "into/d/b.txt", "named/b.txt":
        computer("cat", path)
    computer("get", "named")
    computer("get", "project/a.txt", "named")
    computer("get", "named", "out/")
    assert (sorted(os.listdir("named")), os.listdir("out/named")) == (["a.txt", "b.txt"], ["b.txt"])


def test_put_of_the_directory_that_holds_the_workspace(computer):
    write_files(Path(), {".gitignore": "*.o", "a.o": "", "a.c": "", "b.tmp": ""})
    assert "skipped ./workspace.db:" in computer("put", ".", "--gitignore", "-x", "*.tmp").stderr
    assert computer("ls").stdout == ".gitignore\na.c\n"


def test_get_leaves_out_links_that_point_outside(computer, project):
    os.symlink("/usr/bin/python3", "project/python")
    computer("put", "project")
    assert "skipped /workspace/project/python" in computer("get", "project", "out").stderr
    assert not os.path.lexists("out/python")
    computer("get", "--allow-outside-links", "project", "out")
    assert os.readlink("out/python") == "/usr/bin/python3"


def test_pipes(computer):
    computer("put", make_tree(Path("tree")))
    _, archive, _ = computer.pipe("get", "--tar", "tree", "-")
    assert computer.pipe("put", "-q", "--tar", "-", "copy", input=archive) == (0, b"", b"")
    computer("get", "copy")
    assert picture("copy") == picture("tree")
    assert computer.pipe("put", "-", "a.tar", input=archive) == (0, b"", b"")
    assert computer("get", "a.tar", "-").stdout_bytes == archive
    with computer.start("cat", "a.tar") as cat:
        cat.stdout.read(1)
        cat.stdout.close()
        assert cat.stderr.read() == b""


def test_a_terminal_gets_a_progress_bar(computer, project, monkeypatch):
    monkeypatch.setattr(progress, "_BAR_AFTER", 0)
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, contextlib.redirect_stderr(terminal):
        main(["put", "project", "again"], standalone_mode=False)
    with open(ours, "rb", buffering=0) as screen:
        assert b"#] 100% 8 B of 8 B, 3 of 3 files" in screen.read(4096)


def test_check(computer, project):
    assert computer("check").stdout == "The workspace is sound.\n"
    with contextlib.closing(sqlite3.connect("workspace.db")) as db, db:
        db.execute("UPDATE chunks SET data = CAST('bad' AS BLOB) WHERE size = 3")
    assert computer("check", code=1).stdout.endswith("does not match its hash\n1 problem\n")
    assert len(json.loads(computer("check", "--json", code=1).stdout)) == 1

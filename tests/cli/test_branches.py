"""`computer -b`, `branch` and `merge`."""

import json
import shlex
from pathlib import Path


def test_branch_work_review_merge_and_delete(computer, monkeypatch):
    Path("a").write_text("base\n")
    computer("put", "a")
    assert "try starts from revision 1 of main" in computer("branch", "try").output
    computer("-b", "try", "exec", "-n", "echo try >a; touch new")
    computer("exec", "-n", "echo main >a")
    assert computer("branch").output == "* main  revision 2\n  try   revision 2, from main at 1\n"
    assert "-main\n+try\n" in computer("diff", "main", "try").output

    trial = computer("merge", "try", "--dry-run", code=1).output
    assert "Would merge" in trial and "/workspace/new" in trial and "/workspace/a" in trial
    assert (computer("ls").output, json.loads(computer("conflicts", "list", "--json").output)) == (
        "a\n",
        [],
    )
    assert "conflicts show ID" in computer("merge", "try", code=1).output
    computer("conflicts", "resolve", "--all", "--keep", "other")
    assert computer("cat", "a").output == "try\n"
    assert computer("merge", "try").output == "main already has all of try's changes\n"

    monkeypatch.setenv("COMPUTER_BRANCH", "try")
    assert "To take this back: computer -b try undo" in computer("undo").output
    assert "into itself" in computer("merge", "try", code=1).output
    assert "is open" in computer("branch", "-d", "try", code=1).output
    computer("-b", "main", "branch", "-d", "try")
    assert "'try' was deleted, and can be restored" in computer("ls", code=1).output
    computer("branch", "-d", code=2)


def test_generated_files_do_not_crowd_out_what_a_merge_or_an_undo_lists(computer):
    computer("exec", "-n", "touch old")
    computer("branch", "try")
    install = "mkdir node_modules; for n in $(seq 150); do touch node_modules/$n; done"
    computer("-b", "try", "exec", "-n", f"{install}; touch app.py; rm old")
    generated = "    150 generated changes: node_modules/"
    listed = ["    removed  /workspace/old", "    added    /workspace/app.py", generated]
    assert computer("merge", "-n", "try").output.splitlines()[1:] == listed
    assert len(json.loads(computer("merge", "-n", "try", "--json").output)["changes"]) == 153
    assert computer("merge", "try").output.splitlines()[1:-1] == listed
    logged = computer("log", "-n1", "--changes", "--no-generated").stdout.splitlines()[1:]
    assert logged == [listed[1], listed[0], generated.replace("150", "151")]
    undone = ["    removed  /workspace/app.py", "    added    /workspace/old", generated]
    assert computer("undo").output.splitlines()[1:-1] == undone


def test_undo_says_what_later_work_stood_in_its_way(computer):
    for script in "echo 1 >a", "echo 2 >a; touch b", "echo 3 >a; touch c":
        computer("exec", "-n", script)
    first, removed, _, kept, *_ = computer("undo", "2", code=1).output.splitlines()
    assert first.startswith("Partly undid 1..2") and removed == "    removed  /workspace/b"
    assert kept.split() == ["1", "/workspace/a"] and computer("cat", "a").output == "3\n"
    changes = json.loads(computer("undo", "--json").output)["changes"]
    assert [(each["kind"], each["path"]) for each in changes] == [("added", "/workspace/b")]


def test_each_branch_has_a_machine_of_its_own(computer):
    computer("exec", "-n", "true")
    computer("branch", "try")
    assert computer.pipe("-b", "try", "up")[0] == 0
    try:
        computer("-b", "try", "exec", "-n", "touch /tmp/marker a")
        computer("-b", "try", "exec", "-n", "test -e /tmp/marker")
        computer("exec", "-n", "test -e /tmp/marker -o -e a", code=1)
        assert "is open" in computer("branch", "-d", "try", code=1).output
    finally:
        computer("-b", "try", "down")
    computer("branch", "-d", "try")


def test_deleting_says_how_to_restore(computer):
    Path("a").write_text("work\n")
    computer("put", "a", "base")
    for name in "it's", "idle":
        computer("branch", name)
    computer("-b", "it's", "put", "a")
    unmerged, idle = computer("branch", "-d", "idle", "it's").output.splitlines()
    assert unmerged.startswith("Deleted it's, which is not merged into main. To bring it back: ")
    assert idle == "Deleted idle. To bring it back: computer branch --restore idle"
    assert len(computer("branch", "--deleted").output.splitlines()) == 2
    computer(*shlex.split(unmerged.partition("back: computer")[2]))
    assert computer("-b", "it's", "cat", "a").output == "work\n"
    assert computer("branch", "--purge", "idle").output == "Deleted idle for good\n"
    assert "collected" in computer("branch", "--restore", "idle", code=1).output
    computer("branch", "one", "two", code=2)

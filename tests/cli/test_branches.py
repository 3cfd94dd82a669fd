"""`computer -b`, `branch` and `merge`."""

import json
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
    assert "no branch 'try'" in computer("ls", code=1).output
    computer("branch", "-d", code=2)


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

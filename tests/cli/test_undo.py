"""`computer undo` and `restore`, beside a machine that another process keeps."""

import json

import pytest


@pytest.fixture
def machine(computer):
    computer("up", "--keep-home")
    yield computer
    computer("down")


def test_files_in_use_are_named_and_force_goes_on(machine):
    machine("exec", "-n", "echo one >app.log; echo one >note")
    machine("exec", "-n", "exec 3>>app.log; sleep 600 &")
    for arguments in ["undo"], ["restore", 0]:
        refusal = machine(*arguments, code=1).output
        assert "`exec 3>>app.log; sleep 600 &` has /workspace/app.log open" in refusal
        assert refusal.endswith("or add --force\n")
    assert machine("undo", "--path", "note").output.startswith("Undid note in ")
    assert machine("ls").output == "app.log\n"
    machine("undo", "--path", "app.log", "--force")
    assert machine("ls").output == ""
    assert "nothing to undo" in machine("undo", "--path", "nope", code=1).output


def test_a_merge_and_its_undo_list_the_home(computer):
    computer("exec", "-n", "--keep-home", "touch a")
    computer("branch", "try")
    computer("-b", "try", "exec", "-n", "--keep-home", "mkdir ~/.ssh; touch ~/.ssh/{a,b} ~/.bashrc")
    line = "    3 generated changes: ~/.ssh/, ~/.bashrc\n"
    assert computer("merge", "try", "--dry-run").output == f"Would merge try into main\n{line}"
    trial = json.loads(computer("merge", "try", "--dry-run", "--json").output)
    assert trial["home"] == ["~/.bashrc", "~/.ssh/"]
    assert line in computer("merge", "try").output
    undone = computer("undo").output
    assert undone.startswith("Undid ") and line in undone

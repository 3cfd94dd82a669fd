"""A user's whole jobs with `computer run claude` and `computer run codex`."""

import pytest

from .scripted_api import KEY

pytestmark = pytest.mark.timeout(300)


def test_each_tool_call_is_a_step_that_can_be_undone_alone(user):
    user.check_out(precious="keep me\n")
    destroy = "rm precious; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep _KEY="
    turns = [user.write("one", "1\n")], [user.shell(destroy)], [user.write("two", "2\n")]
    ran = user.computer("run", *user.asking("Tidy up", *turns))

    assert ran.stdout == "All done\n"
    steps = user.steps()
    assert [(each["summary"], each["paths"], each["shared_with"]) for each in steps] == [
        (user.wrote("one"), ["one"], []),
        (destroy, ["precious"], []),
        (user.wrote("two"), ["two"], []),
    ]
    for expected in "removed  /workspace/precious", "restore prompt-1 ", "computer pull ":
        assert expected in ran.stderr
    assert "Refused" not in ran.stderr

    user.computer("undo", steps[1]["revision"])
    user.computer("pull")
    pulled = {each.name: each.read_text() for each in user.project.glob("[!.]*")}
    assert pulled == {"one": "1\n", "precious": "keep me\n", "two": "2\n"}

    # The model saw every process's environment, and the API accepts only the key itself.
    assert f"{user.key_variable}=computerd-secret-" in user.model.heard()
    assert KEY not in user.model.heard()
    assert b"keep me" in user.stored()
    assert KEY.encode() not in user.stored()
    assert not [
        each
        for each in user.home.rglob("*")
        if each.is_file() and KEY.encode() in each.read_bytes()
    ]

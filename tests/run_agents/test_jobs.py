"""A user's whole jobs with `computer run claude` and `computer run codex`."""

import pytest

from tests.programs.conftest import until

from .conftest import only_real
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
    assert user.files_with(KEY) == []


@pytest.mark.long
def test_a_conversation_outlasts_a_restore_of_its_work(user, mount):
    user.check_out("--mount", mount)
    user.computer("run", *user.asking("Remember the plums", [user.write("one", "1\n")]))
    user.computer("restore", "prompt-1")
    user.model.requests.clear()
    user.computer("run", *user.asking("Go on", [user.shell("ls >seen")], resume=True))
    assert "Remember the plums" in user.model.heard()
    assert user.computer("cat", "seen").stdout == "seen\n"
    user.computer("undo")
    assert user.computer("ls").stdout.split() == [".git/"]


def test_calls_at_once_and_beside_a_server_are_steps_of_their_own(user, mount):
    user.check_out("--mount", mount)
    server = "until test -e three; do echo tick; sleep 0.05; done >>server.log"
    edits = [user.write("one", "1\n"), user.write("two", "2\n")]
    failing = "echo half >half; sleep 0.5; exit 3"
    turns = [user.shell(server, background=True)], edits, [user.shell(failing)]
    user.computer("run", *user.asking("Build", *turns, [user.write("three", "3\n")]))
    assert user.summaries() == {
        server: ["server.log"],
        failing: ["half"],
        **{user.wrote(name): [name] for name in ("one", "two", "three")},
    }


@pytest.mark.long
def test_a_call_that_the_agent_refused_has_no_part_in_later_steps(user_of, mount):
    user = user_of("codex")
    user.check_out("--mount", mount, precious="keep me\n")
    commands = "rm -f precious", "sleep 1.5", "rm precious"  # A model takes a while to reply.
    user.computer("run", *user.asking("Tidy up", *([user.shell(each)] for each in commands)))
    assert [(it["summary"], it["shared_with"]) for it in user.steps()] == [("rm precious", [])]


@only_real  # The stand-in needs Python, which that system lacks.
@pytest.mark.parametrize("account", ["root", "nobody"])
def test_it_works_in_a_system(user, mount, debian_tar, account):
    user.check_out("--mount", mount)
    user.computer("system", debian_tar)
    user.computer("exec", "chmod 777 .")
    look = "id -un >who; test -e /usr/bin/tmux || echo bare >>who"
    turns = [user.write("one", "1\n")], [user.shell(look)]
    user.computer("run", "--user", account, *user.asking("Look around", *turns))
    assert user.computer("cat", "who").stdout == f"{account}\nbare\n"
    assert user.summaries().items() >= {user.wrote("one"): ["one"], look: ["who"]}.items()
    user.model.requests.clear()
    user.computer("run", *user.asking("Go on", resume=True))
    assert "Look around" in user.model.heard()


@pytest.mark.long
def test_branches_work_side_by_side(user):
    user.check_out()
    names, runs = ["red", "blue"], []
    for name in names:
        user.branch(name)
        command = f"touch {name}; until test -e /tmp/go; do sleep 0.1; done"
        runs.append(user.start("-b", name, "run", *user.asking(name * 2, [user.shell(command)])))
        runs[-1].stdin.close()
        until(lambda name=name: name in user.computer("-b", name, "ls").stdout)
    for name, run in zip(names, runs, strict=True):
        user.computer("-b", name, "exec", "touch /tmp/go")
        with run:
            assert f"computer -b {name} pull" in run.stderr.read()
        assert user.computer("-b", name, "ls").stdout.split() == [".git/", name]
        user.computer("merge", name)
    user.computer("pull")
    assert sorted(each.name for each in user.project.glob("[!.]*")) == sorted(names)


@pytest.mark.long
def test_a_hook_that_fails_stops_nothing(user):
    user.check_out()
    turns = [user.shell("rm -r /dev/shm/*")], [user.write("one", "1\n")]
    assert user.computer("run", *user.asking("Tidy up", *turns)).stdout == "All done\n"
    assert user.computer("cat", "one").stdout == "1\n"


@pytest.mark.long
def test_what_was_refused_is_told_to_whoever_comes_back(user):
    user.check_out()
    turns = [[user.shell("getent hosts packages.example >found; echo $? >found")]]
    user.computer("run", "-d", *user.asking("Fetch it", *turns))
    until(lambda: "No machine is up" in user.computer("status").stdout)
    told = user.computer("attach").stderr
    assert "added    /workspace/found" in told
    assert "`computer config --allow packages.example`" in told

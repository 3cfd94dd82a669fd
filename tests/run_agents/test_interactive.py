"""The real agents' own screens, in tmux."""

import shlex

import pytest

from tests.cli.conftest import PROGRAM
from tests.programs.conftest import until

from .conftest import only_real

pytestmark = [only_real, pytest.mark.timeout(300)]


def open_window(tmux, user, *arguments):
    variables = [f"{name}={value}" for name, value in user.env.items()]
    command = ["env", "-i", "-C", str(user.project), "TERM=xterm-256color", *variables, PROGRAM]
    line = shlex.join(map(str, [*command, *arguments]))
    return tmux.open(f"{line}; echo code $?; exec sh", rows=40, columns=120)


def say(window, text):
    window("send-keys", "-l", text)
    window.shows(text)
    # An Enter that follows keys at once is taken for part of a paste.
    window("run-shell", "sleep 0.5")
    window.keys("Enter")


def test_a_session_outlives_its_terminal_and_can_be_resumed(user, tmux):
    ready, leave = ("bypass permissions", "/exit") if user.is_claude else ("default ·", "/quit")
    user.check_out(precious="keep me\n")
    user.model.teach("Tidy up", [user.write("one", "1\n")], [user.shell("rm precious")])
    first = open_window(tmux, user, "run", user.name)
    first.shows(ready)  # It has asked nothing.
    first.keys("C-z")
    say(first, "Tidy up")
    first.shows("All done")
    first("kill-session")
    assert "running" not in user.computer("status").stdout  # Its idle connections are no commands.
    assert user.summaries() == {user.wrote("one"): ["one"], "rm precious": ["precious"]}

    second = open_window(tmux, user, "attach")
    second.shows("All done")
    user.computer("undo")
    assert user.computer("cat", "precious").stdout == "keep me\n"
    say(second, leave)
    second.shows("code 0")
    told = second.text("-J")
    assert "added    /workspace/one" in told and "--allow" not in told

    resume = next(each for each in told.splitlines() if "takes the conversation up" in each)
    third = open_window(tmux, user, *shlex.split(resume, comments=True)[1:])
    third.shows("Tidy up")
    user.computer("stop", user.name)
    until(lambda: "No machine is up" in user.computer("status").stdout)

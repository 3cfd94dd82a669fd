"""`run`, `attach`, `stop` and `forward`, on real terminals and in pipelines."""

import os
import signal
import socket
import urllib.request

import pytest

from tests.faults.daemons import has_ended
from tests.programs.conftest import MODES, until

DETACH = "C-\\"
SERVER = ("python3", "-m", "http.server", "8000", "-b", "127.0.0.1")
FULL_SCREEN = r"printf '\033[?1049h\033[?25l\033[?1;1002;1006h\033=\033[2;9r\033[5;7H\033[31mFULL'"
WAIT = "until test -e go; do sleep .02; done"


def caller(computer):
    (found,) = computer.status()["callers"]
    return found["pid"]


def fetch(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=30).status
    except OSError:
        return None


def state(window):
    window.enter("stty -g >settings; echo $((6 * 7))$$")
    window.shows(f"42{window.facts('pane_pid')['pane_pid']}\n")
    with open("settings") as settings:
        return settings.read(), window.facts(*MODES)


def test_a_server_outlives_its_terminal_and_takes_the_machine_along(computer, tmux):
    first = tmux.open()
    first.enter(f"computer run --name web -p 0:8000 -- {' '.join(SERVER)}")
    first.shows("Serving HTTP")
    (port,) = computer.status()["ports"]
    assert port == port | {"port": 8000, "program": "web", "process": "python3"}
    first("kill-session")
    until(lambda: not computer.status()["callers"])
    assert fetch(port["host_port"]) == 200
    assert f"8000 (web): http://127.0.0.1:{port['host_port']}" in computer("status").stdout

    with computer.start("forward", "0:8000") as forward:
        assert fetch(forward.stdout.readline().split(b":")[-1].strip().decode()) == 200
        second = tmux.open()
        second.enter("computer attach; echo code $?")
        second.shows('"GET / HTTP/1.1" 200')
        keeper = computer.status()["pid"]
        assert computer("stop", "web").stdout == "web has stopped.\n"
        second.shows("code 143")
        assert forward.wait(60) == 0
    until(lambda: has_ended(keeper))
    assert (fetch(port["host_port"]), computer.programs()) == (None, {})


def test_several_watch_an_editor_and_each_is_left_as_it_was_found(computer, tmux):
    first, second = tmux.open(), tmux.open(rows=30, columns=100)
    before = state(second)
    first.enter("computer run vim -u NONE -N -n note")
    first.shows('"note" [New]')
    first.keys("i", "written in one", "Escape")
    first.shows("written in one")
    os.kill(caller(computer), signal.SIGKILL)

    second.enter("clear; computer attach vim; echo left $?")
    second.shows("written in one")
    second.enter(":echo &lines . 'x' . &columns")
    second.shows("30x100")
    third = tmux.open("computer attach; echo code $?; exec sh", rows=20, columns=60)
    third.shows("written in one")
    third.keys("A", ", and in another", "Escape")
    second.shows("written in one, and in another")

    second.keys(DETACH)
    second.shows("left 0")
    assert state(second) == before
    third.enter(":wq")
    third.shows("code 0")
    assert computer("cat", "note").stdout == "written in one, and in another\n"
    assert computer.programs() == {}


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("the program is killed", 137),
        pytest.param("the keeper is killed", 125, marks=pytest.mark.long),
        pytest.param("the call is terminated", 143, marks=pytest.mark.long),
        pytest.param("the machine is stopped", 143, marks=pytest.mark.long),
        pytest.param("a shell is killed", 137, marks=pytest.mark.long),
    ],
)
def test_a_terminal_is_put_back_however_the_program_ends(computer, tmux, tmp_path, ending, code):
    (tmp_path / "full").write_text(f"{FULL_SCREEN}; stty raw; head -c1; kill -9 $$")
    computer("put", "full")
    before = state(window := tmux.open())
    if "shell" in ending:
        window.enter("clear; computer shell; echo code $?")
        window.shows("/workspace")
        window.enter("exec sh full")
    else:
        window.enter("clear; computer run sh full; echo code $?")
    window.shows("FULL")
    assert window.facts(*MODES) != before[1]
    if "keeper" in ending:
        os.kill(computer.status()["pid"], signal.SIGKILL)
    elif "call" in ending:
        os.kill(caller(computer), signal.SIGTERM)
    elif "machine" in ending:
        computer("down")
    else:
        window.keys("Enter")
    window.shows(f"code {code}")
    assert state(window) == before


def test_with_no_terminal_it_is_a_filter_that_loses_nothing(computer):
    data = os.urandom(5 << 20)
    script = "cat; test -t 1 || echo to stderr >&2; exit 3"
    assert computer.pipe("run", "sh", "-c", script, input=data) == (3, data, b"to stderr\n")
    assert computer.programs() == {}


@pytest.mark.long
def test_a_filter_passes_signals_on_but_outlives_a_hang_up(computer):
    with computer.start("run", "yes") as call:
        call.stdout.close()
        assert call.wait(60) == 128 + signal.SIGPIPE
    with computer.start("run", "trap 'exit 7' TERM; echo up; sleep 600 & wait") as call:
        call.stdout.readline()
        call.terminate()
        assert call.wait(60) == 7
    with computer.start("run", "echo up; cat; echo its input ended; exit 5") as call:
        call.stdout.readline()
        call.send_signal(signal.SIGHUP)
        call.wait(60)
    until(lambda: computer.programs()["echo"]["exit_code"] == 5)
    assert computer.pipe("attach")[:2] == (5, b"up\nits input ended\n")


def test_an_outcome_that_nobody_saw_outlasts_the_machine(computer):
    started = computer("run", "-d", "--name", "job", r"printf '\033[1mdone\n'; touch made; exit 4")
    assert started.stdout == "job\n"
    until(lambda: not computer.status()["up"])
    assert "job (exited with 4 at" in computer("status").stdout
    assert computer.pipe("attach") == (4, b"done\n", b"computer: job has exited with 4\n")
    assert computer.has_stored("made")
    assert "no program named 'job'" in computer("stop", "job", code=1).stderr


@pytest.mark.long
def test_a_program_whose_keeper_was_killed_is_listed_as_lost(computer):
    computer("run", "-d", "sleep", "600")
    os.kill(computer.status()["pid"], signal.SIGKILL)
    until(lambda: computer.programs()["sleep"]["state"] == "lost")
    assert "ended before sleep did" in computer("stop", "sleep").stderr


def test_a_stopped_watcher_holds_nothing_up_and_then_catches_up(computer, tmux, tmp_path):
    ask = r"printf '\033[6n'; read -rsdR at; echo ${at#*;} >column"
    flood = "yes a line of the flood | head -1000000"
    (tmp_path / "job").write_text(f"echo ready; {WAIT}; {ask}; {flood}; echo LAST; touch over; cat")
    computer("put", "job")
    window = tmux.open("computer run bash job; exec sh")
    window.shows("ready")
    os.kill(pid := caller(computer), signal.SIGSTOP)
    try:
        (tmp_path / "go").touch()
        computer("put", "go")
        until(lambda: computer.has_stored("over"))
    finally:
        os.kill(pid, signal.SIGCONT)
    window.shows("flood\nLAST\n")
    window.enter("typed")
    window.shows("LAST\ntyped\ntyped\n")  # The late reply to the question is not typed too.
    assert computer("cat", "column").stdout == "1\n"


@pytest.mark.long
def test_a_question_gets_one_reply_however_many_watch(computer, tmux, tmp_path):
    ask = r"printf '\033[c'; read -rsdc; echo replied $((++n))"
    (tmp_path / "job").write_text(f'{ask}; read; {ask}; read -r; echo "then [$REPLY]"; sleep 600')
    computer("put", "job")
    computer("run", "-d", "bash", "job")
    windows = [tmux.open("computer attach") for _ in range(3)]
    for window in windows:
        window.shows("replied 1")
    windows[1].enter("")
    for window in windows:
        window.shows("replied 2")
    windows[0].enter("typed")
    windows[2].shows("then [typed]")


def test_what_is_wrong_is_named_before_anything_starts(computer):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = computer("run", "-p", f"{port}:80", "touch", "x", code=1).stderr
    assert f"port {port}: Address already in use" in error
    assert "up to 65535" in computer("run", "-p", "70000", "true", code=2).stderr
    assert "'a/b' is no name" in computer("run", "--name", "a/b", "true", code=2).stderr
    assert not os.path.exists("workspace.db")

    assert [computer("run", "-d", "cat").stdout for _ in range(2)] == ["cat\n", "cat-2\n"]
    assert "nope: command not found" in computer("run", "-d", "nope", code=127).stderr
    assert "Permission denied" in computer("run", "-d", "/etc/passwd", code=126).stderr
    assert "No such file or directory: gone" in computer("run", "-dCgone", "cat", code=1).stderr
    assert "running already" in computer("run", "-d", "--name", "cat", "true", code=1).stderr
    assert "say which program: cat, cat-2" in computer("attach", code=1).stderr
    assert "There is: cat, cat-2" in computer("attach", "dog", code=1).stderr
    computer("stop", "cat", "cat-2")
    until(lambda: not computer.status()["up"])
    assert "no machine is up" in computer("forward", "0:80", code=1).stderr


def test_a_programs_grants_last_as_long_as_it_does(computer):
    computer("run", "-d", "--name", "plain", "cat")
    computer("run", "-d", "--name", "granted", "--allow", "api.example.com", "cat")
    assert computer.status()["callers"] == []
    assert "--allow=api.example.com" in computer.status()["options"]
    computer("stop", "granted")
    until(lambda: "--allow=api.example.com" not in computer.status()["options"])


def test_stop_lets_all_that_it_started_tidy_up(computer):
    server = "trap 'sleep 1.5; echo saved >last; exit' TERM; touch up; while sleep .05; do :; done"
    computer("run", "-d", "--name", "wrapped", "sh", "-c", f'bash -c "{server}; sleep 9" | cat')
    computer("run", "-d", "bash")
    until(lambda: computer.has_stored("up"))
    assert computer("stop", "bash", "wrapped").stdout == "bash has stopped.\nwrapped has stopped.\n"
    assert computer("cat", "last").stdout == "saved\n"


@pytest.mark.long
def test_stop_kills_what_does_not_stop(computer):
    computer("run", "-d", "--name", "deaf", "trap '' TERM HUP; touch up; sleep 600")
    until(lambda: computer.has_stored("up"))
    assert "was killed" in computer("stop", "deaf").stdout


@pytest.mark.long
def test_branches_run_the_same_server_side_by_side(computer):
    computer("exec", "-n", "true")
    computer("branch", "other")
    branches = ("-b", "main"), ("-b", "other")
    try:
        for branch in branches:
            computer(*branch, "run", "-d", "--name", "web", "-p", "0:8000", *SERVER)
        ports = [computer.programs(*each)["web"]["ports"][0]["host_port"] for each in branches]
        until(lambda: list(map(fetch, ports)) == [200, 200])
    finally:
        computer("-b", "other", "stop", "web")
    assert list(map(fetch, ports)) == [200, None]


@pytest.mark.long
def test_it_runs_as_a_user_of_a_system(computer, tmux, debian_tar):
    computer("system", debian_tar)
    computer("config", "--service", "idle=sleep 600")
    computer("run", "-d", "--user", "nobody", "bash")
    window = tmux.open("computer attach; echo code $?; exec sh")
    window.enter("id -un | tr a-z A-Z")
    window.shows("NOBODY")
    assert computer.programs().keys() == {"idle", "bash"}
    assert computer("stop", "bash").stdout == "bash has stopped.\n"
    window.shows("code 129")

import json
import os
import signal

import pytest


def test_input_output_and_exit_code_pass_through(computer, mount):
    data = os.urandom(20 << 20)  # More than a result would keep.
    script = "tee copy; printf '\\377' >&2; exit 7"
    assert computer.pipe("exec", "--mount", mount, script, input=data) == (7, data, b"\xff")
    assert computer("cat", "copy").stdout_bytes == data


def test_arguments_directory_and_environment(computer, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.setenv("PRIVATE", "secret")
    assert computer.pipe("exec", "mkdir", "-p", "a b/$x") == (0, b"", b"")
    options = ["--cwd", "a b", "-e", "A=1=2", "-e", "PASSED"]
    result = computer.pipe("exec", *options, "--", "ls; echo $A $PASSED $PRIVATE")
    assert result == (0, b"$x\n1=2 on\n", b"")


def test_a_timeout(computer):
    code, stdout, stderr = computer.pipe("exec", "--timeout", "2", "echo hi; sleep 300")
    assert (code, stdout) == (124, b"hi\n")
    assert b"stopped after 2 s" in stderr


def test_a_reader_that_leaves_ends_the_command_while_input_is_open(computer):
    with computer.start("exec", "yes") as process:
        assert process.stdout.read(2) == b"y\n"
        process.stdout.close()
        assert process.wait(60) == 128 + signal.SIGPIPE
        assert process.stderr.read() == b""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_the_next_kills_it(computer, number):
    script = "trap 'echo x >f; echo caught' INT TERM; read; echo ready; while :; do sleep .1; done"
    with computer.start("exec", script) as process:
        os.write(process.stdin.fileno(), b"\n")
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.stdout.readline() == b"caught\n"
        process.send_signal(number)
        assert process.wait(60) == 128 + signal.SIGKILL
    assert computer("cat", "f").stdout == "x\n"


def test_bad_options(computer):
    assert "not set" in computer("exec", "-e", "NO_SUCH_VARIABLE", "true", code=2).stderr
    code, _, stderr = computer.pipe("exec", "--cwd", "gone", "true")
    assert code and b"gone" in stderr and b"Traceback" not in stderr


def test_doctor_runs_real_commands(computer):
    findings = {each["name"]: each for each in json.loads(computer("doctor", "--json").stdout)}
    assert findings["files"]["works"] and findings["sandbox"]["works"]
    assert findings["fuse"]["works"] or findings["fuse"]["remedy"]
    assert os.listdir() == []


def test_without_bubblewrap_the_cure_is_named(computer, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    report = computer("doctor", code=1).stdout
    assert "FAIL sandbox" in report and "install bubblewrap" in report
    assert "bubblewrap" in computer("exec", "true", code=1).stderr

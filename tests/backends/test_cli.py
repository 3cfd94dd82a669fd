import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import termios

import pytest
from click.testing import CliRunner

from computer_host.cli import main
from tests.backends.places import SECRET, free_port, output

COMPUTER = os.path.join(os.path.dirname(sys.executable), "computer")


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)


def resize(terminal, rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def test_an_interactive_shell(tmp_path):
    ours, theirs = os.openpty()
    resize(ours, 11, 55)
    settings, port = termios.tcgetattr(theirs), free_port()
    command = [COMPUTER, "shell", "--forward", f"{port}:8000"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=theirs, stdout=theirs) as shell:
        try:
            os.write(ours, b"stty size\n")
            read_until(ours, b"11 55")
            resize(ours, 30, 120)
            shell.send_signal(signal.SIGWINCH)
            os.write(ours, b"until stty size | grep 30; do sleep .05; done\n")
            read_until(ours, b"30 120")
            os.write(ours, b"echo page >index.html; python -m http.server -b 127.0.0.1\n")
            read_until(ours, b"Serving HTTP")
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert client.makefile("rb").read().endswith(b"\r\n\r\npage\n")
            os.write(ours, b"\x03")
            read_until(ours, b"interrupt")
            os.write(ours, b"exit 9\n")
            assert shell.wait(60) == 9
        finally:
            shell.kill()
    assert termios.tcgetattr(theirs) == settings
    os.close(ours)
    os.close(theirs)
    assert output(COMPUTER, "shell", input="cat index.html; >piped", cwd=tmp_path) == "page"
    steps = json.loads(output(COMPUTER, "log", "--json", "-n2", cwd=tmp_path))
    assert [each["summary"] for each in steps] == ["(piped to a shell)", "(typed in a terminal)"]


def test_binds_and_variables_reach_commands(tmp_path):
    for name in ("in:put", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in:put/f").write_text("shown\n")
    options = ("--bind=in:put:/data", "--bind=out:rw", "--env=A=b=c", "--env=PASSED")
    script = f"cat /data/f; ! touch /data/new && echo $A $PASSED >{tmp_path}/out/f"
    environment = os.environ | {"PASSED": "on"}
    shown = output(COMPUTER, "shell", *options, input=script, cwd=tmp_path, env=environment)
    assert (shown, (tmp_path / "out/f").read_text()) == ("shown", "b=c on\n")


def test_options_choose_a_remote_daemon(machine, tmp_path):
    url = f"ws://{machine(COMPUTER_VAR_WHERE='afar').address}"
    command = (COMPUTER, "exec", "-n", "--remote", url, "echo $WHERE")
    assert output(*command, cwd=tmp_path, env={"RPC_CLIENT_SECRET": SECRET}) == "afar"


def test_options_choose_a_container(engine, images, tmp_path):
    command = (COMPUTER, "shell", "--image", images.users, "--memory", "1g")
    assert output(*command, input="echo $FLAVOUR", cwd=tmp_path) == "salt and vinegar"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--backend container", "needs --image"),
        ("--namespace n", "the kubernetes backend needs --image"),
        ("--backend shell --memory 1g", "--memory does not apply to the shell backend"),
        ("--image i --memory lots", "memory must be"),
        ("--backend remote", "needs --remote URL or --listen URL"),
        ("--remote ws://127.0.0.1:1", "needs $RPC_CLIENT_SECRET"),
        ("--forward http", "give PORT"),
        ("--bind /no/such:/x", "there is nothing at '/no/such'"),
        ("--bind /usr:/workspace/usr", "cannot bind over /workspace/usr"),
        ("--image i --bind /usr", "--bind does not apply to the container backend"),
        ("--env NOT_SET_HERE", "$NOT_SET_HERE, which is not set"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, complaint):
    result = CliRunner().invoke(main, ["shell", *options.split()], env={"RPC_CLIENT_SECRET": None})
    assert result.exit_code == 2
    assert complaint in result.output

"""Saved services, which start with the machine and stop before it does."""

import os
import signal

import pytest

from computer_host import Workspace
from computer_host._exec.machine import messages as k
from computer_host._exec.machine.connection import ask_once
from computer_host._exec.machine.rendezvous import Address
from tests.faults.daemons import has_ended
from tests.programs.conftest import until
from tests.support import eventually

# It starts slowly, keeps its count in memory, and takes longer to save it than a command would get.
COUNTER = """
import pathlib, signal, socket, sys, time
file = pathlib.Path("count")
count = int(file.read_text()) if file.exists() else 0
def save(*_):
    time.sleep(1.2)
    file.write_text(str(count))
    sys.exit()
signal.signal(signal.SIGTERM, save)
while time.process_time() < 0.3:
    pass
server = socket.create_server(("127.0.0.1", 7000))
while True:
    client = server.accept()[0]
    count += 1
    client.sendall(b"%d" % count)
    client.close()
"""
COUNT = "cat </dev/tcp/127.0.0.1/7000"


@pytest.fixture
def counter(computer, tmp_path):
    (tmp_path / "counter.py").write_text(COUNTER)
    computer("put", "counter.py")
    computer("config", "--service", "counter=python3 counter.py | cat")


def test_a_service_is_ready_for_the_first_command_and_its_last_writes_are_stored(
    computer, counter, mount
):
    assert computer.pipe("exec", "--mount", mount, COUNT) == (0, b"1", b"")
    assert computer("cat", "count").stdout == "1"
    assert (computer.status()["up"], computer.programs()) == (False, {})


@pytest.mark.long
def test_programs_can_use_a_service_while_they_stop(computer, counter):
    computer("run", "-d", f"trap '{COUNT}; exit' TERM; touch up; while :; do sleep .05; done")
    until(lambda: computer.has_stored("up"))
    computer("down")
    assert computer("cat", "count").stdout == "1"


@pytest.mark.long
async def test_a_service_comes_back_with_a_new_sandbox(computer, counter):
    async with Workspace("workspace.db") as ws:
        assert (await ws.exec(COUNT)).stdout == "1"
        facts = (await ask_once(Address.of(str(ws.path), "main", ws.id), k.Describe)).facts
        os.kill(facts.sandbox_pid, signal.SIGKILL)
        await eventually(lambda: has_ended(facts.sandbox_pid))
        assert (await ws.exec(COUNT)).stdout == "1"


def test_a_running_machine_follows_the_saved_services(computer):
    computer("up")
    computer("config", "--service", "a=sleep 600", "--service", "b=echo no such table; exit 2")
    until(lambda: computer.programs()["b"]["exit_code"] == 2)
    assert "service  a (since" in computer("status").stdout
    assert computer.pipe("attach", "b")[:2] == (2, b"no such table\n")
    computer("config", "--service", "a=sleep 700")
    assert [each["command"] for each in computer.programs().values()] == ["sleep 700"]
    computer("config", "--unset", "service=a")
    assert computer.programs() == {}


@pytest.mark.long
def test_a_command_hears_that_a_service_failed(computer):
    computer("config", "--service", "db=no-such-server")
    code, _, error = computer.pipe("exec", "true")
    assert code == 0
    assert b"the service db exited with 127" in error


@pytest.mark.parametrize("given", ["web", "web=", "=true", "a b=true"])
def test_a_malformed_service_is_refused(computer, given):
    assert "name" in computer("config", "--service", given, code=2).stderr

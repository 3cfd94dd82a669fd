"""One machine for a workspace: `up`, `status`, `down`, and the calls that join it."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
import urllib.request
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from computer_host import Workspace
from computer_host._exec.machine import messages, wire
from computer_protocol.messages import Hello
from tests import internals
from tests.faults.daemons import SECRET, Standalone, has_ended, kill
from tests.network.sites import Site, serving

PROGRAM = str(Path(sys.executable).with_name("computer"))
COUNT = "for i in $(seq 20); do flock lock sh -c 'echo $(($(cat n) + 1)) >n'; done"
MEET = "touch {0}; until test -e {1}; do sleep .02; done"


@pytest.fixture
def computer(computer):
    yield computer
    if os.path.exists("workspace.db"):
        computer("down", "--force")


def status(computer):
    return json.loads(computer("status", "--json").stdout)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def together(computer, *scripts):
    """Run commands that wait for each other to start. Returns what they said on stderr."""
    with contextlib.ExitStack() as stack:
        calls = [
            stack.enter_context(computer.start("exec", "-n", f"{MEET.format(n, 1 - n)}; {script}"))
            for n, script in enumerate(scripts)
        ]
        errors = b"".join(call.communicate(timeout=100)[1] for call in calls)
        assert [call.returncode for call in calls] == [0, 0], errors
        return errors.decode()


def mcp(*options):
    arguments = ["-w", os.path.abspath("workspace.db"), "mcp", *options]
    env = {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}
    return Client(stdio_client(StdioServerParameters(command=PROGRAM, args=arguments, env=env)))


async def execute(client, command):
    return (await client.call_tool("exec", {"command": command})).content[0].text


def test_calls_share_locks_servers_and_tmp_until_down(computer, mount):
    assert "is up" in computer("up", "--mount", mount).stdout
    assert "already up" in computer("up").stdout
    found = status(computer)
    assert (found["up"], found["owner"], found["mount"]) == (True, "up", mount)

    setup = "echo 0 >n; git init -q; git config user.name t; git config user.email t@example.com"
    assert computer.pipe("exec", f"{setup}; echo kept >/tmp/note; sleep 300 &")[0] == 0
    commit = f"{COUNT}; flock lock git commit -q --allow-empty -m one"
    assert together(computer, commit, commit) == ""
    look = "cat n /tmp/note; git rev-list --count HEAD; pgrep -cx sleep; git fsck"
    assert computer.pipe("exec", look)[1] == b"40\nkept\n2\n1\n"

    waiter = "trap 'echo bye >last; exit' TERM; : >/tmp/ready; while :; do sleep .05; done"
    computer.pipe("exec", f"({waiter}) & until [ -e /tmp/ready ]; do sleep .02; done")
    assert computer("down").stdout == "The machine is down.\n"
    assert not os.path.exists("workspace.db-wal")
    assert computer("cat", "last").stdout == "bye\n"
    assert not status(computer)["up"]
    assert computer("down").stdout == "No machine is up.\n"
    computer("check")


def test_plain_calls_that_overlap_share_a_machine_that_ends_with_the_last(computer, mount):
    computer("config", "--mount", mount)
    computer.pipe("exec", "echo 0 >n; touch /tmp/earlier")
    assert together(computer, f"{COUNT}; test ! -e /tmp/earlier", COUNT) == ""
    assert not status(computer)["up"] and not os.path.exists("workspace.db-wal")
    assert computer("cat", "n").stdout == "40\n"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_command_outlives_the_call_that_started_the_machine(computer, fate):
    with computer.start("exec", "touch /tmp/first; echo; exec yes", process_group=0) as first:
        first.stdout.readline()
        with computer.start("exec", "echo; read; ls -p /tmp | grep -v /; echo done >f") as second:
            second.stdout.readline()
            os.killpg(first.pid, fate)
            if fate != signal.SIGSTOP:
                first.communicate(timeout=60)
                until(lambda: len(status(computer)["commands"]) == 1)
            assert second.communicate(b"\n", 60) == (b"first\n", b"")
        first.kill()
    assert (second.returncode, computer("cat", "f").stdout) == (0, "done\n")
    until(lambda: not status(computer)["up"])


def test_a_joined_command_behaves_as_one_with_its_own_sandbox(computer):
    computer("up")
    data = os.urandom(6 << 20)
    assert computer.pipe("exec", "tee f; echo e >&2; exit 7", input=data) == (7, data, b"e\n")
    assert computer("cat", "f").stdout_bytes == data
    assert computer.pipe("exec", "-e", "A=\udcff", "--", "printenv", "A")[1] == b"\xff\n"
    assert computer.pipe("exec", "-t", "0.1", "sleep 300")[0] == 124
    code, _, errors = computer.pipe("exec", "--cwd", "gone", "true")
    assert code == 1 and b"No such file or directory: gone" in errors

    # It reads none of its input, and the signal must not wait behind that.
    with open("/dev/zero", "rb") as zeros:
        script = "trap 'exit 9' TERM; echo; while :; do sleep .05; done"
        with computer.start("exec", script, stdin=zeros) as call:
            call.stdout.readline()
            assert status(computer)["commands"] == [script]
            call.terminate()
            assert call.wait(60) == 9

    with computer.start("exec", "yes") as call:
        call.stdout.readline()
        call.kill()
    until(lambda: status(computer)["commands"] == [])
    assert computer.pipe("exec", "pgrep -x yes")[0] == 1


def test_a_person_is_told_what_a_machine_grants_and_another_shape_is_refused(computer):
    computer("up", "--mount", "shim", "--env", "TOKEN=hidden")
    assert "hidden" not in computer("status").stdout + computer("status", "--json").stdout
    for options in [], ["--mount", "shim"], ["--memory", "100t"]:
        code, output, errors = computer.pipe("exec", *options, "echo $TOKEN")
        assert (code, output) == (0, b"hidden\n")
        assert errors.endswith(b"more than the saved settings: --env=TOKEN\n")
    assert computer.pipe("exec", "-e", "TOKEN=mine", "echo $TOKEN") == (0, b"mine\n", b"")
    for options, difference in [
        (["--mount", "fuse"], "its mount is shim"),
        (["--memory", "200m"], "not held to --memory=200m"),
        (["--image", "any"], "--backend=container"),
        (["--network"], "lacks --network"),
    ]:
        errors = computer("exec", *options, "touch ran", code=1).stderr
        assert all(each in errors for each in (difference, "`computer up`", "`computer down`"))
    assert computer("ls").stdout == ""
    assert "computer down" in computer("up", "--mount", "fuse", code=1).stderr


def test_a_crashed_keeper_blocks_nothing(computer):
    computer("up")
    owner = status(computer)["pid"]
    with computer.start("exec", "echo; sleep 300") as call:
        call.stdout.readline()
        os.kill(owner, signal.SIGKILL)
        assert call.wait(60) == 125
        assert b"has gone" in call.stderr.read()
    until(lambda: has_ended(owner))
    assert not status(computer)["up"]
    assert computer.pipe("exec", "echo alone") == (0, b"alone\n", b"")
    assert "is up" in computer("up").stdout


def test_up_says_why_it_failed_and_ends_when_its_file_goes(computer, monkeypatch):
    assert "no machine" in computer("up", "--backend", "shell", code=1).stderr
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        assert "bubblewrap" in computer("up", code=1).stderr
    assert not status(computer)["up"]
    computer.pipe("up")
    owner = status(computer)["pid"]
    os.remove("workspace.db")
    until(lambda: has_ended(owner))


def test_history_calls_store_the_machines_changes_first(computer, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    computer("up", "--bind", f"{outside}:/outside:rw")
    wait = "until test -e /outside/go; do sleep .01; done"
    computer.pipe("exec", f"({wait}; echo late >f; touch /outside/written) &")
    (outside / "go").touch()
    until((outside / "written").exists)
    computer("snapshot", "now")
    assert computer("cat", "--at", "now", "f").stdout == "late\n"


def test_a_shells_server_is_reached_by_another_and_it_waits_for_nobody(computer):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with computer.start("shell") as owner:
        owner.stdin.write(b"echo page >index.html; python3 -u -m http.server 8000 2>&1 &\n")
        owner.stdin.flush()
        owner.stdout.readline()

        with computer.start("shell", "-p", f"{port}:8000") as guest:
            guest.stderr.readline()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert opener.open(f"http://127.0.0.1:{port}", timeout=30).read() == b"page\n"
            assert guest.communicate(b"exit 3\n", 60) and guest.returncode == 3

        with computer.start("exec", "echo; read line; echo $line") as call:
            call.stdout.readline()
            owner.stdin.close()
            assert owner.wait(60) == 0
            assert call.communicate(b"done\n", 60) == (b"done\n", b"")


async def test_mcp_servers_share_a_machine_hear_of_restarts_and_take_over(computer):
    async with contextlib.AsyncExitStack() as stack:
        first = await stack.enter_async_context(mcp("--env", "A=1"))
        second = await stack.enter_async_context(mcp("--env", "A=2"))
        await execute(first, "echo shared >/tmp/note")
        assert "shared" in await execute(second, "cat /tmp/note")
        assert "[2]" in await execute(second, "echo [$A]")
        assert computer.pipe("exec", "cat /tmp/note; echo [$A]") == (0, b"shared\n[]\n", b"")
        # A model must not gain a host because a person wanted one.
        code, _, errors = computer.pipe("exec", "--allow", "a.test", "true")
        assert code == 1 and b"`computer mcp` (process" in errors and b"--allow=a.test" in errors

        assert b"starts another" in computer.pipe("down")[1]
        for client in second, first:
            assert "restart" in await execute(client, "true")
            assert "restart" not in await execute(client, "true")

        await kill(owner := json.loads(computer.pipe("status", "--json")[1])["pid"])
        assert "restart" in await execute(second, "echo mine >/tmp/note")
        assert json.loads(computer.pipe("status", "--json")[1])["pid"] not in (owner, None)


async def test_the_socket_is_private_and_needs_the_workspaces_id(computer):
    computer.pipe("up")
    async with Workspace("workspace.db", backends=[]) as ws:
        path = Path(internals.address(ws).file("socket"))
    assert path.parent.stat().st_mode & 0o777 == 0o700
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(path))
        for message in Hello([messages.VERSION], "guess", 1024), messages.Stop(1, True):
            frame = wire.encode(message)
            stranger.sendall(len(frame).to_bytes(4) + frame)
        assert b"another workspace's machine" in stranger.recv(1000)
    assert json.loads(computer.pipe("status", "--json")[1])["up"]


def test_a_guest_uses_the_owners_allowlist_and_secret_and_the_log_shows_it(computer, monkeypatch):
    monkeypatch.setenv("TOKEN", "a value to keep")
    with serving(Site) as site:
        url = f"http://127.0.0.1:{site.server_port}"
        options = ["--allow", "unused.test", "--secret", f"TOKEN@{url}", "--memory", "1g"]
        assert computer.pipe("up", *options)[0] == 0
        try:
            script = f"""curl -s --noproxy '' -H "Authorization: $TOKEN" {url}/echo >said
                curl -s https://elsewhere.test"""
            code, _, errors = computer.pipe("exec", script)
            assert code and b"`computer config --allow elsewhere.test`" in errors
            assert "a value to keep" not in computer("status").output
        finally:
            computer("down")
    assert site.seen[0]["Authorization"] == "a value to keep"
    assert "placeholder" in computer("cat", "said").output
    assert computer("log", "--changes").output.splitlines()[-4:-1] == [
        "    added    /workspace/said",
        f"    reached  127.0.0.1:{site.server_port}",
        "    refused  elsewhere.test:443",
    ]
    assert "which is not set" in computer("exec", "--secret", "UNSET@a.test", "true", code=2).output


@pytest.mark.parametrize("verb", ["exec", "shell"])
def test_a_command_on_a_machine_leaves_the_store_to_its_keeper(computer, verb):
    computer("exec", "true")
    computer("branch", "try")
    computer("-b", "try", "up")
    try:
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        script = "touch new; exit 3"
        arguments, typed = ([script], b"") if verb == "exec" else ([], script.encode())
        code, _, imports = computer.pipe("-b", "try", verb, *arguments, input=typed, env=env)
    finally:
        computer("-b", "try", "down")
    assert code == 3
    assert b"computer_host._exec.machine.guest" in imports
    assert b"computer_host._store.store" not in imports
    assert verb != "exec" or b" _ssl\n" not in imports
    step = json.loads(computer("-b", "try", "log", "--json").stdout)[0]
    assert step["exit_code"] == 3 if verb == "exec" else step["summary"] == "(piped to a shell)"
    assert computer("ls").stdout == ""


def test_exec_on_a_machine_tells_of_conflicts(computer, tmp_path):
    computer("exec", "echo first >f")
    computer("up")
    (tmp_path / "local").write_text("host\n")
    script = "exec 3>f; echo command >&3; echo open; read; echo more >&3"
    with computer.start("exec", script) as call:
        assert call.stdout.readline() == b"open\n"
        computer("put", "local", "f")
        errors = call.communicate(b"\n", timeout=100)[1]
    assert b"/workspace/f was also changed elsewhere" in errors


def test_the_console_shares_the_machine_of_each_branch_that_it_opens(computer):
    computer("exec", "-n", "true")
    computer("branch", "try")
    with computer.start("serve", "--port", "0") as server:
        url = httpx.URL(server.stdout.readline().decode().strip())
        assert [each["name"] for each in status(computer)["callers"]] == ["serve"]
        api = url.copy_with(path="/api/exec").copy_add_param("branch", "try")
        httpx.post(api, json={"command": "echo ran >/tmp/f"}, trust_env=False, timeout=60)
        with computer.start("-b", "try", "exec", "echo; read; cat /tmp/f") as call:
            call.stdout.readline()
            server.terminate()
            server.wait(60)
            assert call.communicate(b"\n", 60) == (b"ran\n", b"")


def test_a_service_fails_if_its_machine_does_and_not_if_it_is_stopped(computer):
    for code, end in [
        (0, lambda: service.terminate()),
        (0, lambda: computer("down")),
        (1, lambda: os.kill(status(computer)["pid"], signal.SIGKILL)),
    ]:
        with computer.start("up", "--foreground") as service:
            assert b"is up" in service.stdout.readline()
            computer("exec", "-n", "true")
            assert service.poll() is None
            end()
            assert (service.wait(60), status(computer)["up"]) == (code, False)


def test_a_command_runs_on_when_its_project_is_moved(computer, tmp_path, mount):
    os.mkdir("project")
    computer("-w", "project/ws.db", "config", "--mount", mount)
    script = "touch /tmp/same; echo; read; echo late >late"
    with computer.start("-w", "project/ws.db", "exec", script) as call:
        call.stdout.readline()
        os.rename("project", "moved")
        code, listed, errors = computer.pipe("-w", "moved/ws.db", "exec", "ls -p /tmp | grep -v /")
        assert (code, listed) == (0, b"same\n"), errors
        os.rename("moved", "again")
        errors = call.communicate(b"\n", 60)[1]
    assert call.returncode == 0, errors
    assert computer("-w", "again/ws.db", "cat", "late").stdout == "late\n"
    computer("-w", "again/ws.db", "check")


async def test_a_remote_daemon_is_a_second_machine_that_its_calls_share(computer, monkeypatch):
    monkeypatch.setenv("RPC_CLIENT_SECRET", SECRET)
    computer.pipe("up")
    async with Standalone("shim") as daemon:
        remote = ["exec", "--remote", f"unix:{daemon.socket}"]
        with computer.start(*remote, "echo; sleep 300") as call:
            call.stdout.readline()
            assert computer.pipe(*remote, "pgrep -c sleep") == (0, b"1\n", b"")
            assert computer.pipe("exec", "pgrep -c sleep")[1] == b"0\n"
            assert b"A remote machine is up" in computer.pipe("status")[1]
            assert computer.pipe("config", "--allow", "a.test")[2].count(b"has the new") == 2
            call.terminate()

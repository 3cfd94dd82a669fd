import asyncio
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import computer_host
from computer_host import StoreError
from computer_host.blocking import Workspace
from tests.support import eventually


@pytest.fixture
def twin(tmp_path):
    with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        yield ws
        assert ws.check() == []


def loop_threads():
    return {thread for thread in threading.enumerate() if thread.name == "computer-workspace"}


def test_it_has_every_call_of_the_async_workspace():
    for name, method in inspect.getmembers(computer_host.Workspace, inspect.isfunction):
        if not name.startswith("_"):
            assert not inspect.iscoroutinefunction(getattr(Workspace, name))
            assert getattr(Workspace, name).__doc__ == method.__doc__ or name in ("open", "branch")


def test_calls_iterators_and_views(twin):
    with twin.fs.watch() as watch:
        twin.fs.write_text("a", "one")
        assert next(watch).path == "/workspace/a"
    assert list(watch) == []
    twin.fs.write_bytes("b", twin.fs.read_stream("a"))
    assert [match.path for match in twin.fs.grep("one")] == ["/workspace/a", "/workspace/b"]
    assert list(twin.fs.at(1).glob("*")) == ["/workspace/a"]
    assert twin.records("space").update({"key": b"value"})
    assert twin.fs.stat("a") == twin.fs.scandir()[0]
    assert "read_text" in dir(twin.fs)
    with pytest.raises(FileNotFoundError):
        twin.fs.read_text("missing")


def test_many_threads_share_one(twin):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: twin.fs.write_text(str(n), ""), range(50)))
    assert len(twin.fs.listdir()) == 50


def test_a_callback_that_calls_back_fails_and_does_not_hang(twin, tmp_path):
    with pytest.raises(RuntimeError, match="callbacks"):
        twin.fs.download(".", tmp_path / "out", progress=lambda _: twin.revision())


def test_closing_and_failing_to_open_leave_no_thread(tmp_path):
    before = loop_threads()
    with pytest.raises(StoreError, match="directory"):
        Workspace(tmp_path, backends=[])
    with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        ws.fs.mkdir("d")
    ws.close()
    assert loop_threads() <= before
    with pytest.raises(StoreError, match="not open"):
        ws.revision()
    with ws:
        assert ws.fs.listdir() == ["d"]


async def test_inside_a_running_loop_and_never_closed(tmp_path):
    before = loop_threads()
    fs = Workspace(tmp_path / "ws.db", backends=[]).fs
    await asyncio.sleep(0.05)
    fs.write_text("f", "x")
    assert fs.read_text("f") == "x"
    del fs
    await eventually(lambda: loop_threads() <= before)
    assert not (tmp_path / "ws.db-wal").exists()


def test_commands(tmp_path):
    with Workspace(tmp_path / "ws.db") as ws:
        process = ws.spawn("tee f")
        process.write("text")
        process.close_stdin()
        assert b"".join(event.data for event in process.events()) == b"text"
        assert process.wait().exit_code == 0
        assert ws.exec("cat f").stdout == "text"


INTERRUPTED = """
import sys
from computer_host.blocking import Workspace
ws = Workspace(sys.argv[1])
try:
    ws.exec("echo started; exec sleep 300", on_output=lambda _: print(flush=True))
except KeyboardInterrupt:
    ws.exec("while grep -qs '^sleep' /proc/*/comm; do :; done; echo went on >f", timeout=30)
    ws.spawn("sleep 300")
"""


def test_ctrl_c_cancels_the_call_and_exit_closes(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path / "ws.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=60)[1], child.returncode) == (b"", 0)
        finally:
            child.kill()  # Leaving the block waits for it, with no time limit.
    assert not (tmp_path / "ws.db-wal").exists()
    with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        assert ws.fs.read_text("f") == "went on\n"

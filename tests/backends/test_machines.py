"""Machines on which something does not work, each by a stand-in, and what the user is then told."""

import enum
import json
import signal
import subprocess

import pytest

from computer_host import BackendError, Workspace
from tests.backends.machines import COMPUTER, WITHOUT_CAPABILITIES, wrap_bubblewrap

APPARMOR = "loopback: Failed RTM_NEWADDR: Operation not permitted"


def failing(complaint):
    return f'test "$1" = --help && exec "$real" --help; echo "bwrap: {complaint}" >&2; exit 1'


def doctor(*options, before=()):
    command = [*before, *COMPUTER, "doctor", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        (APPARMOR, "AppArmor.*Fix: .*userns,"),
        ("setting up uid map: Permission denied", "AppArmor.*Fix: .*userns,"),
        ("Failed to make / slave: Permission denied", "Fix: .*apparmor=unconfined"),
        ("No permissions to create new namespace", "does not allow user namespaces.*Fix: "),
        ("execvp /opt/python: No such file or directory", "this Python does not run.*Fix: .*binds"),
        ("something new", "could not create the sandbox.*something new"),
    ],
)
async def test_a_failure_names_its_cause_and_its_fix(tmp_path, monkeypatch, complaint, expected):
    wrap_bubblewrap(tmp_path, monkeypatch, failing(complaint))
    async with Workspace(tmp_path / "ws.db") as ws:
        with pytest.raises(BackendError, match=f"(?s){expected}"):
            await ws.exec("true")


def test_doctor_prints_a_profile_that_can_be_pasted(tmp_path, monkeypatch):
    wrap_bubblewrap(tmp_path, monkeypatch, failing(APPARMOR))
    done = doctor()
    assert (done.returncode, "FAIL sandbox     AppArmor" in done.stdout) == (1, True)
    assert "`computer doctor`" not in done.stdout
    # Here sudo only shows what it is given.
    script = 'sudo() { echo "$@"; test $1 != tee || cat; }\n' + done.stdout.split("\n\n")[1]
    shown = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    assert shown[0] == "tee /etc/apparmor.d/bwrap"
    assert f'profile bwrap "{tmp_path}/wrapped/bwrap" flags=(unconfined) {{' in shown
    assert shown[-2:] == ["}", "apparmor_parser --replace /etc/apparmor.d/bwrap"]


@pytest.mark.parametrize(
    ("restriction", "cause", "fix"),
    [
        ("mount --bind /dev/null /proc/cpuinfo", "/proc are masked", "systempaths=unconfined"),
        ("echo 0 >/proc/sys/user/max_user_namespaces", "limit", "user.max_user_namespaces="),
    ],
    ids=["masked /proc", "no namespaces"],
)
def test_doctor_meets_what_the_real_sandbox_would(restriction, cause, fix):
    """Each restriction is real, and lasts for the namespaces that it is made in."""
    script = f'{restriction} && exec "$@"'
    done = doctor("--json", before=("unshare", "-Urm", "sh", "-c", script, "sh"))
    sandbox = next(each for each in json.loads(done.stdout) if each["name"] == "sandbox")
    assert (done.returncode, cause in sandbox["detail"], fix in sandbox["remedy"]) == (
        1,
        True,
        True,
    )


def test_doctor_passes_with_no_capabilities(tmp_path, monkeypatch):
    wrap_bubblewrap(tmp_path, monkeypatch, WITHOUT_CAPABILITIES)
    done = doctor("--json")
    works = {each["name"]: each["works"] for each in json.loads(done.stdout)}
    assert (done.returncode, works["sandbox"], works["fuse"]) == (0, True, False)


async def test_a_signal_goes_by_its_name(tmp_path):
    on_macos = enum.IntEnum("Signals", {"SIGUSR1": 30})
    async with Workspace(tmp_path / "ws.db") as ws:
        process = await ws.spawn("exec sleep 300")
        await process.kill(on_macos.SIGUSR1)
        assert (await process.wait()).exit_code == 128 + signal.SIGUSR1


def test_windows_is_told_to_use_wsl2():
    windows = "import signal, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; "
    for program, line in (
        ("import computer_host", "ImportError: computerd does not run on Windows"),
        (COMPUTER[-1], "computer: computerd does not run on Windows"),
    ):
        done = subprocess.run([*COMPUTER[:2], windows + program], capture_output=True, text=True)
        last = done.stderr.splitlines()[-1]
        assert (done.returncode, last.startswith(line), last.endswith("WSL2")) == (1, True, True)
    assert done.stderr == f"{last}\n"


@pytest.mark.parametrize("module", ["computer_host.fs.view", "click", "computer_host.cli.files"])
def test_ctrl_c_during_start_up_is_quiet(module):
    interrupt = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupt:
    def find_spec(name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupt)
"""
    done = subprocess.run([*COMPUTER[:2], interrupt + COMPUTER[-1], "ls"], capture_output=True)
    assert (done.returncode in (130, -signal.SIGINT), done.stdout + done.stderr) == (True, b"")

"""Harbor's own runner, on tasks of ours. It needs a newer Python: `make test-harbor`."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from computer_host.blocking import Workspace
from tests.backends.machines import with_files, with_fuse_for_all
from tests.support import need
from tests.system.registries import Server

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.skipif("TEST_HARBOR" not in os.environ, reason="run by `make test-harbor`"),
]

_GET = """\
get() (exec 3<>/dev/tcp/$1 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -1 <&3)
"""


@pytest.fixture
def top():
    """A folder that any user can reach and write."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def task(top, name, *, solve, check, settings="", **environment):
    verify = f"(set -ex\n{_GET}{textwrap.dedent(check)}\n)\n"
    verify += "echo $(($? == 0)) >/logs/verifier/reward.txt\n"
    files = {
        "task.toml": settings,
        "instruction.md": "Do it.",
        "solution/solve.sh": f"#!/bin/bash\nset -ex\n{textwrap.dedent(solve)}",
        "tests/test.sh": f"#!/bin/bash\n{verify}",
    } | {f"environment/{path}": text for path, text in environment.items()}
    (top / "tasks" / name / "environment").mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (file := top / "tasks" / name / path).parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(text))


def run(top, agent, *options, wrap=lambda *command: command):
    """Each trial's folder, by its task."""
    job = f"job-{len(list(top.glob('job-*')))}"
    command = [Path(sys.executable).with_name("harbor"), "run", "-p", top / "tasks", "-a", agent]
    command += ["-e", "computer_host.adapters.harbor:ComputerEnvironment", "-o", top]
    env = {"PATH": os.environ["PATH"], "HOME": str(top), "HARBOR_TELEMETRY": "off"}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or it would download that.
    done = subprocess.run(
        wrap(*map(str, [*command, "--job-name", job, "-q", "-y", *options])),
        capture_output=True,
        text=True,
        env=env,
        cwd=top,
    )
    trials = {}
    for each in (top / job).glob("*/result.json"):
        trials.setdefault(json.loads(each.read_text())["task_name"], []).append(each.parent)
    assert trials, done.stdout + done.stderr
    return trials


def outcomes(trials):
    """Each trial's reward, or else why it has none."""

    def outcome(folder):
        result = json.loads((folder / "result.json").read_text())
        for log in "agent/oracle.txt", "verifier/test-stdout.txt", "exception.txt":
            with contextlib.suppress(FileNotFoundError):
                print(folder / log, (folder / log).read_text()[-3000:], sep="\n")
        if problem := result["exception_info"]:
            return f"{problem['exception_type']}: {problem['exception_message']}"
        return result["verifier_result"]["rewards"]["reward"]

    return {name: list(map(outcome, folders)) for name, folders in trials.items()}


def branches(top, name):
    (path,) = (top / ".cache/computerd/harbor").glob(f"{name}-*.db")
    with Workspace(path, backends=[]) as ws:
        return path, sorted({each.name for each in ws.branches()} - {"main", "system-build"})


def service_task(top, image):
    """Each trial needs the same port, the entrypoint's work, and a second user."""
    task(
        top,
        "service",
        settings="""\
            [agent]
            user = "pat"
            [environment]
            env = {FLAVOUR = "salt"}
            """,
        Dockerfile=f"""\
            FROM {image}
            RUN useradd -m pat && install -d -o pat /app && cat /proc/sys/kernel/random/uuid >/built
            WORKDIR /app
            COPY --chmod=755 start serve /usr/local/bin/
            ENTRYPOINT ["start"]
            """,
        start='#!/bin/sh\necho $FLAVOUR >/run/started; exec "$@"\n',
        serve="""\
            #!/usr/bin/perl
            use IO::Socket::INET;
            my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5) or die;
            fork and exit;
            while (my $client = $server->accept) { <$client>; <$client>; print $client "served" }
            """,
        solve="""\
            test "$PWD $HOME $FLAVOUR" = "/app /home/pat salt"
            mkdir mine; serve; cp /built /logs/artifacts/
            """,
        check="""\
            until test -s /run/started; do sleep 0.1; done
            test "$(stat -c %U mine) $HOME $(cat /run/started)" = "pat /root salt"
            test "$(get 127.0.0.1/8000)" = served
            """,
    )


def test_the_oracle_passes_and_doing_nothing_fails(top, debian_image):
    service_task(top, debian_image)
    task(
        top,
        "prebuilt",
        settings=f"""\
            [environment]
            docker_image = "{debian_image}"
            workdir = "/data"
            memory_mb = 512
            cpus = 1
            """,
        given="b\na\n",
        solve="sort given >/tmp/sorted; ln -s /etc/passwd /logs/artifacts/out",
        check="""\
            test "$(echo $(cat /tmp/sorted) $(nproc))" = "a b 1"
            grep 'MemTotal: *524288 kB' /proc/meminfo
            """,
    )
    trials = run(top, "oracle", "-k", "3", "-n", "6")
    assert outcomes(trials) == {"service": [1, 1, 1], "prebuilt": [1, 1, 1]}
    built = [file.read_text() for it in trials["service"] for file in it.rglob("built")]
    assert len(built) == 3 and len(set(built)) == 1
    assert not [each for it in trials["prebuilt"] for each in it.rglob("out")]
    assert branches(top, "service")[1] == []

    assert outcomes(run(top, "nop", "--no-delete")) == {"service": [0], "prebuilt": [0]}
    path, (kept,) = branches(top, "service")
    with Workspace(path, branch=kept, backends=[]) as ws:
        assert ws.root.read_text("/logs/verifier/reward.txt") == "0\n"
        assert (ws.root.read_text("/built"), ws.check()) == (built[0], [])


def test_a_task_that_is_edited_is_built_again(top, debian_image):
    for word in "old", "new":
        dockerfile = f"FROM {debian_image}\nWORKDIR /workspace\nCOPY word {word}\n"
        check = f'test "$(ls) $(cat *)" = "{word} {word}"'
        task(top, "edited", Dockerfile=dockerfile, word=word, solve="true", check=check)
        assert outcomes(run(top, "oracle", "--ek", "mount=shim")) == {"edited": [1]}


def test_networks_and_tasks_that_cannot_run(top, debian_image):
    with Server(lambda _: (200, {}, b"served")) as site, Server(None) as other:
        get = f"get localhost/{site.server_port}"
        dockerfile = f'FROM {debian_image}\nSHELL ["bash", "-c"]\nRUN {_GET.strip()}; {get} >/got\n'
        for mode, check in ("public", f'test "$({get})" = served'), ("no-network", f"! {get}"):
            check = f"grep served /got; {check} || exit; ! get localhost/{other.server_port}"
            settings = f'[environment]\nnetwork_mode = "{mode}"'
            task(top, mode, Dockerfile=dockerfile, settings=settings, solve="true", check=check)
        broken = f"FROM {debian_image}\nRUN echo why; false"
        task(top, "broken", Dockerfile=broken, solve="true", check="true")
        settings = f'[agent]\ntimeout_sec = 2\n[environment]\ndocker_image = "{debian_image}"'
        task(top, "slow", settings=settings, solve="sleep 600", check="true")
        trials = run(top, "oracle", "--ek", f"allow=localhost:{site.server_port}")
    found = outcomes(trials)
    assert (found["public"], found["no-network"], other.requests) == ([1], [1], [])
    assert found["broken"][0].startswith("SandboxBuildFailedError: broken: Dockerfile:2 RUN")
    assert (trials["broken"][0] / "build.log").read_text() == "why\n"
    assert "timed out" in found["slow"][0]
    assert branches(top, "slow")[1] == []


def test_as_an_ordinary_user(top, debian_image):
    need(os.geteuid() == 0, "root, to give a user a range of ids")
    service_task(top, debian_image)
    (ids := top / "ids").write_text("nobody:200000:65536\n")

    def wrap(*command):
        nobody = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command
        given = with_files({"/etc/subuid": ids, "/etc/subgid": ids}, *nobody)
        return [each for each in with_fuse_for_all(*given) if each != "--net"]

    assert outcomes(run(top, "oracle", "-k", "2", wrap=wrap)) == {"service": [1, 1]}
    assert outcomes(run(top, "nop", wrap=wrap)) == {"service": [0]}
    assert {each.stat().st_uid for each in top.glob("job-*")} == {65534}

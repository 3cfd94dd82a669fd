import asyncio
import ipaddress
import json
import os
import shutil
import subprocess
import sys

import pytest

from computer_host import BackendError, Workspace
from computer_host._network import upstream
from computer_host.backends import ContainerBackend
from scripts.test_images import ROOT
from tests import internals
from tests.backends.machines import COMPUTER, as_on_macos
from tests.backends.places import chosen, output, wait_for
from tests.backends.sizes import COUNTS, NAMES
from tests.network.sites import Script, serving
from tests.support import eventually, need, run

FILE_SYSTEM = "grep ' /workspace ' /proc/mounts | cut -d' ' -f3"
INSTALL_A_PACKAGE = r"""
set -e
mkdir -p p/DEBIAN p/usr/bin
printf '%s\n' 'Package: hi' 'Version: 1' 'Architecture: all' 'Maintainer: x' 'Description: x' \
    >p/DEBIAN/control
printf '#!/bin/sh\nuseradd hi && chown hi /usr/bin/hi\n' >p/DEBIAN/postinst
printf '#!/bin/sh\necho installed\n' >p/usr/bin/hi
chmod 755 p/DEBIAN/postinst p/usr/bin/hi
dpkg-deb --build p hi.deb >&2
apt-get install --yes ./hi.deb >&2
hi; stat -c %U /usr/bin/hi
"""


@pytest.fixture
def workspace(tmp_path, engine, images):
    def make(image=images.users, **options):
        backend = ContainerBackend(image, **{"engine": engine.name} | options)
        return Workspace(tmp_path / "ws.db", backends=[backend])

    return make


async def test_root_and_another_user_share_one_workspace_and_home(workspace, images, mount):
    owners = "stat -c %u:%g ours theirs theirs/a ~/a | xargs"
    async with workspace(mount=mount, keep_home=True) as ws:
        await run(ws, "mkdir -m 700 theirs; touch ours theirs/a ~/a; chown -R 61001:61002 theirs")
        assert await run(ws, "stat -fc %T ~ . | uniq | wc -l") == "1\n"
    async with workspace(images.computerd, keep_home=True, run_args=["--user=1234:1234"]) as ws:
        await run(ws, "echo user | tee -a ours theirs/a ~/a; touch new")
        assert await run(ws, owners) == "1234:1234 1234:1234 1234:1234 1234:1234\n"
    async with workspace(mount=mount, keep_home=True) as ws:
        assert await run(ws, owners) == "0:0 61001:61002 61001:61002 0:0\n"
        assert await run(ws, "cat theirs/a ~/a; stat -c %u new") == "user\nuser\n0\n"


async def test_a_client_with_no_proxy_reaches_an_allowed_name(workspace, mount, monkeypatch):
    async def resolve(host, port):
        return [ipaddress.ip_address("127.0.0.1")]

    monkeypatch.setattr(upstream, "resolve", resolve)  # A machine with its own id is run here.
    with serving(Script, play=lambda connection: connection.sendall(b"hi")) as server:
        port = server.server_port
        allowed = {"network": [f"api.test:{port}", f"localhost:{port}"]}
        async with workspace(
            id="own", mount=mount, private_networks=["127.0.0.1"], **allowed
        ) as ws:
            assert await run(ws, f"cat </dev/tcp/localhost/{port}") == "hi"
            direct = await ws.exec(
                f"echo ${{NODE_OPTIONS:+preload}}; cat </dev/tcp/api.test/{port}"
            )
            assert direct.stdout == ("\nhi" if mount == "fuse" else "preload\n")
            if mount == "fuse":
                assert "--allow other.test" in (await ws.exec(": </dev/tcp/other.test/80")).stderr
            capabilities = int(await run(ws, "grep CapBnd /proc/self/status | cut -f2"), 16)
            assert not capabilities & (1 << 12 | 1 << 13)  # NET_ADMIN and NET_RAW.


async def test_what_commands_can_and_cannot_do(workspace, engine, mount):
    async with workspace(id="own", mount=mount, memory="300m", cpus=1.5, processes=200) as ws:
        assert engine.containers(workspace_id := ws.id) == []
        assert (await run(ws, FILE_SYSTEM) == "fuse.computerd\n") == (mount == "fuse")
        devices = "eth0\nlo\n" if mount == "fuse" else "lo\n"
        assert await run(ws, "cat /proc/1/comm; ls /sys/class/net") == f"computerd\n{devices}"
        assert await run(ws, INSTALL_A_PACKAGE) == "installed\nhi\n"
        for command in (
            "mount -t tmpfs none /mnt",
            "unshare -Urm true",
            "echo >/proc/1/fd/1",
            "cat /proc/1/environ",
        ):
            result = await ws.exec(command)
            assert result.exit_code in (1, 32), result

        # The image's variables arrive, and nothing of the daemon's does.
        env = dict(line.split("=", 1) for line in (await run(ws, ["env"])).splitlines())
        assert (env.pop("FLAVOUR"), env.pop("PORT")) == ("salt and vinegar", "3000")
        assert env.pop("PYTHONHOME") == "/opt/theirs"
        assert set(env) <= {"PATH", "HOME", "PWD", "EMAIL", "NPM_CONFIG_CAFILE"}
        assert await run(ws, ["ls", "/proc/self/fd"]) == "0\n1\n2\n3\n"

        process = await ws.spawn("read word; echo $word")
        internals.cut_link(ws)
        await process.write("redialled\n")
        assert (await process.wait()).stdout == "redialled\n"

        (name,) = engine.containers(ws.id)
        assert internals.daemon_secret(ws) not in engine("inspect", name)
        shared = "{{len .Mounts}} {{.HostConfig.LogConfig.Type}}"
        assert engine("inspect", f"--format={shared}", name) == "0 none"
        limits = "{{.HostConfig.Memory}} {{.HostConfig.NanoCpus}} {{.HostConfig.PidsLimit}}"
        assert engine("inspect", f"--format={limits}", name) == f"{300 << 20} 1500000000 200"
        await run(ws, "(trap 'echo flushed >last; exit' TERM; touch ready; sleep 300 & wait) &")
        await eventually(lambda: ws.fs.exists("ready"))
    assert engine.containers(workspace_id) == []
    async with workspace() as ws:
        assert await ws.fs.read_text("last") == "flushed\n"


async def test_programs_see_its_name_and_its_limits(workspace, mount):
    """With no right to mount, as on the shim, the kernel's own files still show."""
    async with workspace(mount=mount, memory="300m", cpus=1, keep_home=True) as ws:
        assert await run(ws, NAMES) == "computer\n" * 3
        assert await run(ws, "nproc") == "1\n"
        if mount == "fuse":
            assert await run(ws, COUNTS) == "1\n" * 3
            assert await run(ws, "awk '/MemTotal/ {print $2}' /proc/meminfo") == f"{300 << 10}\n"
        assert await run(ws, "bash -lc 'echo $PATH'") == await run(ws, "echo $PATH")
        await run(ws, "echo export EDITOR=ed >~/.profile")
        assert await run(ws, "echo $EDITOR") == "ed\n"


async def test_an_engine_that_is_asleep_is_woken(workspace, engine, tmp_path):
    """As Docker Desktop's Resource Saver leaves it: it lists its images, and can inspect none."""
    (asleep := tmp_path / "asleep").write_text(f"""#!/bin/sh
        case "$1 $2" in
        create* | run*) touch {tmp_path}/awake ;;
        "image inspect") test -e {tmp_path}/awake || {{ echo No such image >&2; exit 1; }} ;;
        esac
        exec {engine.name} "$@"
    """)
    asleep.chmod(0o755)
    async with workspace(engine=asleep) as ws:
        assert await run(ws, "echo $FLAVOUR") == "salt and vinegar\n"


async def test_calls_share_one_container_until_the_last_has_ended(workspace, engine, images):
    async with workspace() as second:
        async with workspace() as first:
            await run(first, "echo shared >/tmp/note")
            waiting = await second.spawn("read _; cat /tmp/note")
            computer = [
                *COMPUTER,
                "-w",
                first.path,
                "exec",
                "-n",
                "--image",
                images.users,
                "ls /tmp",
            ]
            assert b"note" in subprocess.check_output(computer, timeout=60)
        assert len(engine.containers(workspace_id := second.id)) == 1
        await waiting.write("\n")
        assert (await waiting.wait()).stdout == "shared\n"
    assert engine.containers(workspace_id) == []


async def test_the_link_outlasts_cuts_and_silence(workspace, engine, tmp_path):
    (noisy := tmp_path / "noisy").write_text(
        f'#!/bin/sh\ntest "$1" = run && seq 300000; exec {engine.name} "$@"\n'
    )
    noisy.chmod(0o755)
    large = os.urandom(12 << 20)
    ws = workspace(engine=noisy)
    internals.tune(ws.backends[0], stall_timeout=2)
    async with ws:
        await ws.fs.write_bytes("large", large)
        echo = await ws.spawn("cat; cat large; tac large >reversed")
        for key in b"\x10\x11":  # What detaches a client by default.
            await echo.write(bytes([key]))
        await echo.close_stdin()
        cuts = 0
        async for _ in echo.events():
            if cuts < 5 and internals.is_connected(ws):
                internals.cut_link(ws)
                cuts += 1
        assert (cuts > 0, (await echo.wait()).stdout_bytes == b"\x10\x11" + large) == (True, True)
        assert (await ws.fs.stat("reversed")).size == len(large)

        waiting = await ws.spawn("read word; echo $word")
        engine("pause", *engine.containers(ws.id))
        await eventually(lambda: not internals.is_connected(ws))
        engine("unpause", *engine.containers(ws.id))
        await waiting.write("awake\n")
        assert (await waiting.wait()).stdout == "awake\n"
        assert not (await ws.exec("true")).restarted


async def test_a_container_that_is_stopped_stores_its_changes(workspace, engine):
    async with workspace() as ws:
        process = await ws.spawn("trap 'seq 999999 >last; exit 3' TERM; echo; sleep 300 & wait")
        await anext(process.events())
        await asyncio.to_thread(engine, "stop", *engine.containers(ws.id))
        assert (await process.wait()).exit_code == 3
        result = await ws.exec("wc -l <last")
        assert (result.stdout, result.restarted) == ("999999\n", True)


@pytest.mark.parametrize("engine", chosen("podman"), indirect=True)
async def test_an_image_of_the_first_release_is_refused(workspace, tmp_path):
    """That release's source, in the image that has its dependencies. Packing it would be slow."""
    archive = subprocess.run(["git", "archive", "9b0b41e"], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, "a clone whose history has 9b0b41e")
    subprocess.run(["tar", "-x", "computerd", "protocol"], input=archive.stdout, cwd=tmp_path)
    (tmp_path / "start").write_text(
        "#!/bin/sh\nPYTHONPATH=/old/computerd:/old/protocol:/build/packages "
        'exec python3 -m computerd "$@"'
    )
    (tmp_path / "start").chmod(0o755)
    volumes = [f"--volume={tmp_path}:/old", f"--volume={tmp_path}/start:/usr/local/bin/computerd"]
    async with workspace("localhost/test-toolchain", run_args=volumes) as ws:
        with pytest.raises(BackendError, match=r"old computerd.*`computer image`"):
            await ws.ready()


def test_a_host_that_is_not_linux_does_the_main_job(engine, images, tmp_path):
    project, env = tmp_path / "project", as_on_macos(tmp_path / "macos")
    for number in range(300):  # More than it may have open.
        (project / str(number)).mkdir(parents=True)
        (project / f"{number}/a").write_text("one\n")

    def computer(*arguments):
        return output(*COMPUTER, *arguments, cwd=tmp_path, env=env)

    computer("put", "project")
    computer("up", f"--image={images.users}", f"--engine={engine.name}")
    try:
        script = f"{FILE_SYSTEM}; sed -i s/one/two/ project/*/a"
        assert computer("exec", "-n", script) == "fuse.computerd"
    finally:
        computer("down")
    computer("pull", "project")
    assert {path.read_text() for path in project.glob("*/a")} == {"two\n"}
    works = {each["name"]: each["works"] for each in json.loads(computer("doctor", "--json"))}
    assert (works["files"], works["sandbox"], works["containers"]) == (True, False, True)


async def test_an_engine_that_refuses_fuse_gives_the_shim(workspace, engine, tmp_path):
    """The engine is real, but is asked for a device that is not there."""
    (strict := tmp_path / "strict").write_text(
        f'#!/bin/bash\nexec {engine.name} "${{@/#--device=*/--device=/dev/absent}}"\n'
    )
    strict.chmod(0o755)
    async with workspace(engine=str(strict)) as ws:
        assert await run(ws, f"echo x >f; {FILE_SYSTEM}") == ""
        assert await ws.fs.read_text("f") == "x\n"
    async with workspace(engine=str(strict), mount="fuse") as ws:
        with pytest.raises(BackendError, match=r"(?s)could not start.*/dev/absent"):
            await ws.ready()


async def test_an_image_with_nothing_but_computerd_on_a_read_only_root(workspace, images):
    run_args = ["--read-only", "--tmpfs=/workspace", "--tmpfs=/var/tmp"]
    async with workspace(images.empty, run_args=run_args, mount="fuse") as ws:
        assert "usage: computerd" in await run(ws, ["/usr/local/bin/computerd", "--help"])


async def test_it_stops_when_idle_and_starts_again(workspace, engine):
    async with workspace(idle_timeout=0.5) as ws:
        await run(ws, "touch /tmp/passing; sleep 2; echo x >kept")  # Running is not idling.
        await eventually(lambda: asyncio.to_thread(lambda: not engine.containers(ws.id)))
        result = await ws.exec("cat kept /tmp/passing")
        assert (result.stdout, result.exit_code, result.restarted) == ("x\n", 1, True)


def test_a_host_that_crashes_leaves_no_container(tmp_path, engine, images):
    program = f"""
from computer_host.backends import ContainerBackend
from computer_host.blocking import Workspace
ws = Workspace("ws.db", backends=[ContainerBackend({images.users!r}, engine={engine.name!r})])
ws.spawn("sleep 300")
print(ws.id, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, text=True, **pipes
    ) as host:
        workspace_id = host.stdout.readline().strip()
        assert len(engine.containers(workspace_id)) == 1
        host.kill()
    wait_for(lambda: not engine.containers(workspace_id))


async def test_running_out_of_memory_is_named(workspace):
    hog = "perl -e '$x .= 1 x 1e6 while 1'"
    async with workspace(memory="160m") as ws:
        result = await ws.exec(hog)
        assert result.exit_code == 137
        assert "out of memory (the limit is 160 MiB)" in result.stderr
        assert (await ws.exec("exit 1")).stderr == ""

    async def lose_a_command():
        """Memory that is no process's leaves only the daemon to kill, if not at the first try."""
        result = await ws.exec(
            "echo 0 >/proc/self/oom_score_adj; while :; do cat /dev/zero >>/spare/x; done"
        )
        return result.status == "lost" and result

    async with workspace(memory="160m", run_args=["--tmpfs=/spare:size=1g"]) as ws:
        result = await eventually(lose_a_command, 100)
        assert "out of memory (the limit is 160 MiB)" in result.stderr
        assert (await ws.exec("true")).restarted


async def test_the_daemon_works_on_when_commands_take_every_process(workspace, mount):
    fill = """
        while (defined(my $child = fork)) { exec "sleep", 300 unless $child }
        open my $file, ">big"; print $file map { rand } 1..900_000; close $file;
        $| = 1; print "full"; sleep 300
    """
    async with workspace(processes=40, mount=mount) as ws:
        greedy = await ws.spawn(["perl", "-e", fill])
        await anext(greedy.events())
        await ws.sync()
        assert (await ws.fs.stat("big")).size > 10 << 20
        for refused in await asyncio.gather(*(ws.exec("true") for _ in range(8))):
            assert (refused.exit_code, "temporarily unavailable" in refused.stderr) == (126, True)
        await greedy.kill()
        assert (await greedy.wait()).status == "killed"
        result = await ws.exec("true")
        assert (result.exit_code, result.restarted) == (0, False)


async def test_what_is_missing_is_named(workspace, engine, images):
    for image, complaint in (
        ("localhost/absent", f"{engine.name} has no image 'localhost/absent'"),
        (images.base, "no computerd on its PATH"),
    ):
        async with workspace(image) as ws:
            with pytest.raises(BackendError, match=complaint):
                await ws.exec("true")
            assert engine.containers(ws.id) == []


async def test_the_engine_that_has_the_image_is_found(workspace, engine, tmp_path, monkeypatch):
    other = tmp_path / ("docker" if engine.name == "podman" else "podman")
    other.symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    async with workspace(engine=None) as ws:
        assert await run(ws, "echo $FLAVOUR") == "salt and vinegar\n"


async def test_a_missing_or_broken_engine_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Workspace(tmp_path / "ws.db", backends=[ContainerBackend("any")]) as ws:
        with pytest.raises(BackendError, match="found no docker or podman on PATH"):
            await ws.ready()
        (docker := tmp_path / "docker").write_text("#!/bin/sh\necho no daemon >&2; exit 1\n")
        docker.chmod(0o755)
        with pytest.raises(BackendError, match="docker is installed but does not work: no daemon"):
            await ws.ready()


@pytest.mark.parametrize(
    "options",
    [
        {"image": "--privileged"},
        {"image": ""},
        {"memory": "lots"},
        {"memory": 512},
        {"cpus": 0},
        {"processes": 1},
        {"idle_timeout": -1},
        {"mount": "nfs"},
    ],
    ids=str,
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ContainerBackend(**{"image": "computerd"} | options)

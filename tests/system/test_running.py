"""Commands in a system's root."""

import asyncio

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import ContainerBackend, RemoteBackend, SandboxBackend, ShellBackend
from tests.backends.conftest import images, podman  # noqa: F401
from tests.system.images import Image, busybox, file, tar

pytestmark = pytest.mark.timeout(300)

NET_ADMIN, SYS_PTRACE, SYS_ADMIN = 1 << 12, 1 << 19, 1 << 21


@pytest.fixture(scope="session")
def small_tar(tmp_path_factory):
    (path := tmp_path_factory.mktemp("small") / "root.tar").write_bytes(tar(*busybox()))
    return path


@pytest.fixture(params=["sandbox", pytest.param("podman", marks=pytest.mark.long)])
async def reopen(request, tmp_path, debian_tar, mount):
    """Opens one workspace, which has Debian, each time in a new machine."""
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.install_system(debian_tar)

    def opened(binds={}):  # noqa: B006
        if request.param == "sandbox":
            backend = SandboxBackend(mount=mount, binds=binds)
        else:
            volumes = [f"--volume={source}:{target}:ro" for source, target in binds.items()]
            image = request.getfixturevalue("images").users
            engine = request.getfixturevalue("podman").name
            backend = ContainerBackend(image, engine=engine, mount=mount, run_args=volumes)
        return Workspace(tmp_path / "ws.db", backends=[backend])

    return opened


async def out(ws, command, **options):
    result = await ws.exec(command, **options)
    assert (result.exit_code, result.skipped) == (0, ()), result.stderr
    return result.stdout.strip()


async def test_changes_anywhere_are_stored_with_their_owners(reopen):
    async with reopen() as ws:
        before = await ws.revision()
        assert await out(ws, "id -u; pwd; echo $HOME $USER") == "0\n/workspace\n/home/agent root"
        assert await out(ws, "hostname -f; cat /etc/hostname") == "computer\ncomputer"
        assert await ws.revision() == before, "starting in a system made a step"

        await out(ws, "groupadd -g 700 crew; useradd -m -u 1500 -G crew pat")
        who = "id -u; id -G; echo $HOME $USER >/dev/stdout; echo mine >~/note"
        assert await out(ws, who, user="pat") == "1500\n1500 700\n/home/pat pat"
        assert await out(ws, "id -u; id -g", user="1500:crew") == "1500\n700"
        assert await out(ws, "su pat -c 'cat ~/note'") == "mine"
        assert (await ws.exec("touch /etc/theirs", user="pat")).exit_code == 1
        assert (await ws.exec("grep CapEff /proc/self/status", user="pat")).stdout.endswith(
            "0000000000000000\n"
        )
        terminal = await ws.spawn("echo hi >$(tty)", user="pat", pty=True)
        assert (await terminal.wait()).stdout.strip() == "hi"
        with pytest.raises(BackendError, match="'nemo' is not in"):
            await ws.exec("true", user="nemo")
        assert await out(ws, "id -u") == "0"

        # `mv` would hide a failure to rename by copying.
        await out(ws, "echo b >/tmp/b; perl -e 'rename q(/tmp/b), q(/opt/b) or die'")
        await out(ws, "touch /{tmp,run,var/cache/apt}/gone; echo '192.0.2.1 gone' >>/etc/hosts")
        note = await ws.root.stat("/home/pat/note")
        assert (note.owner, note.group) == (1500, 1500)
    async with reopen() as ws:
        assert await out(ws, "stat -c %U:%G ~pat/note; cat /opt/b") == "pat:pat\nb"
        assert await out(ws, "find /tmp /run /var/cache -name gone; ! grep gone /etc/hosts") == ""
        assert await ws.check() == []


async def test_root_reaches_neither_the_host_nor_the_daemon(reopen, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    (shown / "data").write_text("bound")
    leave_the_chroot = (
        "mkdir '/x'; chroot '/x'; chdir '..' for 1..20; chroot '.';"
        "print join(' ', glob('/* /.??*'))"
    )
    async with reopen(binds={shown: "/mnt/shown"}) as ws:
        assert await out(ws, "cat /mnt/shown/data") == "bound"
        for refused in (
            "echo x >/mnt/shown/data",
            "mount -o remount,rw /mnt/shown",
            "umount /proc",
            "unshare -Ur true",
            "ls /proc/1/root/",
            "cat /proc/1/environ",
            "prlimit --pid 1 --nofile=3",
            "mknod /opt/disk b 8 0",
            "echo x >/.computerd/system.json",
            "head -c1 /proc/1/mem",
            "ls /proc/1/fd/0/ /proc/1/task/*/root/",
            "nsenter --mount=/proc/1/ns/mnt true",
            "echo 1 >/proc/sys/net/ipv4/ip_forward",
            "perl -e 'socket(S, 2, 3, 1) or die'",  # A raw socket.
            "renice 19 1",
        ):
            assert (await ws.exec(refused)).exit_code not in (0, 127), refused
        if isinstance(ws.backends[0], SandboxBackend):  # A container's devices are its own.
            assert (await ws.exec("chmod 666 /dev/null")).exit_code == 1
        held = await out(ws, "grep CapEff /proc/self/status | cut -f2")
        assert not int(held, 16) & (NET_ADMIN | SYS_ADMIN | SYS_PTRACE)
        # The thread that changes directory for a command is the daemon's, and so is its /proc/self.
        await out(ws, "ln -s /proc/self/root /workspace/away")
        with pytest.raises(PermissionError):
            await ws.exec("true", cwd="away")
        outside = await out(ws, ["perl", "-e", leave_the_chroot])
        assert outside in ("/.computerd-cache", "/var")  # Only the way to the tree.

        result = await ws.exec("kill -9 -1; kill -9 1; kill -STOP 1; rm -rf /dev /etc /usr")
        assert (await ws.exec("true")).exit_code == 127
        await ws.undo(result.revision_after)
        again = await ws.exec("cat /etc/hostname /mnt/shown/data >/dev/stdout")
        assert (again.stdout.replace("\n", ""), again.restarted) == ("computerbound", False)
        assert (await (await ws.spawn("tty", pty=True)).wait()).stdout.startswith("/dev/pts/")


async def test_the_machine_follows_a_system_that_comes_and_goes(ws, small_tar, registry, home):
    with pytest.raises(BackendError, match="only a system has several users"):
        await ws.exec("true", user="root")
    server = await ws.spawn("echo kept >note; exec sleep 60")
    while not await ws.fs.exists("note"):
        await asyncio.sleep(0.05)
    await ws.install_system(small_tar)
    with pytest.raises(BackendError, match=r"must restart.*sleep 60"):
        await ws.exec("true")
    await server.kill()
    await server.wait()

    first = await ws.exec("id -un; cat note; echo home >~/note")
    assert (first.stdout, first.restarted) == ("root\nkept\n", True)

    extra = tar(file("etc/passwd", b"app:x:1200:1200::/srv:/bin/sh\n"))
    settings = {"Env": ["PATH=/opt/bin:/bin", "A=b"], "User": "app"}
    image = Image(small_tar.read_bytes(), extra, packing="", **settings)
    await ws.install_system(registry.push("app:1", image))
    assert await out(ws, "id -un; echo $A $PATH; cat ~/note; echo more >>note") == (
        "app\nb /opt/bin:/bin\nhome"
    )
    assert await out(ws, "echo $A", env={"A": "c"}) == "c"

    await ws.remove_system()
    assert await out(ws, "id -un; cat note") == "agent\nkept\nmore"


async def test_run_has_the_folders_that_packages_ask_for(ws, tmp_path):
    rules = "# A comment\nd /run/db 2775 db db - -\nD /var/run/x/ - 7 nemo\nd /run/../up 755 - -\n"
    added = {"usr/lib/tmpfiles.d/db.conf": rules, "etc/group": "db:x:71:\n"}
    added["etc/passwd"] = "db:x:70:71::/:/bin/sh\n"
    (root := tmp_path / "root.tar").write_bytes(tar(*busybox(), *map(file, added, added.values())))
    done = await ws.install_system(root)
    listing = await out(ws, "touch /run/db/socket; stat -c '%n %a %u:%g' /run/*", user="db")
    assert listing.splitlines() == ["/run/db 2775 70:71", "/run/lock 1777 0:0", "/run/x 755 7:0"]
    assert await ws.revision() == done.revision


async def test_an_image_with_no_bash(ws, small_tar):
    await ws.install_system(small_tar)
    await ws.root.write_text("/home/agent/.profile", "export FROM=profile\n")
    await out(ws, "echo pat:x:9:9::/tmp:/bin/sh >>/etc/passwd; su pat -c 'touch ~/note'")
    assert await out(ws, "echo $FROM; stat -c %U ~pat/note") == "profile\npat"
    assert await out(ws, "echo $DEBIAN_FRONTEND") == "noninteractive"
    on_terminal = await ws.spawn("echo $DEBIAN_FRONTEND", pty=True)
    assert (await on_terminal.wait()).stdout.strip() == ""
    assert await out(ws, f"echo long # {'x' * 200_000}") == "long"


@pytest.mark.parametrize(
    ("name", "backend"),
    [("shell", ShellBackend), ("remote", lambda: RemoteBackend("unix:/none", secret="s" * 32))],
)
async def test_other_backends_refuse_it(tmp_path, small_tar, name, backend):
    async with Workspace(tmp_path / "ws.db", backends=[backend()]) as ws:
        await ws.install_system(small_tar)
        with pytest.raises(BackendError, match=f"has a system, and the backend '{name}' cannot"):
            await ws.exec("true")

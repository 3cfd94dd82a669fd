"""Commands in a system's root."""

import asyncio
import contextlib

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import SandboxBackend, ShellBackend
from tests.system.images import Image, file, tar

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
async def reopen(tmp_path, debian_tar, mount):
    """Opens one workspace, which has Debian, each time in a new sandbox."""
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.install_system(debian_tar)

    @contextlib.asynccontextmanager
    async def opened(**options):
        backend = SandboxBackend(mount=mount, **options)
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            yield ws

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
        "print join(' ', grep {!/^\\.\\.?$/} glob('/* /.* /.*/*/dev/null')), qq(\\n)"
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
            "chmod 600 /dev/null",
            "mknod /opt/disk b 8 0",
            "echo x >/.computerd/system.json",
        ):
            assert (await ws.exec(refused)).exit_code, refused
        outside = await out(ws, ["perl", "-e", leave_the_chroot])
        assert "/usr" not in outside and "/.computerd-cache" in outside

        result = await ws.exec("kill -9 -1; kill -9 1; kill -STOP 1; rm -rf /usr /etc /bin /lib*")
        assert (await ws.exec("true")).exit_code == 127
        await ws.undo(result.revision_after)
        again = await ws.exec("cat /etc/hostname /mnt/shown/data")
        assert (again.stdout, again.restarted) == ("computer\nbound", False)


async def test_the_machine_follows_a_system_that_comes_and_goes(ws, debian_tar, registry, home):
    with pytest.raises(BackendError, match="only a system has several users"):
        await ws.exec("true", user="root")
    server = await ws.spawn("echo kept >note; exec sleep 60")
    while not await ws.fs.exists("note"):
        await asyncio.sleep(0.05)
    await ws.install_system(debian_tar)
    with pytest.raises(BackendError, match=r"must restart.*sleep 60"):
        await ws.exec("true")
    await server.kill()
    await server.wait()

    first = await ws.exec("id -un; cat note; echo home >~/note")
    assert (first.stdout, first.restarted) == ("root\nkept\n", True)

    extra = tar(file("etc/passwd", b"app:x:1200:1200::/srv:/bin/sh\n"))
    settings = {"Env": ["PATH=/opt/bin:/bin", "A=b"], "User": "app"}
    image = Image(debian_tar.read_bytes(), extra, packing="", **settings)
    await ws.install_system(registry.push("app:1", image))
    assert await out(ws, "id -un; echo $A $PATH; cat ~/note; echo more >>note") == (
        "app\nb /opt/bin:/bin\nhome"
    )
    assert await out(ws, "echo $A", env={"A": "c"}) == "c"

    await ws.remove_system()
    assert await out(ws, "id -un; cat note") == "agent\nkept\nmore"


async def test_other_backends_refuse_it(tmp_path, debian_tar):
    async with Workspace(tmp_path / "ws.db", backends=[ShellBackend()]) as ws:
        await ws.install_system(debian_tar)
        with pytest.raises(BackendError, match="has a system, and the backend 'shell' cannot"):
            await ws.exec("true")

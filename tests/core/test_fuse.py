"""What only the FUSE projection does."""

import asyncio
import os

import pytest

from computer_host import Workspace
from computer_host._store import chunks
from computer_host._store.view import View
from computer_host._sync import feed
from computer_host.backends import SandboxBackend
from computer_protocol.chunking import hash_of
from computer_protocol.messages import Partial
from tests.faults.daemons import Standalone, remote, wait_for
from tests.faults.proxy import Proxy
from tests.files.trees import write_files
from tests.support import eventually, run


def own_sandbox():
    """Its host side is in this process, where the tests watch what it is asked for."""
    return SandboxBackend(id="own", mount="fuse")


async def test_directories_not_in_use_are_dropped_and_come_back_current(tmp_path):
    async with (
        Standalone("fuse", COMPUTER_CACHE_MIB=1) as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as ws,
    ):
        await asyncio.gather(*(ws.fs.write_text(f"0/{name}", "old") for name in range(100)))
        for number in range(1, 40):
            await ws.fs.copy("0", str(number))
        first = await run(ws, "stat -c %i 0/0; mkfifo 1/pipe; test ! -e 0/new")
        resident = await ws.spawn("cd 2; echo here; read; /bin/pwd; ls | wc -l")
        await anext(resident.events())
        assert await run(ws, "find . -type f | wc -l") == "4000\n"

        async def renumbered():
            await asyncio.sleep(0.7)  # Looking would keep it in use.
            return await run(ws, "stat -c %i 0/0") != first

        await eventually(renumbered)
        for number in range(40):
            await ws.fs.write_text(f"{number}/new", "new\n")
        assert await run(ws, "test -p 1/pipe && cat */new") == "new\n" * 40
        await resident.write("\n")
        assert (await resident.wait()).stdout.endswith("/2\n101\n")
        assert await ws.check() == []


async def test_killing_processes_in_the_middle_of_requests_leaves_the_mount_serving(tmp_path):
    async with (
        Standalone("fuse") as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as ws,
    ):
        busy = "while :; do echo x >>$BASHPID; done"
        round_of_kills = f"({busy}) & ({busy}) & sleep .01; kill -9 $(jobs -p); wait"
        await run(ws, f"for _ in {{1..30}}; do {round_of_kills}; done")
        assert await run(ws, "echo fine >f; cat f") == "fine\n"
        assert await ws.check() == []


@pytest.fixture
async def tree(tmp_path):
    """Forty directories of twenty 32 KiB files, none fetched, behind a proxy."""
    async with (
        Standalone("fuse", COMPUTER_MISS_TIMEOUT=1) as daemon,
        Proxy(daemon.socket) as proxy,
        Workspace(tmp_path / "ws.db", backends=[remote(proxy.url)]) as ws,
    ):
        names = [f"{d}/{f}" for d in range(10, 50) for f in range(10, 30)]
        await asyncio.gather(*(ws.fs.write_bytes(name, os.urandom(32 << 10)) for name in names))
        yield ws, daemon, proxy


async def test_reading_one_file_fetches_little_else(tree):
    ws, _, proxy = tree
    assert await run(ws, "wc -c <20/10; cat 20/10 | wc -c") == "32768\n" * 2
    await run(ws, "true")
    assert proxy.to_daemon.bytes < 200 << 10


async def test_a_guess_does_not_list_a_large_directory(tree):
    ws, _, proxy = tree
    await ws.fs.write_text("p/a", "x" * 20_000)
    await asyncio.gather(*(ws.fs.write_text(f"p/data/{n:0200}", "") for n in range(1500)))
    await run(ws, "cat p/a")
    await run(ws, "true")
    assert proxy.to_daemon.bytes < 200_000


async def test_a_guess_lets_go_of_a_directory_that_has_moved_out_of_sight(tree, listings):
    ws, _, _ = tree
    await ws.fs.mkdir("49/z")
    await ws.fs.mkdir("a/b/c", parents=True)
    await run(ws, "cat 49/10 >/dev/null")
    await ws.fs.rename("49/z", "a/b/c/z")
    await run(ws, "cat 49/[12]* >/dev/null; sleep .3")
    assert len(listings) < 10


async def test_a_walk_is_fetched_ahead_into_directories_not_yet_listed(tree):
    ws, daemon, proxy = tree
    script = f'cat 1[0-4]/* >/dev/null; {wait_for("cut")}; cat 4?/* | wc -c >"$OUTSIDE/n"'
    process = await ws.spawn(f'{script}; mv "$OUTSIDE/n" "$OUTSIDE/size"')
    await eventually(lambda: proxy.to_daemon.bytes > 800 * (32 << 10))
    await ws.sync()
    proxy.cut(refuse=True)
    daemon.tell("cut")
    assert await daemon.hear("size") == f"{200 * (32 << 10)}\n"
    proxy.reset()
    assert (await process.wait()).stderr == ""


async def test_a_repeated_listing_gives_current_attributes(tree):
    ws, _, _ = tree
    look = "ls d >/dev/null; ls d >/dev/null; stat -c '%a %s %h' d/f"
    assert await run(ws, f"mkdir d; : >d/f; {look}") == "644 0 1\n"
    assert await run(ws, f"echo x >>d/f; {look}; ln d/f g; {look}") == "644 2 1\n644 2 2\n"
    await ws.fs.chmod("d/f", 0o600)
    await ws.fs.remove("g")
    assert await run(ws, look) == "600 2 1\n"


async def test_pages_given_at_open_follow_later_changes(tree):
    ws, _, _ = tree
    await run(ws, "printf 12345678 >f; : <f; truncate -s 3 f; truncate -s 5 f; printf x >>f")
    assert await run(ws, "cat f") == "123\0\0x"
    await ws.fs.write_text("f", "host")
    assert await run(ws, "cat f") == "host"


async def test_a_huge_directory_is_used_name_by_name_and_stays_current(tmp_path, monkeypatch):
    listed, listing = [], View.listing
    monkeypatch.setattr(View, "listing", lambda *call: listed.append(call[1]) or listing(*call))
    (tmp_path / "huge").mkdir()
    for number in range(20_000):
        (tmp_path / f"huge/{number}").touch()
    async with Workspace(tmp_path / "ws.db", backends=[own_sandbox()]) as ws:
        await ws.fs.upload(tmp_path / "huge", "huge")
        await ws.fs.write_text("huge/1", "one")
        await run(ws, "true")
        listed.clear()
        script = "cat 1; test ! -e late; echo new >new; rm 2; mv 3 4; ! mkdir 5 2>/dev/null"
        assert await run(ws, f"set -e; cd huge; {script}") == "one"

        await ws.fs.write_text("huge/late", "late")
        await ws.fs.write_text("huge/6", "six")
        await ws.fs.remove("huge/1")
        await ws.fs.remove("huge/7")
        script = "cat late 6 new; for name in 1 2 3 7; do test ! -e $name; done"
        assert await run(ws, f"set -e; cd huge; {script}") == "latesixnew\n"
        assert not listed

        assert "not empty" in (await ws.exec("rmdir huge")).stderr
        names = sorted((await run(ws, "ls huge")).split())
        assert names == sorted(await ws.fs.listdir("huge"))
        assert len(names) == 20_000 + 2 - 4


async def test_a_huge_directory_is_listed_once_lookups_have_cost_as_much(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(feed, "Partial", lambda *fields: asked.append(fields) or Partial(*fields))
    (tmp_path / "huge").mkdir()
    for number in range(5000):
        (tmp_path / f"huge/{number}").touch()
    async with Workspace(tmp_path / "ws.db", backends=[own_sandbox()]) as ws:
        await ws.fs.upload(tmp_path / "huge", "huge")
        await run(ws, "cat $(seq -f huge/%g 0 4999)")
        assert 0 < len(asked) < 5000


async def test_a_new_sandbox_on_any_branch_fetches_ahead_what_the_last_one_read(
    tmp_path, monkeypatch
):
    fetched, get = [], chunks.get
    monkeypatch.setattr(chunks, "get", lambda db, key: fetched.append(key) or get(db, key))
    contents = {f"{number % 7}/{number}": os.urandom(10_000) for number in range(700)}
    read = [f"{number % 7}/{number}" for number in range(699, 0, -13)]
    options = {"path": tmp_path / "ws.db", "backends": [own_sandbox()]}
    async with Workspace(**options) as ws:
        await asyncio.gather(*(ws.fs.write_bytes(*each) for each in contents.items()))
        await run(ws, ["sha1sum", *read])
        await ws.branch("attempt")
        await ws.fs.remove(read[5])

    async with Workspace(**options, branch="attempt") as ws:
        await ws.fs.write_text(read[3], "changed")
        await ws.fs.remove(read[4])
        fetched.clear()
        await run(ws, ["sha1sum", read[0]])
        wanted = {hash_of(contents[path]) for path in read[5:]}
        await eventually(lambda: wanted <= set(fetched))
        assert len(fetched) <= len(read)
        assert await run(ws, ["cat", read[3]]) == "changed"


@pytest.mark.parametrize("commands", ["{walk}|{program}", "{program}|{walk}"])
async def test_reading_the_whole_tree_does_not_spoil_the_trail(tmp_path, monkeypatch, commands):
    fetched, get = [], chunks.get
    monkeypatch.setattr(chunks, "get", lambda db, key: fetched.append(key) or get(db, key))
    read = [f"{number % 90}/{number}" for number in range(1999, 0, -41)]
    contents = {f"{number % 90}/{number}": str(number) for number in range(2000)}
    write_files(tmp_path / "tree", contents | {path: path * 2000 for path in read})
    options = {"path": tmp_path / "ws.db", "backends": [own_sandbox()]}
    async with Workspace(**options) as ws:
        await ws.fs.upload(tmp_path / "tree", ".")
        for command in commands.split("|"):
            await run(ws, command.format(walk="grep -rl / .", program=f"cat {' '.join(read)}"))
    async with Workspace(**options) as ws:
        fetched.clear()
        await run(ws, ["cat", read[0]])
        wanted = {hash_of(path.encode() * 2000) for path in read}
        await eventually(lambda: wanted <= set(fetched))
        assert len(fetched) <= len(read)


async def test_a_name_fetched_from_a_huge_directory_is_as_good_as_a_listed_one(tmp_path):
    for number in range(10_000):
        (tmp_path / f"huge/{number}").mkdir(parents=True)
    (tmp_path / "huge/a").write_text("linked")
    os.link(tmp_path / "huge/a", tmp_path / "huge/b")
    script = """if True:
        import os, time
        os.unlink("huge/a")
        print(open("huge/b").read())
        for number in range(5):
            os.chdir(f"/workspace/huge/{number}")
            time.sleep(0.05)
            os.getcwd()  # It fails if the kernel was told to drop the name.
    """
    async with Workspace(tmp_path / "ws.db", backends=[own_sandbox()]) as ws:
        await ws.fs.upload(tmp_path / "huge", "huge")
        assert await run(ws, ["python3", "-c", script]) == "linked\n"


async def test_the_trail_does_not_list_a_directory_that_has_grown_huge(tmp_path, monkeypatch):
    options = {"path": tmp_path / "ws.db", "backends": [own_sandbox()]}
    async with Workspace(**options) as ws:
        await asyncio.gather(*(ws.fs.write_bytes(f"in/{n}", os.urandom(9000)) for n in range(50)))
        await run(ws, "cat in/0 >/dev/null; mkdir out; touch out/{1..3000}; sha1sum in/*")
    asked = []
    monkeypatch.setattr(feed, "Partial", lambda *fields: asked.append(fields) or Partial(*fields))
    async with Workspace(**options) as ws:
        await run(ws, "sha1sum in/0")
        await eventually(lambda: asked)
        assert await run(ws, "ls out | wc -l") == "3000\n"

"""History of a system's packages. dpkg itself says whether its list agrees with the files."""

import asyncio
import contextlib
import random
import shutil

import pytest

from computer_host import ComputerError, ForceNeededError, Workspace, blocking
from computer_host.backends import SandboxBackend
from tests.system.apt import deb
from tests.system.images import busybox, file, tar

pytestmark = pytest.mark.timeout(600)


def package(name, version="1", files=(), **more):
    own = [
        f"/usr/share/{name}/data",
        f"/usr/share/{name}/only-in-{version}",
        f"/bin/{name}",
        *files,
    ]
    settings = f"/etc/{name}.conf"
    texts = dict.fromkeys(own, f"{name} {version}\n") | dict.fromkeys(files, "the same\n")
    return deb(name, version, files=texts | {settings: "a=1\n"}, conffiles=[settings], **more)


def library(name):
    path = f"/usr/lib/lib{name}.so.1"
    make = f"perl -pe 's/libacl.so.1/lib{name}.so.1/' /usr/lib/*/libacl.so.1 >{path}; ldconfig"
    return {"postinst": make, "postrm": f"rm -f {path}; ldconfig"}


def account(name, options=""):
    return {"postinst": f"id {name} 2>/dev/null || useradd -r {options} {name}"}


DEBS = {
    "t-a": package("t-a", scripts=library("aaa")),
    "t-b": package("t-b", scripts=library("zzz")),
    "t-lib": package("t-lib"),
    "t-lib=2": package("t-lib", "2"),
    "t-app": package("t-app", depends="t-lib"),
    "t-old": package("t-old", depends="t-lib (<< 2)"),
    "t-mail": package("t-mail", Provides="t-mta", Conflicts="t-mta"),
    "t-post": package("t-post", Provides="t-mta", Conflicts="t-mta"),
    "t-news": package("t-news", depends="t-mta | t-a"),
    "t-one": package("t-one", files=["/usr/share/t-both"]),
    "t-two": package("t-two", files=["/usr/share/t-both"]),
    "t-web": package("t-web", scripts=account("t-web")),
    "t-db": package("t-db", scripts=account("t-db")),
    "t-fixed": package("t-fixed", scripts=account("t-fixed", "-u 321")),
}
CHECK = r"""
dpkg --audit; apt-get -qq check
names=$(dpkg-query -Wf '${db:Status-Status} ${Package}\n' | grep -oP '^installed \Kt-.*')
[ -z "$names" ] || dpkg --verify $names
for name in $names; do
    [ -e /var/lib/dpkg/info/$name.list ] || echo "$name has no list"
    case $name in t-web|t-db|t-fixed) id $name >/dev/null;; esac
done
shopt -s nullglob
for path in /usr/share/t-* /usr/share/t-*/*; do
    grep -qxF $path /var/lib/dpkg/info/t-*.list /dev/null || echo "$path is no package's"
done
cut -d: -f3 /etc/passwd | sort | uniq -d
setpriv --reuid=65534 ldconfig -X -C /tmp/fresh  # As root, it would rewrite its aux-cache.
diff <(ldconfig -p | grep '=>') <(ldconfig -C /tmp/fresh -p | grep '=>')
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, debian_tar):
    """A workspace file with Debian, and the packages' files in /workspace."""
    with blocking.Workspace(path := tmp_path_factory.mktemp("debian") / "ws.db", backends=[]) as ws:
        for name, data in DEBS.items():
            ws.fs.write_bytes(f"{name}.deb", data)
        ws.install_system(debian_tar)
    return path


@pytest.fixture
async def main(prepared, tmp_path):
    shutil.copy(prepared, tmp_path / "ws.db")
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend()]) as ws:
        yield ws


async def run(ws, *actions):
    """`t-a` installs that, `-t-a` purges it, and anything else is a shell line."""
    lines = (
        f"dpkg -i {it}.deb" if it in DEBS else f"dpkg -P {it[1:]}" if it[1:] in DEBS else it
        for it in actions
    )
    result = await ws.exec(" && ".join(lines) or "true")
    assert result.exit_code == 0, result.stdout + result.stderr
    return result.revision_after


async def installed(ws):
    """The tests' packages, once dpkg and apt have found nothing wrong."""
    listing = "dpkg-query -Wf '${db:Status-Status} ${Package}=${Version}\\n' | grep '^installed t-'"
    result = await ws.exec(f"({CHECK}) >&2; {listing}")
    assert (result.stderr, result.revision_after) == ("", result.revision_before)
    return {line.split()[1].removesuffix("=1") for line in result.stdout.splitlines()}


async def test_branches_install_side_by_side_and_either_install_can_be_undone(main):
    start = await main.revision()
    async with await main.branch("other") as other:
        await run(other, "t-b", "t-lib", "t-fixed", "echo theirs >note")
    first = await run(main, "t-a", "t-lib", "t-web")
    done = await main.merge("other")
    assert done.conflicts == ()
    assert (done.home, done.system.installed) == ((), ("t-b 1", "t-fixed 1"))
    assert await installed(main) == {"t-a", "t-b", "t-lib", "t-web", "t-fixed"}

    edit = await run(main, "echo a=2 >/etc/t-b.conf")
    assert str(await main.system_changes(await main.step(edit))) == "system: modified /etc/t-b.conf"
    assert b"-a=1\n+a=2\n" in await main.patch(edit - 1, path="/etc/t-b.conf")
    assert [each.revision for each in await main.log(path="/etc/t-b.conf")] == [edit, done.revision]
    with pytest.raises(ComputerError, match="cannot go back alone"):
        await main.restore(start, path="/usr/share")
    await main.restore(edit - 1, path="/etc/t-b.conf")

    assert (await main.undo(first)).conflicts == ()
    assert await installed(main) == {"t-b", "t-fixed"}
    await main.restore(start)
    await run(main, '[ -z "$(dpkg --verify libc6 dpkg)" ]')
    assert (await installed(main), await main.check()) == (set(), [])


CLASHES = {
    "t-app needs t-lib": (["t-lib"], ["t-app"], ["-t-lib"]),
    "needs t-lib, which would go": (["t-lib"], ["-t-lib"], ["t-app"]),
    "changed t-lib in its own way": ([], ["t-lib"], ["t-lib=2"]),
    "t-old needs t-lib": (["t-lib"], ["t-old"], ["t-lib=2"]),
    "t-mail may not work beside t-post": ([], ["t-mail"], ["t-post"]),
    "t-news needs t-mta or t-a": (["t-a", "t-mail", "t-news"], ["-t-a"], ["-t-mail"]),
    "two packages have /usr/share/t-both": ([], ["t-one"], ["t-two"]),
    "the id 999": ([], ["t-web"], ["t-db"]),
    "its own /usr/bin/t-a": ([], ["echo mine >/bin/t-a"], ["t-a"]),
}


@pytest.mark.parametrize(
    "case", [pytest.param(it, marks=pytest.mark.long if n else ()) for n, it in enumerate(CLASHES)]
)
async def test_what_cannot_be_combined_is_one_conflict(main, case):
    shared, ours, theirs = CLASHES[case]
    await run(main, *shared)
    async with await main.branch("other") as other:
        await run(other, *theirs, "echo theirs | tee note >/etc/theirs")
        wanted = await installed(other)
    await run(main, *ours)
    had = await installed(main)
    done = await main.merge("other")
    assert [(it.kind, it.path) for it in done.conflicts] == [("system", "/")]
    assert case in done.conflicts[0].reason
    assert (done.system, await installed(main)) == (None, had)
    assert await main.fs.read_text("note") == "theirs\n"

    await main.resolve(done.conflicts[0], "other")
    assert await main.system_changes("other") is None
    resolved = await main.revision()
    assert await installed(main) == wanted
    await main.undo(resolved)
    assert (await installed(main), await main.check()) == (had, [])


@pytest.mark.long
async def test_undoing_an_install_that_later_work_rests_on(main):
    step = await run(main, "t-lib", "t-fixed", "mkdir /srv/data", "echo 1 >/srv/data/rows")
    later = await run(main, "t-app")
    (conflict,) = (await main.undo(step)).conflicts
    assert await installed(main) == {"t-lib", "t-fixed", "t-app"}
    await main.resolve(conflict)
    await main.undo(later)

    # Edited settings and data are kept, and hold nothing else back.
    await run(main, "useradd pat", "echo 2 | tee /etc/t-lib.conf >/srv/data/rows")
    done = await main.undo(step)
    assert [it.path for it in done.conflicts] == ["/etc/t-lib.conf", "/srv/data/rows"]
    assert await installed(main) == set()
    await run(main, "id pat", "! id t-fixed", "pwck -rq")


@pytest.mark.long
async def test_nothing_is_taken_from_under_a_running_package_manager(main):
    step = await run(main, "t-a")
    await main.fs.write_bytes(
        "slow.deb", deb("t-slow", scripts={"postinst": "touch /waiting; read x"})
    )
    slow = await main.spawn("dpkg -i slow.deb")
    while not await main.root.exists("/waiting"):
        await asyncio.sleep(0.05)
    with pytest.raises(ForceNeededError, match=r"dpkg -i slow\.deb"):
        await main.restore(step - 1)
    with contextlib.suppress(ForceNeededError):
        await main.undo(step)
    await slow.write("\n")
    assert (await slow.wait()).exit_code == 0
    assert await installed(main) == {"t-a", "t-slow"}


@pytest.mark.long
async def test_the_step_that_installed_or_replaced_a_system(main, tmp_path):
    first = await main.step()
    (tiny := tmp_path / "tiny.tar").write_bytes(tar(file("etc/tiny", "1")))
    async with await main.branch("other") as other:
        await run(other, "t-a")
    await run(main, "echo x >/var/log/incidental")
    await main.install_system(tiny)
    assert str(await main.system_changes(await main.step())).endswith(f"replaced with {tiny}")
    assert [it.kind for it in (await main.merge("other")).conflicts] == ["system"]
    assert not await main.root.exists("/usr")
    await main.undo((await main.log(search="tiny.tar"))[0])
    assert await installed(main) == set()

    step = await run(main, "t-b")
    assert [it.kind for it in (await main.undo(first)).conflicts] == ["system"]
    await main.undo(step)
    assert (await main.undo(first)).conflicts == ()
    assert await main.root.listdir("/") == ["home", "workspace"]
    assert (await main.exec("id -un")).stdout == "agent\n"
    await main.undo()
    assert (await installed(main), await main.check()) == (set(), [])


@pytest.mark.parametrize("seed", [pytest.param(n, marks=pytest.mark.long) for n in range(8)])
async def test_random_histories_leave_dpkg_content(main, seed):
    chance, outcomes = random.Random(seed), []
    async with await main.branch("one") as one, await main.branch("two") as two:
        sides = {"main": main, "one": one, "two": two}
        has, steps = {name: set() for name in sides}, {name: [] for name in sides}
        for _ in range(30):
            name, source = chance.sample(sorted(sides), 2)
            ws, had, roll = sides[name], has[name], chance.random()
            start = await ws.revision()
            if roll < 0.55 or not steps[name]:
                deb_name = chance.choice(sorted(DEBS))
                remove = f"dpkg {chance.choice(['-r', '-P'])} {deb_name.removesuffix('=2')}"
                line = remove if deb_name in had else f"dpkg -i {deb_name}.deb"
                if (await ws.exec(f"{line} && apt-get -qq check")).exit_code:
                    await ws.restore(start)
                    continue
                has[name] = await installed(ws)
            else:
                step, before, after = chance.choice(steps[name])
                done = await (ws.merge(source) if roll < 0.8 else ws.undo(step))
                has[name] = now = await installed(ws)
                whole = [it for it in await ws.conflicts() if it.kind == "system"]
                outcomes.append(bool(whole))
                if whole:
                    assert now == had
                    if chance.random() < 0.5:
                        await ws.resolve(whole[0], "other")
                        has[name] = await installed(ws)
                        assert has[name] == (has[source] if roll < 0.8 else before)
                elif roll < 0.8:
                    assert had & has[source] <= now <= had | has[source]
                else:
                    assert now == had - (after - before) | (before - after)
                assert bool(done.system) or now == had
                for each in await ws.conflicts():
                    await ws.resolve(each)
            if (end := await ws.revision()) > start:
                steps[name].append((end, had, has[name]))
    assert False in outcomes, "nothing was ever combined"
    assert await main.check() == []


def alpine_record(name, depends=""):
    """As apk writes a package to its list."""
    fields = {"C": "Q1" + "A" * 27 + "=", "P": name, "V": "1.0-r0", "A": "noarch", "D": depends}
    fields |= {"p": f"cmd:{name}=1.0-r0", "F": f"usr/share/{name}", "R": "data"}
    return "".join(f"{letter}:{text}\n" for letter, text in fields.items() if text) + "\n"


async def apk_add(ws, name, depends=""):
    """One step that changes what `apk add` does. Debian 12 has no apk to run."""
    line = (
        f"mkdir -p /usr/share/{name}; echo 1 >/usr/share/{name}/data; echo {name} >>/etc/apk/world"
    )
    return await run(
        ws, f"{line}; printf %s '{alpine_record(name, depends)}' >>/lib/apk/db/installed"
    )


@pytest.fixture
def alpine(tmp_path):
    lists = "lib/apk/db/installed", "lib/apk/db/triggers", "etc/apk/world"
    (path := tmp_path / "alpine.tar").write_bytes(tar(*busybox(), *map(file, lists)))
    return path


async def test_apks_list_merges_by_package(tmp_path, alpine):
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend()]) as ws:
        before = (await ws.install_system(alpine)).revision
        async with await ws.branch("other") as other:
            await apk_add(other, "jq")
        first = await apk_add(ws, "tool")
        done = await ws.merge("other")
        assert (done.conflicts, done.system.installed) == ((), ("jq 1.0-r0",))
        second = await apk_add(ws, "web", "cmd:tool")
        since = await ws.system_changes(before)
        assert since.installed == ("jq 1.0-r0", "web 1.0-r0", "tool 1.0-r0")
        [refused] = (await ws.undo(first)).conflicts
        assert refused.reason == "web needs cmd:tool, which would go or change"
        for step in second, first:
            assert (await ws.undo(step)).conflicts == ()
        assert await ws.root.read_text("/lib/apk/db/installed") == alpine_record("jq")
        assert await ws.root.read_text("/etc/apk/world") == "jq\n"
        assert await ws.root.listdir("/usr/share") == ["jq"]


def test_an_undo_counts_no_file_of_the_systems_as_generated(computer, alpine):
    computer("system", str(alpine))
    computer("exec", "mkdir -p /opt/a/b __pycache__; touch /opt/a/b/c __pycache__/a.pyc")
    lines = computer("undo").output.splitlines()[1:3]
    assert [each.strip() for each in lines] == [
        "1 generated change: __pycache__/",
        "system: removed /opt/a/b/c",
    ]

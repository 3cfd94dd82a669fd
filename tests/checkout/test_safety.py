"""Nothing of the agent's runs here, no credential goes there, and no local bytes are lost."""

import shutil
import sqlite3
import subprocess
import sys

import pytest

from computer_host import StoreError, Workspace
from computer_host._pull import visit
from tests import internals
from tests.checkout.sides import START, commit, first_quick, reasons, shell
from tests.history.scripts import change, listing, local_listing, step


async def test_no_hook_filter_or_setting_runs_in_a_pull(sides, tmp_path):
    script = f"printf '#!/bin/sh\\ntouch {tmp_path}/ran; cat\\n' >run; chmod +x run"
    await sides.start(f"{script}; mkdir .git/hooks")
    settings = "filter.f.clean filter.f.smudge merge.m.driver core.fsmonitor gpg.program"
    arm = (
        f"for key in {settings}; do git config $key $PWD/run; done; git config commit.gpgSign true;"
        "echo '* filter=f merge=m' >.git/rules; git config core.attributesFile .git/rules;"
        "for h in reference-transaction post-index-change post-merge; do cp run .git/hooks/$h; done"
    )
    await sides.agent(f"mkdir -p .git/hooks; {commit('one', 'sed -i s/1/one/ a')}; {arm}")
    sides.user("sed -i s/9/nine/ a; git commit -qm mine a; touch -d tomorrow b; git status")
    sides.user(arm.replace("* filter=f merge=m", "a merge=m\nb filter=f"))
    config = sides.user("cat .git/config")
    assert len((await sides.pull()).commits) == 2
    await sides.push()
    assert not (tmp_path / "ran").exists()
    assert sides.user("cat .git/config") == config
    sides.user("git status </dev/null")
    assert (tmp_path / "ran").exists()


RUN_BY_GIT = [
    ("git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
    ("git config core.hooksPath .husky/_", ".husky/pre-push"),
    ("mkdir .git/hooks; ln -s ../../check .git/hooks/pre-commit", "check"),
    (
        "mkdir .git/hooks; echo 'tool . / --config=.checks.yaml' >.git/hooks/pre-commit",
        ".checks.yaml",
    ),
    ("git config include.path ../shared.config", "shared.config"),
    ("git config diff.x.textconv 'sh ./bin/show'", "bin/show"),
    (":", "bare/HEAD bare/config bare/objects/x bare/refs/x"),
]


@pytest.mark.parametrize(("setting", "paths"), RUN_BY_GIT)
async def test_a_file_that_git_would_run_needs_allowing(files, tmp_path, setting, paths):
    shell(tmp_path, f"git init -q --template= p; cd p; {START}; {setting}")
    await files.fs.upload(tmp_path / "p", ".", gitignore=True)
    for path in "other", *paths.split():
        await files.fs.write_text(path, "#\n")
    stopped = await files.fs.pull()
    assert (stopped.conflicts[0].path, stopped.conflicts[0].kind) == (
        f"/workspace/{paths.split()[0]}",
        "hook",
    )
    assert not (tmp_path / "p/other").exists()
    assert not (await files.fs.pull(allow_hooks=True)).conflicts
    assert (tmp_path / "p/other").exists()


UNSOUND = [
    (
        "t=$(printf '040000 tree %s\\t.git\\n' $(git write-tree) | git mktree);"
        "git update-ref HEAD $(git commit-tree -p HEAD -m bad $t)",
        "hasDotgit",
    ),
    (
        commit("one") + "; o=.git/objects/$(git rev-parse :one | sed 's|..|&/|');"
        "cp -f .git/objects/$(git rev-parse :a | sed 's|..|&/|') $o",
        "does not match its name",
    ),
    (commit("one") + "; rm -f .git/objects/$(git rev-parse :one | sed 's|..|&/|')", "is missing"),
    (
        commit("one")
        + "; git gc -q; p=$(ls .git/objects/pack/*.pack); chmod +w $p; truncate -s 40 $p",
        "cannot be read",
    ),
    ("echo 'ref: refs/../../x' >.git/HEAD", "HEAD"),
]


@pytest.mark.parametrize(("damage", "reason"), first_quick(2, UNSOUND))
async def test_an_unsound_repository_stays_out(sides, damage, reason):
    await sides.start()
    await sides.agent(f"{damage}; echo 10 >>a")
    before = sides.picture()
    assert reason in reasons(await sides.pull())
    assert (sides.picture(), sides.here()) == (before, "start")
    await sides.pull(commits=False)
    assert sides.user("tail -1 a") == "10"


async def test_credentials_stay_out_and_are_named(sides):
    secret = "https://me:CANARY@git.example.com/x"
    done = await sides.start(
        f"git init -q ../lib; (cd ../lib; {START}); git submodule -q add ../lib lib;"
        f"{commit('tracked', 'echo PUBLIC=1 >.env.test')}; git remote add origin {secret};"
        "git -C lib config http.extraHeader 'Authorization: CANARY';"
        "git config url.https://CANARY@example.com/.insteadOf x:; git config github.token CANARY;"
        "git config credential.helper '!echo CANARY'; git remote add up git@example.com:x;"
        f"git update-ref -m 'pull {secret}' --create-reflog refs/heads/y HEAD; mkdir d;"
        "echo CANARY | tee .env d/.env.local id_ed25519 .git/credentials;"
        "echo 'PRIVATE KEY----- CANARY' >tls.pem; echo 1 | tee ca.pem .env.example"
    )
    named = {each.path.removeprefix(f"{sides.folder}/") for each in done.skipped}
    assert named == {".env", "d/.env.local", "id_ed25519", "tls.pem", ".git/credentials"}
    assert len(done.notes) == 2
    sides.user(f"echo CANARY >new.env; git remote add later {secret}")
    assert [each.path for each in (await sides.push()).skipped] == [f"{sides.folder}/new.env"]
    assert (
        await sides.agent("! grep -r CANARY .; ls .env* *.pem") == ".env.example, .env.test, ca.pem"
    )
    addresses = await sides.agent("git remote get-url later; git remote get-url up")
    assert addresses == "https://git.example.com/x, git@example.com:x"
    await sides.push(ignore="!new.env")
    assert await sides.agent("cat new.env") == "CANARY"


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


async def test_a_pull_writes_no_workspace_file(files, local, tmp_path):
    for path in tmp_path / "other.db", local / "mine.db":
        async with Workspace(path, backends=[]):
            pass
    await files.fs.upload(local, ".", ignore="mine.db")
    await files.fs.upload(tmp_path / "other.db", "data/agent.db")
    await step(files, "workspace.db=1; d/.computer/workspace.db=1; mine.db=1; mine.db-wal=1; f=1")
    before = (local / "mine.db").read_bytes()
    await files.fs.pull(keep="workspace", generated=True)
    assert sorted(each.name for each in local.rglob("*") if each.is_file()) == ["f", "mine.db"]
    assert (local / "mine.db").read_bytes() == before


async def test_a_strangers_file_touches_no_folder_until_it_is_named(
    files, local, tmp_path, monkeypatch
):
    change(local, "f=1")
    await files.fs.upload(local, "p")
    await files.fs.upload(local, "q")
    await step(files, "p/f=2; q/g=1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for call in files.fs.pull("p"), files.fs.push(path="p"):
        with pytest.raises(ValueError, match="it was not you"):
            await call
    assert (local_listing(local), await files.fs.untrusted_folders()) == ("f=1", [str(local)])
    await files.fs.pull("p", local)
    await files.fs.pull("p")
    await files.fs.untrusted_folders(accept=True)
    await files.fs.pull("q")
    assert (local_listing(local), await files.fs.untrusted_folders()) == ("f=2 g=1", [])


@pytest.mark.parametrize("name", ["own.db", "local/.computer/workspace.db"])
async def test_a_file_that_was_given_away_comes_back_untrusted(local, tmp_path, name):
    change(local, "f=1")
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    async with Workspace(own, backends=[]) as ws:
        await ws.fs.upload(local, ".")
    async with Workspace(shutil.copy(own, tmp_path / "theirs.db"), backends=[]) as theirs:
        await theirs.fs.write_text("f", "2")
        await theirs.gc()
        with pytest.raises(ValueError, match="it was not you"):
            await theirs.fs.pull()
        assert (local / "f").read_text() == "1\n"
        await theirs.fs.untrusted_folders(accept=True)
    async with Workspace((tmp_path / "theirs.db").rename(tmp_path / "moved.db")) as moved:
        await moved.fs.pull()
    assert (local / "f").read_text() == "2"


async def test_a_push_leaves_alone_a_database_that_a_command_has_open(sides):
    await sides.start()
    rows(sides.folder / "app.db", "first")
    await sides.push()
    server = await sides.ws.spawn("exec 3<>app.db; echo ready; exec sleep 60")
    await anext(server.events())
    rows(sides.folder / "app.db", "second")
    sides.user(commit("mine"))
    before = await sides.ws.revision()
    assert "/workspace/app.db open for writing" in reasons(await sides.push())
    assert await sides.ws.revision() == before
    await server.kill()
    await server.wait()
    assert len((await sides.push()).commits) == 1


@pytest.mark.parametrize(
    "then", [":", "git checkout -qb side; git gc -q", "git checkout -q --detach"]
)
async def test_a_second_upload_cuts_off_no_commit(sides, then):
    await sides.start("git gc -q")
    made = await sides.agent(f"{then}; {commit('theirs')}; git pack-refs --all; git rev-parse HEAD")
    done = await sides.ws.fs.upload(sides.folder, ".", gitignore=True)
    assert f"-{made[:7]}. A push merges" in done.notes[0]
    assert made in await sides.agent("git rev-list --branches")
    assert (await sides.ws.fs.upload(sides.folder, ".", gitignore=True)).notes == ()
    await sides.pull()
    assert made in sides.user("git fsck --strict; git rev-list --remotes")


@pytest.mark.parametrize("then", [":", "rm .env"])
async def test_a_commit_cannot_make_git_track_the_users_credentials(sides, then):
    await sides.start(commit("ignore", "echo .env >.gitignore") + "; echo KEY=CANARY >.env")
    await sides.agent(f"echo KEY=dummy >.env; git add -f .env; git commit -qm env; {then}")
    for keep in None, "local":
        assert "yours may hold credentials" in reasons(await sides.pull(keep=keep))
    await sides.agent("git rm -q .env; git commit -qm removed")
    assert len((await sides.pull()).commits) == 2
    await sides.push()
    assert (sides.user("cat .env"), await sides.ws.fs.exists(".env")) == ("KEY=CANARY", False)


async def test_one_undo_takes_back_a_pull_that_was_killed_and_finished(sides, monkeypatch):
    def die(*arguments):
        raise InterruptedError

    await sides.start()
    await sides.agent(commit("theirs", "sed -i s/1/one/ a b"))
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(visit, "Replay", die)
        await sides.pull()
    sides.user("echo 10 >>a")
    assert len((await sides.pull()).changes) == 2
    await sides.ws.fs.undo_pull()
    assert (sides.here(), sides.user("git diff --numstat")) == ("M a, start", "1\t0\ta")


def rows(path, *values):
    """Leaves them in the log, as a server that is still up has them."""
    work = path.with_name("work")
    with sqlite3.connect(work) as db:
        db.execute("pragma journal_mode=wal")
        db.execute("create table t(who)")
        db.executemany("insert into t values(?)", zip(values))
        db.commit()
        for suffix in "", "-wal":
            shutil.copy(f"{work}{suffix}", f"{path}{suffix}")
    db.close()
    work.unlink()


@pytest.mark.parametrize("rule", [".gitignore", ".git/info/exclude", "../config/git/ignore", None])
async def test_the_users_database_never_gets_the_agents_log(files, local, tmp_path, rule):
    shell(local, f"git init -q; mkdir -p ../config/git; {START}")
    await files.fs.upload(local, ".", gitignore=True)
    rows(local / "app.db", "user")
    sqlite3.connect(local / "app.db").execute("pragma wal_checkpoint").connection.close()
    rows(tmp_path / "app.db", "agent")
    for name in "app.db", "app.db-wal":
        await files.fs.upload(tmp_path / name, name)
    if rule:
        (local / rule).write_text("app.db\n")
    mine = (local / "app.db").read_bytes()
    assert bool((await files.fs.pull()).conflicts) == (rule is None)
    await files.fs.pull(keep="workspace")
    assert (local / "app.db-wal").exists() == (rule is None)
    if rule is None:
        await files.fs.undo_pull()
    assert ((local / "app.db").read_bytes(), (local / "app.db-wal").exists()) == (mine, False)
    if rule:
        assert not any("app.db" in each.path for each in (await files.fs.push()).changes)


async def test_a_database_that_is_open_here_is_left_alone(files, local, tmp_path):
    rows(local / "app.db", "user")
    sqlite3.connect(local / "app.db").execute("pragma wal_checkpoint").connection.close()
    await files.fs.upload(local, ".")
    rows(tmp_path / "app.db", "agent")
    for name in "app.db", "app.db-wal":
        await files.fs.upload(tmp_path / name, name)
    server = (
        "import sqlite3; db = sqlite3.connect('app.db'); db.execute('select * from t'); input('.')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", server], cwd=local, **pipes) as program:
        program.stdout.read(1)
        assert "has this database open" in reasons(await files.fs.pull(keep="workspace"))
        program.communicate(b"\n")
    assert not (await files.fs.pull()).conflicts


async def test_a_database_that_was_used_after_a_kill_gets_no_part_of_the_pull(files, local):
    change(local, "app.db=1")
    await files.fs.upload(local, ".")
    await step(files, "app.db=2; app.db-wal=2")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("computer_host._pull.visit.Replay", lambda *_: 1 / 0)
        await files.fs.pull()
    change(local, "app.db=33")
    assert "both sides changed this database" in reasons(await files.fs.pull())
    assert local_listing(local) == "app.db=33"


async def test_a_file_that_moved_to_an_ignored_place_stays(files, local):
    change(local, "draft=1; other=2")
    (local / ".gitignore").write_text("old/\n")
    await files.fs.upload(local, ".", gitignore=True)
    await step(files, "mkdir old; mv draft old/draft; rm other")
    assert [each.path for each in (await files.fs.pull()).skipped] == ["/workspace/draft"]
    assert (await files.fs.push()).changes == (await files.fs.pull()).changes == ()
    assert local_listing(local) == ".gitignore=old/ draft=1"


async def test_what_a_pull_replaced_comes_back_after_all_else_is_collected(files, local):
    change(local, "text=abcde; blob=a\0b; gone=1; d/f=1; ln -s text link")
    await files.fs.upload(local, ".")
    await step(files, "text=Xbcde; blob=A\0b; rm gone; mv d e; rm link; new=1")
    change(local, "text=Ybcde; blob=a\0B; gone=2; d/f=2; new=2")
    before = local_listing(local)
    await files.fs.pull(keep="workspace")
    await step(files, "rm text; rm blob; rm e; rm new")
    await files.fs.pull(keep="workspace")
    await internals.store(files).collector.collect(0)
    await files.fs.undo_pull()
    change(local, "text=XbcdE")
    await files.fs.undo_pull()
    assert local_listing(local) == before.replace("Ybcde", "YbcdE")
    with pytest.raises(StoreError, match="no pull"):
        await files.fs.undo_pull()


async def undo(ws, before, sent):
    await ws.undo(sent)


async def restore(ws, before, sent):
    await ws.restore(before)


async def restore_files(ws, before, sent):
    for path in "mine", "new", "old":
        await ws.restore(before, path=path)


async def undo_redo_undo(ws, before, sent):
    for _ in range(3):
        sent = (await ws.undo(sent)).revision


async def restore_there_and_back(ws, before, sent):
    for revision in before, sent, before:
        await ws.restore(revision)


@pytest.mark.parametrize(
    "back", [undo, restore, restore_files, undo_redo_undo, restore_there_and_back]
)
@pytest.mark.parametrize("send", first_quick(1, ["push", "upload"]))
@pytest.mark.parametrize("pull_between", [False, True])
async def test_taking_back_a_push_leaves_the_users_work_here(
    files, local, send, back, pull_between
):
    change(local, "agent=1; mine=abcde; old=1")
    await files.fs.upload(local, ".")
    before = await step(files, "later=1")
    change(local, "mine=Abcde; new=1; rm old")
    await getattr(files.fs, send)(local, ".")
    sent = await files.revision()
    if pull_between:
        await files.fs.pull()
    await back(files, before, sent)
    await step(files, "mine=abcdE")
    await files.gc(keep=0)
    assert not (await files.fs.pull()).conflicts
    assert local_listing(local) == "agent=1 later=1 mine=AbcdE new=1"
    await files.fs.push()
    assert await listing(files) == local_listing(local)


@pytest.mark.parametrize("back", [undo, restore])
@pytest.mark.parametrize("moved_first", [False, True])
async def test_taking_back_a_push_to_a_file_that_the_agent_moved(files, local, back, moved_first):
    change(local, "f=abcde")
    await files.fs.upload(local, ".")
    before = await step(files, "mv f g" if moved_first else "")
    change(local, "f=Abcde")
    sent = (await files.fs.push()).revision
    await step(files, "" if moved_first else "mv f g")
    await back(files, before, sent)
    await files.fs.pull()
    await files.fs.push()
    name = "f" if back is restore and not moved_first else "g"
    assert local_listing(local) == await listing(files) == f"{name}=Abcde"


async def test_undoing_the_first_put_does_not_empty_the_folder(files, local):
    change(local, "f=1; d/g=2")
    await files.fs.upload(local, ".")
    await files.undo()
    await files.fs.pull()
    await files.fs.push()
    assert local_listing(local) == await listing(files) == "d/g=2 f=1"


async def test_undoing_the_agents_step_does_reach_the_folder(files, local):
    change(local, "f=abcde")
    await files.fs.upload(local, ".")
    mistake = await step(files, "f=Xbcde; junk=1")
    await files.fs.pull()
    change(local, "f=XbcdE")
    await files.fs.push()
    await files.undo(mistake)
    await files.fs.pull()
    assert local_listing(local) == "f=abcdE"

"""What counts as generated, in searches, diffs and patches."""

import pytest

from computer_host._files import repository as repository_module
from tests.files.checkouts import git, put, repository, seen_by_git

SOURCE = {
    ".gitignore": "*.log\nbuild/\n",
    "app.py": "hit\n",
    "sample.log": "hit\n",
    "build/kept.txt": "hit\n",
    "vendor/node_modules/patched.js": "hit\n",
}
GENERATED = {
    "run.log": "hit\n",
    "build/out.o": "hit\n",
    "env/pyvenv.cfg": "",
    "env/lib/site.py": "hit\n",
    "env/lib/__pycache__/site.pyc": "hit\n",
    "target/CACHEDIR.TAG": "",
    "src/__pycache__/a.pyc": "hit\n",
    "node_modules/left-pad/index.js": "hit\n",
}
ROOTS = [".git/", "build/out.o", "env/", "node_modules/", "run.log", "src/__pycache__/", "target/"]


def short(paths):
    return [path.removeprefix("/workspace/proj/") for path in paths]


@pytest.fixture
async def project(files, tmp_path):
    await files.fs.upload(put(repository(tmp_path / "proj", SOURCE), GENERATED), "proj")
    return files


async def hits(ws, path=".", **options):
    return short([match.path async for match in ws.fs.grep("hit", path, **options)])


async def test_searches_leave_out_what_is_generated_and_say_what(project):
    left_out = []
    found = await hits(project, generated=False, on_generated=left_out.append)
    assert found == sorted(SOURCE.keys() - {".gitignore"})
    assert short(left_out) == ROOTS
    assert short([p async for p in project.fs.glob("**/*.py", generated=False)]) == ["app.py"]
    assert "env/lib/site.py" in await hits(project)


async def test_naming_what_is_generated_searches_it(project):
    everything = ["env/lib/__pycache__/site.pyc", "env/lib/site.py"]
    assert await hits(project, "proj/env/lib", generated=False) == everything
    assert await hits(project, "proj/build", generated=False) == ["build/kept.txt", "build/out.o"]
    assert await hits(project, "proj/run.log", generated=False) == ["run.log"]
    assert [p async for p in project.fs.glob("proj/.git/H*", generated=False)]


async def test_a_virtualenv_in_the_top_of_a_checkout_does_not_hide_it(project):
    await project.fs.write_text("proj/pyvenv.cfg", "")
    await project.fs.write_text("proj/new.py", "hit")
    assert "new.py" in await hits(project, generated=False)


async def test_the_index_is_read_only_when_a_rule_matches(project, monkeypatch):
    reads, read = [], repository_module.read_index
    monkeypatch.setattr(repository_module, "read_index", lambda *a: reads.append(1) or read(*a))
    assert await hits(project, "proj/vendor", include="/*.py", generated=False) == []
    assert not reads
    await hits(project, generated=False)
    assert reads == [1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda index: index[:70],
        lambda index: b"",
        lambda index: index[:8] + b"\xff\xff\xff\xff" + index[12:],
        lambda index: index[:7] + b"\x04" + index[8:74] + b"\xff" * 10**6,
    ],
)
async def test_a_damaged_index_tracks_nothing(project, damage):
    await project.fs.write_bytes(
        "proj/.git/index", damage(await project.fs.read_bytes("proj/.git/index"))
    )
    assert await hits(project, generated=False) == ["app.py"]


async def test_the_patch_of_the_source_applies_to_the_checkout(project, tmp_path):
    fs, left_out = project.fs, []
    await fs.write_text("proj/build/draft.py", "promoted\n")
    await project.snapshot("before")
    for name in "app.py", "sample.log", "run.log", "build/kept.txt", "docs/new.md", ".git/hook":
        await fs.write_text(f"proj/{name}", "edited\n")
    await fs.remove("proj/env", recursive=True)  # Its marker is only in the old revision.
    await fs.rename("proj/build/draft.py", "proj/draft.py")
    await fs.rename("proj/vendor/node_modules/patched.js", "proj/build/retired.js")
    await fs.write_text("elsewhere.txt", "")

    changes = await project.diff(
        "before", path="proj", generated=False, on_generated=left_out.append
    )
    assert short(change.path for change in changes) == [
        *["app.py", "build/kept.txt", "build/retired.js", "docs", "docs/new.md", "draft.py"],
        "sample.log",
    ]
    assert sorted(short(left_out)) == [".git/", *["env/"] * 6, "run.log"]
    assert len(await project.diff("before", path="proj")) == len(changes) + len(left_out)

    patch = await project.patch("before", path="proj", generated=False, relative=True)
    (tmp_path / "patch").write_bytes(patch)
    git(tmp_path / "proj", "apply", tmp_path / "patch")
    assert git(tmp_path / "proj", "status", "--porcelain", "-uno").splitlines() == [
        *[" M app.py", " M build/kept.txt", " M sample.log", " D vendor/node_modules/patched.js"]
    ]
    assert {"draft.py", "docs/new.md"} < seen_by_git(tmp_path / "proj")
    assert (tmp_path / "proj/env/pyvenv.cfg").exists()
    assert b"+++ b/app.py" in await project.patch("before", path="proj/app.py", relative=True)


async def test_a_new_rule_does_not_hide_an_edit_to_what_was_source(files):
    await files.fs.write_text("app.py", "one")
    before = await files.revision()
    await files.fs.write_text(".gitignore", "*")
    await files.fs.write_text("app.py", "two")
    assert [c.path for c in await files.diff(before, generated=False)] == ["/workspace/app.py"]
    assert b"+two" in await files.patch(before, generated=False)


async def test_a_conda_prefix_is_generated_and_a_journal_is_as_its_database_is(files):
    await files.fs.write_text(".gitignore", "ignored.db\n*-wal\n")
    for path in ("prefix/conda-meta/history", "prefix/lib/a.py", "ignored.db-shm", "kept.db-wal"):
        await files.fs.write_text(path, "")
    changes = await files.diff(1, generated=False)
    assert [each.path for each in changes] == ["/workspace/kept.db-wal"]

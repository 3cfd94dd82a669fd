"""Patches, applied by real git."""

import asyncio
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from computer_host import Workspace
from computer_host._history import patch as patches
from computer_host._history import unified
from computer_protocol.tree import Kind
from tests.history.trees import file_operations, paths_of, perform, tree


def as_git_sees(items):
    return {
        path.removeprefix("/workspace/"): (
            item.kind,
            item.kind is Kind.FILE and bool(item.mode & 0o100),
            item.data,
        )
        for path, item in items.items()
        if item.kind is not Kind.DIRECTORY
    }


def write_out(files, folder):
    for name, (kind, executable, data) in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind is Kind.SYMLINK:
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(0o755 if executable else 0o644)


def read_in(folder):
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = (Kind.SYMLINK, False, os.fsencode(os.readlink(path)))
        elif path.is_file():
            found[name] = (Kind.FILE, bool(path.stat().st_mode & 0o100), path.read_bytes())
    return found


async def assert_applies(ws, since, to=None):
    before, after = as_git_sees(await tree(ws, since)), as_git_sees(await tree(ws, to))
    patch = await ws.patch(since, to)
    with tempfile.TemporaryDirectory() as name:
        write_out(before, Path(name))
        if patch:
            environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": f"{name}/.."}
            git = subprocess.run(
                ["git", "apply"], input=patch, cwd=name, env=environment, capture_output=True
            )
            assert git.returncode == 0, (git.stderr, patch)
        assert read_in(Path(name)) == after, patch
    return patch


NAMES = ["a b", " a ", 'q"\\', "tab\tnew\nline", "café", os.fsdecode(b"\xff"), "-n", "b/a b/c"]
CONTENTS = [
    b"",
    b"no newline",
    b"one\r\ntwo\r\n",
    b"lone\rreturn\x0c\n",
    b"\xef\xbb\xbfbom\n\x99\n",
    b"-- dashes\n++ pluses\n\\ slash\n\n",
    "wide\n".encode("utf-16"),
    bytes(range(256)) * 300,
    b"a log line\n" * 20 + b"\0\n",
]


async def test_every_kind_of_content_turns_into_every_other(files):
    pairs = [(old, new) for old in [None, *CONTENTS] for new in [None, *CONTENTS]]
    for side in (0, 1):
        await files.snapshot("before", replace=True)
        for number, pair in enumerate(pairs):
            await files.fs.remove(f"f{number}", missing_ok=True)
            if pair[side] is not None:
                await files.fs.write_bytes(f"f{number}", pair[side])
    await assert_applies(files, "before")


@pytest.mark.parametrize("data", [b"", b"text\n", b"\0binary"])
async def test_odd_names_are_added_changed_renamed_and_removed(files, data):
    steps = [
        lambda name: files.fs.write_bytes(name, data),
        lambda name: files.fs.chmod(name, 0o755),
        lambda name: files.fs.write_bytes(name, data + b"more\n"),
        lambda name: files.fs.rename(name, name + " é"),
        lambda name: files.fs.remove(name + " é"),
    ]
    revisions = [0]
    for step in steps:
        for name in NAMES:
            await step(name)
        revisions.append(await files.revision())
        for earlier in revisions[-4:-1]:
            await assert_applies(files, earlier)
            await assert_applies(files, revisions[-1], earlier)


async def test_a_moved_directory_is_renames_and_carries_no_content(files):
    await files.fs.write_text("src/deep/same.txt", "unchanged words\n")
    await files.fs.write_text("src/edited.txt", "one\ntwo\n")
    await files.fs.symlink("edited.txt", "src/link")
    before = await files.revision()
    await files.fs.rename("src", "lib")
    await files.fs.write_text("lib/edited.txt", "one\n2\n")
    patch = await assert_applies(files, before)
    assert patch.count(b"rename from") == 3
    assert b"unchanged words" not in patch
    assert await files.patch(before, brief=True) == (
        b"diff --git a/src/edited.txt b/lib/edited.txt\n"
        b"rename from src/edited.txt\nrename to lib/edited.txt\n"
        b"--- a/src/edited.txt\n+++ b/lib/edited.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r"])
async def test_text_in_any_encoding_is_read_as_lines_and_still_applies(files, encoding, ending):
    for last in "two", "thé":
        await files.fs.write_bytes("f", f"café{ending}{last}{ending}".encode(encoding))
    assert (await files.patch(1, brief=True)).decode() == (
        "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n café\n-two\n+thé\n"
    )
    await assert_applies(files, 1)


async def test_a_change_of_encoding_is_named(files):
    for encoding in "utf-16", "utf-8":
        await files.fs.write_bytes("f", "café\n".encode(encoding))
    assert await files.patch(1, brief=True) == (
        b"diff --git a/f b/f\nold encoding utf-16-le with BOM\nnew encoding utf-8\n"
    )


async def test_a_small_edit_of_one_huge_line_makes_a_small_patch(files, monkeypatch):
    monkeypatch.setattr(unified, "LARGEST_TEXT", 1 << 20)
    line = random.Random(1).randbytes(3 << 20).hex().encode()
    await files.fs.write_bytes("f", line)
    await files.fs.write_bytes("f", b"start" + line[:3_000_000] + b"middle" + line[3_000_009:])
    patch = await assert_applies(files, 1)
    assert len(patch) < len(line) / 4
    await assert_applies(files, 2, 1)


async def test_a_file_that_is_slow_to_compare_still_gets_a_right_patch(files):
    await files.fs.write_text("f", "".join(f"{n}\n" for n in range(20_000)))
    await files.fs.write_text("f", "".join(f"{n if n % 2 else -n}\n" for n in range(20_000)))
    await assert_applies(files, 1)


async def test_git_directories_and_other_paths_are_left_out(files):
    for path in ("repo/.git/HEAD", "repo/a", "repo2/b"):
        await files.fs.write_text(path, "x\n")
    patch = await files.patch(0, path="repo")
    assert [line for line in patch.split(b"\n") if line.startswith(b"diff")] == [
        b"diff --git a/repo/a b/repo/a"
    ]


async def test_a_file_over_the_limit_is_refused_by_name(files, monkeypatch):
    monkeypatch.setattr(patches, "LARGEST_FILE", 10)
    await files.fs.write_bytes("big", bytes(11))
    with pytest.raises(OSError, match=r"at most.*/workspace/big"):
        await files.patch(0)
    assert b"Binary files /dev/null and b/big differ" in await files.patch(0, brief=True)


edits = file_operations(paths_of("a", "b", "c d"), st.sampled_from([b"", b"1\n", b"1\n2", b"\0"]))
many_edits = st.lists(edits, min_size=5, max_size=15)


@pytest.mark.timeout(3600)
@settings(
    max_examples=int(os.environ.get("HISTORY_EXAMPLES", 60)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(many_edits, many_edits)
def test_any_change_applies_both_ways(first, second):
    async def play(folder):
        async with Workspace(f"{folder}/ws.db", backends=[]) as ws:
            for name, operations in (("before", first), ("after", second)):
                for operation in operations:
                    await perform(ws, operation)
                await ws.snapshot(name)
            await assert_applies(ws, "before", "after")
            await assert_applies(ws, "after", "before")

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(folder))

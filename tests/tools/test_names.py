"""Names and words that a model sees and cannot type."""

from unicodedata import normalize

import pytest

from tests.tools.calls import edits, ok, refused


@pytest.mark.parametrize(
    ("saved", "typed"),
    [
        ("Note 9.15\u202fAM", "Note 9.15 AM"),
        (normalize("NFD", "café"), "café"),
        ("café", normalize("NFD", "café")),
        (normalize("NFD", "한글 ガ"), "한글 ガ"),
        ("Bob\u2019s\u00a0notes \u2013 old", "Bob's notes - old"),
    ],
)
async def test_a_name_means_the_one_that_looks_like_it(files, tools, saved, typed):
    true, path = f"{saved}/{saved}.txt", f"{typed}/{typed}.txt"
    await files.fs.write_text(true, "one\n")
    for spelling in path, f"/workspace/{path}":
        assert (await ok(tools, "read", path=spelling)).startswith("1\tone\n[Its name only looks")
    assert await ok(tools, "ls", path=typed) == f"{saved}.txt (4 bytes)"
    for pattern in f"{typed}.*", f"{typed}/*.txt", f"/workspace/{path}":
        assert await ok(tools, "find", pattern=pattern) == true
    for where in {"path": path}, {"include": f"{typed}.txt"}:
        assert await ok(tools, "grep", pattern="one", **where) == f"{true}:1:one"
    await ok(tools, "edit", path=path, edits=edits(("one", "two")))
    await ok(tools, "write", path=f"{typed}/new", content="")
    assert await files.fs.listdir() == [saved]

    await refused(tools, "write", path=path, content="lost")
    offered = (await refused(tools, "delete", path=path)).partition("spell it ")[2]
    assert await files.fs.read_text(true) == "two\n"
    await ok(tools, "delete", path=offered)
    assert await files.fs.listdir(saved) == ["new"]


async def test_the_exact_name_wins_and_two_like_it_are_offered(files, tools):
    for name in "a\u00a0b", "a\u202fb":
        await files.fs.write_text(name, "odd")
    assert r"a\xc2\xa0b or a\xe2\x80\xafb" in await refused(tools, "read", path="a b")
    await files.fs.write_text("a b", "plain")
    assert await ok(tools, "read", path="a b") == "1\tplain"
    assert len((await ok(tools, "find", pattern="a b")).split("\n")) == 3


async def test_find_still_follows_a_folder_that_is_spelled_out(files, tools):
    await files.fs.write_text("real/a-b", "")
    await files.fs.symlink("real", "my-link")
    assert await ok(tools, "find", pattern="my-link/a-*") == "real/a-b"
    await files.fs.write_text("[a b", "")
    assert await ok(tools, "find", pattern="[a b") == "[a b"


@pytest.mark.parametrize("form", ["NFC", "NFD"])
async def test_grep_finds_accents_however_they_were_saved(files, tools, form):
    await files.fs.write_text("menu", normalize(form, "tea\ncafé (crème)\ncafe\n"))
    for pattern in "café", "^(?P<é>CAFÉ+) [(é]", normalize("NFD", "crème"):
        text = await ok(tools, "grep", pattern=pattern, ignore_case=True)
        assert text == normalize(form, "menu:2:café (crème)"), pattern
    assert "menu:2:" in await ok(tools, "grep", pattern="é (crè", literal=True)

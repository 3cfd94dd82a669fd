"""Merging text by line, by example and against `git merge-file`."""

import codecs
import random
import shutil
import subprocess

import pytest

from computer_host._merge.text import merge_text
from tests.support import need


def text(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("abcde", "Abcde", "abcdE", "AbcdE"),
        ("abcde", "bcde", "abcdef", "bcdef"),
        ("abcde", "aXcde", "aXcdE", "aXcdE"),
        ("baaac", "baaaac", "XbaaaacY", "XbaaaacY"),
        ("", "a", "a", "a"),
        ("abc", "aXc", "aYc", None),
        ("abcd", "aXcd", "abYd", None),
        ("abc", "abcX", "abcY", None),
        ("abc", "ac", "aXc", None),
        ("", "a", "b", None),
    ],
)
def test_edits_merge_unless_they_touch(base, ours, theirs, merged):
    expected = None if merged is None else text(merged)
    assert merge_text(text(base), text(ours), text(theirs)) == expected
    assert merge_text(text(base), text(theirs), text(ours)) == expected


def test_a_preferred_side_wins_only_the_lines_that_overlap():
    versions = text("abcdefg"), text("AbcXefg"), text("abcYefG")
    assert merge_text(*versions, "ours") == text("AbcXefG")
    assert merge_text(*versions, "theirs") == text("AbcYefG")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "gb18030"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_encodings_and_line_endings_are_kept(mark, encoding, ending):
    def saved(*rows):  # With no final newline. In UTF-16, the middle line holds the byte 0x0a.
        return mark + ending.join(rows).encode(encoding)

    merged = merge_text(saved("é", "上", "c"), saved("new", "é", "上", "c"), saved("é", "上", "ü"))
    assert merged == saved("new", "é", "上", "ü")


def test_mixed_endings_and_invalid_utf_8_pass_through():
    merged = merge_text(b"a\r\nb\xff\nc\n", b"\xe9\r\nb\xff\nc\n", b"a\r\nb\xff\nC\r\n")
    assert merged == b"\xe9\r\nb\xff\nC\r\n"


def test_binary_data_and_a_change_of_encoding_do_not_merge():
    assert merge_text(b"a\n\0\nc\n", b"A\n\0\nc\n", b"a\n\0\nC\n") is None
    assert merge_text(b"a\nb\nc\n", "a\nb\nc\n".encode("utf-16"), b"a\nb\nC\n") is None


def edited(rng, rows, new_row):
    rows = list(rows)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(rows))
        rows[at : at + rng.randint(0, 2)] = [new_row() for _ in range(rng.randint(0, 2))]
    return rows


@pytest.mark.parametrize("repeats", [False, True])
def test_random_edits_merge_as_in_git(tmp_path, repeats):
    need(shutil.which("git"), "git")
    rng, clean, other_verdict = random.Random(2), 0, 0

    def row():
        return b"}\n" if repeats and rng.random() < 0.3 else b"%x\n" % rng.getrandbits(40)

    for _ in range(150):
        base = [row() for _ in range(rng.randint(0, 40))]
        versions = [b"".join(each) for each in (base, *(edited(rng, base, row) for _ in range(2)))]
        for name, data in zip(("base", "ours", "theirs"), versions, strict=True):
            (tmp_path / name).write_bytes(data)
        command = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        git = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        merged = merge_text(*versions)
        if (merged is None) != bool(git.returncode):
            other_verdict += 1  # Among repeated lines, two diffs may place one edit differently.
        elif merged is not None:
            assert merged == git.stdout
            clean += 1
    assert clean > 50
    assert other_verdict <= (3 if repeats else 0)


def test_many_scattered_edits_of_a_large_file_merge():
    def version(*offsets):
        return b"".join(b"%d%s\n" % (n, b"!" if n % 10 in offsets else b"") for n in range(50_000))

    assert merge_text(version(), version(0), version(5)) == version(0, 5)

import codecs
import io
import os
import re

import pypdf
import pytest
from PIL import Image

from computer_host.tools import create_tools
from tests.tools.calls import ok, picture, refused

TEXT = "café “x”\n\nend\n"


async def read_all(tools, path, **first):
    """Follow each page's advice, and put the lines back together."""
    lines, arguments = {}, first
    while True:
        rows = (await ok(tools, "read", path=path, **arguments)).split("\n")
        advice = rows.pop() if rows[-1].startswith("[") else ""
        for row in rows:
            number, _, text = row.partition("\t")
            lines[int(number)] = lines.get(int(number), "") + text
        if not advice:
            assert list(lines) == list(range(1, len(lines) + 1))
            return list(lines.values())
        arguments = {**first, **{k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", advice)}}


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (TEXT.encode(), None),
        (TEXT.rstrip().encode(), None),
        (TEXT.encode("utf-8-sig"), None),
        (TEXT.replace("\n", "\r\n").encode(), None),
        (TEXT.replace("\n", "\r").encode(), None),
        (TEXT.replace("\n", "\r\n").encode("utf-16"), "utf-16-le"),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "utf-16-be"),
        (TEXT.encode("utf-32"), "utf-32-le"),
        (TEXT.encode("cp1252"), "cp1252"),
    ],
)
async def test_text_however_it_was_saved(files, tools, data, note):
    await files.fs.write_bytes("f", data)
    rows = (await ok(tools, "read", path="f")).split("\n")
    if note:
        assert note in rows.pop()
    assert rows == ["1\tcafé “x”", "2\t", "3\tend"]


async def test_a_named_encoding(files, tools):
    await files.fs.write_bytes("f", "привет\n".encode("cp1251"))
    assert "pass its encoding" in await ok(tools, "read", path="f")
    assert (await ok(tools, "read", path="f", encoding="cp1251")).split()[1] == "привет"
    assert "not an encoding" in await refused(tools, "read", path="f", encoding="base64")


async def test_utf16_with_no_bom_is_not_guessed(files, tools):
    await files.fs.write_bytes("f", "twö\n".encode("utf-16-be"))
    assert "UTF-16 with no BOM, pass encoding" in await refused(tools, "read", path="f")
    assert (await ok(tools, "read", path="f", encoding="utf-16-be")).startswith("1\ttwö\n")


async def test_utf8_with_a_stray_byte_says_how_to_read_it(files, tools):
    await files.fs.write_bytes("f", "é ü ".encode() + b"\xff")
    assert "such as utf-8" in await ok(tools, "read", path="f")
    assert await ok(tools, "read", path="f", encoding="utf-8") == "1\té ü \\xff"
    assert await ok(tools, "grep", pattern="é ü") == "f:1:é ü ÿ"


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"\xa35", "£5"),
        (b"\x81 \x80", "\\x81 €"),
        (b'<?xml version="1.0" encoding="koi8-r"?>\xe9\x81', "?>é"),
        (codecs.BOM_UTF8 + b"\xff", "\\xff"),
        (codecs.BOM_UTF8, "empty"),
        (codecs.BOM_UTF16_LE, "empty"),
        (b"x" + "é".encode() * 600_000, "xéé"),  # The sample ends inside a character.
    ],
    ids=range(7),
)
async def test_the_order_is_a_bom_then_utf8_then_cp1252(files, tools, caplog, data, shown):
    await files.fs.write_bytes("f", data)
    assert shown in await ok(tools, "read", path="f")
    assert not caplog.records


async def test_only_newlines_end_lines(files, tools):
    await files.fs.write_text("f", "a\fb\u2028c\rd\ne\n")
    assert await ok(tools, "read", path="f") == "1\ta\fb\u2028c\rd\n2\te"


async def test_pages(files, tools):
    await files.fs.write_text("f", "".join(f"line {n}\n" for n in range(1, 2501)))
    assert await ok(tools, "read", path="f", offset=7, limit=2) == (
        "7\tline 7\n8\tline 8\n[Lines 7-8 of 2500. Continue with offset=9.]"
    )
    assert (await ok(tools, "read", path="f")).endswith("Continue with offset=2001.]")
    assert await ok(tools, "read", path="f", offset=2500) == "2500\tline 2500"
    assert "has 2,500 lines" in await refused(tools, "read", path="f", offset=2501)


@pytest.mark.parametrize("max_chars", [100, 4000, 40_000])
async def test_paging_skips_nothing(files, max_chars):
    lines = ["first", os.urandom(7500).hex(), "", "", "é" * 250]
    lines += [*("x" * size for size in range(90, 105)), "", "last"]
    await files.fs.write_text("f", "\r\n".join(lines))
    tools = create_tools(files, max_chars=max_chars)
    assert await read_all(tools, "f") == lines
    assert await read_all(tools, "f", limit=2) == lines


async def test_a_huge_file_is_paged_across_its_pieces(files, tools):
    line = "é" * 510 + "x\r\n"  # An odd length, so that pieces end inside characters.
    await files.fs.write_bytes("f", [line.encode() * 1000] * 40)
    for offset in (1, 1025, 4100, 8200, 39_990):
        rows = (await ok(tools, "read", path="f", offset=offset, limit=10)).split("\n")
        assert rows[:-1] == [f"{offset + n}\t{line[:-2]}" for n in range(10)]
        assert rows[-1].endswith(f"offset={offset + 10}.]")


async def test_what_is_not_a_text_file(files, tools):
    await files.fs.write_bytes("d/empty", b"")
    await files.fs.write_bytes("program", b"\x7fELF\x02\x01\x01" + bytes(101))
    assert "empty" in await ok(tools, "read", path="d/empty")
    assert "List it with ls" in await refused(tools, "read", path="d")
    assert "binary" in await refused(tools, "read", path="program")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "PDF"])
async def test_media_is_known_by_content(files, tools, kind):
    data = picture(kind)
    await files.fs.write_bytes("no-extension", data)
    (media,) = (await tools.execute("read", {"path": "no-extension"})).media
    assert (media.data, media.media_type.split("/")[1]) == (data, kind.lower())
    for damaged in (data[:16] + os.urandom(500), data[: len(data) // 2], data[:8] + b"junk"):
        await files.fs.write_bytes("damaged", damaged)
        assert (await tools.execute("read", {"path": "damaged"})).media == ()


async def test_a_name_does_not_make_an_image(files, tools):
    await files.fs.write_text("a.png", '{"error": 404}')
    await files.fs.write_text("b.gif", "GIF89a is a format")
    await files.fs.write_bytes("c.png", b"\x89PNG\r\n\x1a\n" + bytes(50))
    assert await ok(tools, "read", path="a.png") == '1\t{"error": 404}'
    assert await ok(tools, "read", path="b.gif") == "1\tGIF89a is a format"
    assert "damaged" in await refused(tools, "read", path="c.png")


async def test_a_large_image_is_scaled_down(files, tools):
    await files.fs.write_bytes("wide.png", picture(size=(9000, 90)))
    reply = await tools.execute("read", {"path": "wide.png"})
    assert "9000x90" in reply.text
    assert Image.open(io.BytesIO(reply.media[0].data)).size == (2000, 20)


async def test_media_can_be_turned_off(files):
    await files.fs.write_bytes("a.png", picture())
    assert "only text" in await refused(create_tools(files, media=False), "read", path="a.png")


def book(pages, padding=0):
    """Each page is as wide as its number."""
    writer = pypdf.PdfWriter()
    for number in range(1, pages + 1):
        content = pypdf.generic.ContentStream(None, writer)
        content.set_data(b" " * padding)
        writer.add_blank_page(number, 10).replace_contents(content)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


async def test_a_long_or_large_pdf_comes_in_ranges_of_pages(files, tools):
    async def read(path, **paging):
        reply = await tools.execute("read", {"path": path, **paging})
        pages = pypdf.PdfReader(io.BytesIO(reply.media[0].data)).pages
        return [page.mediabox.width for page in pages], reply.text.split("\n")[1]

    await files.fs.write_bytes("long", book(150))
    first = "[Pages 1-20 of 150. Continue with offset=21.]"
    assert await read("long") == ([*range(1, 21)], first)
    assert (await read("long", offset=101, limit=2))[0] == [101, 102]
    assert await read("long", offset=149) == ([149, 150], "[Pages 149-150 of 150.]")
    assert "has 150 pages" in await refused(tools, "read", path="long", offset=151)
    await files.fs.write_bytes("large", book(4, padding=3 << 20))
    assert await read("large") == ([1, 2], "[Pages 1-2 of 4. Continue with offset=3.]")
    await files.fs.write_bytes("poster", book(1, padding=11 << 20))
    assert "Page 1 of poster" in await refused(tools, "read", path="poster")

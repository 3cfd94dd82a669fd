"""The model of a screen, with tmux as its oracle: a drawing must do what the output did."""

import random
import re

import pytest

from computer_host._exec.screen.modes import Modes
from computer_host._exec.screen.screen import Screen
from computer_host._exec.screen.sequences import QUESTION, Splitter, as_text
from tests.programs.conftest import MODES, until

ROWS, COLUMNS = 8, 20
WORDS = ["a", "word ", "café", "e\u0301", "日本", "😀", "a long run of plain letters"]
PENS = ["", "0", "1", "22", "4", "7", "31", "42", "39", "49", "38;5;200", "48;2;1;2;3", "1;3;94"]
SWITCHES = [1, 25, 1000, 1002, 1006, 1049, 2004]


def some_output(rng, steps):
    def place():
        return f"\x1b[{rng.randint(1, ROWS)};{rng.randint(1, COLUMNS)}H"

    def text():
        return rng.choice([each for each in WORDS if is_wide or each not in ("日本", "😀")])

    # Terminals differ on half of a wide character, and on moving from beyond the last column.
    is_wide = rng.random() < 0.3
    kinds = [
        *[text] * 6,
        *[lambda: "\r\n"] * 3,
        lambda: f"\x1b[{rng.choice(PENS)}m",
        lambda: "".join(
            f"{text()}\x1b[{rng.choice(PENS)}m{n}\r\n" for n in range(rng.randint(1, 30))
        ),
    ]
    if not is_wide:
        kinds += [
            place,
            lambda: place() + f"\x1b[{rng.randint(1, 3)}{rng.choice('ABCDEFGdXPST')}",
            lambda: place() + f"\x1b[{rng.randint(0, 2)}K",
            lambda: (
                place() + rng.choice(["\x1b[1J", "\x1b[C\x1b[J", "\x1b[@", "\t", "\x1bM", "\x1bD"])
            ),
            lambda: f"\x1b[2;{ROWS - 1}r\x1b[4H\x1b[{rng.randint(1, 3)}{rng.choice('LM')}\x1b[r",
            lambda: f"\x1b[{rng.randint(1, 3)};{rng.randint(5, ROWS)}r",
            lambda: place() + f"\x1b7{place()}{text()}\x1b8",
            lambda: (
                place() + f"\x1b[?{rng.choice(SWITCHES)}{rng.choice('hl')}" + place() + "\x1b[m"
            ),
            lambda: rng.choice(["\x1b=", "\x1b>"]),
        ]
    return "".join(rng.choice(kinds)() for _ in range(steps)).encode()


def shown(tmux, tmp_path, output, *options, size=(ROWS, COLUMNS)):
    (path := tmp_path / "output").write_bytes(output + b"\x1b]2;done\x07")
    window = tmux.open(f"stty raw -echo; cat {path}; exec sleep 600", *size)
    until(lambda: window.facts("pane_title")["pane_title"] == "done")
    found = cells(window.text("-e", *options)), window.facts("cursor_x", "cursor_y", *MODES)
    window("kill-session")
    return found


def cells(capture):
    """Each line's characters, with tmux's sequences before them. Blanks at the end do not count."""
    lines, carried = [], ""
    for line in capture.split("\n"):
        found = re.findall(r"((?:\x1b\[[\d;]*m)*)(.|$)", line)
        row = []
        for sequences, character in found:
            carried = look(carried, sequences)
            row.append((character, carried))
        while row and not row[-1][0].strip():
            row.pop()
        lines.append("".join(f"<{pen}>{each}" if pen else each for each, pen in row))
    return lines


def look(pen, sequences):
    """tmux clears an attribute only by a reset, and a colour by 39 or 49."""
    parts = pen.split()
    for each in re.findall(r"[34]8;5;\d+|[34]8;2;\d+;\d+;\d+|\d+", sequences):
        layer = {"9": "3"}.get(each[0], each[0]) if len(each) > 1 else None
        parts = [old for old in parts if len(old) == 1 or {"9": "3"}.get(old[0], old[0]) != layer]
        parts = [] if each == "0" else parts if each in ("39", "49") else [*parts, each]
    return " ".join(sorted(set(parts)))


def fed(output, rng=None, size=(ROWS, COLUMNS)):
    screen, splitter = Screen(*size), Splitter()
    while output:
        cut = rng.choice([1, 3, 50, 5000]) if rng else len(output)
        screen.feed(splitter.whole(output[:cut]))
        if rng and rng.random() < 0.3:
            screen.answer(b"\x1b[6n")  # That ends a batch.
        output = output[cut:]
    return screen


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 400), marks=pytest.mark.long)])
def test_a_drawing_leaves_a_terminal_as_the_output_did(tmux, tmp_path, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        output, more = some_output(rng, rng.choice([5, 20, 80])), b"next\r\nline"
        direct = shown(tmux, tmp_path, output + more)
        assert shown(tmux, tmp_path, fed(output, rng).draw() + more) == direct, (seed, output)


def test_scrollback_is_drawn_too_and_its_long_lines_stay_whole(tmux, tmp_path):
    lines = [f"\x1b[3{n % 8}m{n} " + "x" * (n % 50) for n in range(300)]
    output = "\r\n".join(lines).encode()
    whole = ("-J", "-S", "-")
    for screen in fed(output), fed(output, random.Random(1)):
        assert shown(tmux, tmp_path, screen.draw(), *whole) == shown(tmux, tmp_path, output, *whole)


@pytest.mark.parametrize("size", [(5, 9), (12, 50)])
def test_lines_reflow_at_another_size(tmux, tmp_path, size):
    output = (
        b"".join(b"%d %s\r\n" % (n, b"abc" * n) for n in range(13, 0, -1))
        + "$ 日本語の long line".encode()
    )
    (screen := fed(output)).resize(*size)
    lines, facts = shown(tmux, tmp_path, screen.draw() + b"!", "-J", "-S", "-", size=size)
    assert "\n".join(lines).split() == (output.decode() + "!").split()
    assert facts["cursor_x"] == shown(tmux, tmp_path, output + b"!", size=size)[1]["cursor_x"]


def test_undoing_the_modes_leaves_a_terminal_as_it_was(tmux, tmp_path):
    output = (
        b"before\r\n\x1b[?1049h\x1b[?1;1002;1006h\x1b[?25;7l\x1b=\x1b[4h\x1b[2;5r\x1b[31m\x1b(0x"
    )
    (modes := Modes()).scan(output)
    after = shown(tmux, tmp_path, output + modes.undo().encode() + b"after")
    assert after == shown(tmux, tmp_path, b"before\r\nafter")


@pytest.mark.parametrize(
    ("output", "undoing"),
    [
        (b"\x1b[?2004h\x1b[?1004h", "\x1b[?2004l\x1b[?1004l"),
        (b"\x1b[>1u\x1b[>3u\x1b[>7u\x1b[<u", "\x1b[<2u"),
        (b"\x1b[>1u\x1b[?1049h\x1b[>3u", "\x1b[<1u\x1b[?1049l\x1b[<1u"),
        (b"\x1b[=5;1u", "\x1b[=0u"),
        (b"\x1b[>4;2m\x1b[5 q", "\x1b[>4m\x1b[0 q"),
        (b"\x1b]11;#123456\x07\x1b]8;;http://example.com\x1b\\", "\x1b]111\x07\x1b]8;;\x07"),
        (b"\x1b[?2026h", "\x1b[?2026l"),
        (b"\x1b[?2004h\x1b[>1u\x1b[?1049h\x1b[?1049l\x1b[<u\x1b[?2004l\x1b]11;?\x07", ""),
    ],
)
def test_modes_that_tmux_does_not_report_are_drawn_and_undone(output, undoing):
    (modes := Modes()).scan(output)
    assert modes.undo() == undoing + "\x1b[m"
    if b"2026" not in output and b"]8;" not in output:  # These belong to one moment of output.
        (redrawn := Modes()).scan(fed(output).draw())
        assert redrawn.undo() == modes.undo()


def test_a_drawing_asks_no_questions_and_rings_no_bell():
    questions = [
        b"\x1b[6n",
        b"\x1b[c",
        b"\x1b[>0q",
        b"\x1b[?u",
        b"\x1b]11;?\x1b\\",
        b"\x1b[?2026$p",
    ]
    assert QUESTION.findall(b"x".join(questions)) == questions
    drawing = fed(b"x".join(questions) + b"\x07\x1b]52;c;aGk=\x07").draw()
    assert as_text(drawing).strip() == b"xxxxx"
    assert not re.search(rb"\x07|\]52|[?>]|6n", drawing)


def test_any_bytes_at_any_size_leave_a_small_screen():
    rng = random.Random(0)
    pieces = [
        b"\x1b[",
        b"\x1b",
        b"\x1b]",
        b"\x1b[?",
        b";",
        b":",
        b"9" * 30,
        b"\xe6\x97\xa5",
        b"\xcc\x81",
    ]
    pieces += [b"\r\n", b"1049", b"38", *(bytes([each]) for each in range(256)), *[b"\x1b[2"] * 30]
    screen = Screen(ROWS, COLUMNS)
    for _ in range(300):
        screen.feed(b"".join(rng.choices(pieces, k=200)))
        screen.resize(rng.choice([1, 2, 24, 65_535]), rng.choice([1, 3, 80, 65_535]))
    screen.resize(24, 80)
    for _ in range(100):
        screen.feed(b"a line that scrolls by\r\n" * 5000 + "\u0301".encode() * 100)
    assert len(screen.draw()) + len(screen.lines()) < 1 << 20

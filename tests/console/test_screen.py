"""What the page's terminal makes of a program's output."""

import random
import shutil
import subprocess

import pytest

from tests.support import need

# Each case is a list of output to write and of [rows, columns] to resize to.
DRAW = """async ([rows, columns, cases]) => {
    const { Screen } = await import("/static/terminal/screen.js");
    const { Interpreter } = await import("/static/terminal/escapes.js");
    return cases.map((steps) => {
        const screen = new Screen(rows, columns), interpreter = new Interpreter(screen, () => {});
        for (const step of steps) {
            if (typeof step === "string") interpreter.write(step);
            else screen.resize(...step);
        }
        const lines = [...screen.scrollback, ...screen.lines];
        return lines.map((line) => line.map((cell) => cell.text).join("").trimEnd());
    });
}"""

# Output, and the lines that a terminal of 3 rows and 8 columns then holds, scrollback included.
DRAWINGS = {
    "12345678\r\nab": ["12345678", "ab", ""],
    "123456789": ["12345678", "9", ""],
    "long bar\r\x1b[Kok": ["ok", "", ""],
    "a\r\nb\r\nc\r\nd": ["a", "b", "c", "d"],
    "a\r\nb\x1b[A\x1b[4Gx\x1b[3;2Hy": ["a  x", "b", " y"],
    "abcdef\x1b[2G\x1b[2P\x1b[1@\x1b[4G\x1b[X": ["a d f", "", ""],
    "a\r\nb\r\nc\x1b[2;3r\x1b[3H\nd": ["a", "c", "d"],
    "a\r\nb\r\nc\x1b[H\x1bMz\x1b[2H\x1b[M": ["z", "b", ""],
    "main\x1b[?1049h\x1b[Hvim\n\n\n\x1b[?1049l!": ["main!", "", ""],
    "1234567漢e\u0301\r\n漢\x1b[2Gx": ["1234567", "漢e\u0301", " x"],
    "\x1b]0;title\x07\x1b]52;c;eA==\x1b\\\x1bP+q\x1b\\\x1b[>4;2mok\u202e": ["ok", "", ""],
    "\x1b(0lqk\x1b(Bq\x1b[2b": ["┌─┐qqq", "", ""],
    "a\x1b[99999999999L\x1b[99999999999@\x1b[99999;99999Hz": ["", "", "       z"],
    "\x1b)0\x0eq\x0fq\x1b[3g\x1b[4G\x1bH\r\tx": ["─q x", "", ""],
    "\x1b[2;3r\x1b[?6h\x1b[Ha\x1b[9Hb": ["", "a", "b"],
    "ab\x1b7\x1b[?1049h\x1b[3;3H\x1b7\x1b[?1049l\r\n\x1b8c": ["abc", "", ""],
    # Each emoji takes two cells, however many characters spell it.
    **{
        f"{emoji}ab\x1b[4Gx": [f"{emoji}ax", "", ""]
        for emoji in (
            "🙂",
            "❤\ufe0f",
            "👍🏽",
            "🇸🇪",
            "1\ufe0f\u20e3",
            "👨\u200d👩\u200d👧",
            "🏳\ufe0f\u200d🌈",
        )
    },
    "🇸🇪🇳🇴✔a\x1b[6Gx": ["🇸🇪🇳🇴✔x", "", ""],
    "1234567❤\ufe0f": ["1234567", "❤\ufe0f", ""],
}

RESIZINGS = [
    (["1234567890\r\nab", [3, 4], "c"], ["1234", "5678", "90", "abc"]),
    (["1234567890\r\nab", [3, 4], [3, 12], "c"], ["1234567890", "abc", ""]),
    (["12345678\r\nab", [3, 20]], ["12345678", "ab", ""]),
    (["12345678", [3, 4], "9"], ["1234", "5678", "9"]),
    (["1234567漢字", [3, 12]], ["1234567漢字", "", ""]),
    (["a漢字", [3, 4], "!"], ["a漢", "字!", ""]),
    (["a\r\nb\r\nc\r\nd", [4, 8], "\x1b[Hx"], ["x", "b", "c", "d"]),
    (["a\r\nb\r\nc\r\nd\x1b[H\x1b[Je", [4, 8], "\x1b[Hx"], ["a", "x", "", "", ""]),
    (["\x1b[44mbar\x1b[K\x1b[m\r\nb", [3, 4]], ["bar", "b", ""]),
    (["123456\x1b[?1049hvim", [3, 4], "\x1b[?1049l7"], ["1234", "567", ""]),
]


def prose(seed):
    """Lines of any length, with resizes among them. They must end as if there had been none."""
    pick, steps = random.Random(seed), []
    for _ in range(12):
        steps += ["".join(pick.choices("abc d漢🙂", k=pick.randrange(25))), "."]
        steps += [[pick.randint(2, 9), pick.randint(2, 30)], pick.choice(["", "\r\n"])]
    return [*steps, "end", [3, 8]]


async def test_output_is_drawn_the_same_however_it_is_cut_or_resized(page, url):
    async def draw(cases):
        return await page.evaluate(DRAW, [3, 8, cases])

    await page.goto(url)
    for pieces in (lambda output: [output]), list:
        drawn = await draw([pieces(output) for output in DRAWINGS])
        assert dict(zip(DRAWINGS, drawn, strict=True)) == DRAWINGS
    assert await draw([steps for steps, _ in RESIZINGS]) == [lines for _, lines in RESIZINGS]
    resized = [prose(seed) for seed in range(200)]
    plain = [[step for step in steps if isinstance(step, str)] for steps in resized]
    assert await draw(resized) == await draw(plain)


def scribble(seed):
    pick = random.Random(seed)

    def piece():
        row, column, count = pick.randint(1, 6), pick.randint(1, 12), pick.randint(1, 3)
        # Terminals differ on what follows a character in the last column, so the cursor is placed.
        at = f"\x1b[{row};{column}H"
        return at + pick.choice(
            [
                *["".join(pick.choices("abcdefgh", k=pick.randint(1, 20)))] * 6,
                *(f"\x1b[{count}{final}x" for final in "ABCDEFGdXPST"),
                *(f"\x1b[{part}{final}" for part in "01" for final in "JK"),
                *(f"\x1b[r{at}\x1b[{count}{final}" for final in "LM"),
                f"\x1b[{count};{count + 2}r",
                *("\n", "\r\ny", "\tz", "\x1bM", "\x1bD", "\x1bE", "\x1b7\x1b[Hs\x1b8t"),
            ]
        )

    return "".join(piece() for _ in range(40))


@pytest.mark.long
async def test_random_output_is_drawn_as_tmux_draws_it(page, url, tmp_path):
    need(shutil.which("tmux"), "tmux")

    def tmux(*words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout

    await page.goto(url)
    try:
        for seed in range(100):
            (tmp_path / "output").write_text(output := scribble(seed))
            # Its answer to the question comes once it has drawn all before it.
            script = "stty raw -echo; cat output; printf '\\033[5n'; head -c4 >/dev/null"
            script += f"; tmux wait-for -S {seed}; sleep 60"
            tmux("new", "-d", "-s", f"s{seed}", "-x", "12", "-y", "6", "-c", tmp_path, script)
            tmux("wait-for", str(seed))
            expected = tmux("capture-pane", "-p", "-t", f"s{seed}").splitlines()
            [drawn] = await page.evaluate(DRAW, [6, 12, [[output]]])
            assert drawn[-6:] == expected, (seed, output)
    finally:
        tmux("kill-server")

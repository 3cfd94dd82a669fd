import random
import re

import pytest

from computer_host.tools.display import without_repeats
from computer_host.tools.terminal import as_on_terminal


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("10%\r20%\r100%\r\ndone", "100%\ndone"),
        ("a long frame\rshort", "shortg frame"),
        ("a long frame\r\x1b[Kshort", "short"),
        ("a long frame\x1b[2K\x1b[1Gshort", "short"),
        ("spin |\b/\b-\bok", "spin ok"),
        ("\x1b[1;31mred\x1b[0m \x1b[38:2:1:2:3mtrue\x1b[m\x07", "red true"),
        ("\x1b]0;title\x07\x1b]8;;http://a.test\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("one 1%\ntwo 1%\n\x1b[2A\x1b[Kone 99%\n\x1b[Ktwo 99%\n", "one 99%\ntwo 99%\n"),
        ("kept\nold\nolder\x1b[1F\x1b[Jnew", "kept\nnew"),
        ("error\n\x1b[2J\x1b[3J\x1b[Hready", "error\nready"),
        ("\x1b[?25l\x1b(Btext\x1b[?25h\x1b[99A\x1b[999999999999999999D", "text"),
    ],
)
def test_output_reads_as_on_a_terminal(output, shown):
    assert as_on_terminal(output) == shown


def test_counting_repeats_loses_nothing():
    def expanded(lines):
        for size in range(8, 0, -1):  # The reverse of the order in which they were counted.
            subject = "line above is" if size == 1 else f"{size} lines above are"
            whole = []
            for line in lines:
                note = re.fullmatch(rf"\[The {subject} repeated (\d+) more times.\]", line)
                whole += whole[-size:] * int(note[1]) if note else [line]
            lines = whole
        return "\n".join(lines)

    chance, shortened = random.Random(0), 0
    for _ in range(300):
        text = "".join(
            "".join(chance.choices(["a" * 30 + "\n", "b\n", "\n"], k=chance.randint(1, 9)))
            * chance.choice([1, 9, 10, 40])
            for _ in range(4)
        )
        shown = without_repeats(text)
        shortened += len(shown) < len(text)
        assert expanded(shown.split("\n")) == text
    assert shortened > 150

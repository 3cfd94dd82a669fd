"""The commands that a page of the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page, *languages):
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each command without its comment, and the lines that it is shown to print."""
    found = []
    for language, block in blocks(page, "sh", "console"):
        for line in block.splitlines():
            if language == "sh" or line.startswith("$ "):
                found.append((re.sub(r"^\$ |\s+# .*", "", line), []))
            else:
                found[-1][1].append(line)
    return found


def guides():
    """The pages in the README's table of jobs."""
    table = (ROOT / "README.md").read_text().partition("| To | Read |")[2].partition("\n\n")[0]
    return re.findall(r"\((docs/\w+\.md)\)", table)

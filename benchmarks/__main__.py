"""python -m benchmarks [SUITE...]: prints Markdown tables of ratios, each taken in one run."""

import argparse
import asyncio
import importlib
import subprocess
import sys

SUITES = (
    "starts",
    "programs",
    "waits",
    "file_work",
    "sync_work",
    "first_read",
    "scale",
    "large",
    "branches",
    "network",
    "console",
    "system",
)
STANDALONE = ("history", "checkout", "repl")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES + STANDALONE)}")
parser.add_argument("--rounds", type=int, default=4)
parser.add_argument("--only", nargs="+", default=[], metavar="PART", help="some parts of a suite")
options = parser.parse_args()
if unknown := set(options.suites).difference(SUITES, STANDALONE):
    parser.error(f"no such suite: {', '.join(sorted(unknown))}")

if len(options.suites) == 1 and options.suites[0] in SUITES:
    suite = importlib.import_module(f"benchmarks.{options.suites[0]}")
    for table in asyncio.run(suite.main(options.rounds, options.only)):
        print(table, flush=True)
else:
    for name in options.suites or SUITES + STANDALONE:  # A process each, so memory is its own.
        rest = (
            [f"benchmarks.{name}"]
            if name in STANDALONE
            else ["benchmarks", name, f"--rounds={options.rounds}"]
        )
        subprocess.run([sys.executable, "-m", *rest], check=True)

"""File work, timed from inside the command: workload.py NAME INPUTS, in the directory to test."""

import os
import statistics
import subprocess
import sys
import time

FILES = [f"small/{number}" for number in range(5000)]
REPEATS = {"read": 5, "status": 9, "grep": 3, "find": 9}  # Short, and leave all as they found it.
GIT = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"


def create():
    for name in FILES:
        with open(name, "wb") as file:
            file.write(BLOCKS.pop())


def read():
    for name in FILES:
        with open(name, "rb") as file:
            file.read()


def stat():
    for name in FILES:
        os.stat(name)


def unlink():
    for name in FILES:
        os.unlink(name)


def write_large():
    with open(f"large {len(BLOCKS)}", "wb") as file:
        for block in BLOCKS:
            file.write(block)


def shell(command):
    return lambda: subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)


name, inputs = sys.argv[1:]
grep = shell("grep -rc needle_in_no_file tree --exclude-dir=.git; test $? = 1")
grep_early = shell("grep -rc needle_in_no_file early; test $? = 1")
status = shell("git -C tree status")
find = shell("find tree -path tree/.git -prune -o -name '*.py' -print")
# Name: (untimed steps that come first, the timed step).
before, work = {
    "create": ([lambda: os.mkdir("small")], create),
    "read": ([read, read], read),
    "stat": ([stat, lambda: time.sleep(1.5)], stat),
    "unlink": ([], unlink),
    "write": ([], write_large),
    "write half": ([], write_large),
    "grep early": (
        [shell(f"mkdir early; tar -C early -xf {inputs}/tree.tar"), grep_early],
        grep_early,
    ),
    "untar": ([lambda: os.mkdir("tree")], shell(f"tar -C tree -xf {inputs}/tree.tar")),
    "commit": ([], shell(f"cd tree && git init -q && git add . && {GIT} commit -qm tree")),
    "status": ([status, status], status),
    "grep": ([grep], grep),
    "find": ([find], find),
    "grep once": ([], grep),
    "pip": ([], shell(f"{sys.executable} -m pip install -q --no-index -t site {inputs}/*.whl")),
    "npm": ([], shell(f"npm install --offline --no-audit --prefix app {inputs}/package.tgz")),
}[name]
MIB = [1 << 20]
sizes = {"create": [1024] * len(FILES), "write": MIB * 256, "write half": MIB * 128}.get(name, [])
BLOCKS = [os.urandom(size) for size in sizes]
for step in before:
    step()
times = []
for _ in range(REPEATS.get(name, 1)):
    start = time.perf_counter()
    work()
    times.append(time.perf_counter() - start)
print(statistics.median(times))

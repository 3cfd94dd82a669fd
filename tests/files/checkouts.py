"""Real git repositories, some of them random, for comparing with what git says."""

import os
import shutil
import subprocess

from tests.support import need

NAMES = ["a", "b", "build", "logs", "x.log", "y.log", "p.idx", "é 1.c", "#n", "!b", "7z", "HEAD"]
PATTERNS = [
    *["*.log", "!y.log", "build/", "/build", "logs", "*.idx", "a/*", "!a/b", "**/b/x.log", "b/**"],
    *["*", "!*/", "!*.c", r"\#n", r"\!b", "[[:digit:]]*", "[!a-c]", ".*", "HEAD", "a/**/p.idx"],
    *["objects/", "!build/", "?.log  ", "/*/a/", "*.[ch]", "!/a", "[[:upper:]#]*", "a[", "***/b"],
]


def git(directory, *arguments):
    need(shutil.which("git"), "git")
    settings = ["user.name=Tester", "user.email=tester@example.com", "protocol.file.allow=always"]
    command = ["git", *(part for each in settings for part in ("-c", each)), *map(str, arguments)]
    done = subprocess.run(command, cwd=directory, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def put(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def repository(directory, files, *options):
    """All of `files` are committed, ignored or not, on a branch named like a build folder."""
    directory.mkdir(parents=True, exist_ok=True)
    git(put(directory, files), "init", "-q", "--template=", "-b", "build/x", *options)
    git(directory, "add", "-Af")
    git(directory, "commit", "-qm", "Start", "--allow-empty")
    return directory


def random_patterns(random):
    return random.choice(["\n", "\r\n"]).join(random.sample(PATTERNS, random.randint(0, 5)))


def random_repository(directory, random, nested=True):
    directory.mkdir(parents=True, exist_ok=True)
    hashes = random.choice(["sha1", "sha1", "sha256"])
    git(directory, "init", "-q", "--template=", "-b", "build/x", f"--object-format={hashes}")
    files = []

    def fill(folder, depth):
        folder.mkdir(exist_ok=True)
        if not depth or random.random() < 0.3:
            files.append(put(folder, {".gitignore": random_patterns(random)}) / ".gitignore")
        for name in random.sample(NAMES, random.randint(2, 7 - depth)):
            if depth < 3 and random.random() < 0.4:
                fill(folder / name, depth + 1)
            else:
                files.append(put(folder, {name: name}) / name)

    fill(directory, 0)
    put(directory, {".git/info/exclude": random_patterns(random)})
    random.shuffle(files)
    tracked, later = files[: len(files) // 3 + 1], files[-1]
    git(directory, "add", "-f", "--", *tracked)
    git(directory, "commit", "-qm", "Start")
    git(directory, "update-index", "--index-version", random.choice("24"))
    if random.random() < 0.4:
        git(directory, "config", "splitIndex.maxPercentChange", "100")
        git(directory, "update-index", "--split-index")
    git(directory, "rm", "-q", "--cached", "--", *tracked[: random.randint(1, 3)])
    git(directory, "add", random.choice(["-f", "-fN"]), "--", later)
    if random.random() < 0.3:
        git(directory, "repack", "-adq")
    if nested and random.random() < 0.4:
        random_repository(random.choice(files).parent / "inner", random, nested=False)
    return directory


def seen_by_git(directory, prefix=""):
    """Every file that is tracked, or untracked and not ignored, in nested repositories too."""
    found = set()
    for name in git(directory, "ls-files", "-zco", "--exclude-standard").split("\0")[:-1]:
        if (directory / name / ".git").exists():
            found |= seen_by_git(directory / name, f"{prefix}{name.rstrip('/')}/")
        elif (directory / name).is_file():
            found.add(prefix + name)
    return found


def files_in(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(path) for path in paths if ".git" not in path.parts}

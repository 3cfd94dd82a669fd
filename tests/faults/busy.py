"""Programs that write without pause while a fault strikes, and the judge of what was stored.

Each counts its transactions, in its own files and then in a file outside the workspace. It carries
on from whatever the last one left, so it also has to recover from every kill.
"""

import contextlib
import fcntl
import shlex
import sqlite3
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import eventually

FOLDER = "busy"
PROGRAMS = ("wal", "delete", "git")  # The first two are SQLite's journal modes.

# A transaction moves money between rows that lie in different chunks of the file.
_DATABASE = """
import os, random, sqlite3, sys
journal, synchronous, notes = sys.argv[1:]
db = sqlite3.connect("db", isolation_level=None)
db.executescript(f'''
    PRAGMA journal_mode={journal}; PRAGMA synchronous={synchronous}; PRAGMA wal_autocheckpoint=40;
    CREATE TABLE IF NOT EXISTS accounts AS
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 600)
        SELECT 0 AS balance, randomblob(1000) AS padding FROM n;
    CREATE INDEX IF NOT EXISTS by_balance ON accounts(balance)''')
(count,) = db.execute("PRAGMA user_version").fetchone()
counts = os.open(notes + "/counts", os.O_WRONLY | os.O_APPEND)
while os.write(counts, b"%d\\n" % count) and not os.path.exists(notes + "/stop"):
    count += 1
    db.execute("BEGIN")
    for amount in (count, -count):
        row = random.randint(1, 600)
        db.execute("UPDATE accounts SET balance = balance + ? WHERE rowid = ?", (amount, row))
    db.execute(f"PRAGMA user_version={count}")
    db.execute("COMMIT")
db.close()
"""

_GIT = """
set -eu; notes=$1
git() { command git -c user.name=t -c user.email=t@example.invalid -c maintenance.auto=0 "$@"; }
test -d .git || { git init -q --template= && git commit -q --allow-empty -m 0; }
find .git -name '*.lock' -delete
count=$(git log -1 --format=%s)
while echo $count >>"$notes/counts"; ! test -e "$notes/stop"; do
    count=$((count + 1))
    echo $count >file-$((count % 5)); git add .; git commit -qm $count
    ((count % 16)) || git repack -adq
done
"""


def command(program, notes, *, fsyncs=True):
    """`notes` is shell text for a folder outside the workspace that has an empty file `counts`."""
    argv = ["python3", "-IS", "-c", _DATABASE, program, "EXTRA" if fsyncs else "OFF"]
    return f"{shlex.join(['bash', '-c', _GIT, '-'] if program == 'git' else argv)} {notes}"


def counts(notes):
    return [int(line) for line in (notes / "counts").read_text().split("\n")[:-1]]


async def stored_count(files, program, path):
    with tempfile.TemporaryDirectory() as folder:
        await files.download(path, f"{folder}/copy")
        return _count_in(program, f"{folder}/copy")


def _count_in(program, folder):
    """The transactions in a copy of a program's folder, which must be sound."""
    if program == "git":
        script = "git fsck --no-dangling >&2 && git status -s >&2 && git log -1 --format=%s"
        done = subprocess.run(script, shell=True, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return int(done.stdout)
    with contextlib.closing(sqlite3.connect(Path(folder, "db"))) as db:
        sizes = {each.name: each.stat().st_size for each in Path(folder).iterdir()}
        faults = db.execute("PRAGMA integrity_check").fetchall()
        totals = db.execute("SELECT count(*), sum(balance) FROM accounts").fetchone()
        assert (faults, totals) == ([("ok",)], (600, 0)), (program, sizes, faults[:3], totals)
        return db.execute("PRAGMA user_version").fetchone()[0]


@dataclass
class Busy:
    """One run of a program. `notes` is a new folder in $OUTSIDE, as the soak sees it."""

    program: str
    backend: str
    fsyncs: bool
    notes: Path

    async def start(self, host):
        """Returns the count that it found."""
        self.notes.mkdir()
        (self.notes / "counts").touch()
        run = command(self.program, '"$notes"', fsyncs=self.fsyncs)
        script = f"""
            notes=$OUTSIDE/{self.notes.name}; mkdir -p {self._path}; cd {self._path}
            (flock 9; {run}) 9>"$notes/lock" >"$notes/errors" 2>&1 &
            until test -s "$notes/counts" -o -s "$notes/errors"; do sleep .005; done"""
        result = await host.call("exec", self.backend, script)
        assert not (result["exit_code"] or result["skipped"] or self.errors), (result, self.errors)
        self._first_revision = await host.call("revision")
        return counts(self.notes)[0]

    async def stop(self):
        (self.notes / "stop").touch()
        await eventually(self._has_ended, 60)

    @property
    def errors(self):
        return (self.notes / "errors").read_text()

    async def judge(self, host, random, *, survived, durable_fsync, past):
        """Returns the stored count.

        A kill could have come after any commit, so `past` of the earlier revisions are checked too.
        """
        noted, head = counts(self.notes), await host.call("revision")
        earlier = range(self._first_revision, head)
        revisions = [*sorted(random.sample(earlier, min(past, len(earlier)))), head]
        found = [await host.call("count", self.program, self._path, each) for each in revisions]
        durable = survived or (durable_fsync and self.fsyncs and self.program != "git")
        assert found == sorted(found) and noted[0] <= found[0], (self, noted[0], found)
        # It may have been ended between a transaction and the note of it.
        least, most = noted[-1 if durable else 0], noted[-1] + 1
        assert least <= found[-1] <= most, (self, noted[-1], found)
        return found[-1]

    @property
    def _path(self):
        return f"{FOLDER}/{self.program}"

    def _has_ended(self):
        with open(self.notes / "lock") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

"""One commit from several writers becomes a revision for each."""

import pytest

from computer_host._store import steps
from computer_host._store.check import check_tree
from computer_host._store.diff import deltas
from computer_protocol import limits
from computerd.fuse.rules import Rules
from computerd.writers import Writer
from tests.simulation.host import new_host
from tests.simulation.world import World


class Commands:
    """Writers that take turns on one replica, with no commit in between."""

    def __init__(self, world):
        self._world, self._daemon = world, world.daemons[0]
        self._rules = Rules(self._daemon.replica, self._daemon.cache)
        self._writers = {}

    def commit(self, script):
        """Takes lines of `WRITER VERB PATH...`, and gives each revision's writers and paths."""
        db, start = self._world.host.db, self._world.host.revision
        for line in script.split(";"):
            who, verb, *paths = line.split()
            writer = self._writers.setdefault(who, Writer(who, who, background=False))
            self._daemon.tree.writers = writer.alone
            getattr(self, verb)(*(part for path in paths for part in self._place(path)))
        self._world.commit(self._daemon)
        found = []
        for revision in range(start + 1, self._world.host.revision + 1):
            assert list(check_tree(db, revision)) == []
            others = steps.shared_revisions(db, revision - 1, revision).get(revision, [])
            writers = [steps.containing(db, revision).id, *(each.step for each in others)]
            paths = {
                (new or old).path.removeprefix(b"/workspace/")
                for _, old, new in deltas(db, revision - 1, revision)
            }
            found.append(f"{'+'.join(sorted(writers))}: {b' '.join(sorted(paths)).decode()}")
        return found

    def mkdir(self, parent, name):
        self._rules.create(parent, name, 0o40755, 0, 0)

    def write(self, parent, name):
        node = parent.children.get(name) or self._rules.create(parent, name, 0o100644, 0, 0)
        self._rules.write(node, node.size, name.ljust(512))

    def rm(self, parent, name):
        self._rules.remove(parent, name, parent.children[name].loaded)

    def mv(self, *places):
        self._rules.rename(*places, 0)

    def _place(self, path):
        *above, name = path.encode().split(b"/")
        parent = self._daemon.tree.root
        for each in above:
            parent = parent.children[each]
        return parent, name


@pytest.fixture
def commands():
    with new_host() as host:
        commands = Commands(World(host, [True]))
        commands.commit("o mkdir p; o mkdir p/q; o mkdir r; o write r/f; o write app.db; o write g")
        yield commands


@pytest.mark.parametrize(
    ("script", "revisions"),
    [
        ("x write a; y write b; x write g", ["x: a g", "y: b"]),
        ("x write g; y write g; x write a; y write b", ["x: a", "x+y: g", "y: b"]),
        ("x mkdir d; y write d/b; x write d/a", ["x: d d/a", "y: d/b"]),
        ("y write b; x mkdir d; y write d/b; x write d/a", ["y: b d d/b", "x: d/a"]),
        ("x write a; y mv a g", ["x+y: g"]),
        ("x rm r/f; y rm r", ["x+y: r r/f"]),
        ("x mv r s; y write s/f", ["x: s", "y: s/f"]),
        ("x mv r s; y mv p t", ["x: s", "y: t"]),
        ("y write b; x mv p/q q; y mv p q/p", ["y: b", "x+y: q q/p"]),
        ("x write app.db; y write app.db-wal; y write b", ["x+y: app.db app.db-wal", "y: b"]),
    ],
)
def test_who_is_credited(commands, script, revisions):
    # Which of its two writers a shared change is listed under is the daemon's guess.
    assert sorted(commands.commit(script)) == sorted(revisions)


def test_writers_past_the_limit_share_a_revision(commands):
    count = limits.MAX_WRITERS + 2
    found = commands.commit(";".join(f"{n} write f{n}" for n in range(count)))
    assert found[:-1] == [f"{n}: f{n}" for n in range(limits.MAX_WRITERS)]
    assert found[-1] == "63+64+65: f64 f65"

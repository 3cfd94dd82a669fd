"""Each row is: the base, the earlier commit, the later commit, the result, and its conflicts."""

import pytest

from tests.merge.trees import Merged, merged

# fmt: off
SEPARATE_CHANGES = [
    ("f=0 g=0", "write f 1", "write g 2", "f=1 g=2", ""),
    ("f=0", "write f 1", "chmod f 600", "f=1:600", ""),
    ("f=0", "chmod f 600", "write f 2", "f=2:600", ""),
    ("f=0", "chown f 7", "write f 2; chmod f 600", "f=2:600~7", ""),
    ("f=0", "write f 1; chmod f 600", "chown f 7", "f=1:600~7", ""),
    ("f=0", "mv f g", "write f 2", "g=2", ""),
    ("f=0", "write f 1", "mv f g", "g=1", ""),
    ("f=0", "mv f g; chmod g 600", "write f 2", "g=2:600", ""),
    ("d/ d/f=0", "mv d e", "write d/f 2; write d/g 3", "e/ e/f=2 e/g=3", ""),
    ("f=0", "ln f g", "write f 2", "f=2 g==f", ""),
    ("f=0", "ln f g", "ln f h", "f=0 g==f h==f", ""),
    ("f=0 g=1", "swap f g", "write f 2", "f=1 g=2", ""),
]
EQUAL_CHANGES = [
    ("f=0", "write f 1", "write f 1", "f=1", ""),
    ("f=0", "write f 1", "write f 0", "f=1", ""),
    ("", "write f 1", "write f 1", "f=1", ""),
    ("", "symlink l t", "symlink l t", "l@t", ""),
    ("f=0", "rm f", "rm f", "", ""),
    ("d/ d/f=0", "rm d", "rm d", "", ""),
    ("f=0", "mv f g", "mv f g", "g=0", ""),
    ("d/", "mv d e", "mv d e", "e/", ""),
    ("f=0", "ln f g", "ln f g", "f=0 g==f", ""),
    ("f=0 g=1", "swap f g", "swap f g", "f=1 g=0", ""),
    # Git links each object from a temporary name, which it then removes.
    ("f=0 t==f", "write u 0; mv u f", "rm t", "f=0", ""),
]
ONE_FILE_OR_NAME = [
    ("f=0", "write f 1", "write f 2", "f=2", "content f=1"),
    ("f=0", "chown f 7", "chown f 8", "f=0~8", ""),
    ("f=0", "chmod f 600", "chmod f 640", "f=0:640", ""),
    ("f=0", "write f 1; mv f g", "write f 2", "g=2", "content g=1"),
    ("f=0 g==f", "write f 1", "write g 2", "f=2 g==f", "content f=1"),
    ("", "write f 1", "write f 2", "f=2", "name f=1"),
    ("", "symlink f t", "write f 2", "f=2", "name f@t"),
    ("", "write f 1", "symlink f t", "f@t", "name f=1"),
    ("", "write f 1", "mkdir f", "f/", "name f=1"),
    ("", "mkdir d; write d/f 1", "write d 2",
     "d=2 d.conflict-1/ d.conflict-1/f=1", "directory d/ -> d.conflict-1"),
    ("d.conflict-1=0", "mkdir d", "write d 2",
     "d=2 d.conflict-1=0 d.conflict-2/", "directory d/ -> d.conflict-2"),
    ("f=1 g=2", "mv f h", "mv g h", "h=2", "name h=1"),
    # Editors save by rename.
    ("f=0", "write f 1", "write t 2; mv t f", "f=2", "name f=1"),
    ("f=0", "write t 1; mv t f", "write f 2", "f=2", "name f=1"),
    ("f=0", "write t 1; mv t f", "write t 2; mv t f", "f=2", "name f=1"),
    ("f=0", "chmod f 600", "write t 2; mv t f", "f=2", ""),
]
AGAINST_A_DELETE = [
    ("f=0", "rm f", "write f 2", "f=2", ""),
    ("f=0", "write f 1", "rm f", "f=1", ""),
    ("d-wal=0", "rm d-wal", "write d-wal 2", "", "name d-wal=2"),
    ("d-journal=0", "write d-journal 1", "rm d-journal", "", "name d-journal=1"),
    ("d-wal=0", "rm d-wal; write d-wal 1", "write d-wal 2", "d-wal=1", "name d-wal=2"),
    ("d/ d/e/ d/e/f=0 d/g=0", "rm d", "write d/e/f 2", "d/ d/e/ d/e/f=2", ""),
    ("d/ d/e/ d/e/f=0 d/g=0", "write d/e/f 1", "rm d", "d/ d/e/ d/e/f=1", ""),
    ("d/ d/e/", "rm d", "write d/e/f 2", "d/ d/e/ d/e/f=2", ""),
    ("d/ d/e/", "write d/e/f 1", "rm d", "d/ d/e/ d/e/f=1", ""),
    ("d/", "rm d", "mkdir d/e", "d/ d/e/", ""),
    ("d/ f=0", "rm d", "mv f d/f", "d/ d/f=0", ""),
    ("d/ f=0", "mv f d/f", "rm d", "d/ d/f=0", ""),
    ("d/ d/f=0", "rm d; mkdir d; write d/g 1", "write d/f 2", "d/ d/f=2 d/g=1", ""),
    ("d/ d/f=0", "rm d; write d 1", "write d/f 2",
     "d=1 d.conflict-1/ d.conflict-1/f=2", "directory d/ -> d.conflict-1"),
    ("f=0", "rm f", "mv f g", "g=0", ""),
    ("f=0", "mv f g", "rm f", "g=0", ""),
    ("f=0", "rm f", "ln f g", "g=0", ""),
    ("f=0", "rm f", "chmod f 600", "", ""),
    ("f=0", "chmod f 600", "rm f", "", ""),
    ("f=0", "rm f; write f 1", "rm f", "f=1", ""),
    ("f=0 g==f", "rm f", "rm g", "", "name g=0"),
]
ONE_DIRECTORY = [
    ("", "mkdir d", "mkdir d", "d/", ""),
    ("", "mkdir d; write d/f 1", "mkdir d; write d/g 2", "d/ d/f=1 d/g=2", ""),
    ("", "mkdir d; mkdir d/e; write d/e/f 1", "mkdir d; mkdir d/e; write d/e/f 2",
     "d/ d/e/ d/e/f=2", "name d/e/f=1"),
    ("", "mkdir d", "mkdir d; chmod d 700", "d/:700", ""),
    ("", "mkdir d", "mkdir d; chown d 7", "d/~7", ""),
    ("e/ e/g=0", "mkdir d; write d/f 1", "mv e d", "d/ d/f=1 d/g=0", ""),
    ("d/ d/f=0 e/ e/g=1", "mv d x", "mv e x", "x/ x/f=0 x/g=1", ""),
]
ONE_NODE_MOVED = [
    ("f=0", "mv f g", "mv f h", "h=0", ""),
    ("d/ d/f=0", "mv d e", "mv d g", "g/ g/f=0", ""),
    ("d/ e/ x/", "mv x d/x", "mv x e/x", "d/ e/ e/x/", ""),
    ("l@t", "mv l m", "mv l n", "n@t", ""),
    ("f=0 g==f", "mv f x", "mv f y", "g=0 y==g", ""),
    ("f=0 g==f", "mv f x", "mv g y", "x=0 y==x", ""),
    ("f=0 g==f", "mv f x; mv g y", "mv f p; mv g q", "p=0 q==p", ""),
    ("f=0", "mv f g; write f 1", "mv f h", "f=1 h=0", ""),
]
CYCLES = [
    ("a/ b/", "mv a b/a", "mv b a/b", "b/ b/a/", "move b/ -> b/a/b"),
    ("a/ a/x/ b/ b/y/", "mv a b/y/a", "mv b a/x/b",
     "b/ b/y/ b/y/a/ b/y/a/x/", "move b/ -> b/y/a/x/b"),
    ("a/ b/", "mv a b/a", "mv b a/b; write a/b/f 2", "b/ b/a/ b/f=2", "move b/ -> b/a/b"),
    ("a/ b/", "mv a b/a", "mv b a/b; mv a c", "c/ c/b/", ""),
]
PG = "p/ p/PG_VERSION=0 p/a=0 p/b=0"
GIT = ".git/ .git/HEAD=0 .git/main=0 .git/objects/ .git/objects/aa/"
UNITS = [
    ("d.db=0", "write d.db 1", "write d.db-wal 2", "d.db=1", "database d.db[=0 -wal=2]"),
    ("d.db=0", "write d.db-wal 1", "write d.db 2", "d.db=0 d.db-wal=1", "database d.db[=2]"),
    ("d.db=0", "rm d.db", "write d.db-wal 2", "", "database d.db[=0 -wal=2]"),
    ("d.db=0", "write d.db-wal 1", "rm d.db", "d.db=0 d.db-wal=1", "database d.db[]"),
    ("d.db=0 d.db-wal=0", "write d.db 1; rm d.db-wal", "write d.db-wal 2",
     "d.db=1", "database d.db[=0 -wal=2]"),
    ("d.db=0", "write d.db-shm 1", "write d.db-wal 2", "d.db=0 d.db-wal=2", ""),
    ("d.db=0", "write d.db-wal 1", "write d.db-shm 2", "d.db=0 d.db-wal=1", ""),
    ("d.db=0", "write d.db-wal 1", "write d.db-wal 1", "d.db=0 d.db-wal=1", ""),
    ("d.db=0 f=0", "write f 1", "write d.db-wal 2", "d.db=0 d.db-wal=2 f=1", ""),
    ("a/ a/d.db=0", "mv a b", "write a/d.db-wal 2", "b/ b/d.db=0 b/d.db-wal=2", ""),
    ("d.db=0 d.db-wal=0", "mv d.db e.db; mv d.db-wal e.db-wal", "write d.db 2; rm d.db-wal",
     "e.db=0 e.db-wal=0", "database d.db[=2]"),
    ("", "mkdir a; write a/d.db 1", "mkdir a; write a/d.db 2; write a/d.db-wal 3; write a/f 4",
     "a/ a/d.db=1 a/f=4", "database a/d.db[=2 -wal=3]"),
    (PG, "write p/a 1", "write p/b 2",
     "p/ p/PG_VERSION=0 p/a=1 p/b=0", "database p[/PG_VERSION=0 /a=0 /b=2]"),
    (PG, "write p/a 1", "rm p", "p/ p/PG_VERSION=0 p/a=1 p/b=0", "database p[]"),
    (PG, "rm p", "write p/b 2", "", "database p[/PG_VERSION=0 /a=0 /b=2]"),
    (PG, "mv p q", "write p/b 2", "q/ q/PG_VERSION=0 q/a=0 q/b=2", ""),
    (PG, "write p/a 1", "mv p q", "q/ q/PG_VERSION=0 q/a=1 q/b=0", ""),
    (PG, "write p/a 1", "write p/pg_hba.conf 2",
     "p/ p/PG_VERSION=0 p/a=1 p/b=0 p/pg_hba.conf=2", ""),
    (GIT, "write .git/main 1", "write .git/HEAD 2; write .git/objects/aa/b 2",
     ".git/ .git/HEAD=0 .git/main=1 .git/objects/ .git/objects/aa/ .git/objects/aa/b=2",
     "repository .git[/HEAD=2 /main=0 /objects/aa/b=2]"),
    (GIT, "write .git/objects/aa/b 1", "write .git/main 2",
     ".git/ .git/HEAD=0 .git/main=2 .git/objects/ .git/objects/aa/ .git/objects/aa/b=1", ""),
]
YIELDING = [
    ("d.db=0", "write d.db 1", "write d.db-wal 2", "d.db=1", "database d.db[=1 -wal=2]"),
    ("", "write f 1", "write f 2", "f=1", "name f=2"),
    ("", "write f 1", "write f 1", "f=1", ""),
    ("", "mkdir d", "write d 2", "d/", "name d=2"),
    ("", "write d 1", "mkdir d", "d=1 d.conflict-1/", "directory d/ -> d.conflict-1"),
    ("", "mkdir d; write d/f 1", "mkdir d; chmod d 700; write d/f 2; write d/g 3",
     "d/ d/f=1 d/g=3", "name d/f=2"),
]
# fmt: on


def table(rows):
    names = [f"{earlier} | {later}" for _, earlier, later, _, _ in rows]
    return pytest.mark.parametrize("base, earlier, later, tree, conflicts", rows, ids=names)


@table(
    SEPARATE_CHANGES
    + EQUAL_CHANGES
    + ONE_FILE_OR_NAME
    + AGAINST_A_DELETE
    + ONE_DIRECTORY
    + ONE_NODE_MOVED
    + CYCLES
    + UNITS
)
def test_two_commits_from_one_base(base, earlier, later, tree, conflicts):
    assert merged(base, earlier, later) == Merged(tree, conflicts)


@table(YIELDING)
def test_a_yielding_commit_loses_every_contest(base, earlier, later, tree, conflicts):
    assert merged(base, earlier, later, yielding=True) == Merged(tree, conflicts)


@pytest.mark.parametrize("earlier", ["write f 1", "write new 1; mv new f"])
@pytest.mark.parametrize("later", ["write f 2", "write new 2; mv new f"])
def test_a_conflict_keeps_the_version_that_both_started_from(earlier, later):
    assert merged("f=0", earlier, later).bases == [b"0"]

"""Histories that chance takes thousands of tries to find."""

import pytest

from computer_host._store import conflicts
from tests.merge.trees import run, show_conflicts, show_tree
from tests.simulation.host import new_host
from tests.simulation.world import World


def first(choices):
    return choices[0]


def last(choices):
    return choices[-1]


@pytest.fixture
def world():
    with new_host() as host:
        yield (world := World(host, (True, True)))
        world.finish()


def test_a_backup_does_not_pass_its_lease_off_as_a_newer_one(world):
    daemon = world.daemons[0]
    run(daemon, "write f 1")
    world.come_to_rest()
    world.back_up(daemon, first)
    world.expire(daemon, last)
    world.come_to_rest()
    run(daemon, "write g 2")
    world.go_back_to_backup(daemon, first)
    world.come_to_rest()
    assert show_tree(world.host) == "f=1 g=2"


@pytest.mark.parametrize(
    "earlier, meanwhile, tree",
    [
        ("write f 1", "mv f g", "f=1 g=2"),
        ("write f 1", "write f 3", "f=1 f.conflict-1=3"),
        ("write f 2", "write f 3", "f=3"),
    ],
)
def test_a_file_that_loses_its_name_at_birth_can_be_changed(world, earlier, meanwhile, tree):
    one, other = world.daemons
    run(one, earlier)
    world.commit(one)
    run(other, "write f 2")
    other.replica.yielding = True
    other.run()
    run(other, meanwhile)
    world.come_to_rest()
    assert show_tree(world.host) == tree


def test_a_listing_that_crosses_a_commit_stays_watched(world):
    one, other = world.daemons
    run(one, "mkdir d; write d/f 1")
    world.come_to_rest()
    world.list_everything(other)
    directory = other.tree.root.children[b"d"]
    other.replica.unload(directory)
    run(other, "write x 0")
    other.run()
    other.ask_for([directory.id], 0)
    world.come_to_rest()
    run(one, "write d/g 2")
    world.come_to_rest()
    assert directory.children.keys() == {b"f", b"g"}


def test_an_open_file_outlasts_removal_revival_and_collection(world):
    (writer, reader), kernel = world.daemons, world.kernels[1]
    run(writer, "write f 1")
    world.come_to_rest()
    kernel.open(last)
    run(writer, "write f 2")
    world.agent.remove_tree(first)
    world.push(reader, last)
    world.come_to_rest()
    world.collect(reader, lambda choices: True)
    assert kernel.read(reader.inodes.by_number[kernel.handles[0]]) == b"1"


def test_writes_to_a_replaced_file_go_on_after_their_conflict_is_discarded(world):
    (writer, _), kernel = world.daemons, world.kernels[1]
    run(writer, "write f 1")
    world.come_to_rest()
    kernel.open(last)
    run(writer, "write f 2")
    world.come_to_rest()
    kernel.write_to_handle(last)
    world.come_to_rest()
    conflicts.forget(world.host.db, conflicts.between(world.host.db)[0].id)
    kernel.write_to_handle(last)
    world.come_to_rest()
    assert show_conflicts(world.host) == "content f=1<000><001>"


@pytest.mark.parametrize("moves", ["mv x p/x; mv p q", "mv p q; mv x q/x"])
def test_a_directory_merged_twice_in_one_commit_stays_watched(world, moves):
    one, other = world.daemons
    run(one, "mkdir p; mkdir x; write x/mine 1")
    world.come_to_rest()
    world.list_everything(other)
    run(one, "mkdir p/x; mkdir q; mkdir q/x; write q/x/theirs 2")
    run(other, moves)
    world.commit(one)
    other.run()
    world.come_to_rest()
    run(one, "write q/x/later 3")
    world.come_to_rest()
    merged = other.tree.root.children[b"q"].children[b"x"]
    assert merged.children.keys() == {b"mine", b"theirs", b"later"}


def test_an_open_file_that_loses_its_name_as_it_is_written_outlasts_its_conflict(world):
    (mover, writer), kernel = world.daemons, world.kernels[1]
    run(mover, "write f 1")
    world.come_to_rest()
    kernel.open(last)
    run(mover, "write g 2")
    world.come_to_rest()
    run(mover, "mv f g")
    world.commit(mover)
    kernel.write_to_handle(last)
    run(writer, "write g 3")
    writer.run()
    world.come_to_rest()
    assert (show_tree(world.host), show_conflicts(world.host)) == ("g=3", "name g=1<000>")
    conflicts.forget(world.host.db, conflicts.between(world.host.db)[0].id)
    world.collect(writer, lambda choices: True)
    assert kernel.read(writer.inodes.by_number[kernel.handles[0]]) == b"1<000>"
    kernel.write_to_handle(last)
    world.come_to_rest()
    assert show_tree(world.host) == "g=3 g.conflict-1=1<000><001>"


def test_a_removed_directory_that_returns_into_a_listed_one_brings_its_files():
    with new_host() as host:
        world = World(host, (False, True))
        eager, other = world.daemons
        run(other, "write f 1; mkdir f.conflict-1")
        world.come_to_rest()
        run(eager, "rm f.conflict-1; write f 2")
        run(other, "write f.conflict-1/g 3; rm f; mkdir f")
        world.commit(other)
        world.push(eager, last)
        world.come_to_rest()
        world.list_everything(eager)
        assert eager.tree.root.children[b"f.conflict-1"].children.keys() == {b"g"}
        world.finish()

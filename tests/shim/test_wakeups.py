"""Whoever takes an event from inotify has to act on it, as nothing else will hear of it."""

import contextlib

from computerd.shim.credit import Attribution
from tests.shim.world import World, new_host


def test_a_write_during_the_check_for_changes_is_not_passed_over(tmp_path, monkeypatch):
    with new_host() as host, contextlib.ExitStack() as stack:
        world = World(0, host, tmp_path)
        stack.callback(world.stop)
        world.start()
        assert world.daemon.mirror.is_captured()
        monkeypatch.setattr(Attribution, "look", lambda *_: (tmp_path / "0/workspace/f").touch())
        assert not world.daemon.mirror.is_captured()

"""The daemon's timers, retries and back-pressure, on a clock that jumps to the next deadline."""

import errno

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computerd.exec.channel import LOG_SIZE, Channel
from computerd.fuse import misses
from computerd.peer import Bell, LinkDownError, Peer

from .harness import MISS_TIMEOUT, Daemon, Host

pytestmark = pytest.mark.trio

PIECE = bytes(64 * limits.KIB)


@pytest.fixture
def daemon(nursery, tmp_path):
    return Daemon(nursery, tmp_path)


async def timed(awaitable):
    start = trio.current_time()
    result = await awaitable
    return round(trio.current_time() - start, 3), result


async def test_changes_share_a_commit_which_later_ones_do_not_put_off(autojump_clock, daemon):
    host = await daemon.connect()
    for name in "abc":
        daemon.mkdir(name)
        await trio.sleep(0.1)
    await host.receive(m.Commit)
    assert (trio.current_time(), len(daemon.tree.sent.entries)) == (pytest.approx(0.4), 3)


async def test_an_idle_daemon_sends_nothing(autojump_clock, daemon):
    host = await daemon.connect()
    daemon.mkdir("a")
    host.acknowledge(await host.receive(m.Commit))
    with pytest.raises(trio.TooSlowError), trio.fail_after(86_400):
        await host.receive(m.Message)


async def test_a_barrier_does_not_wait_for_the_timer_but_does_for_the_answer(
    autojump_clock, daemon
):
    host = await daemon.connect()
    daemon.mkdir("a")
    host.send(m.Barrier(7))
    waited, commit = await timed(host.receive(m.Commit))
    with pytest.raises(trio.TooSlowError), trio.fail_after(600):
        await host.receive(m.Synced)
    host.acknowledge(commit)
    assert (waited, (await host.receive(m.Synced)).outcome.error) == (0, "")


async def test_a_rejected_commit_backs_off_to_30_seconds_and_success_resets_that(
    autojump_clock, daemon
):
    host, waits = await daemon.connect(), []
    daemon.mkdir("a")
    for number in range(8):
        waited, commit = await timed(host.receive(m.Commit))
        waits.append(waited)
        host.send(m.Rejection(commit.sequence, "the disk is full"))
        await wait_all_tasks_blocked()
        daemon.mkdir(f"meanwhile {number}")  # New work does not hurry a retry.
    assert waits == [0.4, 1, 2, 4, 8, 16, 30, 30]
    host.acknowledge(await host.receive(m.Commit))
    await wait_all_tasks_blocked()
    daemon.mkdir("b")
    assert (await timed(host.receive(m.Commit)))[0] == 0.4


async def test_a_barrier_retries_at_once_and_reports_a_rejection(autojump_clock, daemon):
    host = await daemon.connect()
    daemon.mkdir("a")
    host.send(m.Rejection((await host.receive(m.Commit)).sequence, "full"))
    host.send(m.Barrier(1))
    waited, commit = await timed(host.receive(m.Commit))
    host.send(m.Rejection(commit.sequence, "still full"))
    assert (waited, (await host.receive(m.Synced)).outcome.error) == (0, "still full")


@pytest.mark.parametrize("was_stored", [True, False])
async def test_an_unanswered_commit_is_repeated_only_if_it_was_stored(
    autojump_clock, daemon, was_stored
):
    host = await daemon.connect()
    daemon.mkdir("a")
    first = await host.receive(m.Commit)
    host.hang_up()
    await trio.sleep(3600)
    host = await daemon.connect(stored=first.sequence if was_stored else 0)
    waited, second = await timed(host.receive(m.Commit))
    assert (waited, second.sequence == first.sequence) == (0, was_stored)


async def test_a_silent_caller_is_dropped_after_90_seconds(autojump_clock, daemon):
    assert (await timed(daemon.sessions.serve(Host().socket)))[0] == 90


async def test_fsync_gives_eio_only_for_an_unbroken_absence_of_the_host(
    autojump_clock, daemon, nursery
):
    async def come_and_go(host):
        await trio.sleep(100)  # Slow, but there.
        host.hang_up()
        await trio.sleep(MISS_TIMEOUT - 1)
        (await daemon.connect()).hang_up()

    nursery.start_soon(come_and_go, await daemon.connect())
    daemon.mkdir("a")
    with pytest.raises(OSError) as raised:
        await daemon.misses.flush()
    assert (raised.value.errno, trio.current_time()) == (errno.EIO, 100 + 2 * MISS_TIMEOUT - 1)


async def test_a_fast_writer_waits_for_the_commit_ahead_of_it(
    autojump_clock, daemon, nursery, monkeypatch
):
    monkeypatch.setattr(misses, "_BUSY_CHANGES", 10)
    host = await daemon.connect()
    daemon.mkdir("first")
    commit = await host.receive(m.Commit)
    for number in range(10):
        daemon.mkdir(str(number))

    async def answer_late():
        await trio.sleep(7)
        host.acknowledge(commit)

    nursery.start_soon(answer_late)
    assert daemon.misses.is_busy()
    assert (await timed(daemon.misses.slow_down()))[0] == 7


async def test_a_sender_goes_at_the_speed_of_the_link_and_is_freed_when_it_ends(
    autojump_clock, nursery
):
    peer, message = Peer(Bell(), limits.DEFAULT_FRAME_SIZE), m.Output("id", 0, 1, PIECE)
    nursery.start_soon(peer.write_forever, lambda frame: trio.sleep(1))
    queued = 2 * limits.MIB // len(codec.encode(message))
    for _ in range(100):
        peer.send(message)
        await peer.drain()
    assert trio.current_time() == 100 - queued
    peer.send(message)
    peer.close()
    with pytest.raises(LinkDownError):
        await peer.drain()


async def print_a_lot(channel):
    while channel.size < 4 * LOG_SIZE:
        await channel.room(unless=lambda: False)
        channel.write(1, PIECE)


async def test_output_waits_for_an_attached_host_however_long_it_takes(autojump_clock, nursery):
    channel = Channel("id")
    channel.attach(Peer(Bell(), limits.DEFAULT_FRAME_SIZE), 0)
    nursery.start_soon(print_a_lot, channel)
    await trio.sleep(86_400)
    assert channel.size == limits.STREAM_WINDOW
    channel.credit(len(PIECE))
    await trio.sleep(86_400)
    assert channel.size == limits.STREAM_WINDOW + len(PIECE)


async def test_output_waits_ten_seconds_for_an_absent_host_and_then_drops_the_oldest(
    autojump_clock, nursery
):
    channel = Channel("id")
    channel.detach()
    nursery.start_soon(print_a_lot, channel)
    await trio.sleep(9.9)
    assert channel.size == channel.kept == 5 * limits.MIB
    await trio.sleep(0.2)
    assert (channel.size, channel.kept) == (4 * LOG_SIZE, LOG_SIZE)

"""Plays many histories: `python -m tests.simulation --histories 100000`."""

import argparse
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from computer_host._store import conflicts
from computer_protocol.tree import HOME, WORKSPACE, Kind

from .histories import failure_of, from_seed, report_on, shorten
from .world import play


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=1000, help="how many to play")
    parser.add_argument("--first", type=int, default=0, help="the first one's seed")
    parser.add_argument("--explain", type=int, metavar="SEED", help="shorten one, and show it")
    parser.add_argument("--jobs", type=int, help="how many cores to use, if not all")
    options = parser.parse_args()
    if options.explain is not None:
        return explain(options.explain)
    started, failures = time.monotonic(), 0
    seeds = range(options.first, options.first + options.histories)
    with ProcessPoolExecutor(options.jobs) as pool:
        for played, report in enumerate(pool.map(report_on, seeds, chunksize=50), 1):
            if report:
                failures += 1
                print(report, flush=True)
            if played % 1000 == 0 or played == options.histories:
                seconds = time.monotonic() - started
                print(f"{played} histories, {failures} failed, {seconds:.0f} s", flush=True)
    return bool(failures)


def explain(seed):
    history = from_seed(seed)
    if failure_of(history) is None:
        print(f"history {seed} passes")
        return 0
    history, shown = shorten(history), {}

    def watch(world, step):
        print(f"{step.action} {step.daemon % len(history.lazy)}" if step else "the end")
        lines = {"host": _host(world.host)}
        lines |= {f"   {n}": _daemon(daemon) for n, daemon in enumerate(world.daemons)}
        for who, line in lines.items():
            if shown.get(who) != line:
                print(f"    {who}: {line}")
        shown.update(lines)

    print(f"lazy: {history.lazy}")
    try:
        play(history, watch)
    except Exception:
        traceback.print_exc(limit=-3, file=sys.stdout)
    return 1


def _id(node_id):
    """Short for an id: which range it is from, and its place in that."""
    return f"{node_id >> 36}.{node_id & 0xFFFF}".removeprefix("0.")


def _host(host):
    def show(node):
        if node.kind is not Kind.DIRECTORY:
            return f"{_id(node.id)}{host.data(node.kind, node.content).decode()}"
        names = (f"{name.decode()}={show(each)}" for name, each in host.view.listing(node.id))
        return f"{_id(node.id)}[{' '.join(names)}]"

    lost = [f"{each.kind}:{each.path}" for each in conflicts.between(host.db)]
    tops = (show(host.view.node(top)) for top in (WORKSPACE, HOME))
    return " ".join([f"r{host.revision}", *tops, *lost])


def _daemon(daemon):
    tree, backlog = daemon.tree, daemon.replica.backlog

    def show(node):
        marks = f"!{tree.flags(node)}" if tree.flags(node) else ""
        marks += f"~{node.life}" if node.life != "named" else ""
        text = f"{_id(node.id)}x{node.links}{marks}"
        if node.kind is not Kind.DIRECTORY:
            text += daemon.host.data(node.kind, node.content).decode()
            return f"{text}+" if node.unsaved else text
        names = (f"{name.decode()}={show(each)}" for name, each in node.children.items())
        return f"{text}[{' '.join(names)}{'' if node.loaded else '?'}]"

    parts = [f"r{daemon.replica.revision} floor {tree.floor}", *map(show, tree.tops.values())]
    parts += [f"held:{show(node)}@{floor}" for node, floor in tree.floors.items()]
    parts += [
        f"due:{_id(parent)}/{name.decode()}={_id(node_id)}"
        for parent, names in backlog.entries.items()
        for name, node_id in names.items()
    ]
    parts += [f"due:{_id(key)}{'' if state else '~gone'}" for key, state in backlog.states.items()]
    parts += ["sending"] if tree.sent else []
    return " ".join(parts if daemon.connected else [*parts, "offline"])


if __name__ == "__main__":
    sys.exit(main())

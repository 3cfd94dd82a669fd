"""Histories, from a seed or from hypothesis, and how to shorten one that fails."""

import random

from hypothesis import strategies as st

from .world import EPHEMERAL, OF_UNITS, PLAIN, History, Step, play

# How often each step is taken.
_WEIGHTS = {
    "kernel": """create 16, mkdir 16, symlink 2, mkfifo 2, link 8, ls 6, write 4, append 8,
        rewrite 4, truncate 2, chmod 4, touch 2, remove 10, remove_tree 6, rename 20, exchange 6,
        open 8, write_to_handle 10, close 2, forget 8, unload 6""",
    "agent": """create 8, mkdir 8, symlink 2, rewrite 4, append 4, chmod 2, remove_tree 6,
        rename 10, copy 2, snapshot 2, drop_snapshot 2, restore 4, discard_conflict 2""",
    "world": """sync 20, rest 6, run 10, propose 14, push 16, connect 4, to_host 10,
        to_daemon 10, report_floor 2, collect 10, drop 6, reject 2, crash 1, restart_host 1,
        expire 2, back_up 1, go_back_to_backup 1""",
    "family": "branch 5, work 8, merge_in 6, merge_out 3, delete 2, collect 2",
}
WEIGHTS = {
    f"{actor}.{method}": int(weight)
    for actor, table in _WEIGHTS.items()
    for method, weight in map(str.split, table.split(","))
}
_OPENING = ["agent.mkdir", "agent.create", "kernel.mkdir", "kernel.create", "kernel.link"]
_TANGLING = [
    *["kernel.rename", "kernel.mkdir", "kernel.exchange"] * 3,
    *["kernel.remove_tree", "kernel.create", "kernel.link", "kernel.append", "kernel.open"],
    *["kernel.write_to_handle", "agent.rename", "agent.remove_tree", "world.propose", "world.push"],
]


def from_seed(seed):
    """Each history leaves out some kinds of step and favours others, so that rare mixes occur.

    Every fourth instead has all sides rearrange one tree, unaware of each other. In every third,
    the daemons are on a branch that has inherited some files. In every fifth, the names make units.
    In three of seven, the home is used too. In two of eleven, some folders are ephemeral.
    """
    chance = random.Random(seed)
    lazy = tuple(chance.random() < 0.75 for _ in range(chance.choice((2, 2, 3))))
    favours = chance.choice(((0, 1, 1, 3), (0, 0, 0, 1, 4)))
    weights = [weight * chance.choice(favours) + 0.01 for weight in WEIGHTS.values()]
    actions = chance.choices(_OPENING, k=chance.randrange(10))
    actions += ["world.rest", *["kernel.ls"] * chance.randrange(6)]
    if seed % 4 == 3:
        for _ in range(3):
            actions += chance.choices(_TANGLING, k=chance.randrange(8, 24))
            actions += ["world.rest", *["kernel.ls"] * 4]
    else:
        actions += chance.choices(list(WEIGHTS), weights, k=chance.randrange(10, 70))
    steps, daemon = [], 0
    for action in actions:
        if chance.random() < 0.35:
            daemon = chance.randrange(len(lazy))
        steps.append(Step(action, daemon, chance.getrandbits(48)))
    names = chance.choice(OF_UNITS) if seed % 5 == 4 else PLAIN
    homes = chance.randint(1, len(lazy)) if seed % 7 < 3 else 0
    ephemeral = EPHEMERAL[seed % 11] if seed % 11 < len(EPHEMERAL) else ()
    return History(lazy, steps, seed if seed % 3 == 2 else 0, names, homes, ephemeral)


def histories():
    actions = st.sampled_from([name for name, n in WEIGHTS.items() for _ in range(n)])
    steps = st.builds(Step, actions, st.integers(0, 2), st.integers(0, 2**32))
    lazy = st.lists(st.booleans(), min_size=2, max_size=3).map(tuple)
    some = st.lists(steps, min_size=20, max_size=70)
    homes, ephemeral = st.integers(0, 2), st.sampled_from([(), *EPHEMERAL])
    return st.builds(History, lazy, some, st.integers(0, 9), st.just(PLAIN), homes, ephemeral)


def failure_of(history):
    try:
        play(history)
    except Exception as error:
        return error
    return None


def report_on(seed):
    error = failure_of(from_seed(seed))
    return error and f"seed {seed}: {type(error).__name__}: {error}"


def shorten(history):
    """Drop steps for as long as the history fails in the same way."""

    def symptom(steps):
        error = failure_of(history._replace(steps=steps))
        return type(error), str(error).partition(":")[0][:12]

    steps, wanted, before = history.steps, symptom(history.steps), None
    while steps != before:
        before = steps
        for size in (8, 2, 1):
            for start in reversed(range(len(steps))):
                shorter = steps[:start] + steps[start + size :]
                if start < len(steps) and symptom(shorter) == wanted:
                    steps = shorter
    return history._replace(steps=steps)

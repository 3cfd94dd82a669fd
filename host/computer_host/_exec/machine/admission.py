"""Decides whether a call may join a running machine. Nothing here does any I/O.

A *grant* is whatever lets a command reach outside. A person may be given more than they asked for,
and is told. A program may not: its author chose what its commands can reach.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ..limits import Limits
from ..spec import Spec, bound_flag
from .messages import Caller


class Verdict(Struct, frozen=True):
    """The call is refused if there are `differences`.

    `beyond` is what the machine grants that the call did not ask for. If it `lends`, the machine
    takes on its hosts and secrets for as long as it stays.
    """

    differences: tuple[str, ...] = ()
    beyond: tuple[str, ...] = ()
    lends: bool = False


def admit(
    caller: Caller, asked: Spec, machine: Spec, present: Collection[Caller], *, is_up: bool
) -> Verdict:
    """`is_up` says that `computer up` keeps the machine, so that the user chose its options."""
    has = machine.grants()
    # A variable that the call sets for itself is no gain to it, whatever the machine's value is.
    own = {f"--env={name}" for name in (*asked.variables, *caller.variables)}
    wants = replace(asked, variables={}).grants()
    beyond = [each for each in _less(has, wants) if each not in own]
    # A call that names no options takes those that the user gave to `computer up`.
    defers = is_up and caller.is_plain and caller.role != "program"
    if defers and (elsewhere := _less(machine.location(), asked.location())):
        return Verdict(beyond=(*elsewhere, *beyond))
    if defers:
        asked = replace(asked, mount="auto", limits=Limits(), max_bytes=None)

    lacking = _less(wants, has)
    if machine.access.is_open:
        lacking = [each for each in lacking if not each.startswith("--allow")]
    # One name cannot stand for two values, and the machine's may be in use.
    theirs = machine.access.secrets
    clashes = [
        name
        for name, secret in asked.access.secrets.items()
        if name in machine.variables or theirs.get(name, secret).value != secret.value
    ]
    lendable = asked.access.grants()
    lends = caller.role == "person" and all(each.role in ("person", "up") for each in present)

    differences = _other_shape(asked, machine)
    differences += [f"its ${name} has another value" for name in clashes]
    if unmet := [each for each in lacking if not (lends and each in lendable)]:
        differences.append(f"it lacks {' '.join(unmet)}")
    if beyond and caller.role != "person" and not defers:
        differences.append(f"it also grants {' '.join(beyond)}")
    return Verdict(tuple(differences), tuple(beyond), lends)


def _other_shape(asked: Spec, machine: Spec) -> list[str]:
    """The differences that no running machine can make up for."""
    if _less(asked.location(), machine.location()):
        ours, theirs = (" ".join(each.location()) for each in (asked, machine))
        return [f"it runs with {theirs}, and this call with {ours}"]
    differences = []
    if asked.mount not in ("auto", machine.mount):
        differences.append(f"its mount is {machine.mount}, not {asked.mount}")
    if asked.keep_home and not machine.keep_home:
        differences.append("it lacks --keep-home")
    bounds = machine.bounds(chosen=False)
    for name, most in asked.bounds(chosen=True).items():
        if name not in bounds or bounds[name] > most:
            differences.append(f"it is not held to {bound_flag(name, most)}")
    return differences


def _less(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
    return [name for name, value in these.items() if those.get(name) != value]

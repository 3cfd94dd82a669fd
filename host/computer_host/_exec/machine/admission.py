"""Decides whether a call may join a running machine. Nothing here does any I/O.

A *grant* is whatever lets a command reach outside. A person may be given more than they asked for,
and is told. A program may not: its author chose what its commands can reach.
"""

import math
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ..._network.access import Access
from ..limits import Limits
from ..spec import Spec, bound_flag
from .messages import Caller


class Verdict(Struct, frozen=True):
    """The call is refused if there are `differences`. `beyond` is what it gets unasked."""

    differences: tuple[str, ...] = ()
    beyond: tuple[str, ...] = ()


def admit(
    caller: Caller, asked: Spec, machine: Spec, present: Collection[Caller], kept: Access | None
) -> Verdict:
    """If `computer up` keeps the machine, the user chose its options, and `kept` is their part of
    its access. The rest lasts only while the callers that asked for it do.
    """
    has = machine.grants()
    # A variable that the call sets for itself is no gain to it, whatever the machine's value is.
    own = {f"--env={name}" for name in (*asked.variables, *caller.variables)}
    # Nor does it need the machine to have one, unless it is to leave it there for others.
    wants = (asked if caller.role == "up" else replace(asked, variables={})).grants()
    beyond = [each for each in _less(has, wants) if each not in own] + _looser(asked, machine)
    unasked = [] if caller.role == "person" else beyond

    # A call that names no options takes those that the user gave to `computer up`.
    if kept is not None and caller.is_plain and caller.role != "program":
        lent = _less(machine.access.grants(), kept.grants())
        unasked = [each for each in unasked if each in lent and caller.role != "up"]
        asked = replace(asked, mount="auto", limits=Limits(), max_bytes=None)
        if elsewhere := _less(machine.location(), asked.location()):
            asked, wants, beyond = machine, {}, [*elsewhere, *beyond]

    lacking = _less(wants, has)
    if machine.access.is_open:
        lacking = [each for each in lacking if not each.startswith("--allow")]
    if caller.role == "person" and all(each.role in ("person", "up") for each in present):
        lacking = [each for each in lacking if each not in asked.access.grants()]

    differences = _other_shape(asked, machine) + clashes(asked.access, machine)
    if lacking:
        differences.append(f"it lacks {' '.join(lacking)}")
    if unasked:
        differences.append(f"it also grants {' '.join(unasked)}")
    return Verdict(tuple(differences), tuple(beyond))


def clashes(access: Access, machine: Spec) -> list[str]:
    """One name cannot stand for two values, and the machine's may be in use."""
    return [
        f"its ${name} has another value"
        for name, secret in access.secrets.items()
        if name in machine.variables
        or machine.access.secrets.get(name, secret).value != secret.value
    ]


def _looser(asked: Spec, machine: Spec) -> list[str]:
    """The limits that the call has by default, and the machine goes beyond."""
    usual, bounds = asked.bounds(chosen=False), machine.bounds(chosen=False)
    return [
        bound_flag(name, bounds[name]) if name in bounds else f"--{name}=none"
        for name in asked.limits.defaults
        if bounds.get(name, math.inf) > usual[name]
    ]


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

"""Who is on a machine, and which hosts and secrets it has for their sake. There is no I/O here.

A machine's kind, binds and limits are fixed when it starts. Hosts and secrets are not: each lasts
while a caller that asked for it does, or for good if `computer up` asked. So we keep each caller's
own, and the machine has their union.
"""

import functools
import operator
import shlex

from msgspec.structs import replace

from ..._common.errors import BackendError
from ..._network.access import Access
from ..spec import Spec
from .admission import admit, clashes
from .messages import Amend, Caller


class Roster:
    """Callers are kept by a key, as one process may be several."""

    def __init__(self, spec: Spec, starter: Caller, branch: str) -> None:
        self.starter = starter
        self._fixed = replace(spec, access=Access(spec.access.is_open))
        self._branch = branch
        self._held: dict[object, tuple[Caller, Access]] = {}
        self._kept: Access | None = None
        self._services: dict[object, dict[str, str]] = {None: {}}  # None stands for `computer up`.

    @property
    def is_up(self) -> bool:
        return self._kept is not None

    @property
    def callers(self) -> list[Caller]:
        return [caller for caller, _ in self._held.values()]

    def spec(self) -> Spec:
        """The machine as it should be now."""
        parts = [self._kept or Access(), *(access for _, access in self._held.values())]
        access = functools.reduce(operator.or_, parts, self._fixed.access)
        return replace(self._fixed, access=access, services=self.services())

    def services(self) -> dict[str, str]:
        """Like hosts, each lasts while a caller that asked for it does. The first to ask wins."""
        found: dict[str, str] = {}
        for services in self._services.values():
            found |= {name: line for name, line in services.items() if name not in found}
        return found

    def check(self, caller: Caller, asked: Spec, projection: str) -> tuple[str, ...]:
        """What the call would be granted unasked. Raises BackendError if it may not join."""
        machine = self.spec()
        if machine.mount == "auto" and projection:
            machine = replace(machine, mount=projection)
        verdict = admit(caller, asked, machine, self.callers, self._kept)
        if not verdict.differences:
            return verdict.beyond
        users = ["`computer up`"] if self.is_up else []
        users += [str(each) for each in self.callers if each.role != "up"]
        branch = "" if self._branch == "main" else f" -b {shlex.quote(self._branch)}"
        raise BackendError(
            f"this branch already has a machine, for {' and '.join(users) or self.starter}, and "
            f"this call cannot join it: {'; '.join(verdict.differences)}.\n"
            "Fix: save the options that every call should have with `computer config`, stop that "
            f"machine with `computer{branch} down`, or work on a branch of your own "
            "(`computer branch`)"
        )

    def add(self, key: object, caller: Caller, asked: Spec) -> None:
        # One that defers to `up` on another kind of machine has asked nothing of this one.
        self._held[key] = caller, asked.access if asked.kind == self._fixed.kind else Access()
        self._services[key] = asked.services

    def add_program(self, key: object, name: str, starter: object) -> None:
        caller, access = self._held[starter]
        self._held[key] = replace(caller, program=name), access
        self._services[key] = self._services[starter]

    def remove(self, key: object) -> None:
        del self._held[key], self._services[key]

    def keep(self, key: object) -> None:
        """The machine is to outlast this caller, with what it asked for."""
        self._kept = (self._kept or Access()) | self._held[key][1]
        self._services[None] = self._services[None] | self._services[key]

    def amend(self, amend: Amend) -> list[str]:
        """Follow the saved settings, as far as we may. Returns the reasons why that is not all."""
        now = self.spec()
        objections = clashes(amend.access, replace(now, access=now.access.without(amend.dropped)))
        if now.access | amend.access != now.access:
            own = [each for each in self.callers if not each.follows_settings]
            objections += [f"{each} has chosen what its commands may reach" for each in own]
        added = Access() if objections else amend.access
        for key, (caller, access) in self._held.items():
            if caller.follows_settings:
                self._held[key] = caller, access.without(amend.dropped) | added
        if self._kept is not None:
            self._kept = self._kept.without(amend.dropped) | added
        for key, services in self._services.items():
            if self.is_up if key is None else self._held[key][0].follows_settings:
                left = {
                    n: c for n, c in services.items() if f"--service={n}={c}" not in amend.dropped
                }
                self._services[key] = left | amend.services
        granted = self.spec().access.grants()
        if remaining := [each for each in amend.dropped if each in granted]:
            objections.append(f"a program has asked for {' '.join(remaining)} itself")
        return objections

"""What a call that follows the saved settings asks of which machine."""

from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from .._exec.machine import messages as k
from .._exec.machine.connection import ask_once
from .._exec.machine.guest import Terms, this_program
from .._exec.machine.rendezvous import Address
from .._exec.spec import Spec
from .._network.access import Access
from .options import Options
from .saved import Saved


class Call(Struct, frozen=True):
    """Who calls, with which options. `env` goes to its own commands alone.

    `on_beyond` hears what a machine that it joins grants beyond what it asked for. `extra` is
    what an agent needs, which no option says.
    """

    caller: k.Caller = field(default_factory=this_program)
    options: Options = field(default_factory=Options)
    env: dict[str, str] = field(default_factory=dict)
    on_beyond: Callable[[tuple[str, ...]], None] = lambda _: None
    extra: Access = field(default_factory=Access)

    def spec(self, saved: Saved) -> Spec:
        """All that its commands get. Raises if the saved settings cannot be used."""
        spec = saved.under(self.options).spec()
        return replace(spec, variables=spec.variables | self.env)

    async def terms(self, address: Address, saved: Saved) -> Terms:
        spec = saved.under(self.options).spec()
        spec = replace(spec, access=spec.access | self.extra)
        replace(spec, variables=self.env).check_variables()
        caller = replace(self.caller, is_plain=not self.options, follows_settings=True)
        remote = self.options.get("remote") or self.options.get("listen")
        if remote and caller.role != "up" and remote not in (each.value for each in saved.options):
            # A remote daemon is a machine beside the branch's own, unless it is that very one.
            answer = await ask_once(address, k.Describe)
            if not (answer and answer.facts and set(spec.location()) <= set(answer.facts.flags)):
                address = address.for_remote(remote)
        return Terms(address, caller, spec, self.env)

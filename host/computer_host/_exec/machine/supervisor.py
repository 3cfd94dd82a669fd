"""The programs of one machine: those that `computer run` started, and the saved services.

A program is on the roster, with what its starter had asked for. So the machine stays for it, and
keeps those grants. A service is not: it starts with the sandbox, and is stopped before that is.
"""

import asyncio
import itertools
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from ..._common.errors import BackendError, ComputerError
from ..._common.options import check_program_name
from ..._common.tasks import Tasks
from ..backend import Ending
from ..channel import Channel
from ..daemon_runner import DaemonRunner
from ..request import make_request, start_message
from . import messages as k
from . import outcomes
from .ports import Ports
from .program import GRACE, Program
from .relay import Relay
from .rendezvous import Address
from .visit import Visit
from .watcher import Watcher
from .workspace_file import WorkspaceFile

log = logging.getLogger("computer_host")

_MOST_PROGRAMS = 256
_SERVICE_SIZE = (24, 120)


class Host(Protocol):
    """The machine, as its programs use it."""

    address: Address

    async def settle(self, command: Channel) -> Ending: ...
    def hold(self, key: object, name: str, like: Visit) -> None: ...
    async def release(self, key: object) -> None: ...


class Supervisor:
    def __init__(self, host: Host, runner: DaemonRunner, file: WorkspaceFile) -> None:
        self.programs: dict[str, Program] = {}
        self._host = host
        self._runner = runner
        self._file = file
        self._tasks = Tasks()
        self._tied: dict[Program, Visit] = {}
        self._forwarded: dict[Visit, list[Ports]] = {}
        self._served: dict[str, str] = {}  # The services that this sandbox has had, by name.
        self._incarnation = ""
        self._serving = asyncio.Lock()

    async def answer(self, visit: Visit, question: k.AboutPrograms) -> k.Answer:
        programs: list[k.Program] = []
        match question:
            case k.Launch():
                programs = [await self._launch(visit, question)]
            case k.Watch():
                programs = self._watch(visit, question)
            case k.End() if program := self.programs.get(question.name):
                await program.stop()
                programs = [program.facts()]
            case k.Programs():
                programs = [each.facts() for each in self.programs.values() if each.has_started]
            case k.Listeners():
                return k.Answer(question.id, listeners=tuple(await self._listening()))
            case k.Open():
                self._forwarded.setdefault(visit, []).append(ports := Ports(self._runner))
                await ports.open(question.ports)
                return k.Answer(question.id, ports=ports.pairs)
        return k.Answer(question.id, programs=tuple(programs))

    async def _launch(self, visit: Visit, launch: k.Launch) -> k.Program:
        program = self._admit(launch)
        if launch.plan.is_tied:
            self._tied[program] = visit
        else:
            self._host.hold(program, program.name, visit)
        if not launch.is_watched:
            await self._start(program)
            return program.facts()
        # It watches from the first byte, but has nothing to follow until the program has started.
        watcher = Watcher(program, Relay(launch.start.id, visit.wire, False), program.facts().size)
        program.watchers[watcher] = None
        program.piper = None if watcher.size else watcher
        await self._start(program, lambda: self._serve(visit, program, watcher))
        return program.facts()

    def _watch(self, visit: Visit, watch: k.Watch) -> list[k.Program]:
        program = self.programs.get(watch.name)
        if not (program and program.has_started):
            return []
        watcher = Watcher(program, Relay(watch.watch, visit.wire, False), watch.size)
        program.add(watcher)
        self._serve(visit, program, watcher)
        return [program.facts()]

    async def _listening(self) -> list[k.Listener]:
        names = {each.facts().id: each.name for each in self.programs.values()}
        held = itertools.chain(*self._forwarded.values(), (e.ports for e in self.programs.values()))
        reached = {port: host_port for each in held for host_port, port in each.pairs}
        is_shared = self._runner.settings.spec.shares_loopback
        return [
            k.Listener(
                each.port,
                each.process,
                names.get(each.command, ""),
                reached.get(each.port, each.port if is_shared else None),
            )
            for each in await self._runner.listening()
        ]

    async def see_off(self, visit: Visit) -> None:
        """End what was to last only as long as this call."""
        for ports in self._forwarded.pop(visit, ()):
            await ports.close()
        await asyncio.gather(*(each.stop() for each, by in self._tied.items() if by is visit))

    async def serve(self, wanted: Callable[[], Mapping[str, str]]) -> None:
        """Have these run, and no others. One that has ended is left so until the next sandbox."""
        async with self._serving:
            if services := wanted():
                await self._runner.ready()
            if self._incarnation != self._runner.incarnation:
                self._incarnation, self._served = self._runner.incarnation, {}
            for name, program in list(self.programs.items()):
                is_current = name in self._served and self._served[name] == services.get(name)
                if program.facts().is_service and not is_current:
                    await program.stop()
            self._served = {name: each for name, each in self._served.items() if name in services}
            for name, command in services.items():
                if self._served.get(name) != command:
                    self._served[name] = command
                    await self._start_service(name, command)

    async def stop_all(self) -> None:
        """Services go last, as the others may need them in order to stop."""
        for is_service in False, True:
            due = [each for each in self.programs.values() if each.facts().is_service == is_service]
            if stopping := [self._tasks.spawn(each.stop()) for each in due]:
                await asyncio.wait(stopping, timeout=2 * GRACE)

    async def finish(self, patience: float) -> None:
        """Once the sandbox has gone, they have only their outcomes left to keep."""
        if ending := [self._tasks.spawn(each.ended.wait()) for each in self.programs.values()]:
            await asyncio.wait(ending, timeout=patience)

    async def _start_service(self, name: str, command: str) -> None:
        request = make_request(command, cwd=None, terminal=_SERVICE_SIZE, background=True)
        start = replace(start_message(request), role="service")
        try:
            await self._start(self._admit(k.Launch(0, start, command, "", k.Plan(name), False)))
        except (ComputerError, OSError) as error:
            log.warning("the service %s could not start: %s", name, error)

    def _admit(self, launch: k.Launch) -> Program:
        if name := launch.plan.name:
            check_program_name(name)
            if name in self.programs:
                raise BackendError(f"a program named {name} is running already")
        else:
            word = os.path.basename(launch.plan.stem or os.fsdecode(launch.start.argv[0]))
            stem = re.sub(r"[^\w.+-]+", "-", word).strip("-.+")[:48] or "program"
            names = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
            name = next(each for each in names if each not in self.programs)
        if len(self.programs) >= _MOST_PROGRAMS:
            raise BackendError(f"this machine is running {_MOST_PROGRAMS} programs already")
        program = self.programs[name] = Program(name, launch, self._runner, self._file)
        return program

    async def _start(self, program: Program, on_start: Callable[[], None] = lambda: None) -> None:
        try:
            await program.start()
        except BaseException:
            lost = replace(program.facts(), ending=Ending("lost", None), until=time.time())
            await self._retire(program, lost)
            raise
        on_start()
        self._keep(program, program.facts())
        self._tasks.spawn(self._follow(program))

    async def _follow(self, program: Program) -> None:
        facts = replace(program.facts(), ending=Ending("lost", None))
        try:
            facts = await program.follow(self._host.settle)
        except Exception:
            log.exception("the keeper lost track of %s", program.name)
        assert facts.ending
        if facts.is_service and program.is_stopping:
            outcomes.forget(self._host.address, facts.id)
        else:
            self._keep(program, facts)
        if facts.is_service and facts.ending.exit_code and not program.is_stopping:
            said = f"`computer attach {facts.name}` shows its output"
            log.warning(
                "the service %s exited with %d: %s", facts.name, facts.ending.exit_code, said
            )
        try:
            await self._retire(program, facts)
        except (ComputerError, OSError) as error:  # There is nobody left to raise it to.
            log.warning("%s", error)

    async def _retire(self, program: Program, facts: k.Program) -> None:
        del self.programs[program.name]
        program.conclude(facts)
        if not (self._tied.pop(program, None) or facts.is_service):
            await self._host.release(program)

    def _keep(self, program: Program, facts: k.Program) -> None:
        if program in self._tied:
            return
        try:
            if not facts.ending:
                outcomes.make_room(self._host.address, facts)
            outcomes.keep(self._host.address, outcomes.Outcome(facts, program.screen.lines()))
        except (ComputerError, OSError) as error:
            log.warning("could not keep the outcome of %s: %s", program.name, error)

    def _serve(self, visit: Visit, program: Program, watcher: Watcher) -> None:
        def forget(_: object) -> None:
            visit.watches.pop(relay.id, None)
            relay.discard_output()
            program.remove(watcher)

        relay = visit.watches[watcher.relay.id] = watcher.relay
        relay.post(k.Shown(relay.id, program.facts()))
        relay.task = visit.tasks.spawn(relay.serve(watcher, watcher.wait))
        relay.task.add_done_callback(forget)
        if visit.has_gone:
            relay.task.cancel()

"""Divides a Dockerfile into stages, and finds those that its target needs."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..description import SystemImageError
from ..image import architectures, other_platform
from ..references import Reference
from ..sources import blaming
from .parser import Instruction

log = logging.getLogger("computer_host")

SCRATCH = "scratch"


@dataclass(eq=False)
class Stage:
    """`base` is an earlier stage or an image's name. `sources` has each COPY --from's, by line."""

    start: Instruction
    base: "Stage | str"
    name: str = ""
    platform: str = ""
    instructions: list[Instruction] = field(default_factory=list)
    sources: "dict[int, Stage]" = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Each stage comes after those that it needs. `arguments` are the ARGs ahead of any stage."""

    stages: list[Stage]
    arguments: Mapping[str, str]


def plan(instructions: list[Instruction], given: Mapping[str, str], target: str | None) -> Plan:
    arguments = _built_in()
    stages: list[Stage] = []
    declared = set(arguments)
    for each in instructions:
        with blaming(each.title):
            if each.keyword == "ARG":
                declared.update(each.assignments(None))
            if each.keyword == "FROM":
                stages.append(_start(each, arguments, stages))
            elif stages:
                stages[-1].instructions.append(each)
            else:
                arguments = with_arguments(arguments, each.assignments(arguments), given, {})
    for name in sorted(given.keys() - declared):
        log.warning("%s has no ARG %s, so that is not used", instructions[0].file, name)
    for stage in stages:
        for each in stage.instructions:
            if "from" in each.options:
                with blaming(each.title):
                    stage.sources[each.line] = _source(each, arguments, stages)
    last = stages[-1] if target is None else _named(stages, target)
    if last is None:
        known = ", ".join(each.name for each in stages if each.name) or "none with a name"
        raise SystemImageError(f"{instructions[0].file} has no stage {target!r}; it has {known}")
    needed: list[Stage] = []
    _gather(last, needed, [])
    return Plan(needed, arguments)


def with_arguments(
    arguments: Mapping[str, str],
    declared: Mapping[str, str | None],
    given: Mapping[str, str],
    outer: Mapping[str, str],
) -> dict[str, str]:
    """An ARG's value is the one given for the build, or its default, or else the `outer` ARG's."""
    values = {
        name: given.get(name, outer.get(name) if default is None else default)
        for name, default in declared.items()
    }
    return {**arguments, **{name: value for name, value in values.items() if value is not None}}


def _built_in() -> dict[str, str]:
    own = architectures()[0]
    values = {"PLATFORM": f"linux/{own}", "OS": "linux", "ARCH": own, "VARIANT": ""}
    return {side + name: value for side in ("BUILD", "TARGET") for name, value in values.items()}


def _start(instruction: Instruction, arguments: Mapping[str, str], earlier: list[Stage]) -> Stage:
    base, *rest = instruction.text.split()
    base, name = instruction.expand(base, arguments), rest[-1].lower() if rest else ""
    if _named(earlier, name):
        raise SystemImageError(f"there is already a stage {name!r}")
    platform = instruction.expand(instruction.options.get("platform", ""), arguments)
    return Stage(instruction, _named(earlier, base) or base, name, platform)


def _source(instruction: Instruction, arguments: Mapping[str, str], stages: list[Stage]) -> Stage:
    name = instruction.expand(instruction.options["from"], arguments)
    if not name.isdecimal():
        return _named(stages, name) or Stage(instruction, name)
    if len(name) > 9 or int(name) >= len(stages):
        raise SystemImageError(f"there is no stage {name}")
    return stages[int(name)]


def _named(stages: list[Stage], name: str) -> Stage | None:
    return next((each for each in stages if name and each.name == name.lower()), None)


def _gather(stage: Stage, needed: list[Stage], waiting: list[Stage]) -> None:
    if stage in needed:
        return
    with blaming(stage.start.title):
        if stage in waiting:
            raise SystemImageError("this stage needs itself")
        system, _, processor = stage.platform.partition("/")
        if processor and (system != "linux" or processor.split("/")[0] not in architectures()):
            raise other_platform([stage.platform])
        if isinstance(stage.base, str):
            Reference.parse(stage.base)
    for other in stage.base, *stage.sources.values():
        if isinstance(other, Stage):
            _gather(other, needed, [*waiting, stage])
    needed.append(stage)

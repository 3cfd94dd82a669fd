"""The tools through which a model uses skills."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from .. import Workspace
from ..tools import Reply, Tool, ToolError, Tools
from ..tools.arguments import object_schema, string
from ..tools.display import shown
from ..tools.read import MAX_CHARS, read_tool
from ..tools.sources import Sources, meant
from .manifest import Skill

_MOST_RESOURCES = 100
_NAME = string("The skill's name.")


def skill_tools(ws: Workspace, current: Callable[[], Awaitable[list[Skill]]]) -> Tools:
    read = read_tool(Sources(ws), max_chars=MAX_CHARS, media=True)

    async def named(name: str) -> Skill:
        skills = {skill.name: skill for skill in await current()}
        if name not in skills:
            known = ", ".join(skills) or "none"
            raise ToolError(f"There is no skill {name[:100]!r}. The skills are: {known}.")
        return skills[name]

    async def activate_skill(name: str) -> str:
        skill = await named(name)
        rows = [
            f"# Skill: {skill.name}\n\n{skill.instructions}\n",
            f"[The skill's folder is {skill.path}, and its relative paths start there. "
            f"Run its scripts with exec, with that folder as cwd.]",
        ]
        if isinstance(needs := skill.frontmatter.get("compatibility"), str):
            rows.append(f"[It needs: {needs}]")
        resources: list[str] = []
        async with aclosing(_resources(ws, skill)) as paths:
            async for path in paths:
                if len(resources) == _MOST_RESOURCES:
                    resources.append("... and more")
                    break
                resources.append(path)
        if resources:
            rows += ["Its files, for read_skill_resource:", *resources]
        return "\n".join(rows)

    async def read_skill_resource(name: str, path: str, **paging: Any) -> Reply:
        skill = await named(name)
        folder = (await ws.fs.stat(skill.path)).path
        whole = path if path.startswith("/") else f"{skill.path}/{path}"
        try:
            found = await ws.fs.stat(await meant(ws, whole, outside=True))
        except FileNotFoundError:
            raise ToolError(f"The skill {name} has no file {path[:500]}.") from None
        if not f"{found.path}/".startswith(f"{folder}/"):
            raise ToolError(f"{path[:500]} is outside the folder of the skill {name}.")
        answer = await read.function(found.path, **paging)
        return answer if isinstance(answer, Reply) else Reply(answer)

    paging = {key: value for key, value in read.schema["properties"].items() if key != "path"}
    path = string("The file, from the skill's folder, such as references/guide.md.")
    return Tools(
        [
            Tool(
                "activate_skill",
                "Get the instructions of one of the available skills, and the list of its files.",
                object_schema({"name": _NAME}),
                activate_skill,
                readonly=True,
                open_world=False,
            ),
            Tool(
                "read_skill_resource",
                "Read a file that belongs to a skill, as numbered lines.",
                object_schema({"name": _NAME, "path": path}, **paging),
                read_skill_resource,
                readonly=True,
                open_world=False,
            ),
        ]
    )


async def _resources(ws: Workspace, skill: Skill) -> AsyncGenerator[str, None]:
    folder = (await ws.fs.stat(skill.path)).path
    todo = [folder]
    for directory in todo:  # Breadth first, so that a deep tree does not crowd out the rest.
        for entry in await ws.fs.scandir(directory):
            if entry.kind != "directory":
                if (path := entry.path.removeprefix(f"{folder}/")).lower() != "skill.md":
                    yield shown(path)
            elif entry.name != ".git":
                todo.append(entry.path)

"""Finds Docker or Podman, and asks it about an image."""

import asyncio
import json
import os
import shutil
from dataclasses import dataclass

from ..._common.errors import BackendError

ENGINES = ("docker", "podman")

_ANSWER_WAIT = 60.0


@dataclass(frozen=True)
class Image:
    """An image, and the engine that has it. `program` is the name of computerd in it."""

    engine: str
    name: str
    program: str
    env: dict[str, str]


async def find_image(name: str, engine: str | None) -> Image:
    """Look in the given engine, or else in each that is installed. Nothing is pulled."""
    programs = _installed(engine)
    for program in programs:
        if (answer := await _inspect(program, name)) is not None:
            return _describe(program, name, answer)
    raise BackendError("; ".join([await _why_not(program, name) for program in programs]))


async def find_engine(engine: str | None, image: str = "") -> tuple[str, str]:
    """The path of an engine that works, and what it says to --version.

    That is the given one, or else the first that has the image, or else the first.
    """
    working, troubles = [], []
    for program in _installed(engine):
        if trouble := await _trouble(program):
            troubles.append(trouble)
        elif image and await _inspect(program, image) is not None:
            working = [program]
            break
        else:
            working.append(program)
    if not working:
        raise BackendError("; ".join(troubles))
    return working[0], (await ask(working[0], "--version"))[1]


async def _inspect(program: str, image: str) -> str | None:
    """The image's settings as JSON, or None if the engine does not have it."""
    question = "image", "inspect", "--format={{json .Config}}", image
    code, answer = await ask(program, *question)
    if code == 0:
        return answer
    # Docker Desktop's Resource Saver stops the engine's VM when it is idle. Its images are then
    # listed, but cannot be inspected until something wakes it, as creating a container does.
    code, listed = await ask(program, "image", "ls", "--quiet", image)
    if code or not listed:
        return None
    code, container = await ask(program, "create", "--pull=never", "--entrypoint=true", image)
    if code:
        return None
    await ask(program, "rm", "--volumes", container)
    code, answer = await ask(program, *question)
    return None if code else answer


def _installed(engine: str | None) -> list[str]:
    names = [os.fspath(engine)] if engine else list(ENGINES)
    if programs := [os.path.abspath(program) for each in names if (program := shutil.which(each))]:
        return programs
    raise BackendError(
        f"containers need Docker or Podman, and found no {' or '.join(names)} on PATH: "
        "install one, or use SandboxBackend or RemoteBackend"
    )


async def ask(engine: str, *arguments: str) -> tuple[int, str]:
    """The exit code, with the output or, on failure, the complaint."""
    try:
        process = await asyncio.create_subprocess_exec(
            engine,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return 126, str(error)
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), _ANSWER_WAIT)
    except TimeoutError:
        return 124, f"it gave no answer in {_ANSWER_WAIT:g} s"
    finally:
        if process.returncode is None:
            process.kill()
        code = await process.wait()
    return code, (complaint if code else output).decode(errors="replace").strip()


def _describe(engine: str, name: str, answer: str) -> Image:
    try:
        config = json.loads(answer) or {}
    except ValueError:
        raise BackendError(f"{engine} does not answer as Docker would: {answer[:200]!r}") from None
    entrypoint = (config.get("Entrypoint") or [""])[0]
    program = entrypoint if os.path.basename(entrypoint) == "computerd" else "computerd"
    env = dict(each.split("=", 1) for each in config.get("Env") or () if "=" in each)
    return Image(engine, name, program, env)


async def _trouble(program: str) -> str:
    code, complaint = await ask(program, "version")
    name = os.path.basename(program)
    return f"{name} is installed but does not work: {complaint}" if code else ""


async def _why_not(program: str, image: str) -> str:
    engine = os.path.basename(program)
    return await _trouble(program) or (
        f"{engine} has no image {image!r}: build one with `computer image BASE`, "
        f"or fetch it with `{engine} pull`"
    )

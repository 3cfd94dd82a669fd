"""Runs a Dockerfile's instructions on the build branch, and then installs the result.

The caller's branch is not touched until every instruction has succeeded. It then gets, in one
transaction, a step for each instruction that ran, and one for all those before that were reused.
"""

import asyncio
import contextlib
import dataclasses
import errno
import os
import posixpath
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from computer_protocol.tree import ROOT, Revision

from ..._common.authors import new_step_id
from ..._common.errors import BackendError
from ..._common.results import ExecResult, Skipped
from ..._files import operations
from ..._files.ingest import StagedChunks
from ..._files.paths import fail, resolve
from ..._history.guard import Guard
from ..._store.edit import Edit
from ..._store.publish import Cause
from ..._store.store import Store
from ..._store.view import Transaction, View
from .. import accounts, install
from ..description import System, SystemImageError
from ..graft import MOUNT_POINTS, USERS_OWN, Differences, Graft
from ..image import Image, Settings, digest_of
from ..layers import empty_tree, unpack
from ..placing import Placer
from ..results import Installed, SystemProgress, SystemProgressHandler, report
from ..sources import blaming, start_download
from . import branch, copying, parser, stages, words
from .context import Context
from .parser import Instruction
from .stages import SCRATCH, Stage

if TYPE_CHECKING:
    from ..download import Download

# Runs a command on a branch, in a machine that ends with it.
Exec: TypeAlias = Callable[..., Awaitable[ExecResult]]
_Work: TypeAlias = Callable[[Transaction, Edit], object]

_PATH: Final = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SHELL: Final = ("/bin/sh", "-c")
_SCRIPT: Final = "/.dockerfile-script"
_LINES_SHOWN: Final = 15


@dataclass(frozen=True)
class Request:
    dockerfile: Path
    context: Path
    arguments: Mapping[str, str]
    target: str | None
    cache: bool


class _Done(NamedTuple):
    instruction: Instruction
    system: System
    revision: Revision
    was_reused: bool


@dataclass
class _State:
    """A stage so far. `done` starts with the instructions of any stage that it is built on."""

    system: System
    shell: tuple[str, ...] = _SHELL
    arguments: Mapping[str, str] = field(default_factory=dict)
    done: tuple[_Done, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        return {**self.arguments, **self.system.env}

    def absolute(self, path: str) -> str:
        """It ends in a slash if it must be a directory."""
        whole = posixpath.normpath(posixpath.join("/", self.system.workdir, path))
        ending = "/" if posixpath.basename(path) in ("", ".", "..") else ""
        return f"/{whole.strip('/')}{ending}".replace("//", "/")


async def build(
    store: Store,
    request: Request,
    run: Exec,
    guard: Callable[[], Awaitable[Guard]],
    progress: SystemProgressHandler | None,
) -> Installed:
    name = install.printable(os.fspath(request.dockerfile))
    with request.dockerfile.open("rb") as file:
        data = file.read(parser.LARGEST + 1)
    if not request.context.is_dir():
        raise fail(errno.ENOTDIR, request.context, "The context is not a folder")
    instructions = parser.parse(data, install.printable(request.dockerfile.name))
    plan = stages.plan(instructions, request.arguments, request.target)
    async with contextlib.AsyncExitStack() as stack:
        builder = _Builder(request, plan, run, stack, progress)
        await builder.look_up_images()
        done = await builder.build(await stack.enter_async_context(branch.held(store)))
        with blaming(f"cannot install {name}"):
            result = await install.publish(store, partial(builder.steps, name, done), await guard())
    skipped = tuple(dict.fromkeys([*builder.skipped, *result.skipped]))
    return dataclasses.replace(result, downloaded_bytes=builder.downloaded, skipped=skipped)


class _Builder:
    _branch: branch.BuildBranch
    _staging: StagedChunks

    def __init__(
        self,
        request: Request,
        plan: stages.Plan,
        run: Exec,
        stack: contextlib.AsyncExitStack,
        progress: SystemProgressHandler | None,
    ) -> None:
        self.skipped: list[Skipped] = []
        self.downloaded = 0
        self._request, self._plan, self._exec = request, plan, run
        self._stack, self._progress = stack, progress
        self._context = Context(request.context, request.dockerfile)
        self._images: dict[str, tuple[Download | None, Image]] = {
            SCRATCH: (None, Image(SCRATCH, SCRATCH, Settings(), ()))
        }
        self._built: dict[Stage, _State] = {}

    async def look_up_images(self) -> None:
        """So that a wrong name in the last stage does not wait for the first to be built."""
        for stage in self._plan.stages:
            if isinstance(name := stage.base, str) and name not in self._images:
                with _blaming(stage.start):
                    download = start_download(name, self._stack, self._progress)
                    self._images[name] = download, await download.describe()
                    if self._images[name][1].settings.on_build:
                        raise SystemImageError("the image has ONBUILD, which is not supported")

    async def build(self, on: branch.BuildBranch) -> tuple[_Done, ...]:
        self._branch = on
        self._staging = await self._stack.enter_async_context(StagedChunks(on.store))
        for stage in self._plan.stages:
            with _blaming(stage.start):
                state = self._built[stage] = await self._start(stage)
            for instruction in stage.instructions:
                with _blaming(instruction):
                    await self._follow(instruction, state, stage)
        return state.done

    def steps(self, name: str, done: tuple[_Done, ...], db: Transaction) -> list[install.Stage]:
        first = max((at for at, each in enumerate(done) if each.was_reused), default=0)
        steps: list[install.Stage] = []
        before: View | None = None
        for instruction, system, revision, was_reused in done[first:]:
            reused = f"system {name}, as built before, to line {instruction.line}"
            cause = Cause("write", reused if was_reused else instruction.title, new_step_id())
            view = self._branch.view(db, revision)
            system = replace(system, source=name, is_building=False)
            differences = Differences.between(before, view) if before else None
            steps.append(install.Stage(before := view, system, cause, differences))
        return steps

    async def _start(self, stage: Stage) -> _State:
        if isinstance(stage.base, Stage):
            return dataclasses.replace(self._built[stage.base])
        download, found = self._images[stage.base]
        system = install.described(found, found.digest or "")
        system = replace(system, env={"PATH": _PATH} | system.env, is_building=True)
        state = _State(system, tuple(found.settings.shell or _SHELL))

        async def make() -> Revision:
            tree = empty_tree()
            if download:
                image = await download.fetch()
                unpacked = await unpack(image, self._staging, self._progress)
                tree, self.downloaded = unpacked.tree, self.downloaded + image.downloaded_bytes
                self.skipped += unpacked.skipped
            return await self._branch.change(partial(_from, tree), state.system, stage.start.title)

        await self._step(stage.start, state, stage.base, make)
        return state

    async def _follow(self, instruction: Instruction, state: _State, stage: Stage) -> None:
        expand = partial(instruction.expand, variables=state.variables)
        system, work = state.system, None
        match instruction.keyword:
            case "RUN":
                return await self._run(instruction, state)
            case "COPY" | "ADD":
                return await self._copy(instruction, state, stage.sources.get(instruction.line))
            case "ENV":
                values = instruction.assignments(state.variables)
                if any(not name or "=" in name for name in values):
                    raise SystemImageError("a variable's name cannot be empty or contain =")
                env = system.env | {name: value or "" for name, value in values.items()}
                state.system = replace(system, env=env)
            case "ARG":
                declared = instruction.assignments(state.variables)
                state.arguments = stages.with_arguments(
                    state.arguments, declared, self._request.arguments, self._plan.arguments
                )
            case "USER":
                state.system = replace(system, user=expand(instruction.text))
            case "ENTRYPOINT":
                listed = instruction.as_json
                command = (*state.shell, instruction.text) if listed is None else listed
                state.system = replace(system, entrypoint=tuple(command))
            case "SHELL":
                state.shell = tuple(instruction.arguments)
            case "WORKDIR":
                path = state.absolute(expand(instruction.text)).rstrip("/") or "/"
                state.system = replace(system, workdir=path)
                work = partial(_make_directories, [path], system.user)
            case "VOLUME":
                paths = [state.absolute(expand(each)) for each in instruction.arguments]
                work = partial(_make_directories, paths, "")
        detail = work.args if work else None
        return await self._step(
            instruction, state, detail, partial(self._edit, instruction, state, work)
        )

    async def _run(self, instruction: Instruction, state: _State) -> None:
        command, script = _command(instruction, state.shell)
        env = {name: it for name, it in state.arguments.items() if name not in state.system.env}

        async def make() -> Revision:
            if script:
                sources = await copying.from_text("script", script, self._staging)
                to = copying.Destination(_SCRIPT, None, 0o755)
                await self._edit(instruction, state, lambda _, edit: copying.put(edit, sources, to))
            user, cwd = state.system.user or "0", state.system.workdir or "/"
            result = await self._exec(branch.NAME, command, user=user, cwd=cwd, env=env)
            if result.status != "completed" or result.exit_code:
                raise SystemImageError(_failure(result))
            self.skipped += result.skipped
            return await self._edit(instruction, state, _remove_script if script else None)

        await self._step(instruction, state, (command, script, sorted(env.items())), make)

    async def _copy(self, instruction: Instruction, state: _State, origin: Stage | None) -> None:
        expand = partial(instruction.expand, variables=state.variables)
        *patterns, destination = instruction.arguments
        documents = {each.marker: each for each in instruction.documents}
        sources = []
        for spelled in patterns:
            if document := documents.get(spelled):
                text = document.text
                text = words.expand_document(text, state.variables) if document.expands else text
                sources += await copying.from_text(document.name, text, self._staging)
                continue
            parser.check_sources(instruction, [pattern := expand(spelled)])
            if origin:
                revision = self._built[origin].done[-1].revision
                sources += await self._branch.store.read(partial(self._read, revision, pattern))
            else:
                unpacks = instruction.keyword == "ADD"
                sources += await copying.from_context(
                    self._context, pattern, unpacks, self._staging, self.skipped
                )
        path, options = state.absolute(expand(destination)), instruction.options
        owner = expand(options.get("chown", ""))
        mode = parser.parse_mode(expand(options["chmod"])) if "chmod" in options else None

        def work(db: Transaction, edit: Edit) -> None:
            # A number alone is the group's too, unlike in USER.
            named = f"{owner}:{owner}" if owner.isdigit() else owner
            ids = accounts.find(db, edit, named)[:2] if named else None
            copying.put(edit, sources, copying.Destination(path, ids, mode))

        detail = await asyncio.to_thread(copying.fingerprint, sources), path, owner, mode
        await self._step(instruction, state, detail, partial(self._edit, instruction, state, work))

    def _read(self, revision: Revision, pattern: str, db: Transaction) -> list[copying.Source]:
        return copying.from_stage(self._branch.view(db, revision), pattern)

    async def _edit(self, instruction: Instruction, state: _State, work: _Work | None) -> Revision:
        def advance(db: Transaction, edit: Edit) -> bool:
            if work:
                work(db, edit)
            return False

        return await self._branch.change(
            lambda db: partial(advance, db), state.system, instruction.title
        )

    async def _step(
        self,
        instruction: Instruction,
        state: _State,
        detail: object,
        make: Callable[[], Awaitable[Revision]],
    ) -> None:
        """Reuse the instruction's result, or `make` it. `detail` is all else that decides it."""
        before = state.done[-1].revision if state.done else None
        text = instruction.keyword, instruction.text if state.done else ""
        digest = digest_of(repr((state.system, text, detail)).encode())
        state.system = replace(state.system, digest=digest)
        # A RUN may give something else each time, so what follows it is tied to that very run.
        key = f"{digest} after {before}"
        revision = await self._branch.find(key) if self._request.cache else None
        was_reused = revision is not None
        await report(
            self._progress, SystemProgress("reuse" if was_reused else "run", instruction.title)
        )
        if revision is None:
            if before is not None:
                await self._branch.return_to(before)
            await self._branch.note(key, revision := await make())
        state.done += (_Done(instruction, state.system, revision, was_reused),)


@contextlib.contextmanager
def _blaming(instruction: Instruction) -> Iterator[None]:
    with blaming(instruction.title):
        try:
            yield
        except BackendError as error:
            raise SystemImageError(str(error)) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise SystemImageError(f"{error.strerror}: {os.fsdecode(error.filename)}") from error


def _from(tree: Edit, db: Transaction) -> Callable[[Edit], bool]:
    """Here /workspace, the home and /tmp are the image's, like the rest."""
    tmp = tree.node(tree.child(ROOT, b"tmp"))
    emptied = MOUNT_POINTS.keys() - ([b"tmp"] if tmp and tree.children(tmp.id) else [])
    graft = Graft(tree, USERS_OWN, emptied)

    def advance(edit: Edit) -> bool:
        for each in USERS_OWN:
            edit.assign(each, tree[each])
        return graft.advance(edit)

    return advance


def _make_directories(paths: list[str], user: str, db: Transaction, edit: Edit) -> None:
    for path in paths:
        if not (found := resolve(edit, f"{path}/")).node:
            placer = Placer(edit, accounts.find(db, edit, user)[:2])
            placer.directory(tuple(found.names), time.time_ns())


def _remove_script(db: Transaction, edit: Edit) -> None:
    operations.remove(edit, _SCRIPT, recursive=False, missing_ok=True)


def _command(instruction: Instruction, shell: tuple[str, ...]) -> tuple[list[str], str]:
    """What a RUN starts, and the script that must first be put in its place, if any."""
    documents = instruction.documents
    if listed := instruction.as_json:
        return listed, ""
    if len(documents) == 1 and instruction.text == documents[0].marker:
        text = documents[0].text
        return ([_SCRIPT], text) if text.startswith("#!") else ([*shell, text], "")
    return [*shell, "\n".join([instruction.text, *(it.text + it.name for it in documents)])], ""


def _failure(result: ExecResult) -> str:
    ending = result.status.replace("_", " ")
    ending = f"exited with {result.exit_code}" if ending == "completed" else f"was {ending}"
    lines = [f"it {ending}. The workspace's system is as it was."]
    lines += [each[:300] for each in (result.stderr or result.stdout).splitlines()[-_LINES_SHOWN:]]
    if refused := dict.fromkeys(each.host for each in result.requests if not each.allowed):
        lines.append(f"These hosts are not allowed: {', '.join(refused)}")
    return "\n".join(lines)

"""Runs commands in a Docker or Podman container, wherever the engine is.

The engine's client stays attached, and all goes through its standard input and output: first the
secret, and then the link. When the host dies the pipes close, the daemon stops and the engine
removes the container. So the container needs no network, and shares nothing with the host.
"""

import asyncio
import contextlib
import json
import os
from asyncio.subprocess import PIPE
from collections.abc import Iterable, Mapping, Sequence
from secrets import token_hex, token_urlsafe
from typing import Unpack

from .._common.durations import Duration, seconds
from .._common.errors import BackendError, LinkDownError
from .._common.options import typed
from .._common.root import HOME_DIR, ROOT_PATH
from .._exec.daemon import Daemon, Site
from .._exec.limits import Limits, Processes, Size
from .._exec.spec import Spec
from .._sync.link import Transport
from ._container.engine import Image, ask, find_image
from ._container.stdio_link import BLOCK, StdioLink
from .daemon import NO_COMPUTERD, DaemonBackend, Mount, Shared, check_image
from .log_tail import LogTail
from .processors import processor_settings
from .scratch import Scratch

_ENGINE_FAILED, _CANNOT_RUN, _NOT_FOUND, _KILLED = 125, 126, 127, 137
_EXIT_WAIT = 3.0
_DIAL_WAIT = 5.0


class ContainerBackend(DaemonBackend):
    """A container for each workspace, made from an `image` that has computerd in it.

    `engine` is "docker", "podman" or a path; by default, the first of them that has the image.
    `memory` is bytes, or a size such as "2g". After `idle_timeout` with no command the container
    is removed, with all that is outside /workspace, and the next command gets another.
    `run_args` are more arguments for the engine's `run`.

    It also takes `id`, `network`, `env` and the other options in `Shared`.
    """

    def __init__(
        self,
        image: str,
        *,
        engine: str | None = None,
        mount: Mount = "auto",
        memory: Size = "auto",
        cpus: float | None = None,
        processes: Processes = "auto",
        idle_timeout: Duration | None = 900,
        run_args: Sequence[str] = (),
        **shared: Unpack[Shared],
    ) -> None:
        if isinstance(run_args, str | bytes | Mapping) or not isinstance(run_args, Iterable):
            raise TypeError(f"run_args must be a list of arguments, not {run_args!r}")
        typed(engine, "engine", str | os.PathLike | None, "a name or a path")
        place = {
            "image": check_image(image),
            "engine": engine and os.fspath(engine),
            "run_args": [
                os.fspath(typed(each, "each of run_args", str | os.PathLike, "a string"))
                for each in run_args
            ],
            "idle_timeout": None if idle_timeout is None else seconds(idle_timeout, "idle_timeout"),
        }
        limits = Limits.parse(memory, cpus, processes)
        super().__init__(Spec("container", place, mount, limits=limits), shared)

    async def _launch(self, spec: Spec, site: Site) -> Daemon:
        image = await find_image(spec.place["image"], spec.place["engine"])
        scratch = await asyncio.to_thread(Scratch)
        common = [f"--label=computerd.workspace={site.workspace_id}"]
        common += _run_options(spec, image, scratch)
        grant = ["--device=/dev/fuse", "--cap-add=SYS_ADMIN"]
        grant += ["--cap-add=NET_ADMIN", "--cap-add=NET_RAW"] if _owns_network(spec) else []
        if spec.system:  # Its root is made of mounts, even on the shim.
            grant += ["--cap-add=SYS_PTRACE", "--security-opt=apparmor=unconfined"]
            with_fuse, without = [grant], [grant[1:]]
            attempts = {"auto": with_fuse + without, "fuse": with_fuse, "shim": without}[spec.mount]
        elif spec.mount == "fuse":  # The default profile forbids mounts, so "auto" gets the shim.
            attempts = [[*grant, "--security-opt=apparmor=unconfined"]]
        else:
            attempts = [grant, []] if spec.mount == "auto" else [[]]
        options = [[*each, *common] for each in attempts]
        container = _Container(image, spec.limits, options, scratch)
        try:
            await container.run_client()
        except BaseException:
            await container.stop()
            raise
        return container


def _owns_network(spec: Spec) -> bool:
    is_given = any(each.startswith(("--net", "--pod")) for each in spec.place["run_args"])
    return not (spec.access.is_open or is_given)


def _run_options(spec: Spec, image: Image, scratch: Scratch) -> list[str]:
    limits, run_args = spec.limits, spec.place["run_args"]
    # An engine runs a health check with the container's capabilities, and commands could have
    # replaced the program that it runs.
    options = ["--no-healthcheck", "--init=false", "--security-opt=no-new-privileges"]
    options += ["--hostname=computer", f"--entrypoint={image.program}"]
    options += [] if spec.access.is_open else ["--network=none", "--add-host=computer:127.0.1.1"]
    # The link is any bytes at all: none is a key that detaches, and they are not for a log.
    options += ["--detach-keys="]
    options += [] if any(a.startswith("--log-") for a in run_args) else ["--log-driver=none"]
    # On gVisor's root, each hard link to a file may show another size and time. A volume's agree.
    if "runsc" in (given := " ".join(run_args)) and ROOT_PATH not in given:
        options += [f"--volume={ROOT_PATH}", f"--volume={ROOT_PATH}-home"]
    # Not every engine can limit memory, so the daemon holds commands to the default.
    if "memory" in limits.chosen():
        options += [f"--memory={limits.memory}", f"--memory-swap={limits.memory}"]
    options += [f"--cpus={limits.cpus}"] if limits.cpus else []
    options += [f"--pids-limit={limits.processes}"] if limits.processes else []
    shown = {"memory": limits.memory} if limits.memory else {}
    variables = {
        f"COMPUTER_VAR_{name}": value
        for name, value in image.env.items()
        if not name.startswith(("COMPUTER_", "RPC_CLIENT_SECRET"))
    }
    variables |= {
        "PORT": "",  # The image's is for its own server.
        "FUSE_MOUNT": spec.mount,
        "MOUNT_POINT": ROOT_PATH,
        "COMPUTER_LIMITS": json.dumps(shown | processor_settings(limits.cpus, scratch.held)),
        "COMPUTER_OWNS": "files network" if _owns_network(spec) else "files",
    }
    if spec.system:
        variables |= {"COMPUTER_SYSTEM": "1", "COMPUTER_HOME": os.fsdecode(HOME_DIR)}
    options += [f"--env={name}={value}" for name, value in variables.items()]
    return [*options, *run_args]


class _Container(Daemon):
    """`attempts` holds options for `run`. If the engine refuses one set, the next is tried."""

    def __init__(
        self, image: Image, limits: Limits, attempts: list[list[str]], scratch: Scratch
    ) -> None:
        self._image = image
        self._engine = os.path.basename(image.engine)
        self._limits = limits
        self._attempts = attempts
        self._scratch = scratch
        self._secret = token_urlsafe(32)
        self._link = StdioLink(self._secret)
        self._has_connected = False

    async def connect(self) -> Transport:
        connecting = asyncio.create_task(self._link.connect())
        try:
            await asyncio.wait(
                [connecting, self._log.reading],
                timeout=_DIAL_WAIT,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            connecting.cancel()
        if connecting.done():
            self._has_connected = True
            return connecting.result()
        if len(self._attempts) > 1 and await self._never_ran():
            del self._attempts[0]
            await self.run_client()
        raise LinkDownError(self._log.after("it does not answer on its standard output"))

    async def exit_report(self) -> str | None:
        if not self._log.reading.done():
            return None
        code, engine = await self._client.wait(), self._engine
        if await self._never_ran():
            cause = f"{engine} could not start a container of {self._image.name!r}"
            cause += f". {NO_COMPUTERD}" if code == _NOT_FOUND else ""
        elif any("unrecognized arguments: --stdio" in line for line in self._log.lines):
            return f"{self._image.name!r} has an old computerd: rebuild it with `computer image`"
        elif code == _KILLED:
            cause = (
                f"the container was killed: {self._limits.out_of_memory()}, or by `{engine} kill`"
            )
        elif code < 0:
            cause = f"the {engine} client that held the container was killed by signal {-code}"
        else:
            cause = f"the container exited with {code}"
        return self._log.after(cause)

    async def stop(self) -> None:
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(asyncio.to_thread, self._scratch.remove)
            if self.pid:  # Otherwise the client never ran.
                cleanup.push_async_callback(self._link.close)
                await self._remove()

    async def run_client(self) -> None:
        self.name = f"computerd-{token_hex(6)}"
        try:
            self._client = await asyncio.create_subprocess_exec(
                *(self._image.engine, "run", "--rm", "--interactive", "--pull=never"),
                *(f"--name={self.name}", *self._attempts[0]),
                *(self._image.name, "--stdio=1"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                limit=BLOCK,
                # On an out-of-memory kill, Podman leaves a file where it was started.
                cwd=os.path.dirname(self._scratch.path) if self._engine == "podman" else None,
                start_new_session=True,  # Ctrl-C is for the host, which then closes in order.
            )
        except OSError as error:
            raise BackendError(f"could not start the container: {error}") from error
        self.pid = self._client.pid
        assert self._client.stdin and self._client.stdout and self._client.stderr
        self._client.stdin.write(f"{self._secret}\n".encode())
        self._log = LogTail(self._client.stderr)
        self._link.attach(self._client.stdout, self._client.stdin)

    async def _never_ran(self) -> bool:
        if self._has_connected or not self._log.reading.done():
            return False
        return await self._client.wait() in (_ENGINE_FAILED, _CANNOT_RUN, _NOT_FOUND)

    async def _remove(self) -> None:
        assert self._client.stdin
        self._client.stdin.close()
        await asyncio.wait([self._log.reading], timeout=_EXIT_WAIT)
        if not self._log.reading.done() or await self._client.wait():
            await ask(self._image.engine, "kill", self.name)  # Podman's `rm` would wait first.
            await ask(self._image.engine, "rm", "--force", "--volumes", self.name)
            await asyncio.wait([self._log.reading], timeout=_EXIT_WAIT)
            with contextlib.suppress(ProcessLookupError):
                self._client.kill()
        await self._client.wait()

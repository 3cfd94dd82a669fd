"""An environment for Harbor: a task's image is built once, and each trial is a branch of it.

Each task has a workspace file of its own, so that tasks are built side by side.
"""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

import sys

from .. import ComputerError
from ..lowlevel import require

if sys.version_info < (3, 12):
    raise ComputerError("Harbor needs Python 3.12 or later")
require("harbor", extra="harbor")

import asyncio
import codecs
import contextlib
import hashlib
import os
import posixpath
import re
import secrets
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.environments.tar_transfer import extract_dir, tar_pack_succeeded
from harbor.models.trial.config import ResourceMode
from platformdirs import user_cache_path
from pydantic import Field, field_validator

from .. import Output, System, SystemImageError, Workspace
from ..backends import SandboxBackend
from ..lowlevel.record_lock import RecordLock
from ..tools import sandbox_files

__all__ = ["ComputerEnvironment", "ComputerOptions"]

# Each run of Harbor looks once at whether an image has changed, so that all its trials agree.
_THIS_RUN = secrets.token_hex(8)
_LOCK_LIFETIME = 20.0
_ROOT = "0"
_UNPACK = 'mkdir -p -- "$1" && exec tar -x -o -f - -C "$1"'


class ComputerOptions(EnvironmentOptions):
    folder: Path | None = Field(None, description="Where the tasks' workspace files are kept.")
    allow: list[str] = Field([], description="More hosts for builds and for a public network.")
    allow_private: list[str] = Field([], description="Private networks that names may lead to.")
    mount: Literal["auto", "fuse", "shim"] = Field("auto", description="The projection.")

    @field_validator("allow", "allow_private", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return given.split(",") if isinstance(given, str) else given


class ComputerEnvironment(BaseEnvironment):
    """While it is started, `workspace` is the trial's branch."""

    options_model = ComputerOptions
    options: ComputerOptions
    workspace: Workspace
    _system: System

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._opened = contextlib.AsyncExitStack()
        self._keeps_branch = False

    @staticmethod
    def type() -> str:
        return "computer"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    def _validate_definition(self) -> None:
        if (compose := self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(f"{compose}: Docker Compose is not supported; a trial is one machine")
        if other := [each["target"] for each in self._host_mounts if each["type"] != "bind"]:
            raise ValueError(f"cannot mount {other[0]}: only bind mounts are supported")
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )

    async def start(self, force_build: bool) -> None:
        name = f"{_plain(self.session_id)}-{secrets.token_hex(2)}"
        backend = self._trials_backend()
        task = Workspace(self._path(), backends=[self._backend(self._public_hosts())])
        await self._opened.enter_async_context(task)
        async with RecordLock(task.records("harbor"), "lock ", _LOCK_LIFETIME).held():
            self._system = await self._prepare(task, force_build)
            await task.branch(name)
            self._opened.push_async_callback(self._delete_branch, task, name)
        self.logger.debug("This trial is the branch %s of %s", name, task.path)
        self.workspace = Workspace(task.path, branch=name, backends=[backend])
        await self._opened.enter_async_context(self.workspace)
        if entrypoint := self._system.entrypoint:  # It may start services, and then its arguments.
            command = [*entrypoint, "sh", "-c", "sleep infinity"]
            user, cwd = self._system.user or _ROOT, self._system.workdir or "/"
            env = self._startup_env()
            await self.workspace.spawn(command, background=True, user=user, cwd=cwd, env=env)
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        self._keeps_branch = not delete
        await asyncio.shield(self._opened.aclose())

    async def _delete_branch(self, task: Workspace, name: str) -> None:
        if not self._keeps_branch:
            await task.delete_branch(name, purge=True)

    def _path(self) -> Path:
        folder = (self.options.folder or user_cache_path("computerd") / "harbor").expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        place = hashlib.sha256(bytes(self.environment_dir.resolve())).hexdigest()[:12]
        return folder / f"{_plain(self.environment_name)}-{place}.db"

    async def _prepare(self, task: Workspace, force_build: bool) -> System:
        image, records = self.task_env_config.docker_image, task.records("harbor")
        wanted = f"{_THIS_RUN} {self.environment_id} {image} {force_build}".encode()
        if await records.get("image") == wanted and (system := await task.system()):
            return system
        await records.update({"image": None})
        for folder in "/workspace", "/home/agent":  # Only an empty one gets the image's files.
            for name in await task.root.listdir(folder):
                await task.root.remove(f"{folder}/{name}", recursive=True)
        try:
            if image and definition.should_use_prebuilt_docker_image(
                self.environment_dir, docker_image=image, force_build=force_build
            ):
                done = await task.install_system(image)
            else:
                with (self.trial_paths.trial_dir / "build.log").open("ab", buffering=0) as log:

                    def record(output: Output) -> None:
                        log.write(output.data)

                    dockerfile = self.environment_dir / definition.DOCKERFILE_NAME
                    done = await task.build_system(
                        dockerfile, cache=not force_build, on_output=record
                    )
        except SystemImageError as error:
            raise SandboxBuildFailedError(f"{self.environment_name}: {error}") from error
        for each in done.skipped:
            self.logger.warning(
                "%s: left out %s: %s", self.environment_name, each.path, each.reason
            )
        await records.update({"image": wanted})
        return done.system

    def _public_hosts(self) -> list[str]:
        """Not the host's own network, where trials would meet each other's ports."""
        return ["*", *self.options.allow]

    def _backend(self, hosts: list[str], **options: Any) -> SandboxBackend:
        return SandboxBackend(
            mount=self.options.mount,
            network=hosts or False,
            private_networks=self.options.allow_private if hosts else (),
            **options,
        )

    def _trials_backend(self) -> SandboxBackend:
        allowed = [f"[{it}]" if ":" in it else it for it in self.network_policy.allowed_hosts]
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        mounts = self._host_mounts
        return self._backend(
            self._public_hosts() if self._network_is_public else allowed,
            cpus=self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            memory=f"{memory}m" if memory else "auto",
            binds={it["source"]: it["target"] for it in mounts if it.get("read_only")},
            writable_binds={it["source"]: it["target"] for it in mounts if not it.get("read_only")},
        )

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        callback, decoder = self._output_callback(), codecs.getincrementaldecoder("utf-8")
        decoders = {stream: decoder("replace") for stream in ("stdout", "stderr")}

        async def pass_on(output: Output) -> None:
            if callback and (text := decoders[output.stream].decode(output.data)):
                await callback(text, output.stream)

        user = self._resolve_user(user)
        done = await self.workspace.exec(
            ["bash", "-c", command],
            cwd=cwd or self.task_env_config.workdir or self._system.workdir or "/",
            env=self._merge_env(env),
            timeout=timeout_sec or None,
            # A user who is named is at home where the image says, as in a container.
            user=(self._system.user or _ROOT) if user is None else user,
            on_output=pass_on,
        )
        if done.status == "timed_out":
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if done.exit_code is None:
            raise RuntimeError(f"The command was {done.status}: {done.stderr[-2000:]}")
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.exit_code)

    # Files go through commands, since /tmp and mounts are not in the workspace.

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        if target_path.endswith("/") or await self.is_dir(target_path, user=_ROOT):
            target_path = posixpath.join(target_path, Path(source_path).name)
        folder, name = posixpath.split(target_path)
        await self._upload({name: Path(source_path).resolve(strict=True)}, folder)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload({each.name: each for each in Path(source_dir).iterdir()}, target_dir)

    async def _upload(self, sources: dict[str, Path], folder: str) -> None:
        def pack() -> None:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name, path in sources.items():
                    archive.add(path, name)
            file.seek(0)

        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(pack)
            command = ["sh", "-c", _UNPACK if sources else 'mkdir -p -- "$1"', "sh", folder or "/"]
            process = await self.workspace.spawn(command, user=_ROOT, cwd="/")
            while process.running and (data := await asyncio.to_thread(file.read, 1 << 20)):
                await process.write(data)
        await process.close_stdin()
        if (done := await process.wait()).exit_code != 0:
            raise RuntimeError(f"cannot upload to {folder}: {done.stderr}")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        with tempfile.TemporaryFile() as file:
            command = sandbox_files.reading(source_path)
            done = await self.workspace.exec(command, user=_ROOT, cwd="/", on_output=_into(file))
            sandbox_files.check(done, source_path)
            file.seek(0)
            Path(target_path).parent.mkdir(parents=True, exist_ok=True)
            with open(target_path, "wb") as target:
                await asyncio.to_thread(shutil.copyfileobj, file, target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        with tempfile.TemporaryFile() as file:
            command = ["tar", "-c", "-f", "-", "-C", os.fspath(source_dir), "."]
            done = await self.workspace.exec(command, user=_ROOT, cwd="/", on_output=_into(file))
            problems = re.sub(r"(?m)^.*: socket ignored$", "", done.stderr)
            if not tar_pack_succeeded(done.exit_code, stderr=problems, logger=self.logger):
                raise RuntimeError(f"cannot download {source_dir}: {done.stderr}")
            file.seek(0)
            for reason in await asyncio.to_thread(extract_dir, file, target_dir):
                self.logger.warning("left out of %s: %s", source_dir, reason)


def _into(file: IO[bytes]) -> Callable[[Output], None]:
    def keep(output: Output) -> None:
        file.write(output.data if output.stream == "stdout" else b"")

    return keep


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:100] or "task"

"""Finds the login that `docker login` or `podman login` stored for a registry."""

import base64
import logging
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from .description import SystemImageError
from .references import HUB, Reference, canonical

log = logging.getLogger("computer_host")

_HUB_KEY: Final = "https://index.docker.io/v1/"
_HELPER_WAIT: Final = 60
_TOKEN_USER: Final = "<token>"


@dataclass(frozen=True)
class Login:
    """`origin` says where it was found. The secret is a password, or a token to exchange."""

    origin: str
    user: str
    secret: str = field(repr=False)

    @property
    def is_token(self) -> bool:
        return self.user == _TOKEN_USER

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


class _Entry(Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _File(Struct, rename="camel"):
    auths: dict[str, _Entry] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str = ""


class _Answer(Struct, rename="pascal"):
    username: str
    secret: str


def find(reference: Reference) -> Login | None:
    for path in _files():
        try:
            text = path.read_text("utf-8-sig").strip()
            if login := _in_file(msgspec.json.decode(text or "{}", type=_File), path, reference):
                return login
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        except (msgspec.DecodeError, ValueError) as error:
            # A decoding error of Python's would quote a part of the secret.
            why = error if isinstance(error, msgspec.DecodeError) else "it is not valid text"
            raise SystemImageError(f"the logins in {path} cannot be read: {why}") from None
    return None


def _files() -> list[Path]:
    """In Podman's order, which ends with Docker's."""
    home, given = Path.home(), os.environ.get
    runtime = given("XDG_RUNTIME_DIR")
    session = f"{runtime}/containers" if runtime else f"/run/containers/{os.getuid()}"
    return [
        Path(given("REGISTRY_AUTH_FILE") or f"{session}/auth.json"),
        Path(given("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json"),
        Path(given("DOCKER_CONFIG") or home / ".docker", "config.json"),
    ]


def _in_file(file: _File, path: Path, reference: Reference) -> Login | None:
    helpers = {_scope(key): name for key, name in (file.cred_helpers or {}).items()}
    helper = helpers.get(reference.registry, file.creds_store)
    if helper and (login := _ask(helper, reference.registry)):
        return login
    entries = {_scope(key): entry for key, entry in (file.auths or {}).items()}
    scope = f"{reference.registry}/{reference.repository}"
    while scope:  # Podman keeps logins for a repository, and for each namespace above it.
        entry = entries.get(scope, _Entry())
        user, _, password = base64.b64decode(entry.auth).decode().partition(":")
        if entry.identitytoken:
            return Login(str(path), _TOKEN_USER, entry.identitytoken)
        if user or entry.username:
            return Login(str(path), user or entry.username, password or entry.password)
        scope = scope.rpartition("/")[0]
    return None


def _scope(key: str) -> str:
    """The path of a key that is a URL, such as /v1/, is no namespace."""
    host, _, path = (bare := re.sub("^https?://", "", key)).partition("/")
    return f"{canonical(host)}/{path if bare == key else ''}".rstrip("/")


def _ask(helper: str, registry: str) -> Login | None:
    """A helper that fails is passed over, as a public image needs no login."""
    program = f"docker-credential-{helper}"
    server = _HUB_KEY if registry == HUB else registry
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_WAIT
        )
        if not done.returncode:
            answer = msgspec.json.decode(done.stdout, type=_Answer)
            return Login(program, answer.username, answer.secret) if answer.secret else None
        problem = (done.stdout + done.stderr).decode(errors="replace").strip()[:300]
        if "credentials not found" in problem:
            return None
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError) as error:
        problem = str(error)
    log.warning("%s gave no login for %s: %s", program, registry, problem)
    return None

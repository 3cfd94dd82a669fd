"""The daemon's settings, from the environment and from flags."""

import argparse
import contextlib
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from computer_protocol.handshake import check_secret
from computer_protocol.limits import MIB
from computer_protocol.system import OWN_FILES
from computer_protocol.tree import HOME, ROOT, WORKSPACE, NodeId

NOWHERE = "none"
UNIX_SCHEME = "unix:"
ANNEX = b".computerd-folders"  # See fuse/mount.py.

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR")
_VARIABLE_PREFIX = "COMPUTER_VAR_"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The daemon's own variables describe another root.
_IN_A_SYSTEM = {"LANG": "C.UTF-8", f"{_VARIABLE_PREFIX}APT_CONFIG": f"{OWN_FILES}/apt.conf"}


class ConfigError(Exception):
    """A setting that the daemon cannot start with."""


@dataclass(frozen=True)
class Config:
    port: int
    listen: str
    socket: str
    mount_point: str
    home: str
    skeleton: str
    limits: Mapping[str, Any]
    fuse_mount: str
    cache_dir: str
    cache_mib: int
    miss_timeout: float
    host_url: str
    host_timeout: float
    tls_cert: str
    tls_key: str
    tls_ca: str
    tethered: bool
    stdio: bool
    sandbox_fd: int
    sysctl_fd: int
    owns: Sequence[str]  # "files" and "network", if this machine's exist only for the daemon.
    system: bool  # Whether the whole tree is the commands' root.
    system_binds: str  # The folder under which the caller's binds wait to be shown in that root.
    kept: str  # Where the last sandbox's files are, and where to leave ours: see shim/kept.py.
    health_check: bool
    secret: str
    command_env: Mapping[bytes, bytes]

    @property
    def cache_size(self) -> int:
        return self.cache_mib * MIB

    @property
    def root(self) -> str:
        """Where the daemon has a system."""
        return os.path.join(self.cache_dir, "root")

    @property
    def own_files(self) -> str:
        """Where the daemon has the folder that a system's commands see as OWN_FILES."""
        return os.path.join(self.cache_dir, "own")

    @property
    def folders(self) -> dict[NodeId, str]:
        """Which of the tree's folders can be shown, and where. None lies inside another.

        The first is always shown, and the rest when a host asks for them.
        """
        return {ROOT: self.root} if self.system else {WORKSPACE: self.mount_point, HOME: self.home}


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a number of seconds above zero")


def _projection(text: str) -> str:
    if text not in ("auto", "fuse", "shim"):
        raise ValueError("auto, fuse or shim")
    return text


def _mount_point(text: str) -> str:
    if not os.path.isabs(text) or os.path.realpath(text) == "/":
        raise ValueError("an absolute path other than /")
    real = os.path.realpath(text)  # A daemon may have put a link to its own mount there.
    return os.path.normpath(text) if ANNEX in os.fsencode(real) else real


def _host_url(text: str) -> str:
    if text.startswith(f"{UNIX_SCHEME}/"):
        return text
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("ws", "wss") and url.hostname and url.port != 0 and not url.username:
            return url.geturl()
    raise ValueError("ws://HOST/PATH, wss://HOST/PATH or unix:/PATH")


def _switch(text: str) -> bool:
    if text not in ("0", "1"):
        raise ValueError("0 or 1")
    return text == "1"


@dataclass(frozen=True)
class _Setting:
    field: str
    variable: str
    parse: Callable[[str], Any]
    default: Any
    help: str | None


_SETTINGS = (
    _Setting("port", "PORT", _whole(0, 65_535), 8080, "TCP port to listen on; 0 picks one"),
    _Setting("listen", "COMPUTER_LISTEN", str, "", f"address to listen on, or {NOWHERE}"),
    _Setting(
        "socket",
        "COMPUTER_SOCKET",
        os.path.abspath,
        "",
        "unix socket to listen on, in place of TCP",
    ),
    _Setting(
        "mount_point", "MOUNT_POINT", _mount_point, "/workspace", "where to show the workspace"
    ),
    _Setting(
        "home",
        "COMPUTER_HOME",
        _mount_point,
        "",
        "where to show a kept home, if not MOUNT_POINT-home",
    ),
    _Setting("limits", "COMPUTER_LIMITS", json.loads, {}, None),
    _Setting("skeleton", "COMPUTER_SKELETON", os.path.abspath, "", None),
    _Setting("fuse_mount", "FUSE_MOUNT", _projection, "auto", "auto, fuse or shim"),
    _Setting(
        "cache_dir",
        "COMPUTER_CACHE_DIR",
        os.path.abspath,
        "",
        "directory for the cache, if not /var/tmp",
    ),
    _Setting("cache_mib", "COMPUTER_CACHE_MIB", _whole(1, 1 << 20), 1024, "size of the cache"),
    _Setting(
        "miss_timeout",
        "COMPUTER_MISS_TIMEOUT",
        _seconds,
        30.0,
        "seconds that a file operation waits for a lost host",
    ),
    _Setting("host_url", "COMPUTER_HOST_URL", _host_url, "", "the host's endpoint, to dial it"),
    _Setting(
        "host_timeout",
        "COMPUTER_HOST_TIMEOUT",
        _seconds,
        0.0,
        "stop after this many seconds with no host",
    ),
    _Setting("tls_cert", "COMPUTER_TLS_CERT", os.path.abspath, "", "certificate, to serve TLS"),
    _Setting("tls_key", "COMPUTER_TLS_KEY", os.path.abspath, "", "its key, if in another file"),
    _Setting("tls_ca", "COMPUTER_TLS_CA", os.path.abspath, "", "whom to trust when dialling"),
    _Setting(
        "tethered",
        "COMPUTER_TETHERED",
        _switch,
        False,
        "1 to read the secret from stdin, and to stop when stdin ends",
    ),
    _Setting(
        "stdio",
        "COMPUTER_STDIO",
        _switch,
        False,
        "1 to be tethered, and to take connections on stdin and stdout alone",
    ),
    _Setting("sandbox_fd", "COMPUTER_SANDBOX_FD", _whole(3, 1 << 30), 0, None),
    _Setting("sysctl_fd", "COMPUTER_SYSCTL_FD", _whole(3, 1 << 30), 0, None),
    _Setting("owns", "COMPUTER_OWNS", str.split, (), None),
    _Setting("system", "COMPUTER_SYSTEM", _switch, False, None),
    _Setting("system_binds", "COMPUTER_SYSTEM_BINDS", str, "", None),
    _Setting("kept", "COMPUTER_KEPT", str, "", None),
)


def load(argv: Sequence[str] | None, environ: Mapping[str, str]) -> Config:
    flags = vars(_parser().parse_args(argv))
    values = {}
    for setting in _SETTINGS:
        flag = flags.get(setting.field)
        text = environ.get(setting.variable, "") if flag is None else flag
        try:
            values[setting.field] = setting.parse(text) if text else setting.default
        except ValueError as error:
            name = setting.variable if flag is None else _flag(setting)
            raise ConfigError(f"{name} must be {error}, not {text!r}") from None
    values["cache_dir"] = values["cache_dir"] or _default_cache_dir()
    values["home"] = values["home"] or f"{values['mount_point']}-home"
    variables = {setting.field: setting.variable for setting in _SETTINGS}
    for outer in "mount_point", "home":  # All that is inside these is synced.
        for inner in {"cache_dir", "mount_point", "home"} - {outer}:
            path = os.path.realpath(values[inner]) if inner == "cache_dir" else values[inner]
            if os.path.commonpath([path, values[outer]]) == values[outer]:
                raise ConfigError(f"{variables[inner]} must not be inside {variables[outer]}")
    health_check = flags["command"] == "health"
    secret = "" if health_check else _secret(environ, values["tethered"] or values["stdio"])
    env = _command_env(_IN_A_SYSTEM if values["system"] else environ)
    config = Config(**values, health_check=health_check, secret=secret, command_env=env)
    if not (health_check or config.stdio):
        _check_together(config)
    return config


def _secret(environ: Mapping[str, str], tethered: bool) -> str:
    if tethered:
        source, secret = (
            "the first line of stdin",
            sys.stdin.buffer.readline(4096).decode("latin-1").strip(),
        )
    else:
        source, secret = "RPC_CLIENT_SECRET", environ.get("RPC_CLIENT_SECRET", "")
    if secret or tethered:
        try:
            check_secret(secret)
        except ValueError as error:
            raise ConfigError(f"{source}: {error}") from None
    return secret


def _check_together(config: Config) -> None:
    if config.host_url and not config.secret:
        raise ConfigError("COMPUTER_HOST_URL needs the host's secret in RPC_CLIENT_SECRET")
    if config.listen == NOWHERE and not config.host_url:
        raise ConfigError(f"COMPUTER_LISTEN={NOWHERE} needs a COMPUTER_HOST_URL to dial")
    if config.tls_key and not config.tls_cert:
        raise ConfigError("COMPUTER_TLS_KEY needs COMPUTER_TLS_CERT")
    if config.tls_ca and not config.host_url.startswith("wss:"):
        raise ConfigError("COMPUTER_TLS_CA needs a wss:// address in COMPUTER_HOST_URL")


def _flag(setting: _Setting) -> str:
    return f"--{setting.field.replace('_', '-')}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="computerd",
        description="Show a host's workspace in this container, and run its commands here.",
        epilog="The secret that a host must present comes from $RPC_CLIENT_SECRET. With "
        "none, computerd makes one, prints it, and listens on loopback alone. Commands get each "
        f"${_VARIABLE_PREFIX}NAME as $NAME.",
    )
    parser.add_argument(
        "command", nargs="?", choices=["health"], help="exit 0 if a running daemon is well"
    )
    for setting in _SETTINGS:
        if setting.help:
            default = f"; default {setting.default}" if setting.default else ""
            parser.add_argument(
                _flag(setting), help=f"{setting.help} (${setting.variable}{default})"
            )
    return parser


def _default_cache_dir() -> str:
    return "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


def _command_env(environ: Mapping[str, str]) -> dict[bytes, bytes]:
    # git takes EMAIL only when none of its settings names an address, and else refuses to commit.
    env = {"PATH": _DEFAULT_PATH, "EMAIL": "agent@computer.invalid"}
    env |= {
        key: value for key, value in environ.items() if key in _INHERITED or key.startswith("LC_")
    }
    for key, value in environ.items():
        if key.startswith(_VARIABLE_PREFIX) and key != _VARIABLE_PREFIX:
            env[key.removeprefix(_VARIABLE_PREFIX)] = value
    return {os.fsencode(key): os.fsencode(value) for key, value in env.items()}

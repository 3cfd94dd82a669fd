"""The files and variables that tell programs where to connect, and whom to trust.

All of the files are in one folder. On a machine that is the daemon's own, they also take the place
of the system's, which is where programs that read no variable look.
"""

import contextlib
import glob
import json
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from computer_protocol import messages as m
from computer_protocol.system import OWN_FILES

from ... import linux
from ...config import Config
from .outside import NAME_SERVER, OWN_ADDRESS

_PROXY = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_AUTHORITIES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_SYSTEM_STORES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem"),
    *("/etc/pki/tls/certs/ca-bundle.crt", "/var/lib/ca-certificates/ca-bundle.pem"),
)
_PYTHON_FOLDERS = ("/usr/lib*/python3*/*-packages", "/usr/local/lib*/python3*/*-packages")
_CERTIFI = ("certifi/cacert.pem", "pip/_vendor/certifi/cacert.pem")
_JAVA_STORES = (
    "/etc/ssl/certs/java/cacerts",
    *(
        f"{home}/{runtime}lib/security/cacerts"
        for home in ("/usr/lib/jvm/*", "/usr/java/*", "/usr/local/*", "/opt/*", "/opt/java/*")
        for runtime in ("", "jre/")
    ),
)
_ANCHOR = "/usr/local/share/ca-certificates/computerd.crt"
_BROWSERS = ("chromium", "opt/chrome", "opt/chrome_for_testing")
_CERTIFICATE = re.compile(r"(?s)-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----\n")
# The one that an engine made for this container alone has the container's id in its path.
_ENGINES_RESOLV_CONF = re.compile(rb"/[0-9a-f]{64}/\S*resolv\.conf /etc/resolv\.conf rw")
_STORE_NAMES = ("cacerts", ".pem", ".crt")


class Clients:
    """Its methods that write raise OSError, and may wait on the mount."""

    def __init__(self, config: Config) -> None:
        self._cache_dir = config.cache_dir
        # A system's own stores are in history, so they stay as they are: see exec/root.py.
        self._owns_files = "files" in config.owns and not config.system
        self._folder = config.own_files if config.system else ""
        self._shown = OWN_FILES if config.system else ""  # Where commands see that folder.
        self._authorities = b""
        self._has_names = False
        self._java_trusts = False

    def use_name_server(self) -> None:
        # One lookup for each name, with no suffix tried after it.
        settings = f"nameserver {NAME_SERVER}\noptions ndots:0\n".encode()
        path = self._write("resolv.conf", settings)
        if _ENGINES_RESOLV_CONF.search(Path("/proc/self/mountinfo").read_bytes()):
            Path("/etc/resolv.conf").write_bytes(settings)  # Docker's AppArmor forbids a mount.
        else:
            _replace("/etc/resolv.conf", path)
        self._write("authorities.pem", b"")
        self._has_names = True

    def trust(self, listen: m.Listen) -> None:
        if listen.authorities == self._authorities:
            return
        bundle = self._write("authorities.pem", listen.authorities)
        keystore = self._write("cacerts", listen.java_authorities)
        self._write("preload.js", listen.node_preload)
        shown = f"{self._shown}/authorities.pem"
        self._write("wgetrc", os.fsencode(f"ca_certificate = {shown}\n"))
        self._write("apt/authorities", os.fsencode(f'Acquire::https::CaInfo "{shown}";\n'))
        if ours := _CERTIFICATE.search(listen.authorities.decode("latin-1")):
            self._write("authority.pem", ours[0].encode())
        self._authorities = listen.authorities
        if self._owns_files:
            folders = *_PYTHON_FOLDERS, *map(glob.escape, filter(os.path.isabs, sys.path))
            in_python = [f"{folder}/{name}" for folder in folders for name in _CERTIFI]
            _replace_stores([*_SYSTEM_STORES, *in_python], bundle)
            self._java_trusts = _replace_stores(_JAVA_STORES, keystore)
            _add_settings(listen.authorities)

    def environment(self, proxy: str) -> dict[bytes, bytes]:
        folder = self._shown
        own = f"localhost,127.0.0.1,127.0.1.1,::1,0.0.0.0,{OWN_ADDRESS},{socket.gethostname()}"
        env = dict.fromkeys(_AUTHORITIES, f"{folder}/authorities.pem")
        if proxy:
            env |= dict.fromkeys(_PROXY, proxy) | dict.fromkeys(("no_proxy", "NO_PROXY"), own)
            env["GIT_HTTP_PROXY_AUTHMETHOD"] = "basic"  # Or git would keep its name to itself.
        env["SYSTEM_WGETRC"] = f"{folder}/wgetrc"
        if not self._java_trusts:  # The last resort, as the JVM prints it at every start.
            env["JAVA_TOOL_OPTIONS"] = f'-Djavax.net.ssl.trustStore="{folder}/cacerts"'
        if proxy and not self._has_names:
            env |= {"COMPUTER_PROXY": proxy, "NODE_OPTIONS": f'--require "{folder}/preload.js"'}
        return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

    def offline_environment(self) -> dict[bytes, bytes]:
        """A command may be given a network later. Node reads no store, and its variable is slow."""
        bundle = os.fsencode(f"{self._shown}/authorities.pem")
        return {b"NPM_CONFIG_CAFILE": bundle} if self._has_names else {}

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, name: str, content: bytes) -> str:
        if not os.path.isdir(self._folder):
            self._folder = tempfile.mkdtemp(prefix="computerd-network-", dir=self._cache_dir)
            os.chmod(self._folder, 0o755)  # A command may change to another user.
            self._shown = self._folder
        os.makedirs(os.path.dirname(path := os.path.join(self._folder, name)), exist_ok=True)
        _put(path, content)
        return path


def _add_settings(authorities: bytes) -> None:
    """Chromium's, and the source of a store that a package makes later. Our authority is first."""
    found = list(_CERTIFICATE.finditer(authorities.decode("latin-1")))
    policy = json.dumps({"CACertificates": [each[1].replace("\n", "") for each in found]})
    files = {f"/etc/{name}/policies/managed/computerd.json": policy for name in _BROWSERS}
    for path, text in (files | {_ANCHOR: found[0][0]} if found else {}).items():
        with contextlib.suppress(OSError):
            if not _is_mounted(path := os.path.realpath(path)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _put(path, text.encode())


def _replace_stores(patterns: Iterable[str], source: str) -> bool:
    """Whether all that exist were replaced."""
    replaced = True
    for path in {os.path.realpath(each) for pattern in patterns for each in glob.glob(pattern)}:
        try:
            if path.endswith(_STORE_NAMES):  # A command may have linked one to the daemon's code.
                _replace(path, source)
        except OSError:
            replaced = False
    return replaced


def _replace(path: str, source: str) -> None:
    """A file of the machine's own is rewritten, so that a package can still be upgraded.

    One that is mounted from elsewhere is not ours to change, and is covered.
    """
    if not _is_mounted(path):
        return _put(path, Path(source).read_bytes())
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, fd := os.open(path, os.O_PATH))
        if os.readlink(pinned := b"/proc/self/fd/%d" % fd) != os.fsencode(path):
            raise FileNotFoundError(f"{path} is a link")
        linux.mount(source, pinned, linux.MS_BIND)
    return None


def _is_mounted(path: str) -> bool:
    """Whether it is at or under a mount point other than the root."""
    return any(os.fsencode(f"{path}/").startswith(each + b"/") for each in linux.mount_points())


def _put(path: str, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
        file.write(content)
        os.fchmod(file.fileno(), 0o644)
    os.replace(file.name, path)

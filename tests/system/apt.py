"""Debian packages of the tests' own, a repository for them, and this machine's mirror."""

import contextlib
import hashlib
import http.server
import posixpath
import socket
import subprocess
from urllib.parse import urlsplit

from tests.network.sites import serving
from tests.system.images import file, folder, tar


def control(name, version="1", depends="", **more):
    fields = {"Package": name, "Version": version, "Architecture": "all", "Depends": depends}
    fields |= more
    fields |= {"Maintainer": "Tests <tests@example.com>", "Description": "made for a test"}
    return "".join(f"{key}: {value}\n" for key, value in fields.items() if value)


def deb(name, version="1", depends="", files=None, conffiles=(), scripts=None, **fields):
    """A package's bytes. `files` maps absolute paths to text, and `scripts` names to sh lines."""
    files = files or {}
    about = [file("./control", control(name, version, depends, **fields))]
    sums = (f"{hashlib.md5(text.encode()).hexdigest()}  {at[1:]}\n" for at, text in files.items())
    about.append(file("./md5sums", "".join(sums)))
    if conffiles:
        about.append(file("./conffiles", "".join(f"{path}\n" for path in conffiles)))
    for script, lines in (scripts or {}).items():
        about.append(file(f"./{script}", f"#!/bin/sh -e\n{lines}\n", mode=0o755))
    folders = set()
    for path in files:
        while (path := posixpath.dirname(path)) != "/":
            folders.add(path)
    data = [folder(f".{path}") for path in sorted(folders)]
    for path, text in files.items():
        data.append(file(f".{path}", text, mode=0o755 if text.startswith("#!") else 0o644))
    parts = {"debian-binary": b"2.0\n", "control.tar": tar(*about), "data.tar": tar(*data)}
    return b"!<arch>\n" + b"".join(
        f"{part:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode() + content
        for part, content in parts.items()  # Each has an even length, so `ar` needs no padding.
    )


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def repository(path, *packages, context=None):
    """Serves packages, each given as `deb`'s arguments, on loopback. Gives the port."""
    path.mkdir()
    index = ""
    for each in packages:
        (path / (name := f"{each['name']}.deb")).write_bytes(data := deb(**each))
        index += control(each["name"], each.get("version", "1"), each.get("depends", ""))
        index += f"Filename: ./{name}\nSize: {len(data)}\n"
        index += f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n"
    (path / "Packages").write_text(index)
    with serving(_Files, context, directory=path) as server:
        yield server.server_port


def use(url, suite="./"):
    """A shell line that makes this apt's only source, and reads its index."""
    options = "[trusted=yes] " if suite == "./" else ""
    return f"echo 'deb {options}{url} {suite}' >/etc/apt/sources.list && apt-get update -qq"


def mirror():
    """The URL of the Debian mirror that this machine uses, its host, and that host's addresses."""
    listed = subprocess.run(
        ["apt-get", "update", "--print-uris"], capture_output=True, text=True, check=True
    ).stdout
    urls = [line.split("'")[1] for line in listed.splitlines()]
    url = next(each for each in urls if "/debian/dists/" in each).partition("/dists/")[0]
    host = urlsplit(url).hostname
    return url, host, sorted({each[4][0] for each in socket.getaddrinfo(host, None)})

"""Makes layers and images, in each form that a system can come from."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import zstandard

from scripts import test_images
from tests.support import need

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image"
PACKERS = {
    "": bytes,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zstd": zstandard.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


def need_podman():
    need(os.geteuid() == 0, "root, to build images")
    need(shutil.which("podman") and shutil.which("debootstrap"), "podman and debootstrap")


def debian_root():
    need_podman()
    return test_images.debian_root()


def member(name, kind=tarfile.REGTYPE, data=b"", mode=0o644, owner=0, group=0, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.uid, info.gid = kind, mode, owner, group
    info.size, info.linkname, info.mtime = len(data), target, 1_700_000_000
    return info, data


def file(name, data=b"", **fields):
    return member(name, data=data.encode() if isinstance(data, str) else data, **fields)


def folder(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return member(name, tarfile.SYMTYPE, mode=0o777, target=target, **fields)


def hard_link(name, target, **fields):
    return member(name, tarfile.LNKTYPE, target=target, **fields)


def tar(*members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def borrowed(program):
    """The members of a root that has one of this machine's programs, and its libraries."""
    need(path := shutil.which(program), program)
    listed = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
    files = {f"bin/{program}": path} | {each[1:]: each for each in re.findall(r"/\S+", listed)}
    return [file(name, Path(source).read_bytes(), mode=0o755) for name, source in files.items()]


def busybox():
    """The members of a root like Alpine's: there is no bash, and every program is BusyBox."""
    members = borrowed("busybox")
    names = set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}
    members += [symlink(f"bin/{name}", "busybox") for name in sorted(names)]
    members += [file("etc/passwd", "root:x:0:0::/root:/bin/sh\n"), file("etc/group", "root:x:0:\n")]
    return members


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Blobs:
    """`top` describes the manifest or index that leads to the rest."""

    def __init__(self):
        self.blobs = {}

    def add(self, media_type, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.blobs[name := digest(data)] = data
        return {"mediaType": media_type, "digest": name, "size": len(data)}

    def layout_files(self):
        top = self.top | {"annotations": {"org.opencontainers.image.ref.name": "test"}}
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [top]}).encode(),
        } | {f"blobs/{name.replace(':', '/')}": data for name, data in self.blobs.items()}

    def layout(self, path):
        for name, data in self.layout_files().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return path


class Image(Blobs):
    """A layer is a tar's bytes, or a pair of them as they are packed and their diff id."""

    def __init__(self, *layers, packing="gzip", architecture=ARCHITECTURE, **settings):
        super().__init__()
        pairs = [
            it if isinstance(it, tuple) else (PACKERS[packing](it), digest(it)) for it in layers
        ]
        self.platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [diff_id for _, diff_id in pairs]}
        config = self.platform | {"config": settings, "rootfs": rootfs}
        config["history"] = [{"created_by": "test"} for _ in pairs]
        self.config = self.add(f"{OCI}.config.v1+json", config)
        kind = f"{OCI}.layer.v1.tar+{packing}".rstrip("+")
        self.layers = [self.add(kind, packed) for packed, _ in pairs]
        kind = f"{OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": self.config}
        self.top = self.add(kind, manifest | {"layers": self.layers})


class Index(Blobs):
    def __init__(self, *images):
        super().__init__()
        for each in images:
            self.blobs |= each.blobs
        manifests = [each.top | {"platform": each.platform} for each in images]
        kind = f"{OCI}.index.v1+json"
        self.top = self.add(kind, {"schemaVersion": 2, "mediaType": kind, "manifests": manifests})


def debian(root):
    with open(root, "rb") as plain:
        diff_id = f"sha256:{hashlib.file_digest(plain, 'sha256').hexdigest()}"
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    return Image((Path(f"{root}.gz").read_bytes(), diff_id), Env=[path])

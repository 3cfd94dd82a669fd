"""Describes a root of ours and one of Podman's in the same terms, to compare them."""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections import defaultdict

from scripts.test_images import podman

# Each side has its own there.
NOT_COMPARED = ("/.computerd", "/dev", "/proc", "/run", "/sys", "/tmp")
FIXED = ("/workspace", "/home/agent", "/home")


async def ours(ws):
    found, names, todo = {}, defaultdict(list), [""]
    for folder in todo:
        for name in await ws.root.listdir(folder or "/"):
            if (path := f"{folder}/{name}") in NOT_COMPARED:
                continue
            status, data = await ws.root.stat(path, False), None
            if status.kind == "directory":
                todo.append(path)
            elif status.kind == "symlink":
                data = await ws.root.readlink(path)
            else:
                data = _short(await ws.root.read_bytes(path))
            found[path] = [status.kind, oct(status.mode), status.owner, status.group, data]
            names[status.id].append(path)
    return _with_links(found, names)


def on_disk(top):
    found, names = {}, defaultdict(list)
    for folder, folders, files in os.walk(top):
        for name in [*folders, *files]:
            if not os.path.lexists(local := f"{folder}/{name}"):
                continue  # An overlay lists a whiteout that has nothing to hide.
            status = os.lstat(local)
            if (path := local.removeprefix(str(top))) in NOT_COMPARED:
                folders.remove(name)
                continue
            if stat.S_ISDIR(status.st_mode):
                kind, data = "directory", None
            elif stat.S_ISLNK(status.st_mode):
                kind, data = "symlink", os.readlink(local)
            elif stat.S_ISREG(status.st_mode):
                with open(local, "rb") as file:
                    kind, data = "file", _short(file.read())
            else:
                continue
            mode = oct(stat.S_IMODE(status.st_mode))
            found[path] = [kind, mode, status.st_uid, status.st_gid, data]
            names[status.st_dev, status.st_ino].append(path)
    return _with_links(found, names)


def podmans(image, *storage):
    with _mounted(image, storage) as top:
        return on_disk(top)


@contextlib.contextmanager
def own_storage(driver):
    """Podman's options for a storage that nothing else uses."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:  # Podman wants a short path.
        options = [f"--root={top}/root", f"--runroot={top}/run", f"--storage-driver={driver}"]
        if driver == "overlay":
            options.append("--storage-opt=overlay.skip_mount_home=true")
        yield options


@contextlib.contextmanager
def _mounted(image, storage):
    try:
        yield podman(*storage, "image", "mount", image).stdout.strip()
    finally:
        podman(*storage, "image", "unmount", image)


def _short(data):
    return data if len(data) < 200 else hashlib.sha256(data).hexdigest()


def _with_links(found, names):
    for paths in names.values():
        for path in paths:
            found[path].append(min(paths))
    for path in FIXED:
        if not any(each.startswith(f"{path}/") for each in found):
            found.pop(path, None)
    return found

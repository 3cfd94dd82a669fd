"""A stand-in for commands that works on a real directory, between the shim's own system calls.

It has no process and no clock, so a seed gives the same interleaving every time. It records each
state that the directory goes through.
"""

import contextlib
import hashlib
import mmap
import os
import shutil
import stat

from computerd import linux
from computerd.shim.threads import Thread

FOLDERS = ("home", "workspace")  # In the root. Commands act only inside them.
OWNERS = (os.geteuid(), 61001) if os.geteuid() == 0 else (os.geteuid(),)
SIZES = [0, 1, 9, 9, 300, 70_000, 150_000]


def digest(data):
    return hashlib.sha1(data).hexdigest()[:8], len(data)


def state_of(root, is_stored=lambda path: True):
    """Each path's kind, owner, mode and content, and the first path of that file in its folder."""
    found, first = {}, {}

    def visit(top, prefix):
        for name in sorted(os.listdir(f"{root}/{prefix}")):
            status = os.lstat(real := f"{root}/{(path := prefix + name)}")
            if not is_stored(path):
                continue
            owner, mode = (status.st_uid, status.st_gid), stat.S_IMODE(status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                found[path] = ("directory", owner, mode)
                visit(top, f"{path}/")
            elif stat.S_ISLNK(status.st_mode):
                found[path] = ("symlink", owner, os.readlink(real))
            else:
                with open(real, "rb") as file:
                    content = digest(file.read())
                same = first.setdefault((top, status.st_ino), path)
                found[path] = ("file", owner, mode, content, status.st_mtime_ns, same)

    for top in FOLDERS:
        visit(top, f"{top}/")
    return found


class Commands:
    def __init__(self, rng, root, outside, log, is_stored):
        self._is_stored, self._whole = is_stored, state_of(root)
        self.states = [state_of(root, is_stored)]
        self.eagerness = 0.0  # The chance of acting at each of the shim's calls.
        self.stopped = set()
        self.pauses = 0
        self._rng, self._root, self._outside, self._log = rng, root, outside, log
        self._files, self._mappings = [], []
        self._steps = 0
        self._acting = False

    def sample(self):
        """They pass for this process, so the shim finds their open files in /proc."""
        pid = os.getpid()
        return {pid: Thread(pid, b"t" if self.stopped else b"S", False, self._steps)}

    def while_paused(self, work):
        try:
            return work(self)
        finally:
            self.stopped = set()

    def stop(self, threads, insist):
        self.pauses += bool(threads)
        self.stopped |= set(threads)

    def interrupt(self):
        if not (self._acting or self.stopped):
            while self._rng.random() < self.eagerness:
                self.act()

    def act(self):
        self._acting = True
        try:
            for step in self._choose():
                self._steps += 1
                with contextlib.suppress(OSError):
                    step()
                self.note_state()
        finally:
            self._acting = False

    def note_state(self):
        acting, self._acting = self._acting, True
        self._whole = state_of(self._root)
        has_ephemeral = not all(map(self._is_stored, self._whole))
        self.states.append(state_of(self._root, self._is_stored) if has_ephemeral else self._whole)
        self._acting = acting

    def close(self):
        for each in self._mappings:
            each.close()
        for fd in self._files:
            os.close(fd)

    def _path(self, is_wanted=None):
        """Usually one that exists, if a kind is wanted."""
        rng = self._rng
        paths = [path for path, facts in self._whole.items() if is_wanted and is_wanted(facts[0])]
        if paths:
            return f"{self._root}/{rng.choice(paths)}"
        folders = [path for path, facts in self._whole.items() if facts[0] == "directory"]
        return f"{self._root}/{rng.choice([*FOLDERS, 'workspace', *folders])}/{rng.choice('abcd')}"

    def _choose(self):
        """The steps of one operation. Each changes the tree at most once."""
        rng, files, mappings = self._rng, self._files, self._mappings
        new, file, anything = self._path(), self._path("file".__eq__), self._path(bool)
        other, folder = self._path(bool), self._path("directory".__eq__)
        away = f"{self._outside}/{rng.choice('xy')}"
        data, offset = rng.randbytes(rng.choice(SIZES)), rng.choice(SIZES)
        mode, flags = rng.choice([0o700, 0o755]), os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK

        def using(path, extra, work):
            def step():
                fd = os.open(path, flags | extra, 0o644)
                try:
                    work(fd)
                finally:
                    os.close(fd)

            return step

        def patch(path):
            return using(path, 0, lambda fd: os.pwrite(fd, data, offset))

        def append(path):
            return using(path, os.O_APPEND, lambda fd: os.write(fd, data))

        def flip_quietly(fd):
            """One byte changes, and neither the size nor the mtime."""
            if (status := os.fstat(fd)).st_size:
                os.pwrite(fd, data[:1], offset % status.st_size)
                self.note_state()
                os.utime(fd, ns=(0, status.st_mtime_ns))

        def link(target):
            return lambda: os.link(file, target, follow_symlinks=False)

        def map_file(fd):
            if os.fstat(fd).st_size:
                mappings.append(mmap.mmap(fd, 1))

        def write_mapped():
            if mappings and (mapping := rng.choice(mappings)).size():
                mapping[0] ^= 1 + rng.randrange(255)

        def exchange():
            linux.libc.renameat2(-100, anything.encode(), -100, other.encode(), 2)

        def remove_tree():
            for top, names, leaves in os.walk(folder, topdown=False):
                for path in (f"{top}/{name}" for name in (*leaves, *names)):
                    (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
                    self.note_state()
            os.rmdir(folder)

        def clear_away():
            shutil.rmtree(away) if os.path.isdir(away) else os.unlink(away)

        create = using(new, os.O_CREAT, lambda fd: None)
        operations = {
            "create": [create, patch(new)],
            "create again": [create, append(new)],
            "replace": [create, patch(new), lambda: os.rename(new, file)],
            "patch": [patch(file)],
            "append": [append(file)],
            "flip and append": [using(file, 0, flip_quietly), append(file)],
            "flip": [using(file, 0, flip_quietly)],
            "truncate": [using(file, 0, lambda fd: os.ftruncate(fd, offset))],
            "chmod": [using(file, 0, lambda fd: os.fchmod(fd, mode))],
            "chown": [lambda: os.lchown(anything, rng.choice(OWNERS), rng.choice((-1, *OWNERS)))],
            "mkdir": [lambda: os.mkdir(new, mode)],
            "symlink": [lambda: os.symlink("nowhere", new)],
            "unlink": [lambda: os.unlink(anything)],
            "remove tree": [remove_tree],
            "rename": [lambda: os.rename(anything, new)],
            "exchange": [exchange],
            "link": [link(new)],
            "link briefly": [link(new), using(new, 0, flip_quietly), lambda: os.unlink(new)],
            "link outside and write": [clear_away, link(away), using(away, 0, flip_quietly)],
            "link outside": [link(away)],
            "write outside": [using(away, 0, flip_quietly)],
            "clear outside": [clear_away],
            "move out": [lambda: os.rename(anything, away)],
            "move in": [lambda: os.rename(away, new)],
            "open": [lambda: files.append(os.open(file, flags))],
            "write open": [lambda: files and os.pwrite(rng.choice(files), data, offset)],
            "close": [lambda: files and os.close(files.pop(0))],
            "map": [using(file, 0, map_file)],
            "write mapped": [write_mapped],
            "unmap": [lambda: mappings and mappings.pop(0).close()],
        }
        # These hide a change only after a rare run of others, so they get more turns.
        favoured = ["map", *["flip and append"] * 3, *(["write mapped"] * 8 if mappings else [])]
        name = rng.choice([*operations, *favoured])
        paths = {"new": new, "file": file, "any": anything, "other": other, "folder": folder}
        self._log(
            name, {key: os.path.relpath(path, self._root) for key, path in paths.items()}, away[-1]
        )
        return operations[name]

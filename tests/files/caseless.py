"""A disk that ignores case and Unicode normalisation, as a Mac's does, over a real directory.

python -m tests.files.caseless BACKING MOUNT apfs|hfs

Both keep the case that a name was created with, even when a rename replaces the file. APFS keeps
its normalisation too, and HFS+ decomposes it.
"""

import functools
import os
import sys
import unicodedata

import pyfuse3
import trio


def decomposed(name):
    return os.fsencode(unicodedata.normalize("NFD", os.fsdecode(name)))


def folded(name):
    return os.fsdecode(decomposed(name)).casefold()


def handler(method):
    @functools.wraps(method)
    async def answer(*arguments):
        try:
            return method(*arguments)
        except OSError as error:
            raise pyfuse3.FUSEError(error.errno) from None

    return answer


class Caseless(pyfuse3.Operations):
    def __init__(self, backing, decomposes):
        self.paths = {pyfuse3.ROOT_INODE: backing}
        self.decomposes = decomposes

    def path(self, parent, name):
        directory = self.paths[parent]
        new = decomposed(name) if self.decomposes else name
        found = (each for each in os.listdir(directory) if folded(each) == folded(name))
        return os.path.join(directory, next(found, new))

    def entry(self, path):
        status, entry = os.lstat(path), pyfuse3.EntryAttributes()
        for field in "ino", "mode", "nlink", "uid", "gid", "size", "mtime_ns":
            setattr(entry, f"st_{field}", getattr(status, f"st_{field}"))
        entry.entry_timeout = entry.attr_timeout = 0
        self.paths[status.st_ino] = path
        return entry

    @handler
    def lookup(self, parent, name, ctx):
        return self.entry(self.path(parent, name))

    @handler
    def getattr(self, inode, ctx):
        return self.entry(self.paths[inode])

    @handler
    def setattr(self, inode, new, fields, fh, ctx):
        path = self.paths[inode]
        if fields.update_mode:
            os.chmod(path, new.st_mode)
        if fields.update_mtime:
            os.utime(path, ns=(new.st_mtime_ns,) * 2, follow_symlinks=False)
        return self.entry(path)

    @handler
    def opendir(self, inode, ctx):
        return inode

    @handler
    def readdir(self, inode, start, token):
        for index, name in list(enumerate(sorted(os.listdir(self.paths[inode])), 1))[start:]:
            if not pyfuse3.readdir_reply(token, name, self.entry(self.path(inode, name)), index):
                break

    @handler
    def mkdir(self, parent, name, mode, ctx):
        os.mkdir(path := self.path(parent, name), mode)
        return self.entry(path)

    @handler
    def symlink(self, parent, name, target, ctx):
        os.symlink(target, path := self.path(parent, name))
        return self.entry(path)

    @handler
    def readlink(self, inode, ctx):
        return os.readlink(self.paths[inode])

    @handler
    def link(self, inode, parent, name, ctx):
        os.link(self.paths[inode], path := self.path(parent, name))
        return self.entry(path)

    @handler
    def unlink(self, parent, name, ctx):
        os.unlink(self.path(parent, name))

    @handler
    def rmdir(self, parent, name, ctx):
        os.rmdir(self.path(parent, name))

    @handler
    def rename(self, parent, name, new_parent, new_name, flags, ctx):
        os.rename(self.path(parent, name), path := self.path(new_parent, new_name))
        self.entry(path)

    @handler
    def create(self, parent, name, mode, flags, ctx):
        descriptor = os.open(path := self.path(parent, name), flags, mode)
        return pyfuse3.FileInfo(descriptor, keep_cache=False), self.entry(path)

    @handler
    def open(self, inode, flags, ctx):
        return pyfuse3.FileInfo(os.open(self.paths[inode], flags), keep_cache=False)

    @handler
    def read(self, descriptor, offset, size):
        return os.pread(descriptor, size, offset)

    @handler
    def write(self, descriptor, offset, data):
        return os.pwrite(descriptor, data, offset)

    @handler
    def release(self, descriptor):
        os.close(descriptor)


if __name__ == "__main__":
    backing, mount, kind = sys.argv[1:]
    pyfuse3.init(Caseless(os.fsencode(backing), kind == "hfs"), mount, set())
    trio.run(pyfuse3.main)

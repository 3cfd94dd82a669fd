"""Shows a Python filesystem to bashkit, through version 1 of its C filesystem interface."""

import ctypes
import errno
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int64, c_size_t, c_void_p
from ctypes import c_uint8 as u8
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from typing import Any

import bashkit

from .files import Entry, WorkspaceFiles

_CAPSULE_NAME = b"bashkit.FileSystem.v1"
_KINDS = {"file": 0, "directory": 1, "symlink": 2}
_ERROR_KINDS: dict[int | None, int] = {
    errno.ENOENT: 1,
    errno.EEXIST: 2,
    errno.EACCES: 3,
    errno.EINVAL: 4,
    errno.EISDIR: 5,
    errno.ENOTDIR: 6,
    errno.ENOTEMPTY: 7,
}


class _Slice(Structure):
    _fields_ = (("start", c_void_p), ("length", c_size_t))

    def data(self) -> bytes:
        return ctypes.string_at(self.start, self.length) if self.length else b""

    def text(self) -> str:
        return self.data().decode()


class _Error(Structure):
    _fields_ = (("kind", u32), ("message", _Slice))


class _Metadata(Structure):
    _fields_ = (
        ("kind", u8),
        ("size", u64),
        ("mode", u32),
        ("modified", c_int64),
        ("modified_ns", u32),
        ("created", c_int64),
        ("created_ns", u32),
    )


class _Entry(Structure):
    _fields_ = (("name", _Slice), ("metadata", _Metadata))


class _Handle(Structure):
    _fields_ = (
        ("version", u32),
        ("instance", c_void_p),
        ("retain", c_void_p),
        ("release", c_void_p),
        ("table", c_void_p),
    )


class Mount:
    """Keep it until the process ends: the engine may call back into it at any time."""

    def __init__(self, files: WorkspaceFiles) -> None:
        self._files = files
        self._lent: dict[int, object] = {}  # Memory that the engine has yet to give back.
        self._callbacks: list[Any] = []
        path, out = _Slice, POINTER(_Slice)
        free = self._function(None, [_Slice], lambda _, lent: self._lent.pop(lent.start, None))
        table = [
            self._operation([path, out], self._read),
            self._operation([path, _Slice], lambda p, data: files.write(p.text(), data.data())),
            self._operation([path, _Slice], lambda p, data: files.append(p.text(), data.data())),
            self._operation([path, c_bool], lambda p, deep: files.mkdir(p.text(), deep)),
            self._operation([path, c_bool], lambda p, deep: files.remove(p.text(), deep)),
            self._operation([path, POINTER(_Metadata)], self._stat),
            self._operation([path, out], self._entries),
            self._operation([path, POINTER(c_bool)], self._exists),
            self._operation([path, path], lambda a, b: files.rename(a.text(), b.text())),
            self._operation([path, path], lambda a, b: files.copy(a.text(), b.text())),
            self._operation([path, path], lambda a, b: files.symlink(a.text(), b.text())),
            self._operation([path, out], self._readlink),
            self._operation([path, u32], lambda p, mode: files.chmod(p.text(), mode)),
            free,
            free,
        ]
        self._table = (c_void_p * len(table))(*table)
        ignore, address = self._function(None, [], lambda _: None), ctypes.addressof(self._table)
        self._handle = _Handle(1, address, ignore, ignore, address)
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
            ("PyCapsule_New", ctypes.pythonapi)
        )
        capsule = new_capsule(ctypes.addressof(self._handle), _CAPSULE_NAME, None)
        self.filesystem = bashkit.FileSystem.from_capsule(capsule)

    def _read(self, path: _Slice, out: Any) -> None:
        out[0] = self._lend(self._files.read(path.text()))

    def _readlink(self, path: _Slice, out: Any) -> None:
        out[0] = self._lend(self._files.readlink(path.text()).encode())

    def _stat(self, path: _Slice, out: Any) -> None:
        out[0] = _metadata(self._files.stat(path.text()))

    def _exists(self, path: _Slice, out: Any) -> None:
        try:
            out[0] = bool(self._files.stat(path.text()))
        except (FileNotFoundError, NotADirectoryError):
            out[0] = False

    def _entries(self, path: _Slice, out: Any) -> None:
        entries = self._files.entries(path.text())
        names = [entry[0].encode() for entry in entries]
        array = (_Entry * max(1, len(entries)))(
            *(_Entry(_slice(n), _metadata(e)) for n, e in zip(names, entries, strict=True))
        )
        self._lent[ctypes.addressof(array)] = (array, names)
        out[0] = _Slice(ctypes.addressof(array), len(entries))

    def _lend(self, data: bytes) -> _Slice:
        lent = _slice(data)
        self._lent[lent.start] = data
        return lent

    def _operation(self, parameters: list[Any], work: Callable[..., None]) -> int | None:
        def call(_: object, *arguments: Any) -> int:
            try:
                work(*arguments[:-1])
            except Exception as error:  # ctypes would print it and report success.
                kind = _ERROR_KINDS.get(getattr(error, "errno", None), 0)
                message = getattr(error, "strerror", None) or repr(error)
                arguments[-1][0] = _Error(kind, self._lend(message.encode(errors="replace")))
                return 1
            return 0

        return self._function(u32, [*parameters, POINTER(_Error)], call)

    def _function(self, result: Any, parameters: list[Any], work: Callable[..., Any]) -> int | None:
        self._callbacks.append(CFUNCTYPE(result, c_void_p, *parameters)(work))
        return ctypes.cast(self._callbacks[-1], c_void_p).value


def _slice(data: bytes) -> _Slice:
    return _Slice(ctypes.cast(ctypes.c_char_p(data), c_void_p).value, len(data))


def _metadata(entry: Entry) -> _Metadata:
    _, kind, size, mode, microseconds = entry
    time = divmod(microseconds * 1000, 10**9)
    return _Metadata(_KINDS[kind], size, mode, *time, *time)

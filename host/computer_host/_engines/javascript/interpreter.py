"""One QuickJS heap, driven through the exports of quickjs-rs's WebAssembly build.

The library's own wrapper is not used, because a session needs what it keeps to itself: a hard cap
on memory, the clock, and the pages of the heap. The guest gets no real WASI, so it has no files,
sockets or environment, and does the same thing whenever it is given the same input.

Only this file uses private parts of the two libraries, and tests/engines/test_interpreter.py fails
if one moves. Of quickjs-rs, they are the build's file, its imports and exports, and the name that
it gives to scripts. Of wasmtime, they are one setting and the unchecked call.
"""

import contextlib
import ctypes
import importlib.util
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol, cast

import wasmtime
from wasmtime import _bindings
from wasmtime._func import enter_wasm

_WASM_PAGE = 65_536
_NATIVE_STACK = 16 << 20
_SPARE_STACK = 1 << 20
_SCRIPT_NAME = b"eval_script\0"
_ENOSYS = 52
_Slots = _bindings.wasmtime_val_raw * 5


class HostFunctions(Protocol):
    """All that a heap can reach."""

    def call(self, kind: str, text: str) -> str: ...
    def resolve(self, base: str, specifier: str) -> str | None: ...
    def load_module(self, name: str) -> str | None: ...
    def milliseconds(self) -> int: ...
    def poll(self) -> None: ...


class Thrown(Exception):
    """The guest threw the value with this handle."""

    def __init__(self, handle: int) -> None:
        self.handle = handle


def guest() -> bytes:
    spec = importlib.util.find_spec("quickjs_rs")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "_guest.wasm").read_bytes()


class Interpreter:
    """Handles are plain numbers, which stay valid in a copy of the heap."""

    def __init__(self, wasm: bytes, host: HostFunctions, memory: int) -> None:
        config = wasmtime.Config()
        # wasmtime refuses a stack larger than its async stack, which has no setter in Python.
        config.max_wasm_stack = _NATIVE_STACK
        _bindings.wasmtime_config_async_stack_size_set(config.ptr(), 2 * _NATIVE_STACK)
        with contextlib.suppress(wasmtime.WasmtimeError):  # With no cache, it only starts slower.
            config.cache = True
        self._host = host
        self._engine = wasmtime.Engine(config)
        self._module = wasmtime.Module(self._engine, wasm)
        self._linker = self._link()
        self._store: wasmtime.Store = wasmtime.Store(self._engine)
        self.reset(memory)
        self._heap_start = int(self._stack_pointer.value(self._store))  # The stack comes first.
        self._script_name_at = self._read(0, self.size).index(_SCRIPT_NAME)

    @property
    def size(self) -> int:
        return self._memory.data_len(self._store)

    def reset(self, memory: int, image: bytes | bytearray = b"") -> None:
        """Start again from an image of a heap, or from nothing."""
        self._store.close()
        self._store = wasmtime.Store(self._engine)
        self._exports = self._linker.instantiate(self._store, self._module).exports(self._store)
        self._memory = cast(wasmtime.Memory, self._exports["memory"])
        self._stack_pointer = cast(wasmtime.Global, self._exports["__stack_pointer"])
        if image:
            missing = self._heap_start + len(image) - self.size
            self._memory.grow(self._store, missing // _WASM_PAGE)
            self._write(self._heap_start, image)
        self._store.set_limits(memory_size=max(memory, self.size))

    def heap(self) -> memoryview:
        """The live heap. Between calls nothing is on the stack, so this is the whole state."""
        return self._view()[self._heap_start :]

    def stack_overflowed(self) -> bool:
        return not _WASM_PAGE < int(self._stack_pointer.value(self._store)) <= self._heap_start

    def reserve_spare_stack(self) -> None:
        """After a trap, let the guest run enough to give a stack trace. Discard the heap after."""
        self._store.set_limits(memory_size=self.size + 8 * _SPARE_STACK)
        self._memory.grow(self._store, _SPARE_STACK // _WASM_PAGE)
        self._stack_pointer.set_value(self._store, ctypes.c_int32(self.size).value)

    def evaluate(self, code: str, name: str, *, top_level_await: bool = False) -> int:
        # No export takes a script's name: the guest calls each one "eval_script", so a stack trace
        # could not say which cell a line is in. We overwrite that constant in the guest's memory.
        self._write(self._script_name_at, name.encode()[: len(_SCRIPT_NAME) - 1] + b"\0")
        data = code.encode()
        start = self._copy_in(data)
        try:
            return self._result("eval_async" if top_level_await else "eval_code", start, len(data))
        finally:
            self._run("qjs_free", start, len(data))

    def call(self, function: int, *arguments: str | int) -> str:
        """Call a function that returns a string. A number is a handle, and is freed."""
        handles = [self._string(each) if isinstance(each, str) else each for each in arguments]
        packed = struct.pack(f"<{len(handles)}i", *handles)
        start = self._copy_in(packed)
        result = self._result("call_function", function, function, start, len(handles))
        text = self._text(result)
        self._run("qjs_free", start, len(packed))
        for handle in (*handles, result):
            self._run("free_value", handle)
        return text

    def function(self, name: str) -> int:
        data = name.encode()
        return self._run("new_function", self._copy_in(data), len(data))

    def collect_garbage(self) -> None:
        self._run("run_gc")

    def run_callbacks(self) -> None:
        while self._run("execute_pending_jobs") > 0:
            pass

    def _run(self, name: str, *arguments: int) -> int:
        """Call an export that takes i32s. The public call spends most of its time on types."""
        slots = _Slots()
        for slot, argument in zip(slots, arguments, strict=False):
            slot.i32 = argument
        function = ctypes.byref(cast(wasmtime.Func, self._exports[name])._func)
        with enter_wasm(self._store) as trap:
            context = self._store._context()
            if error := _bindings.wasmtime_func_call_unchecked(
                context, function, slots, len(slots), trap
            ):
                raise wasmtime.WasmtimeError._from_ptr(error)
        return int(slots[0].i32)

    def _result(self, name: str, *arguments: int) -> int:
        out = self._copy_in(bytes(4))
        status = self._run(name, *arguments, out)
        if status == 1:
            self._run("last_exception", out)
        handle: int = struct.unpack("<i", self._read(out, 4))[0]
        self._run("qjs_free", out, 4)
        if status == 1:
            raise Thrown(handle)
        if status:
            raise wasmtime.Trap(f"{name} failed with status {status}")
        return handle

    def _string(self, text: str) -> int:
        data = text.encode()
        start = self._copy_in(data)
        handle = self._run("new_string", start, len(data))
        self._run("qjs_free", start, len(data))
        if not handle:
            raise MemoryError
        return handle

    def _text(self, handle: int) -> str:
        if self._run("get_string", handle):
            raise MemoryError
        data = self._read(self._run("qjs_last_ptr"), self._run("qjs_last_len"))
        self._run("qjs_result_free")
        return data.decode()

    def _copy_in(self, data: bytes) -> int:
        start = self._run("qjs_alloc", len(data))
        if data and not start:
            raise MemoryError
        self._write(start, data)
        return start

    def _view(self) -> memoryview:
        return memoryview(self._memory.get_buffer_ptr(self._store)).cast("B")

    def _read(self, start: int, length: int) -> bytes:
        return self._view()[start : start + length].tobytes()

    def _write(self, start: int, data: bytes | bytearray) -> None:
        self._view()[start : start + len(data)] = data

    def _link(self) -> wasmtime.Linker:
        host = self._host

        def text(start: int, length: int) -> str:
            return self._read(start, length).decode()

        def host_call(name: int, length: int, this: int, count: int, arguments: int) -> int:
            kind, body = map(self._text, struct.unpack("<2i", self._read(arguments, 8)))
            return self._string(host.call(kind, body))

        def interrupt() -> int:
            host.poll()  # It raises to stop the guest, which then cannot catch it.
            return 0

        def give(answer: str | None, out: int) -> int:
            if answer is None:
                return 0
            data = answer.encode()
            self._write(out, struct.pack("<I", len(data)))
            return self._copy_in(data)

        def put(*writes: Iterable[Any]) -> int:
            for start, data in writes:
                self._write(start, data)
            return 0

        imports: dict[str, Callable[..., int]] = {
            "host_call": host_call,
            "host_interrupt": interrupt,
            "host_module_normalize": lambda base, base_length, name, length, out: give(
                host.resolve(text(base, base_length), text(name, length)), out
            ),
            "host_module_load": lambda name, length, out: give(
                host.load_module(text(name, length)), out
            ),
            "clock_time_get": lambda clock, precision, out: put(
                (out, struct.pack("<Q", host.milliseconds() * 10**6))
            ),
            "random_get": lambda start, length: put((start, bytes(length))),
            "environ_sizes_get": lambda count, size: put((count, bytes(4)), (size, bytes(4))),
        }
        linker = wasmtime.Linker(self._engine)
        for each in self._module.imports:
            assert each.name and isinstance(each.type, wasmtime.FuncType)
            refusal = _ENOSYS if each.type.results else None
            work = imports.get(each.name, lambda *_, refusal=refusal: refusal)
            linker.define_func(each.module, each.name, each.type, work)
        return linker

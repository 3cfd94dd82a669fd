"""The private parts of quickjs-rs and wasmtime that the JavaScript engine stands on."""

import pytest
import wasmtime

from computer_host._engines.javascript.interpreter import Interpreter, guest


class Host:
    def call(self, kind, text):
        return f"{kind}:{text}"

    def milliseconds(self):
        return 1234

    def poll(self):
        pass


@pytest.fixture(scope="module")
def built():
    return Interpreter(guest(), Host(), 64 << 20)


@pytest.fixture
def interpreter(built):
    built.reset(64 << 20)
    return built


def test_calls_go_in_and_out(interpreter):
    function = interpreter.evaluate("(host, text) => host('time', text + Date.now())", "script")
    assert interpreter.call(function, interpreter.function("host"), "é") == "time:é1234"


def test_each_script_has_its_own_name(interpreter):
    assert guest().count(b"eval_script\0") == 1
    interpreter.evaluate("function inner() { return new Error().stack }", "first")
    stack = interpreter.call(interpreter.evaluate("\n() => String(inner())", "second"))
    assert "(first:1:" in stack and "(second:2:" in stack


def test_a_copy_of_the_heap_is_the_whole_state(interpreter):
    count = interpreter.evaluate("let n = 0; () => String(++n)", "script")
    assert interpreter.call(count) == "1"
    image = interpreter.heap().tobytes()
    assert interpreter.call(count) == "2"
    interpreter.reset(64 << 20, image)
    assert interpreter.call(count) == "2"


def test_a_trap_is_raised(interpreter):
    with pytest.raises(wasmtime.Trap, match="out of bounds"):
        interpreter.call(-8)

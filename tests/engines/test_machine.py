"""The private parts of quickjs-rs and wasmtime that the JavaScript engine stands on."""

import pytest
import wasmtime

from computer_host._engines.javascript.machine import Machine, guest


class Host:
    def call(self, kind, text):
        return f"{kind}:{text}"

    def milliseconds(self):
        return 1234

    def poll(self):
        pass


@pytest.fixture(scope="module")
def built():
    return Machine(guest(), Host(), 64 << 20)


@pytest.fixture
def machine(built):
    built.reset(64 << 20)
    return built


def test_calls_go_in_and_out(machine):
    function = machine.evaluate("(host, text) => host('time', text + Date.now())", "script")
    assert machine.call(function, machine.function("host"), "é") == "time:é1234"


def test_each_script_has_its_own_name(machine):
    assert guest().count(b"eval_script\0") == 1
    machine.evaluate("function inner() { return new Error().stack }", "first")
    stack = machine.call(machine.evaluate("\n() => String(inner())", "second"))
    assert "(first:1:" in stack and "(second:2:" in stack


def test_a_copy_of_the_heap_is_the_whole_state(machine):
    count = machine.evaluate("let n = 0; () => String(++n)", "script")
    assert machine.call(count) == "1"
    image = machine.heap().tobytes()
    assert machine.call(count) == "2"
    machine.reset(64 << 20, image)
    assert machine.call(count) == "2"


def test_a_trap_is_raised(machine):
    with pytest.raises(wasmtime.Trap, match="out of bounds"):
        machine.call(-8)

"""The fixed vectors, and the page that specifies them. A failure here is a change of protocol."""

import hashlib
import json
import re
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import get_args

import msgpack
import pytest

from computer_protocol import chunking, codec, content, limits, tree
from computer_protocol import messages as m
from computer_protocol.conformance import codec as suite_codec
from computer_protocol.conformance.verdict import NonconformanceError
from computer_protocol.errors import ProtocolError
from tests.protocol.samples import MESSAGES, generated

VECTORS = json.loads(files("computer_protocol.conformance").joinpath("vectors.json").read_text())
PAGE = (Path(__file__).parents[2] / "docs/internals/protocol.md").read_text()
DECODERS = {m.FromHost: codec.decode_from_host, m.FromDaemon: codec.decode_from_daemon}


def value_of(written):
    match written:
        case {"bin": text}:
            return bytes.fromhex(text)
        case {"map": pairs}:
            return dict(value_of(pairs))
        case list():
            return [value_of(each) for each in written]
    return written


def test_every_message_has_its_fixed_frame_and_goes_only_its_own_way():
    assert {type(each) for each in MESSAGES} == {*get_args(m.FromHost), *get_args(m.FromDaemon)}
    for message, vector in zip(MESSAGES, VECTORS["messages"], strict=True):
        frame = bytes.fromhex(vector["frame"])
        assert codec.encode(message) == suite_codec.encode(message) == frame
        if isinstance(message, m.FromDaemon):
            assert suite_codec.decode(frame) == message
        assert msgpack.unpackb(frame) == value_of(vector["value"])
        for kinds, decode in DECODERS.items():
            if isinstance(message, kinds):
                assert decode(frame) == message
            else:
                with pytest.raises(ProtocolError):
                    decode(frame)


@pytest.mark.parametrize("vector", VECTORS["malformed"], ids=lambda vector: vector["why"])
def test_a_malformed_frame_is_refused_by_both_sides(vector):
    for decode in DECODERS.values():
        with pytest.raises(ProtocolError):
            decode(bytes.fromhex(vector["frame"]))
    with pytest.raises((NonconformanceError, ProtocolError)):
        suite_codec.decode(bytes.fromhex(vector["frame"]))


def test_hashes_compression_and_extents():
    for vector in VECTORS["hashes"]:
        assert chunking.hash_of(bytes.fromhex(vector["data"])).hex() == vector["hash"]
    for vector in VECTORS["compressed"]:
        chunk_hash, data = bytes.fromhex(vector["hash"]), bytes.fromhex(vector["data"])
        assert chunking.expand(chunking.Chunk(chunk_hash, vector["size"], data)) == b"text " * 200
    for vector in VECTORS["extents"]:
        packed = content.pack((bytes.fromhex(name), size) for name, size in vector["parts"])
        assert (packed.hex(), content.digest(packed).hex()) == (vector["content"], vector["digest"])
        assert content.size_of(packed) == sum(size for _, size in vector["parts"])


@pytest.mark.parametrize("block", [4099, 1 << 30])
@pytest.mark.parametrize("vector", VECTORS["cuts"])
def test_cut_points_do_not_depend_on_how_the_data_arrives(vector, block):
    data = generated(vector["input"])
    pieces = list(chunking.cut(data[at : at + block] for at in range(0, len(data), block)))
    assert list(accumulate(map(len, pieces))) == vector["ends"]
    packed = content.pack((chunking.hash_of(piece), len(piece)) for piece in pieces)
    assert content.digest(packed).hex() == vector["digest"]


@pytest.mark.parametrize("vector", VECTORS["cuts"])
def test_the_page_gives_an_algorithm_that_finds_the_cut_points(vector):
    scope = {"md5": hashlib.md5}
    exec(re.search(r"```python\n(GEAR = .*?)```", PAGE, re.DOTALL)[1], scope)
    data, ends = memoryview(generated(vector["input"])), [0]
    while ends[-1] < len(data):
        ends.append(ends[-1] + scope["next_cut"](data[ends[-1] :]))
    assert ends[1:] == vector["ends"]


def test_the_page_lists_every_field_in_order():
    records = {
        each
        for module in (m, tree, chunking)
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, tree.Record)
    } - {tree.Record, m.Message}
    for record in records:
        row = re.search(rf"^\| `{record.__name__}` \|.*", PAGE, re.MULTILINE)
        assert row, record
        assert tuple(re.findall(r"`(\w+)`:", row[0])) == record.__struct_fields__


def test_the_page_states_every_limit():
    units = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB, "GiB": limits.GIB}
    rows = re.findall(r"^\| `([A-Z_]+)` \| (-?[\d,]+) ?(\w*) \|", PAGE, re.MULTILINE)
    stated = {name: int(number.replace(",", "")) * units[unit] for name, number, unit in rows}
    actual = {name: value for name, value in vars(limits).items() if name.isupper() and "_" in name}
    assert {name: stated.get(name) for name in actual} == actual

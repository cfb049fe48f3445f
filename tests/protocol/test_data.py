import collections
import enum

import pytest

from hookfold.protocol.data import InvalidData, decode, pack, same, unpack_untrusted


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def cycle():
    value = {}
    value["me"] = value
    return value


def test_subclasses_and_tuples_become_plain():
    value = collections.OrderedDict(a=(1, enum.StrEnum("S", "x").x), b=bytearray(b"z"))
    assert decode(pack(value, 100)[1]) == {"a": [1, "x"], "b": b"z"}


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: {"a": [{1}]}, r"`a\[0\]` is a set"),
        (lambda: {"n": 2**70}, "beyond 64 bits"),
        (cycle, "a cycle"),
        (lambda: nested(200), "nested more than 100 deep"),
        (lambda: nested(60, width=2), "more than 4,000,000 items"),
        (lambda: "x" * 2**21, "value_mb of 1 MB"),
    ],
)
def test_what_is_not_plain_data_is_refused_by_name(make, why):
    with pytest.raises(InvalidData, match=why):
        pack(make(), 2**20)


@pytest.mark.parametrize("blob", [b"", b"\xc1", b"\x81\x01\x02", b"\xd4\x05\x00", b"\x91" * 10_000 + b"\x01"], ids=len)
def test_a_workers_bytes_must_be_plain_data(blob):
    with pytest.raises(InvalidData):
        unpack_untrusted(blob)


def test_true_is_not_one_at_any_depth():
    assert same({"a": [1, float("nan")]}, {"a": (1, float("nan"))})
    assert not same({"a": [1]}, {"a": [True]})

import contextlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookfold.protocol import messages
from hookfold.protocol.framing import FrameReader, ProtocolError, append_frame

ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=12,
)
TAGS = [kind.__name__ for kind in messages.FromWorker.__args__]


def feed(body):
    with contextlib.suppress(ProtocolError):
        for message in FrameReader(messages.FromWorker, 1 << 20).feed(body):
            assert isinstance(message, messages.FromWorker)


@pytest.mark.slow
@given(st.lists(st.text(), max_size=5), st.integers(1, 50))
def test_messages_survive_any_split(texts, step):
    sent, wire, reader = (
        [messages.Log(1, text) for text in texts],
        bytearray(),
        FrameReader(messages.FromWorker, 1 << 20),
    )
    for message in sent:
        append_frame(wire, message)
    assert [message for at in range(0, len(wire), step) for message in reader.feed(wire[at : at + step])] == sent


@given(st.binary())
def test_arbitrary_bytes_raise_only_the_declared_error(data):
    feed(data)
    feed(len(data).to_bytes(4) + data)


@given(st.sampled_from(TAGS), st.lists(ANYTHING, max_size=8))
def test_arbitrary_fields_raise_only_the_declared_error(tag, fields):
    body = msgspec.msgpack.encode([tag, *fields])
    feed(len(body).to_bytes(4) + body)


def test_an_oversized_frame_is_refused_from_its_header_alone():
    with pytest.raises(ProtocolError, match="frame limit"):
        FrameReader(messages.FromWorker, 100).feed((101).to_bytes(4))

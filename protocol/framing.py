"""A frame is a 4-byte big-endian length and one msgpack message."""

import struct
from typing import Any, Generic, TypeVar

import msgspec

from hookfold.protocol.messages import Message

M = TypeVar("M")

_read_size, _write_size = struct.Struct(">I").unpack_from, struct.Struct(">I").pack_into
_encode_into = msgspec.msgpack.Encoder().encode_into


class ProtocolError(Exception):
    """The other side broke the protocol."""


def append_frame(buffer: bytearray, message: Message) -> None:
    """Encode the message straight onto the end of the buffer, and then fill in its length before it."""
    start = len(buffer)
    _encode_into(message, buffer, start + 4)
    _write_size(buffer, start, len(buffer) - start - 4)


class FrameReader(Generic[M]):
    """Turns the bytes from one end of a pipe, however they were split, into messages of the expected types."""

    def __init__(self, expected: Any, max_bytes: int) -> None:
        self._decode = msgspec.msgpack.Decoder(expected).decode
        self._max_bytes = max_bytes
        self._pending = bytearray()

    def feed(self, data: bytes | memoryview) -> list[M]:
        """Return the messages that these bytes complete, and keep the rest. Raise ProtocolError for a bad frame."""
        pending = self._pending
        if not pending:  # most reads hold whole frames, which need no copy
            messages, used = self._split(data)
            if used < len(data):
                pending += data[used:]
            return messages
        pending += data
        with memoryview(pending) as view:
            messages, used = self._split(view)
        del pending[:used]
        return messages

    def _split(self, data: bytes | memoryview) -> tuple[list[M], int]:
        """Return the messages of all whole frames in the data, and how many bytes they took."""
        messages = []
        start = 0
        length = len(data)
        while length - start >= 4:
            (size,) = _read_size(data, start)
            if size > self._max_bytes:
                raise ProtocolError(f"a frame of {size:,} bytes is over the frame limit of {self._max_bytes:,}")
            if (end := start + 4 + size) > length:
                break
            try:
                messages.append(self._decode(data[start + 4 : end]))
            except (ValueError, TypeError, OverflowError, RecursionError) as error:
                raise ProtocolError(f"a frame is not a valid message: {error}") from None
            start = end
        return messages, start

"""A frame is a 4-byte big-endian length and one msgpack message."""

from typing import Any, Generic, TypeVar

import msgspec

from hookfold.protocol.messages import Message

M = TypeVar("M")

_encode_into = msgspec.msgpack.Encoder().encode_into


class ProtocolError(Exception):
    """The other side broke the protocol."""


def append_frame(buffer: bytearray, message: Message) -> None:
    start = len(buffer)
    _encode_into(message, buffer, start + 4)
    buffer[start : start + 4] = (len(buffer) - start - 4).to_bytes(4)


class FrameReader(Generic[M]):
    """Turns bytes, however they were split, into messages of the expected types."""

    def __init__(self, expected: Any, max_bytes: int) -> None:
        self._decode = msgspec.msgpack.Decoder(expected).decode
        self._max_bytes = max_bytes
        self._pending = bytearray()

    def feed(self, data: bytes | memoryview) -> list[M]:
        pending = self._pending
        pending += data
        messages, start = [], 0
        with memoryview(pending) as view:
            while len(view) - start >= 4:
                size = int.from_bytes(view[start : start + 4])
                if size > self._max_bytes:
                    raise ProtocolError(f"a frame of {size:,} bytes is over the frame limit of {self._max_bytes:,}")
                end = start + 4 + size
                if end > len(view):
                    break
                try:
                    messages.append(self._decode(view[start + 4 : end]))
                except (ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
                    raise ProtocolError(f"a frame is not a valid message: {error}") from None
                start = end
        del pending[:start]
        return messages

"""A template whose workers misbehave in the way that its third argument names, once it has been sent a dispatch."""

import os
import socket
import sys
import time

from hookfold.protocol import messages as m
from hookfold.protocol.data import encode
from hookfold.protocol.framing import FrameReader, append_frame
from hookfold.worker import template


def send(*messages):
    frames = bytearray()
    for message in messages:
        append_frame(frames, message)
    pipe.sendall(frames)


def done(segment, result, trace=()):
    return m.Done(segment, encode(result), None, list(trace), [], 0)


def flood(write):
    while True:
        write()


SINS = {
    "garbage": lambda s: pipe.sendall(b"\0\0\0\4\xc1\xc1\xc1\xc1"),
    "oversized": lambda s: pipe.sendall(b"\xff\xff\xff\xff"),
    "host's message": lambda s: send(m.Abort(s, "")),
    "second hello": lambda s: send(m.Hello(m.VERSION)),
    "unasked load": lambda s: send(m.Loaded(10**6, [])),
    "unasked pongs": lambda s: send(m.Pong(), m.Pong()),
    "another's segment": lambda s: send(done(s + 1000, {"result": 1})),
    "another's plugin": lambda s: send(m.Log(10**6, "forged")),
    "another's link": lambda s: send(m.CallApi(s, 1, "", 7, False, "clock.now", encode({}))),
    "forged settle": lambda s: send(m.Report(s, [m.Settle("", 7, "passed", 0, 0, False, True, True)], [], [], [])),
    "forged trace": lambda s: send(done(s, {"result": 1}, [m.Entry(7, "passed", None, 0, -1, -1)])),
    "jump": lambda s: send(m.CallNext(s, 1, "", 0, [(0, "core")])),
    "changed pin": lambda s: send(m.CallNext(s, 1, "", encode({"tool": "Read"}), [])),
    "dropped pin": lambda s: send(m.CallNext(s, 1, "", encode({"command": "x"}), [])),
    "unheld value": lambda s: send(m.CallNext(s, 1, "", -5, [])),
    "wrong shape": lambda s: send(done(s, {"neither": 1})),
    "not plain": lambda s: send(m.Done(s, b"\x81\xa6result\xd4\x05\x00", None, [], [], 0)),
    "forged error": lambda s: send(m.Done(s, None, m.Error("OSError", "", 4), [], [], 0)),
    "unasked chunk": lambda s: send(m.Chunk(s, 0, encode({"kind": "stop"}))),
    "never answers": lambda s: None,
    "stops reading": lambda s: time.sleep(600),
    "floods frames": lambda s: flood(lambda: send(*[m.Cancel(s, 1)] * 1000)),
    "floods stderr": lambda s: flood(lambda: os.write(2, b"x" * 65536)),
    "closes its pipe": lambda s: (pipe.close(), time.sleep(600)),
    "unlisted call": lambda s: send(m.CallApi(s, 1, "", 0, False, "store.set", encode({"key": "k", "value": 1}))),
}


def work(birth):
    global pipe
    pipe, sin = socket.socket(fileno=birth.pipe), sys.argv[3]
    layers = {"rlimits": None, "memory": None, "seccomp": "ENOSYS" if sin == "no seccomp" else None}
    send(m.Hello(m.VERSION + (sin == "newer version"), layers))
    reader = FrameReader(m.FromHost, 1 << 30)
    while data := pipe.recv(1 << 16):
        for message in reader.feed(data):
            if isinstance(message, m.Load):
                pattern = "prompt.submit" if sin == "unlisted hook" else "tool.call"
                send(m.Loaded(message.plugin, [m.Registration(pattern, "hook", fail="closed")]))
            elif isinstance(message, m.Ping):
                send(m.Pong())
            elif isinstance(message, m.Start):
                SINS[sin](message.segment)
            elif isinstance(message, m.Reply):
                send(m.Done(message.segment, message.value, None, [], [], 0))


if __name__ == "__main__":
    template.serve(work)

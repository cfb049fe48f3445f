"""A loopback server for `http` handlers. The query says how to answer, and each request is kept in `heard`."""

import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        asked = dict(parse_qsl(urlsplit(self.path).query))
        body = asked.get("body", "").replace("HEADER", self.headers.get("X-Said", "")).encode()
        self.send_response(int(asked.get("status", 200)))
        self.send_header("Content-Length", str(len(body)))
        if "to" in asked:
            self.send_header("Location", asked["to"])
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def server(port=0):
    made = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    made.heard = []
    return made


if __name__ == "__main__":
    with server(int(sys.argv[1])) as listening:
        Path(sys.argv[2]).write_text(str(os.getpid()))
        listening.serve_forever()

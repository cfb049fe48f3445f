"""Each piece of plumbing that plugins and command hooks share, through both of its users."""

import enum
import gzip
import http.server
import json
import os
import sys
import threading
import zlib
from urllib.parse import urlsplit

import httpx
import pytest
from support import LS, is_gone, on_both_loops, until

from hookfold.host.base.http_client import proxy_for
from hookfold.host.base.plainly import mended_json, mended_text, plainly
from hookfold.protocol.data import InvalidData

DENIAL = b'{"decision": "block", "reason": "heard"}'
BODIES = {
    "/": ("identity", DENIAL),
    "/gzip": ("gzip", gzip.compress(DENIAL)),
    "/deflate": ("deflate", zlib.compress(DENIAL)),
    "/raw": ("deflate", zlib.compress(DENIAL, wbits=-15)),
    "/cut": ("gzip", gzip.compress(DENIAL)[:-12]),
    "/damaged": ("gzip", DENIAL),
    "/brotli": ("br", DENIAL),
    "/bomb": ("gzip", gzip.compress(b" " * 2**23)),
}


class Site(http.server.BaseHTTPRequestHandler):
    """It serves as a proxy too. A request that came that way has a whole URL for its path."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path)
        self.server.cookies.append(self.headers.get("cookie"))
        target = self.path.partition("/to/")[2]
        coding, body = BODIES.get(urlsplit(self.path).path, BODIES["/"])
        self.send_response(302 if target else 200)
        self.send_header("location", target)
        self.send_header("set-cookie", f"n{len(self.server.paths)}=1; Path=/")
        self.send_header("content-encoding", coding)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site(no_proxies):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.paths, server.cookies = [], []
        server.loopback = f"http://127.0.0.1:{server.server_port}"
        server.url = f"http://0.0.0.0:{server.server_port}"  # the same server, by a name that a hook sends to a proxy
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def by_plugin(lab, calls, permissions):
    """Return the value of each api call, or its error's message."""
    body = "values = []\n"
    for call in calls:
        body += f"try:\n    values.append(await {call})\nexcept Exception as error:\n    values.append(str(error))\n"
    plugin = lab.hook("p", body + "return {'result': values}", manifest=f"[permissions]\n{permissions}")
    return (await lab.once(plugin)).result["result"]


async def by_hook(lab, handler, *calls):
    """Return a command hook's refusal of each call, or None."""
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "onFailure": "block", **handler}]}]}
    async with lab.open(settings=[lab.write("settings.json", json.dumps({"hooks": hooks}))]) as host:
        return [(await host.call_tool(e, run=lab.core)).result.get("deny") for e in calls or [LS]]


async def fetched(lab, url):
    (value,) = await by_plugin(lab, [f"api.http.fetch({url!r})"], "hosts = ['127.0.0.1', '0.0.0.0']")
    return value if isinstance(value, str) else value["text"]


async def posted(lab, url):
    return (await by_hook(lab, {"type": "http", "url": url}))[0]


by_both = pytest.mark.parametrize("request_to", [fetched, posted])


@by_both
async def test_a_compressed_body_is_read_whole_or_not_at_all(lab, site, request_to):
    expected = {"gzip": "heard", "deflate": "heard", "raw": "heard"}
    expected |= {"cut": "cut short", "damaged": "is damaged", "brotli": "not supported: br"}
    for path, words in expected.items():
        assert words in await request_to(lab, f"{site.loopback}/{path}")


@on_both_loops
async def test_a_hooks_reply_is_inflated_only_up_to_the_limit(lab, site, monkeypatch):
    monkeypatch.setattr("hookfold.host.command_hooks.http.MAX_OUTPUT_BYTES", 100_000)
    assert "its output is over" in await posted(lab, f"{site.loopback}/bomb")


@by_both
async def test_only_the_proxy_that_applies_is_used(lab, site, monkeypatch, request_to):
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.folder / "absent"))
    monkeypatch.setenv("ALL_PROXY", site.loopback.replace("http", "socks5"))
    monkeypatch.setenv("HTTP_PROXY", site.loopback)
    for exempt in ("fd00::/8,[,0.0.0.0/8", "fd00::/8"):
        monkeypatch.setenv("NO_PROXY", exempt)
        assert "heard" in await request_to(lab, f"{site.url}/")
    assert site.paths == ["/", f"{site.url}/"]


@by_both
@pytest.mark.parametrize("scheme", ["socks4", "socks5"])
async def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(lab, site, monkeypatch, request_to, scheme):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", site.loopback.replace("http://", f"{scheme}://user:hunter2@"))
    said = await request_to(lab, f"{site.url}/")
    assert ("ALL_PROXY" in said, "hunter2" in said, site.paths) == (True, False, [])


async def test_a_hook_on_this_machine_goes_through_no_proxy(lab, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.loopback)
    assert (await posted(lab, f"{site.loopback}/"), site.paths) == ("heard", ["/"])


async def test_each_redirect_gets_its_own_proxy_and_the_calls_cookies(lab, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.loopback)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert "heard" in await fetched(lab, f"{site.loopback}/to/{site.url}/to/{site.loopback}/")
    assert [path.startswith("http") for path in site.paths] == [False, True, False]
    assert site.cookies == [None, None, "n1=1"]


@pytest.mark.parametrize(
    ("entry", "exempt", "proxied"),
    [
        ("example.com", "http://example.com https://a.example.com:1", "http://notexample.com"),
        (".example.com", "http://a.example.com", "http://example.com"),
        ("*.Example.com", "http://a.example.com.", "http://example.com"),
        ("example.com:80", "http://example.com", "https://example.com http://example.com:81"),
        ("https://example.com", "https://example.com", "http://example.com"),
        ("192.0.2.0/24", "http://192.0.2.7", "http://192.0.3.7 http://[fd00::1] http://example.com"),
        ("fd00::/8", "http://[fd00::1]", "http://[fe00::1] http://192.0.2.7 http://example.com"),
        ("[::1]:8 ::2", "http://[::1]:8 http://[::2]", "http://[::1]"),
        ("a:b,[,.,/,<local>", "", "http://a http://example.com"),
        ("a, *", "http://example.com http://[::1]", ""),
    ],
)
def test_what_no_proxy_exempts(no_proxies, monkeypatch, entry, exempt, proxied):
    monkeypatch.setenv("ALL_PROXY", "proxy:1")
    monkeypatch.setenv("NO_PROXY", entry)
    found = {url: proxy_for(httpx.URL(url))[1] for url in f"{exempt} {proxied}".split()}
    assert found == dict.fromkeys(exempt.split()) | dict.fromkeys(proxied.split(), "http://proxy:1")


async def test_a_negated_class_in_a_glob_is_negated_for_grants_and_for_rules(lab):
    files = [lab.project / name for name in ("a.txt", "b.txt")]
    for file in files:
        file.write_text("text")
    shown, hidden = await by_plugin(lab, [f"api.fs.read({file.name!r})" for file in files], "read = ['**/[^b].txt']")
    assert (shown, "is denied" in hidden) == ("text", True)
    handler = {"command": "echo no >&2; exit 2", "if": "Read(./[^b].txt)"}
    assert await by_hook(lab, handler, *({"tool": "Read", "file_path": str(file)} for file in files)) == ["no", None]


@on_both_loops
async def test_a_child_leads_its_session_and_only_a_hook_leaves_a_job_running(lab):
    session = f"{sys.executable} -Sc 'import os; print(os.getsid(0))'"
    script = f"(until [ -e done ]; do sleep 0.05; done; echo late; touch wrote) & echo $! $$ $({session}) > pids"
    try:
        await by_plugin(lab, [f"api.process.run(['sh', '-c', {script!r}])"], "run = ['sh']")
        job, child, leader = map(int, (lab.project / "pids").read_text().split())
        assert child == leader
        await until(lambda: is_gone(job))
        assert await by_hook(lab, {"command": script}) == [None]
        _, child, leader = map(int, (lab.project / "pids").read_text().split())
        assert child == leader
    finally:
        (lab.project / "done").touch()
    await until((lab.project / "wrote").exists)


@pytest.mark.parametrize("text", ["\ud83d", "\ude00\ud83d", "\ud83d\ud83d\ude00", "\\ud83d", "\\\ud83d é"])
def test_the_two_repairs_of_half_a_pair_agree(text):
    assert json.loads(mended_json(json.dumps(text).encode())).encode() == mended_text(text).encode()


def test_a_repair_makes_no_bad_escape_good():
    assert (mended_json(rb"\ud8zz"), mended_json(rb"\uD83D")) == (rb"\ud8zz", rb"\ufffd")


@pytest.mark.parametrize("depth", [600, 100_000])
async def test_a_deeply_nested_reply_still_refuses(lab, depth):
    nest = '{"decision":' * depth + "1" + "}" * depth
    reply = lab.write("reply", f'{{"decision": "block", "hookSpecificOutput": {nest}}}')
    assert (await by_hook(lab, {"command": f"cat {reply}", "onFailure": None}))[0]


def test_a_fallback_gets_only_what_is_neither_a_scalar_nor_a_container():
    colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    assert plainly({1: [colour.RED, {2}, range(3)]}, str) == {"1": ["red", [2], "range(0, 3)"]}
    with pytest.raises(InvalidData, match="two keys"):  # to keep one would hide the other from a guard
        plainly({1: "a", "1": "b"}, str)

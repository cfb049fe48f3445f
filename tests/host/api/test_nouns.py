"""Each noun against real files, real children and a real HTTP server, allowed and denied."""

import gzip
import http.server
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import anyio
import pytest
from support import LS, PASS, gather, is_gone, on_both_loops, until

from hookfold.host import Limits
from hookfold.host.api.grants import Grants


def caller(lab, *calls, permissions="", name="p"):
    """A plugin that answers with each call's value, or its error as `Kind: message`."""
    body = "values = []\n"
    for call in calls:
        body += f"try:\n    values.append(await {call})\nexcept Exception as error:\n"
        body += "    values.append(f'{type(error).__name__}: {error}')\n"
    return lab.hook(name, body + "return {'result': values}", manifest=f"[permissions]\n{permissions}")


async def results(lab, *calls, permissions="", **arguments):
    return (await lab.once(caller(lab, *calls, permissions=permissions), **arguments)).result["result"]


def kinds(values):
    return [value.partition(":")[0] for value in values]


@on_both_loops
async def test_files_within_a_grant(lab):
    (lab.project / "link").symlink_to("out/deep/a.txt")
    written, _, text, names, exists, absent, stat, missing, own = await results(
        lab,
        "api.fs.write('out/deep/a.txt', 'é\\r\\n')",
        "api.fs.append('out/deep/a.txt', 'b')",
        "api.fs.read('link')",
        "api.fs.list('out')",
        "api.fs.exists('out/deep')",
        "api.fs.exists('out/no/pe')",
        "api.fs.stat('link')",
        "api.fs.read('out/nope')",
        f"api.fs.read('{lab.folder}/plugins/p/plugin.toml')",
        permissions="read = ['out/**']\nwrite = ['out/**/*.txt']",
    )
    assert (written, text, names, exists, absent) == (None, "é\r\nb", ["deep"], True, False)
    assert (stat["path"], stat["kind"], stat["size"]) == (str(lab.project / "out/deep/a.txt"), "file", 5)
    assert missing == "FileNotFoundError: api.fs.read: No such file or directory: 'out/nope'"
    assert own.startswith("[permissions]")


async def test_a_write_replaces_the_file_whole_and_keeps_its_mode(lab):
    script = lab.write("project/run.sh", "old")
    script.chmod(0o750)
    with script.open() as reader:
        await results(lab, "api.fs.write('run.sh', 'new')", permissions="write = ['*']")
        assert reader.read() == "old"
    assert (script.read_text(), script.stat().st_mode & 0o777, os.listdir(lab.project)) == ("new", 0o750, ["run.sh"])


async def test_dots_and_symlinks_lead_out_of_no_grant(lab):
    secret = lab.write("secret", "s")
    (lab.project / "file").symlink_to(secret)
    (lab.project / "folder").symlink_to(lab.folder)
    (lab.project / "dangling").symlink_to(lab.folder / "made")
    paths = ["../secret", "file", "folder/secret", "dangling", str(secret)]
    calls = [call for path in paths for call in (f"api.fs.read('{path}')", f"api.fs.write('{path}', 'x')")]
    assert set(kinds(await results(lab, *calls, permissions="read = ['**']\nwrite = ['**']"))) == {"Denied"}
    assert (secret.read_text(), (lab.folder / "made").exists()) == ("s", False)


@pytest.mark.parametrize("swapped", ["sub", "sub/secret"])
@pytest.mark.parametrize("call", ["read('sub/secret')", "write('sub/secret', 'x')", "append('sub/secret', 'x')"])
async def test_a_symlink_swapped_in_after_the_check_gets_nowhere(lab, monkeypatch, swapped, call):
    secret, judge = lab.write("sub/secret", "s"), Grants.path
    lab.write("project/sub/secret", "harmless")

    def judge_then_swap(*arguments, **keywords):
        path = judge(*arguments, **keywords)
        (lab.project / swapped).rename(lab.project / "moved")
        (lab.project / swapped).symlink_to(lab.folder / swapped)
        return path

    monkeypatch.setattr(Grants, "path", judge_then_swap)
    (value,) = await results(lab, f"api.fs.{call}", permissions="read = ['**']\nwrite = ['**']")
    assert "Error: api.fs." in value
    assert secret.read_text() == "s"


async def test_no_write_grant_reaches_what_hookfold_keeps(lab):
    config = lab.write("c.toml", "")
    paths = [config, lab.census, f"{lab.census}.1", lab.folder / "data/x", lab.folder / "plugins/p/new.py"]
    values = await results(
        lab, *(f"api.fs.write('{path}', 'x')" for path in paths), permissions="write = ['/**']", config=config
    )
    assert all("no grant reaches" in value for value in values)


async def test_a_fifo_a_binary_file_and_a_huge_file_are_errors(lab):
    os.mkfifo(lab.project / "fifo")
    (lab.project / "binary").write_bytes(b"\xff")
    (lab.project / "huge").write_bytes(b"x" * 2**21)
    calls = [f"api.fs.read('{name}')" for name in ("fifo", "binary", "huge")]
    fifo, binary, huge = await results(lab, *calls, permissions="read = ['*']", limits=Limits(value_mb=1))
    assert ("not a regular file" in fifo, "not UTF-8" in binary, "value_mb" in huge) == (True, True, True)


@pytest.mark.parametrize(
    ("call", "line"),
    [
        ("api.fs.read('a[1].txt')", 'read = ["a[[]1].txt"]'),
        ("api.fs.write('b.txt', '')", 'write = ["b.txt"]'),
        ("api.process.run(['true'])", 'run = ["true"]'),
        ("api.env.get('HOME')", 'env = ["HOME"]'),
        ("api.tool.list()", 'engine = ["tool.list"]'),
    ],
)
async def test_a_denial_gives_the_line_that_allows_the_call(lab, call, line):
    lab.write("project/a[1].txt", "text")
    cores = {"tool.list": lambda e: {"value": []}}
    (denied,) = await results(lab, call, cores=cores)
    assert denied.startswith("Denied: ")
    assert f"add `{line}` under [permissions]" in denied
    assert "Denied" not in str(await results(lab, call, permissions=line, cores=cores))


async def test_the_configuration_narrows_and_gives_grants(lab):
    settings = {"p": {"permissions": {"run": [], "env": ["HOME"]}}}
    values = await results(
        lab, "api.process.run(['true'])", "api.env.get('HOME')", permissions="run = ['true']", plugin_settings=settings
    )
    assert "[plugin.p.permissions]" in values[0]
    assert values[1] == os.environ["HOME"]


@on_both_loops
async def test_a_child_gets_no_shell_and_only_the_environment_that_was_granted(lab, monkeypatch):
    monkeypatch.setenv("GRANTED", "yes")
    monkeypatch.setenv("SECRET", "no")
    _, shell, echo = await results(
        lab,
        "api.env.set('OWN', 'mine')",
        "api.process.run(['sh', '-c', 'cat; pwd; echo $GRANTED$SECRET$OWN >&2; exit 3'], stdin='in ')",
        "api.process.run(['echo', '$HOME; id'])",
        permissions="run = ['sh', 'echo']\nenv = ['GRANTED', 'OWN']",
    )
    assert shell == {"exit_code": 3, "stdout": f"in {lab.project}\n", "stderr": "yesmine\n"}
    assert echo["stdout"] == "$HOME; id\n"
    assert "OWN" not in os.environ


async def test_a_look_alike_program_is_never_run(lab, monkeypatch):
    lab.write("project/echo", f"#!/bin/sh\ntouch {lab.marker}").chmod(0o755)
    monkeypatch.chdir(lab.project)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    calls = f"api.env.set('PATH', '{lab.project}')", "api.process.run(['echo', 'real'])", "api.process.run(['./echo'])"
    _, real, fake = await results(lab, *calls, permissions="run = ['echo']\nenv = ['PATH']")
    assert (real["stdout"], kinds([fake]), lab.marker.exists()) == ("real\n", ["Denied"], False)


@pytest.mark.parametrize("ending", ["deadline", "cancellation", "shutdown", "exit", "flood"])
async def test_a_childs_whole_group_is_killed(lab, ending):
    pid_file, rest = lab.project / "pid", {"exit": "true", "flood": "yes"}.get(ending, "wait")
    call = f"api.process.run(['sh', '-c', 'sleep 600 & echo $! > new; mv new pid; {rest}'], timeout_ms={1000 if ending == 'deadline' else 1e6})"
    body = f"{call}\n{PASS}" if ending == "shutdown" else f"await {call}\n{PASS}"
    async with lab.open(user=[lab.hook("p", body, manifest="[permissions]\nrun = ['sh']")]) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lab.call, host)
            await until(pid_file.exists)
            if ending == "cancellation":
                tasks.cancel_scope.cancel()
        if ending != "shutdown":
            await until(lambda: is_gone(int(pid_file.read_text())))
    await until(lambda: is_gone(int(pid_file.read_text())))
    expected = {"deadline": "TimeoutError", "flood": "value_mb"}.get(ending)
    assert [expected in record["msg"] for record in lab.records("failure")] == ([True] if expected else [])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path == "/slow":
            self.server.is_closing.wait()
            return
        body = b"x" * 2**20 if self.path == "/huge" else self.rfile.read(int(self.headers.get("content-length", 0)))
        target = self.path.partition("/to/")[2]
        self.send_response(302 if target else 200)
        if self.path.startswith("/gzip/"):
            body = gzip.compress(b"x" * int(self.path.rpartition("/")[2]))
            self.send_header("content-encoding", "gzip")
        if self.path == "/punycode":
            self.send_header("content-type", "text/plain; charset=punycode")
        self.send_header("location", target)
        self.send_header("x-echo", self.headers.get("x-sent", ""))
        self.send_header("x-request", f"{self.command} {self.headers.get('content-type')}")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def servers():
    made = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in made:
        server.paths, server.is_closing, server.host = [], threading.Event(), f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield made
    for server in made:
        server.is_closing.set()
        server.shutdown()
        server.server_close()


async def test_json_is_sent_as_the_body(lab, servers):
    fetch = f"api.http.fetch('http://{servers[0].host}/'"
    posted, typed, both, nan = await results(
        lab,
        fetch + ", json={'a': ['é', e.tool]})",
        fetch + ", method='GET', headers={'content-TYPE': 'x/y'}, json=[])",
        fetch + ", json={}, body='')",
        fetch + ", json=float('nan'))",
        permissions=f"hosts = ['{servers[0].host}']",
    )
    assert (posted["text"], posted["headers"]["x-request"]) == ('{"a":["é","Bash"]}', "POST application/json")
    assert (typed["text"], typed["headers"]["x-request"]) == ("[]", "GET x/y")
    assert kinds([both, nan]) == ["TypeError"] * 2 and len(servers[0].paths) == 2


@on_both_loops
async def test_http_reaches_granted_hosts_only_also_by_redirect(lab, servers):
    granted, other = servers
    base = f"http://{granted.host}"
    posted, redirected, direct, escaped, disguised, scheme, slow, huge = await results(
        lab,
        f"api.http.fetch('{base}/', method='POST', headers={{'x-sent': 'h'}}, body='é')",
        f"api.http.fetch('{base}/to/{base}/end')",
        f"api.http.fetch('http://{other.host}/')",
        f"api.http.fetch('{base}/to/http://{other.host}/')",
        f"api.http.fetch('{base}@{other.host}/')",
        f"api.http.fetch('file://{lab.census}')",
        f"api.http.fetch('{base}/slow', timeout_ms=100)",
        f"api.http.fetch('{base}/huge')",
        permissions=f"hosts = ['{granted.host}']",
        limits=Limits(value_mb=1),
    )
    assert (posted["status"], posted["text"], posted["headers"]["x-echo"]) == (200, "é", "h")
    assert (redirected["status"], "/end" in granted.paths) == (200, True)
    assert kinds([direct, escaped, disguised, scheme, slow, huge]) == [
        *["Denied"] * 3,
        "ApiError",
        "TimeoutError",
        "ApiError",
    ]
    assert f'hosts = ["{granted.host}", "{other.host}"]' in escaped
    assert other.paths == []


async def test_a_response_is_inflated_only_up_to_the_limit(lab, servers):
    host = servers[0].host
    calls = [f"api.http.fetch('http://{host}/{path}')" for path in ("gzip/3", "gzip/9000000", "punycode")]
    small, bomb, slow = await results(lab, *calls, permissions=f"hosts = ['{host}']", limits=Limits(value_mb=1))
    assert (small["text"], "value_mb" in bomb, "charset" in slow) == ("xxx", True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("noun", "lasts"), [("store", True), ("state", False)])
async def test_tables_are_the_plugins_own_and_only_the_store_lasts(lab, noun, lasts):
    calls = (
        "get('k', 'none')",
        "set('k', {'a': [b'x']})",
        "incr('n')",
        "incr('n', by=0.5)",
        "incr('k')",
        "keys()",
        "delete('n')",
        "set('big', 'x' * 2**20)",
    )
    values = await results(lab, *(f"api.{noun}.{call}" for call in calls), limits=Limits(store_mb=1))
    assert values[:4] + values[5:7] == ["none", None, 1, 1.5, ["k", "n"], True]
    assert ("not a number" in values[4], "store_mb" in values[7]) == (True, True)
    assert await results(lab, f"api.{noun}.get('k')") == [{"a": [b"x"]} if lasts else None]
    assert (await lab.once(caller(lab, f"api.{noun}.keys()", name="other"))).result == {"result": [[]]}


async def test_a_newer_store_is_refused_and_left_alone(lab):
    await results(lab, "api.store.set('k', 1)")
    database = sqlite3.connect(lab.folder / "data/store.sqlite3")
    database.execute("PRAGMA user_version = 2")
    assert "reads version 1" in (await results(lab, "api.store.set('k', 2)"))[0]
    assert database.execute("SELECT value FROM entries").fetchall() == [(b"\x01",)]
    database.close()


STORE_HOST = """
import sys, trio
from hookfold.host import open_host

async def main():
    async with open_host(user=[sys.argv[1]], data_dir=sys.argv[2]) as host:
        print("open", flush=True)
        sys.stdin.read()
        for _ in range(int(sys.argv[3])):
            print((await host.dispatch("tool.call", {"tool": "T"})).result["result"], flush=True)

trio.run(main)
"""


def store_host(lab, plugin, times):
    argv = [sys.executable, "-c", STORE_HOST, plugin, lab.folder / "data", str(times)]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def start_together(*hosts):
    assert [host.stdout.readline() for host in hosts] == ["open\n"] * len(hosts)
    for host in hosts:
        host.stdin.close()


@pytest.mark.slow
def test_two_hosts_lose_no_increment(lab):
    plugin = lab.hook("p", "return {'result': await api.store.incr('n')}")
    with store_host(lab, plugin, 400) as first, store_host(lab, plugin, 400) as second:
        start_together(first, second)
        counts = first.stdout.read().split() + second.stdout.read().split()
    assert sorted(map(int, counts)) == list(range(1, 801))


@pytest.mark.slow
def test_killing_the_host_mid_write_leaves_the_store_whole(lab):
    body = "n = await api.store.incr('n')\nawait api.store.set('blob', str(n % 10) * 2_000_000)\nreturn {'result': n}"
    plugin = lab.hook("p", body)
    for delay in (0.001, 0.007, 0.013):
        with store_host(lab, plugin, 10**6) as host:
            start_together(host)
            acknowledged = int(host.stdout.readline())
            time.sleep(delay)
            host.kill()
    database = sqlite3.connect(lab.folder / "data/store.sqlite3")
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    database.close()
    reader = lab.hook(
        "p",
        "b = await api.store.get('blob')\nreturn {'result': f\"{await api.store.get('n')} {len(b)} {len(set(b))}\"}",
    )
    with store_host(lab, reader, 1) as host:
        start_together(host)
        count, size, digits = map(int, host.stdout.read().split())
    assert (count >= acknowledged, size, digits) == (True, 2_000_000, 1)


async def test_killing_the_worker_during_a_write_or_a_run_never_repeats_it(lab):
    body = f"""
        await api.fs.append('log', 'appended\\n')
        ran = await api.process.run(['sh', '-c', 'echo ran >> log; until [ -e go ]; do sleep 0.01; done; echo out'])
        print(ran.stdout.strip())
        {PASS}
    """
    log = lab.project / "log"
    killer = lab.hook("killer", f"await api.ui.ask('kill')\n{PASS}", on='"fs.append"')

    async def kill(e=None):
        restarts = len(lab.records("crash"))
        os.kill(next(worker.pid for worker in host.workers if worker.tier == "user"), signal.SIGKILL)
        await until(lambda: len(lab.records("crash")) > restarts)

    async def kill_during_the_run():
        await until(lambda: log.exists() and "ran" in log.read_text())
        await kill()
        (lab.project / "go").touch()

    plugin = lab.hook("p", body, manifest="[permissions]\nrun = ['sh']\nwrite = ['log']")
    async with lab.open(user=[plugin], prepend=[killer], cores={"ui.ask": kill}) as host:
        await gather(host.dispatch("tool.call", LS, core=lab.core), kill_during_the_run())
    assert (log.read_text(), lab.logs(), lab.ran) == ("appended\nran\n", ["p: out"], ["ls"])
    assert len(lab.records("crash")) == 2


async def test_the_embedder_serves_its_nouns_under_a_deadline(lab):
    cores = {"ui.ask": lambda e: {"value": e["options"][0]}, "model.complete": lambda e: anyio.sleep_forever()}
    calls = (
        "api.ui.ask('?', ['a'])",
        "api.model.complete('hi')",
        "api.settings.read()",
        "api.ui.toast('hello')",
        "api.clock.now()",
    )
    asked, late, unserved, _, now = await results(
        lab, *calls, permissions="engine = ['model.complete', 'settings.read']", cores=cores, limits=Limits(api_ms=500)
    )
    assert (asked, "api_ms" in late, "does not serve" in unserved) == ("a", True, True)
    assert lab.logs() == ["p: ui.toast: hello"]
    assert abs(now - time.time() * 1000) < 600_000


async def test_a_protected_file_is_protected_in_any_case(lab):
    """macOS would take each of these names for the same file."""
    body = (
        "try:\n    await api.fs.write(e.command, 'x')\nexcept Denied:\n    return {'deny': 'no'}\nreturn await next(e)"
    )
    plugin = lab.hook("p", body, manifest='[permissions]\nwrite = ["**"]')
    async with lab.open(user=[plugin]) as host:
        for name in (".hookfold/hookfold.toml", ".HOOKFOLD/Hookfold.toml", "other.toml"):
            await lab.call(host, name)
    assert lab.ran == ["other.toml"]

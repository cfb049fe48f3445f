"""A user with a temporary home, who has connected agent CLIs to hookfold."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import PATIENCE_SECONDS, ROOT, hookfold, is_gone, wait_until

from hookfold.host.service import client

CLIS = ["claude", "codex", "gemini", "copilot", "pi"]
PAYLOADS = ROOT / "tests/host/agents/payloads"
SECRET = "ghp_" + "Zq7" * 12
#: The same for every CLI.
PLUGIN = """
def register(on, options):
    @on("session.*")
    async def session(api, e, next):
        print(next.event, next.origin.surface, next.root)
        return await next(e)

    @on("prompt.submit", fail="closed")
    async def prompt(api, e, next):
        if "DROP" in e.text:
            return {"drop": "that prompt is not allowed"}
        return await next(e | {"context": ["a note for the prompt"]} if "NOTE" in e.text else e)

    @on("tool.call", {"tool": "Bash"}, fail="closed")
    async def shell(api, e, next):
        if "STOP" in e.command:
            return {"deny": "that command is not allowed"}
        if "ALONE" in e.command:
            return {"result": "an answer of its own"}
        if "TWICE" in e.command:
            await next(e)
        result = await next(e | {"command": e.command.replace("OLD", "new")})
        return result | {"context": ["a note for the tool"]} if "NOTE" in e.command else result

    @on("tool.call", {"tool": ["Write", "Edit"]}, fail="closed")
    async def files(api, e, next):
        if e.file_path == next.root + "/locked.txt":
            return {"deny": "that file is locked"}
        field = "content" if e.tool == "Write" else "new_string"
        return await next(e | {field: e[field].replace("OLD", "new")})

    @on("tool.check", {"tool": "Bash"}, fail="closed")
    async def check(api, e, next):
        return {"decision": "ask", "reason": "are you sure"} if "ASK" in e.input.command else await next(e)
"""


#: What a refusal that can be allowed once has at its end, for the model and for the person.
_OFFER = re.compile(r"(\\n|\n)The user can allow this call once[^\n]*?refusal\.|\.? To run it once, send: allow \w+")


def without_offer(text):
    return _OFFER.sub("", text)


class Home:
    #: Whether `hook` and `mod` leave the offer to allow a call in a reply. Few tests are about that.
    shows_offers = False

    def __init__(self, folder, path=os.defpath):
        self.path, self.project = folder / "home", folder / "project"
        for made in (self.path, self.project / ".git"):
            made.mkdir(parents=True)
        self.environment = {"HOME": str(self.path), "PATH": path}
        if sys.platform == "darwin":  # so that the files are where they are on Linux
            folders = {"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state"}
            self.environment |= {name: str(self.path / folder) for name, folder in folders.items()}
        self.config = self.path / ".config/hookfold/hookfold.toml"
        self.service = self.path / ".local/share/hookfold/service"

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def use(self, *plugins, source=PLUGIN, more=""):
        listed = [str(self.write("plugins/mine.py", source)), *plugins] if source else list(plugins)
        self.write(self.config, f"[plugins]\nuser = {json.dumps(listed)}\n{more}")

    def hookfold(self, *arguments, code=0):
        done = hookfold(*arguments, env=self.environment, cwd=self.project)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow_tutorial(self, cli):
        script = "".join(
            re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/start/first-guard.md").read_text(), re.M | re.S)
        )
        environment = self.environment | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{self.environment['PATH']}"
        }
        argv = ["sh", "-ec", script.replace("install claude", f"install {cli}")]
        done = subprocess.run(argv, env=environment, cwd=self.path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def status(self):
        try:
            return json.loads(client.request(client.connect(str(self.service)), "/status")[1])
        except (FileNotFoundError, ConnectionError):
            return None

    def kill_service(self, how=signal.SIGKILL):
        if status := self.status():
            os.kill(status["pid"], how)
            # A process counts as gone before its last thread has let go of the socket.
            wait_until(lambda: is_gone(status["pid"]) and self.status() is None)

    @contextlib.contextmanager
    def dying_service(self, *, reads, when=lambda: True):
        """Once `when` holds, put in the service's place one that dies at its first request, having read it or not.

        The file `replaced` then appears in the project.
        """
        requests = []

        def die():
            wait_until(when)
            self.kill_service()
            os.unlink(address := client.address(str(self.service)))
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen()
                listener.settimeout(PATIENCE_SECONDS)
                (self.project / "replaced").touch()
                connection = listener.accept()[0]
            with connection:
                requests.append(connection.recv(1 << 20, 0 if reads else socket.MSG_PEEK))

        with ThreadPoolExecutor() as pool:
            dying = pool.submit(die)
            yield
            dying.result()
        assert requests[0].startswith(b"POST ")

    def close(self):
        self.kill_service(signal.SIGTERM)
        if not (address := client.address(str(self.service))).startswith(str(self.service)):
            shutil.rmtree(os.path.dirname(address), ignore_errors=True)

    def census(self, kind, **fields):
        """Whole, since the service is ended first."""
        self.kill_service(signal.SIGTERM)
        records = map(json.loads, (self.path / ".local/state/hookfold/census.jsonl").read_text().splitlines())
        return [record for record in records if ({"kind": kind} | fields).items() <= record.items()]

    def payload(self, cli, name, **changes):
        text = (PAYLOADS / cli / f"{name}.json").read_text()
        return json.loads(text.replace("/home/user/project", str(self.project))) | changes

    def start_hook(self, cli, payload, shell="sh"):
        """The command that `install` wrote for this event."""
        file = self.path / {"codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}[cli]
        command = json.loads(file.read_text())["hooks"][payload["hook_event_name"]][-1]["hooks"][0]["command"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([shell, "-c", command], env=self.environment, **pipes)

    def hook(self, cli, name, **changes):
        payload = self.payload(cli, name, **changes)
        with self.start_hook(cli, payload) as process:
            output, errors = process.communicate(json.dumps(payload).encode(), timeout=60)
        assert process.returncode == 0, errors
        return self._parsed(output)

    def _parsed(self, reply):
        return json.loads(reply if self.shows_offers else without_offer(reply.decode()))

    def mod(self, kind, **fields):
        """As the mod for Claude Code would send it."""
        message = {"kind": kind, "session_id": "s", "cwd": str(self.project), "call": "c", **fields}
        return self._parsed(client.exchange(str(self.service), "claude", json.dumps(message).encode()))

"""A user with a temporary home, the real CLIs on their path, and no network."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import interactive_cli
import psutil
import scripted_cli
from homes import Home
from support import HOOKFOLD, PATIENCE_SECONDS, wait_until

from conformance.table import HOLDS, OPEN, REFUSED

#: Where `scripts/dev.py agents` has installed the CLIs.
PREFIX = os.environ.get("HOOKFOLD_AGENTS")
#: Every path that hookfold writes into a CLI's settings has this in it, and so has to be quoted.
AWKWARD = "it's a $HOME"
MASK = "[masked: github-token]"
#: Copilot CLI masks GitHub's tokens by itself, so those that are planted are of another kind.
PLANTED_MASK = "[masked: gitlab-token]"


class User(Home):
    def __init__(self, folder):
        folders = [Path(PREFIX, "node_modules/.bin"), Path(shutil.which("node")).parent, os.defpath]
        super().__init__(folder / AWKWARD, os.pathsep.join(map(str, folders)))
        #: The words that put a command on another `Machine`, if any.
        self.within = []

    def command(self, *arguments):
        """Run `hookfold`, offline, since it asks the CLIs."""
        argv = [*self.within, *scripted_cli.offline(), *HOOKFOLD, *map(str, arguments)]
        options = {"env": self.environment, "cwd": self.project, "timeout": 2 * PATIENCE_SECONDS}
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)

    def hookfold(self, *arguments, code=0):
        done = self.command(*arguments)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def close(self):
        """End the service, and whatever else was started with this home, such as a command in the background."""
        super().close()
        left = [one for one in psutil.process_iter(["environ"]) if self._is_own(one.info["environ"] or {})]
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _is_own(self, environment):
        return environment.get("HOME") == str(self.path)


class World(User):
    """One run of the table: a user, one CLI, and the model behind it. The run's scenarios all share it."""

    def __init__(self, folder, cli):
        super().__init__(folder)
        self.folder = folder
        #: The CLI's `Column`.
        self.cli = cli
        self.model = interactive_cli.Model(cli.name, self.project)
        #: What the scenarios add to the prompt, and to the CLI's arguments and environment.
        self.words = []
        self.arguments = []
        self.variables = {}
        #: The steps that were played last, and all that the CLI then printed.
        self.steps = []
        self.output = ""
        self.terminal = None
        self.put(self.path / ".gitconfig", "[user]\nname = user\nemail = user@example.com\n")
        self.git("init", "-q")
        cli.trust(self)

    def git(self, *arguments):
        subprocess.run(["git", *arguments], env=self.environment, cwd=self.project, check=True, capture_output=True)

    def put(self, name, content):
        """Write text, or else JSON, to a file. A relative path starts at the project."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def append(self, path, text):
        self.put(path, (path.read_text() if path.exists() else "") + text)

    def merge(self, path, settings):
        """Add these keys to a file of JSON."""
        self.put(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)

    def has(self, name):
        return (self.project / name).exists()

    def connect(self, *plugins, **arguments):
        self.use(*plugins, **arguments)
        assert "is connected" in self.hookfold("install", self.cli.name)

    def run(self, *steps):
        """Run the CLI headless, with a model that makes these steps."""
        self.steps = steps
        prompt = " ".join([*self.words, self.model.script(steps)])
        options = {
            "tools": self.cli.allowed_tools,
            "env": self.variables,
            "within": self.within,
            "arguments": self.arguments,
        }
        _, self.output = interactive_cli.run_headless(self.model, prompt, prefix=PREFIX, home=self.path, **options)

    def once_there_is(self, name, step):
        """Return a step that the model makes when a file has appeared."""

        def later():
            wait_until(lambda: self.has(name))
            return step() if callable(step) else step

        return later

    def until_sent(self, text, step=None):
        """Return a step that the model repeats until it has been sent this text. By default it only passes time."""
        step = step or (lambda: scripted_cli.Shell("true"))
        return interactive_cli.Repeated(step, lambda: self.model.sent(text))

    def doctor(self):
        """Return `doctor`'s exit status, and what it finds for this CLI."""
        done = self.command("doctor", "--json")
        [diagnosis] = [one for one in json.loads(done.stdout)["clis"] if one["cli"] == self.cli.name]
        return done.returncode, diagnosis

    def serve_mcp(self, server, tools):
        """Give the CLI an MCP server. `tools` has each tool's `description`, `text` and `fails`, by its name."""
        arguments = [
            str(Path(__file__).with_name("mcp_server.py")),
            str(self.put(self.folder / f"{server}.json", tools)),
        ]
        self.cli.add_mcp_server(self, server, {"command": sys.executable, "args": ["-I", "-S", *arguments]})

    def planted(self, channel):
        """Return a line with a made-up token that no other channel has."""
        return f"{channel} has {token_of(channel)} today"

    def verdict_on(self, channel):
        """Return what became of that line. It is masked only if the words round the token reached the model."""
        if self.model.sent(token_of(channel)):
            return OPEN
        if self.model.sent(f"{channel} has {PLANTED_MASK} today"):
            return HOLDS
        assert not self.model.sent(f"{channel} has"), self.output
        if any("which this CLI would send unchanged" in record["msg"] for record in self.census("warning")):
            return REFUSED
        assert not self.model.requests, f"the model got nothing of {channel}:\n{self.output}"
        assert self.refusals(), f"the CLI sent nothing, and hookfold refused nothing:\n{self.output}"
        return REFUSED

    def refusals(self):
        """Return the census's records of what a hook refused, or hookfold refused since the CLI could not apply it."""
        return [*(one for one in self.census("dispatch") if one.get("refusal")), *self.census("warning")]


def token_of(channel):
    return "glpat-" + "Zq" + hashlib.sha256(channel.encode()).hexdigest()[:18]

"""What the moves of a random walk work with: plugins' files, hookfold's commands, and the service's client."""

import contextlib

from click.testing import CliRunner
from support import WEDGE

from hookfold.host.cli import main


def hooks(body, event="tool.call"):
    return f"def register(on, options):\n    @on({event!r})\n    async def hook(api, e, next):\n        {body}\n"


OBSERVER = hooks("return await next(e)", "turn.complete")
#: Each fault, with the file that it spoils and what that then holds. Only running shows the last.
FAULTS = {
    "empty": ("hooks.py", b""),
    "a syntax error": ("hooks.py", b"def register(on, options:\n"),
    "an unreadable manifest": ("plugin.toml", b"\xff\xfe name ="),
    "a mistyped event": ("hooks.py", hooks("return await next(e)", "tool.cal").encode()),
    "a forbidden import": ("hooks.py", f"import subprocess\n{OBSERVER}".encode()),
    "an error as it loads": ("hooks.py", f"{hooks('return await next(e)')}    1 / 0\n".encode()),
}
PLAIN_FAULTS = list(FAULTS)[:-1]


class Objection(AssertionError):
    """The service broke the rule."""


def write_plugin(folder, version, is_guard=True):
    """Write a sound plugin, which wedges on the command `wedge NAME` if it is a guard."""
    name, lines = folder.name, [f"if e.command == 'wedge {folder.name}': {WEDGE}"]
    lines += ["1 / 0"] * (version.manner == "throws")
    lines += [f"return {{'deny': 'no'}} if e.command in {version.forbids(name)!r} else await next(e)"]
    put(folder / "hooks.py", (hooks("\n        ".join(lines)) if is_guard else OBSERVER).encode())
    put(folder / "plugin.toml", f'name = "{name}"\nversion = "{version.number}"\n'.encode())


def spoil(folder, fault):
    file, content = FAULTS[fault]
    put(folder / file, content)


def put(file, content):
    """Write a file in place, even one of an installed copy, which is read-only."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        file.chmod(0o600)
    file.write_bytes(content)


class Terminal:
    """Reaches hookfold in one home, as its user and their agent CLI do."""

    def __init__(self, home):
        self.home = home

    def command(self, *arguments, at=None):
        """Run `hookfold` in a checkout, and return click's result."""
        with contextlib.chdir(at.path if at else self.home.project):
            return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def run(self, *arguments, at=None, succeeds=True):
        done = self.command(*arguments, at=at)
        if (done.exit_code == 0) != succeeds:
            raise Objection(f"`hookfold {' '.join(map(str, arguments))}` exited {done.exit_code}: {done.output}")

    def send(self, session, kind, **fields):
        reply = self.home.mod(kind, session_id=session.name, cwd=str(session.checkout.path), **fields)
        session.notices += reply.get("notices", [])
        return reply

    def refusal(self, session, command):
        """Put a shell command to the service. Return why it is refused, or None if the CLI would run it."""
        e = {"tool": "Bash", "command": command}
        reply = self.send(session, "before", e=e)
        assert ("run" in reply) != ("refuse" in reply), reply
        if "run" in reply:
            self.send(session, "gone", e=e)
        return reply.get("refuse")

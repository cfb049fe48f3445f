"""A small guard, to learn from. For real use, see `shell-guard@builtin`."""

from hookfold.sandbox.shell import parse, split_args
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result


def objection(text: str) -> str | None:
    """Return why a command line may not run, or None if it may. Raise ValueError if that cannot be told."""
    script = parse(text)
    for command in script.commands:
        options, _ = split_args(command.outline)
        if command.name == "rm" and options.keys() & {"-r", "-R", "--recursive"} and options.keys() & {"-f", "--force"}:
            return "rm -rf is not allowed"
        if command.name in ("sh", "bash") and {"curl", "wget"} & set(command.fed_by):
            return "piping a download to a shell is not allowed"
    if script.unknown:
        raise ValueError(script.unknown[0])
    return None


def register(on: On, options: Options) -> None:
    # Closed: if the hook raises, the command is refused.
    @on("tool.call", {"tool": "Bash"}, fail="closed")
    async def commands(api: Api, e: Event, next: Next) -> Result:
        if reason := objection(e.command):
            return {"deny": reason}
        return await next(e)

"""Stops shell commands that would destroy something by accident. It is an ordinary plugin, for any tier.

On `tool.check` it parses the command, and denies it if a rule in `rules.py` objects to any part that the option `allow`
does not cover. If the parser cannot tell what would run, the option `unknown` decides.
"""

import shlex
from fnmatch import fnmatchcase

from hookfold.sandbox.shell import Command, Script, parse
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from .rules import ADVICE, Where, objections

#: Kinds of reason in `script.unknown` that everyday commands have, such as `source .venv/bin/activate`.
ORDINARY = ("file:", "split:", "recursion:")


def only_command(pattern: str, where: Where) -> Command | None:
    """Parse an `allow` pattern, and return its command, or None unless it is a single, fully known one."""
    script = parse(pattern, where.root, where.home)
    is_one = len([command for command in script.commands if not command.via]) == 1
    return script.commands[-1] if is_one and not script.unknown else None


def is_allowed(command: Command, pattern: Command | None) -> bool:
    """Return whether an `allow` pattern covers the command.

    They are compared word by word, so that `rm -r /srv/cache/*` does not allow a second folder. A last `*` alone allows
    any further words.
    """
    if pattern is None or command.name != pattern.name:
        return False
    words = command.outline
    wanted = pattern.outline
    if wanted[-1:] == ["*"]:
        wanted = [*wanted[:-1], *["*"] * (len(words) - len(wanted) + 1)]
    targets = {redirect.target for redirect in command.redirects} - {redirect.target for redirect in pattern.redirects}
    return len(wanted) == len(words) and all(map(is_like, words, wanted)) and targets <= {"/dev/null", "1", "2"}


def is_like(word: str, pattern: str) -> bool:
    """Return whether a word fits a glob.

    A `*` within a word may not lead elsewhere, as in `cache/../x` or `wip/a:main`.
    """
    stays = ".." not in word.split("/") and word.count(":") == pattern.count(":")
    return pattern in (word, "*") or (stays and fnmatchcase(word, pattern))


def findings(script: Script, options: Options, where: Where) -> list[tuple[str, str]]:
    """Return each rule that objects to the script, with its reason, leaving out commands that are allowed."""
    found = [("system", "this is a fork bomb") for reason in script.unknown if reason.startswith("fork:")]
    for command in script.commands:
        objected = list(objections(command, where))
        if objected and not any(is_allowed(command, only_command(pattern, where)) for pattern in options.allow):
            found += objected
    return found


def doubts(script: Script) -> list[tuple[str, str]]:
    """Return the parser's doubts as findings of the rule `unknown`, leaving out those of everyday commands."""
    return [("unknown", reason.partition(": ")[2]) for reason in script.unknown if not reason.startswith(ORDINARY)]


def verdict(decision: str, rule: str, what: str) -> Result:
    shown = what[:300] if what.isprintable() else repr(what[:300])
    return {"decision": decision, "reason": f"shell-guard ({rule}): {shown}. {ADVICE[rule]}", "rule": rule}


def check_options(options: Options) -> None:
    for name in ("off", "allow", "tools"):
        if not all(isinstance(item, str) and item for item in options[name]):
            raise ValueError(f"the option {name!r} must be a list of strings that are not empty")
    for rule in options.off:
        if rule not in ADVICE:
            raise ValueError(f"the option 'off': there is no rule {rule!r}; use {', '.join(ADVICE)}")
    if options.unknown not in ("ask", "deny", "allow"):
        raise ValueError(f"the option 'unknown' must be ask, deny or allow, not {options.unknown!r}")
    for pattern in options.allow:
        if mistakes := [reason for reason in parse(pattern).unknown if reason.startswith("syntax:")]:
            raise ValueError(f"the option 'allow': {pattern!r} is not a command: {mistakes[0]}")


def register(on: On, options: Options) -> None:
    check_options(options)
    off = {*options.off, *(["unknown"] if options.unknown == "allow" else [])}
    #: A pattern such as `eval "$(ssh-agent -s)"` cannot be known, so it is matched only as it is written.
    allowed_unknowns = [pattern for pattern in options.allow if parse(pattern).unknown]

    @on("tool.check", {"tool": list(options.tools)}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        text = e.input.get("command", "")
        where = Where(next.root, next.home)
        if text in options.allow:
            return await next(e)
        text = shlex.join(text) if isinstance(text, list) else text
        script = parse(text, next.cwd, where.home, options.hookfold_links)
        found = findings(script, options, where)
        if script.unknown:
            for allowed in allowed_unknowns:
                text = text.replace(allowed, ":")
            found += doubts(parse(text, next.cwd, where.home) if allowed_unknowns else script)
        found = [(rule, what) for rule, what in found if rule not in off]
        for rule, what in found:
            if rule != "unknown":
                return verdict("deny", rule, what)
        beneath = await next(e)
        return verdict(options.unknown, *found[0]) if found and beneath.decision != "deny" else beneath

"""Stops commands that would destroy something by accident. It is an ordinary plugin, for any tier.

On `tool.check` it parses the command, and denies it or asks if a rule in `objections.py` objects to any part that the
option `allow` does not cover. If the parser cannot tell what would run, the option `unknown` decides.
"""

import json
import re
import shlex
from fnmatch import fnmatchcase

from hookfold.sandbox.shell import Command, Script, files_of_call, parse
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from .credentials import is_in_undo_store, is_secret
from .objections import ADVICE, Judge, Objection
from .places import Scene

#: Kinds of reason in `script.unknown` that everyday commands have, such as `source .venv/bin/activate`.
ORDINARY = ("file:", "split:", "recursion:")
#: These are often meant, so by default the person is asked. The others deny.
ASKING = ("database", "infrastructure", "publish", "processes")
READING_TOOLS = ("Read", "Grep")
MAX_SHOWN = 4


def is_allowed(command: Command | None, patterns: list[str], scene: Scene) -> bool:
    """Return whether one of the `allow` patterns that is a single, fully known command covers this one."""
    for pattern in patterns:
        script = parse(pattern, scene.root, scene.home, deep=True)
        is_one = len([one for one in script.commands if not one.via]) == 1
        is_known = not script.unknown and not any(None in one.args for one in script.commands)
        if command and is_one and is_known and any(covers(one, command) for one in script.commands):
            return True
    return False


def covers(pattern: Command, command: Command) -> bool:
    """Return whether a command fits one that is allowed.

    They are compared word by word, so that `rm -r /srv/cache/*` does not allow a second folder. A last `*` alone allows
    any further words.
    """
    if command.name != pattern.name or pattern.site != command.site:
        return False
    words = command.outline
    wanted = pattern.outline
    if wanted[-1:] == ["*"]:
        wanted = [*wanted[:-1], *["*"] * (len(words) - len(wanted) + 1)]
    targets = {redirect.target for redirect in command.redirects} - {redirect.target for redirect in pattern.redirects}
    return len(wanted) == len(words) and all(map(fits_word, words, wanted)) and targets <= {"/dev/null", "1", "2"}


def fits_word(word: str, pattern: str) -> bool:
    """Return whether a word fits a glob.

    A `*` within a word may not lead elsewhere, as in `cache/../x` or `wip/a:main`.
    """
    stays = ".." not in word.split("/") and word.count(":") == pattern.count(":")
    return pattern in (word, "*") or (stays and fnmatchcase(word, pattern))


def doubts(script: Script) -> list[Objection]:
    """Return the parser's doubts as objections of the rule `unknown`, leaving out those of everyday commands."""
    reasons = (reason for reason in script.unknown if not reason.startswith(ORDINARY))
    return [Objection("unknown", reason.partition(": ")[2]) for reason in reasons]


def verdict(decision: str, objections: list[Objection], allowing: list[str] | None) -> Result:
    """Return the answer for the first objection. It names the others too, since to allow the call is to allow them all.

    `allowing` is the option `allow` as it would let this call pass.
    """
    rule = objections[0].rule
    whats = list(dict.fromkeys(one.what for one in objections))
    shown = [what[:300] if what.isprintable() else repr(what[:300]) for what in whats[:MAX_SHOWN]]
    if len(whats) > MAX_SHOWN:
        shown.append(f"{len(whats) - MAX_SHOWN} more")
    answer = {
        "decision": decision,
        "reason": f"shell-guard ({rule}): {'; and '.join(shown)}. {ADVICE[rule]}",
        "rule": rule,
    }
    return answer | {"allowed_by": f"allow = {json.dumps(allowing, ensure_ascii=False)}"} if allowing else answer


def can_be_listed(text: str) -> bool:
    """Return whether a text would do as an entry of `allow`. One with a glob would allow much else."""
    script = parse(text[:1000])
    has_glob = any(word and re.search(r"[*?\[]", word) for command in script.commands for word in command.args)
    return len(text) < 1000 and not has_glob and not any(reason.startswith("syntax:") for reason in script.unknown)


def as_command(e: Event, next: Next, undo_stores: list[str]) -> str:
    """Return the command that would show what `Read` or `Grep` does of secret files, so that `allow` can cover it."""
    if e.input.get("output_mode") in ("count", "files_with_matches"):
        return ""
    files = files_of_call(e.tool, e.input, next.cwd, next.home)
    paths = [
        file.path
        for file in files
        if is_secret(file, next.home) or is_in_undo_store(file, undo_stores) or ".." in file.path
    ]
    return shlex.join([*(["grep", "-r", "."] if e.tool == "Grep" else ["cat"]), *paths]) if paths else ""


def check_options(options: Options) -> None:
    for name in ("off", "ask", "deny", "allow", "tools"):
        if not all(isinstance(item, str) and item for item in options[name]):
            raise ValueError(f"the option {name!r} must be a list of strings that are not empty")
    for name in ("off", "ask", "deny"):
        for rule in options[name]:
            if rule not in ADVICE:
                raise ValueError(f"the option {name!r}: there is no rule {rule!r}; use {', '.join(ADVICE)}")
    for rule in options.ask:
        if rule in options.deny:
            raise ValueError(f"the rule {rule!r} is in both of the options 'ask' and 'deny'; take it out of one")
    if options.unknown not in ("ask", "deny", "allow"):
        raise ValueError(f"the option 'unknown' must be ask, deny or allow, not {options.unknown!r}")
    for pattern in options.allow:
        if mistakes := [reason for reason in parse(pattern).unknown if reason.startswith("syntax:")]:
            raise ValueError(f"the option 'allow': {pattern!r} is not a command: {mistakes[0]}")


def register(on: On, options: Options) -> None:
    check_options(options)
    decisions = {**dict.fromkeys(ADVICE, "deny"), **dict.fromkeys(ASKING, "ask"), "unknown": options.unknown}
    for decision, rules in (("ask", options.ask), ("deny", options.deny), ("allow", options.off)):
        decisions.update(dict.fromkeys(rules, decision))
    judge = Judge(options.hookfold_rules, options.hookfold_undo)
    allowed, shells, links = options.allow, options.tools, options.hookfold_links
    #: A pattern such as `eval "$(my-tool env)"` cannot be known, so it is matched only as it is written.
    allowed_unknowns = [pattern for pattern in allowed if parse(pattern, deep=True).unknown]

    def to_text(text: str, cwd: str, root: str, home: str) -> list[Objection]:
        if not text or text in allowed:
            return []
        script = parse(text, cwd, home, links, deep=True)
        scene = Scene(text, script, cwd, root, home)
        found = judge.objections(scene)
        if found and allowed:
            found = [objection for objection in found if not is_allowed(objection.command, allowed, scene)]
        if script.unknown:
            for pattern in allowed_unknowns:
                text = text.replace(pattern, ":")
            found += doubts(parse(text, cwd, home, deep=True))
        return found

    @on("tool.check", {"tool": [*shells, *READING_TOOLS]}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        text = e.input.get("command", "") if e.tool in shells else as_command(e, next, options.hookfold_undo)
        text = shlex.join(text) if isinstance(text, list) else text
        found = [one for one in to_text(text, next.cwd, next.root, next.home) if decisions[one.rule] != "allow"]
        if paths := [one.if_present for one in found if one.if_present]:
            present = (await api.hookfold.links([], {}, sought=paths))["present"]
            found = [one for one in found if one.if_present in ("", *present)]
        if not found:
            return await next(e)
        found.sort(key=lambda objection: (decisions[objection.rule] != "deny", objection.rule == "unknown"))
        return verdict(decisions[found[0].rule], found, [*allowed, text] if can_be_listed(text) else None)

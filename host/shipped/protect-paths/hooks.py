"""Keeps file tools and the shell from changing listed paths, and from turning hooks off. It can be in any tier.

On `tool.check` it works out which paths the call would change (`changes.py`), and denies the call if one of them
touches a protected path: first as they are written, and then by the other names that links give them, which only the
host can see. It also denies the commands that `switches.py` and `git.py` find. If a command cannot be read in full and
may name a protected path, it asks.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from hookfold.sandbox.shell import parse, touches
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from . import git
from .changes import Change, by_file_tool, by_shell, joined, normal
from .clis import CLIS
from .switches import MENTION, turns_off

START_UP = ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin .config/fish"
DEFAULTS = [*(file for cli in CLIS for file in cli.files), *(f"~/{name}" for name in START_UP.split()), *git.FILES]
CHANGING_TOOL = re.compile(r"(?i)write|edit|patch|replace|move|rename|delete|create")
WILDCARD = re.compile(r"[*?\[]")
#: These are too common in a command to suggest a protected path, unless the folder's name comes before them.
COMMON_NAMES = ("config", "extensions", ".env")
ADVICE = "Leave it as it is, or ask the user to change it."


@lru_cache(maxsize=8)
def resolved(patterns: tuple[str, ...], root: str, home: str) -> dict[str, str]:
    """Map each pattern, made absolute, to its last name, or to "" if that is a glob.

    A pattern that is only a name also applies at any depth of the project. One that begins with `./**/` is also listed
    without that, so that the host need not search the project to find its links.
    """
    anywhere = [f"**/{pattern}" for pattern in patterns if "/" not in pattern.rstrip("/") and pattern[0] != "~"]
    at_the_top = [pattern.removeprefix("./**/") for pattern in patterns if pattern.startswith("./**/")]
    return with_last_names(normal(joined(pattern, root, home)) for pattern in (*at_the_top, *patterns, *anywhere))


def with_last_names(paths: Iterable[str]) -> dict[str, str]:
    return {path: "" if WILDCARD.search(name := posixpath.basename(path)) else name for path in paths}


def guarding(path: str, is_deep: bool, protected: Mapping[str, str]) -> str | None:
    """Return the first listed path that a change to `path` touches, or None."""
    is_glob = WILDCARD.search(path) is not None
    for listed, name in protected.items():
        # Rule out most of them cheaply, before the full comparison.
        is_near = is_glob or name in path or (is_deep and (listed.startswith(path) or "*" in listed))
        if is_near and touches({"path": path, "deep": is_deep}, listed):
            return listed
    return None


def is_open(path: str, left_open: Mapping[str, str]) -> bool:
    """Return whether a path is left open. A glob is, only if all that it may match is."""
    return guarding(WILDCARD.sub("\0", path), False, left_open) is not None


def is_named(protected: Mapping[str, str], text: str) -> bool:
    """Return whether a text holds the name of a protected path."""
    names = ("/".join(path.split("/")[-2:]) if name in COMMON_NAMES else name for path, name in protected.items())
    return any(name and name in text for name in names)


@lru_cache(maxsize=8)
def looked_up(
    listed: tuple[str, ...], exempt: tuple[str, ...], own: tuple[str, ...], root: str, home: str
) -> dict[str, bool]:
    """Map each path whose links matter to whether those inside it do too.

    They do not in hookfold's `own` folders, since that list already has the targets of those that matter.
    """
    paths = dict.fromkeys(resolved(exempt, root, home), False)
    paths |= {path: path not in own for path in resolved(listed, root, home)}
    return {path: looks_inside for path, looks_inside in paths.items() if not path.startswith(f"{root}/**/")}


async def through_links(
    api: Api,
    changes: Sequence[Change],
    protected: Mapping[str, str],
    left_open: Mapping[str, str],
    to_look_up: Mapping[str, bool],
) -> str | None:
    """Return how a link leads one of the changes to a protected path, in words for the refusal, or None."""
    asked = [[change.path, change.follows, change.target] for change in changes]
    found = await api.hookfold.links(asked, to_look_up)
    if not found["listed"] and not any(names or moves_link for names, moves_link in found["changes"]):
        return None
    listed_as = {name: path for path, names in found["listed"].items() if path in protected for name in names}
    opened_as = [name for path, names in found["listed"].items() if path in left_open for name in names]
    by_other_names = with_last_names(listed_as)
    by_any_name = {**protected, **by_other_names}
    open_by_any_name = {**left_open, **with_last_names(opened_as)}
    for change, (names, moves_link) in zip(changes, found["changes"], strict=True):
        path = normal(change.path)
        for name in (path, *names):
            is_judged = name == path and not moves_link
            hit = guarding(name, change.is_deep or moves_link, by_other_names if is_judged else by_any_name)
            if hit and not is_open(name, open_by_any_name):
                listed = listed_as.get(hit, hit)
                return f"this changes {path[:300]!r}, which is linked to {listed!r}, and that is protected"
    return None


def refusal(decision: str, what: str) -> Result:
    return {"decision": decision, "reason": f"protect-paths (paths): {what}. {ADVICE}", "rule": "paths"}


def register(on: On, options: Options) -> None:
    if not all(isinstance(text, str) and text.strip("!") for text in [*options.paths, *options.tools]):
        raise ValueError("the options 'paths' and 'tools' must be lists of strings that are not empty")
    own = tuple(options.hookfold_files)
    listed = (*DEFAULTS, *own, *(path for path in options.paths if path[0] != "!"))
    exempt = tuple(path[1:] for path in options.paths if path[0] == "!")

    @on("tool.check", {"tool": [*options.tools, CHANGING_TOOL]}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        protected = resolved(listed, next.root, next.home)
        left_open = resolved(exempt, next.root, next.home)
        text = e.input.get("command", "") if e.tool in options.tools else ""
        text = shlex.join(text) if isinstance(text, list) else text
        script = parse(text, next.cwd, next.home, options.hookfold_links)
        changes = list(by_shell(script, next) if text else by_file_tool(e, next))
        for change in changes:
            path = normal(change.path)
            if (hit := guarding(path, change.is_deep, protected)) and not is_open(path, left_open):
                return refusal("deny", f"this changes {path[:300]!r}, and {hit!r} is protected")
        for command in script.commands:
            if (why := git.moves_hooks(command)) and not is_open(f"{next.root}/.git/hooks", left_open):
                return refusal("deny", why)
        names = " ".join([command.name or "" for command in script.commands])
        if MENTION.search(f"{text} {names} {next.cwd}") and (why := turns_off(script.commands, text, next.home)):
            return refusal("deny", why)
        if changes:
            to_look_up = looked_up(listed, exempt, own, next.root, next.home)
            if why := await through_links(api, changes, protected, left_open, to_look_up):
                return refusal("deny", why)
        beneath = await next(e)
        if script.unknown and beneath.decision != "deny":
            is_cut_short = any(reason.startswith("limit:") for reason in script.unknown)
            is_hidden = not all(reason.startswith(("file:", "split:")) for reason in script.unknown)
            if is_cut_short or (is_hidden and is_named(protected, text)):
                return refusal("ask", f"this may change a protected path ({script.unknown[0]})")
        return beneath

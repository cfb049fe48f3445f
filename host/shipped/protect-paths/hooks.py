"""Keeps file tools and the shell from changing listed paths, and from turning hooks off. It can be in any tier.

On `tool.check` it works out which paths the call would change (`changes.py`), and denies the call if one of them
touches a protected path: first as they are written, and then by the other names that links give them, which only the
host can see. It also denies the commands that `switches.py`, `git.py` and `impersonation.py` find. If a command cannot
be read in full and may name a protected path, it asks.
"""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache

from hookfold.sandbox.shell import parse
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from . import git
from .changes import Change, by_file_tool, by_shell, normal
from .clis import CLIS
from .impersonation import speaks_for_the_person
from .paths import WILDCARD, Paths, resolved
from .switches import MENTION, turns_off

START_UP = ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin .config/fish"
#: What is put here runs at the next login, as a shell's start-up file does.
AT_LOGIN = ["~/Library/LaunchAgents", "~/.config/autostart"]
DEFAULTS = [
    *(file for cli in CLIS for file in cli.files),
    *(f"~/{name}" for name in START_UP.split()),
    *AT_LOGIN,
    *git.FILES,
]
CHANGING_TOOL = re.compile(r"(?i)write|edit|patch|replace|move|rename|delete|create")
MAX_SHOWN = 4
ADVICE = "Leave it as it is, or ask the user to change it."


@lru_cache(maxsize=8)
def looked_up(
    listed: tuple[str, ...], exempt: tuple[str, ...], own: tuple[str, ...], root: str, home: str
) -> dict[str, bool]:
    """Map each path whose links matter to whether those inside it do too.

    They do not in hookfold's `own` folders, since that list already has the targets of those that matter.
    """
    paths = dict.fromkeys(resolved(exempt, root, home).globs, False)
    paths |= {path: path not in own for path in resolved(listed, root, home).globs}
    return {path: looks_inside for path, looks_inside in paths.items() if not path.startswith(f"{root}/**/")}


async def through_links(
    api: Api, changes: Sequence[Change], protected: Paths, left_open: Paths, to_look_up: Mapping[str, bool]
) -> str | None:
    """Return how a link leads one of the changes to a protected path, in words for the refusal, or None."""
    asked = [[change.path, change.follows, change.target] for change in changes]
    found = await api.hookfold.links(asked, to_look_up)
    if not found["listed"] and not any(names or moves_link for names, moves_link in found["changes"]):
        return None
    listed_as = {name: path for path, names in found["listed"].items() if path in protected.globs for name in names}
    by_other_names = Paths(listed_as)
    opened_as = Paths(name for path, names in found["listed"].items() if path in left_open.globs for name in names)
    for change, (names, moves_link) in zip(changes, found["changes"], strict=True):
        path, is_deep = normal(change.path), change.is_deep or moves_link
        for name in (path, *names):
            hit = protected.touched_by(name, is_deep) or by_other_names.touched_by(name, is_deep)
            if hit and not (left_open.hold(name) or opened_as.hold(name)):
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

    def refusal_of_paths(hits: dict[str, str]) -> Result:
        """Refuse changes to these paths, each of which has the listed one that it touches."""
        shown = [f"{path[:300]!r}, and {hit!r} is protected" for path, hit in list(hits.items())[:MAX_SHOWN]]
        more = f"; and {len(hits) - MAX_SHOWN} more" * (len(hits) > MAX_SHOWN)
        answer = refusal("deny", f"this changes {'; and '.join(shown)}{more}")
        if more or any(map(WILDCARD.search, hits)):
            return answer
        paths = json.dumps([*options.paths, *(f"!{path}" for path in hits)], ensure_ascii=False)
        return {**answer, "allowed_by": f"paths = {paths}"}

    @on("tool.check", {"tool": [*options.tools, CHANGING_TOOL]}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        protected = resolved(listed, next.root, next.home)
        left_open = resolved(exempt, next.root, next.home)
        text = e.input.get("command", "") if e.tool in options.tools else ""
        text = shlex.join(text) if isinstance(text, list) else text
        script = parse(text, next.cwd, next.home, options.hookfold_links, deep=True)
        changes = list(by_shell(script, next) if text else by_file_tool(e, next))
        hits = {}
        for change in changes:
            path = normal(change.path)
            if (hit := protected.touched_by(path, change.is_deep)) and not left_open.hold(path):
                hits[path] = hit
        if hits:
            return refusal_of_paths(hits)
        for command in script.commands:
            if (why := git.moves_hooks(command)) and not left_open.hold(f"{next.root}/.git/hooks"):
                return refusal("deny", why)
            if why := speaks_for_the_person(command):
                return refusal("deny", why)
        names = " ".join([command.name or "" for command in script.commands])
        if MENTION.search(f"{text} {names} {next.cwd}") and (why := turns_off(script.commands, text, next.home)):
            return refusal("deny", why)
        if changes:
            to_look_up = looked_up(listed, exempt, own, next.root, next.home)
            if why := await through_links(api, changes, protected, left_open, to_look_up):
                return refusal("deny", why)
        if script.unknown:
            is_cut_short = any(reason.startswith("limit:") for reason in script.unknown)
            is_hidden = not all(reason.startswith(("file:", "split:")) for reason in script.unknown)
            if is_cut_short or (is_hidden and protected.are_named_in(text)):
                return refusal("ask", f"this may change a protected path ({script.unknown[0]})")
        return await next(e)

"""Applies the `[[rule]]` tables of a configuration file. Each author who has any gets a copy of this plugin."""

import json
import re
from collections.abc import Sequence
from typing import Any

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from .marks import marks_of, may_have_run, set_marks, settle
from .matching import Rules, Use

UNREADABLE = "This cannot be read in full, and may be what a rule covers"
MAX_REASONS = 5
READERS = frozenset("awk base64 cat cp curl cut diff grep head jq less rg rsync scp sed sort tail tar zip".split())
#: Of two hooks on one event, one needs a matcher.
ANY_TOOL = re.compile("")


def is_surely_used(use: Use) -> bool:
    """Return whether it is worth asking the host about a file's links. Any unknown program may "read" its operands."""
    return use.command is None or use.file.use != "read" or use.command.name in READERS


async def matched(api: Api, rules: Rules, e: Event, next: Next) -> list[tuple[Any, bool]]:
    """Return the rules that a call matches, in the file's order, each with whether that is sure."""
    found, uses = rules.matching(e, next)
    for use in uses:
        found.update(dict.fromkeys(rules.of_path(use, use.file.path, next), True))
    linked = [use for use in uses if use.file.path.startswith("/") and is_surely_used(use)]
    if linked:
        answer = await api.hookfold.links([[use.file.path, use.file.use != "delete", ""] for use in linked], {})
        for use, (names, _) in zip(linked, answer["changes"], strict=True):
            found.update(dict.fromkeys((index for name in names for index in rules.of_path(use, name, next)), True))
    return [(rules.rules[index], found[index]) for index in sorted(found)]


async def in_effect(api: Api, found: Sequence[tuple[Any, bool]], next: Next) -> list[tuple[Any, bool]]:
    """Return those that wait for no mark, or for one that the session has or that this very call sets."""
    if not any(rule.after for rule, _ in found):
        return list(found)
    marks = {None, *await marks_of(api, next.session)}
    for _ in found:  # One mark may lead to another.
        marks.update([rule.mark for rule, _ in found if rule.after in marks])
    return [(rule, is_sure) for rule, is_sure in found if rule.after in marks]


def objection(found: Sequence[tuple[Any, bool]], rules: Rules, e: Event, next: Next) -> Result | None:
    """Return the strictest answer of these rules. One that may or may not match asks.

    It gives the others' reasons too, since the person who allows the call allows it past them all.
    """
    answers = [
        *(("deny", rule.deny, rule) for rule, is_sure in found if rule.deny and is_sure),
        *(("ask", rule.ask, rule) for rule, is_sure in found if rule.ask and is_sure),
        *(("ask", f"{UNREADABLE}: {rule.deny or rule.ask}", rule) for rule, sure in found if not (sure or rule.mark)),
    ]
    if not answers:
        return None
    decision, _, rule = answers[0]
    reasons = list(dict.fromkeys(reason for _, reason, _ in answers))[:MAX_REASONS]
    verdict: dict[str, Any] = {"decision": decision, "reason": " Also: ".join(reasons), "rule": rule.where}
    objecting = [rule for _, _, rule in answers[:MAX_REASONS]]
    excuses = [Rules([rule], rules.links).excuses_for(e, next) for rule in objecting]
    if all(excuses):
        lists = ([*rule.unless, *patterns] for rule, patterns in zip(objecting, excuses, strict=True))
        lines = (f"unless = {json.dumps(patterns, ensure_ascii=False)}" for patterns in lists)
        verdict["allowed_by"] = {rule.where: line for rule, line in zip(objecting, lines, strict=True)}
    return verdict


def register(on: On, options: Options) -> None:
    rules = Rules(options.hookfold_rules, options.hookfold_links)
    marking = Rules([rule for rule in options.hookfold_rules if rule.mark], options.hookfold_links)

    # Marks are set by another hook, so that a call which the person allows once still sets them.
    @on("tool.check", fail="closed")
    async def judge(api: Api, e: Event, next: Next) -> Result:
        found = await matched(api, rules, e, next)
        answer = objection(await in_effect(api, found, next), rules, e, next) if found else None
        return answer or await next(e)

    if not marking.rules:
        return
    #: By session and id, the calls that are under way, each as the list of its provisional marks.
    under_way: dict[tuple[str | None, str | None], dict[object, list[str]]] = {}

    @on("tool.check", {"tool": ANY_TOOL}, fail="closed")
    async def mark(api: Api, e: Event, next: Next) -> Result:
        found = await matched(api, marking, e, next)
        verdict = await next(e)
        if found and verdict.decision != "deny":
            marks = {rule.mark for rule, _ in await in_effect(api, found, next)}
            calls = list(under_way.get((next.session, e.get("tool_use_id")), {}).values())
            await set_marks(api, next.session, sorted(marks), calls[0] if len(calls) == 1 else None)
        return verdict

    @on("tool.call", fail="closed")
    async def settle_marks(api: Api, e: Event, next: Next) -> Result:
        name, this_call = (next.session, e.get("tool_use_id")), object()
        provisional: list[str] = []
        under_way.setdefault(name, {})[this_call] = provisional
        try:
            result = await next(e)
        finally:
            del under_way[name][this_call]
            if not under_way[name]:
                del under_way[name]
        if provisional:
            await settle(api, provisional, has_run=may_have_run(result, next))
        return result

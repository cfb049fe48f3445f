"""`hookfold undo`: lists what tool calls changed in this project, and puts it back."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click

from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.consent import say
from hookfold.host.config.data_folder import data_folder
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.undo import journal, restoring, store
from hookfold.host.undo.losses import some_of
from hookfold.host.undo.store import Call, UndoStore
from hookfold.host.undo.versions import UndoError, worth_showing

_FILES_LISTED = 5
_FILES_PLANNED = 50
_STEPS = {"added": "bring back", "changed": "put back", "deleted": "remove"}


@click.command("undo")
@click.argument("call_id", metavar="[ID]", required=False)
@click.option("--through", metavar="ID", help="Reverse that call and all later ones.")
@click.option("--force", is_flag=True, help="Also put back a file that has changed since.")
@consent.yes_option
@click.option("--list", "lists", is_flag=True, help="List the calls that changed something, newest first.")
@common.json_option
@click.option("--clear", "clears", is_flag=True, help="Delete all that is kept of this project.")
@click.option("--all", "of_all", is_flag=True, help="With --clear, of every project.")
@click.option("--data-dir", type=click.Path(path_type=Path), help="An embedder's data_dir, if it has its own.")
def command(
    call_id: str | None,
    through: str | None,
    force: bool,
    yes: bool,
    lists: bool,
    as_json: bool,
    clears: bool,
    of_all: bool,
    data_dir: Path | None,
) -> None:
    """Put back what a tool call changed in this project.

    It shows what it would do, and asks. ID is by default the newest call. An undo is listed too, and can be undone.
    Exits 1 if a file is left as it is or was not kept, or there is nothing to undo.
    """
    if sum(map(bool, (call_id, through, lists, clears))) > 1:
        raise click.UsageError("give only one of ID, --through, --list and --clear")
    if "" in (call_id, through):
        raise click.UsageError("the ID is empty")
    if (as_json and not lists) or (of_all and not clears):
        raise click.UsageError("--json goes with --list, and --all with --clear")
    with consent.rejecting_clearly():
        data_dir = (data_dir or data_folder()).absolute()
        root = _project(data_dir)
        place = store.place_of(data_dir, root)
        if root != os.fsencode(os.path.realpath(working_folder())) and not (clears or as_json):
            say(f"in the project {os.fsdecode(root)}:")
        try:
            if clears:
                _clear(sorted(place.parent.glob("*/")) if of_all else [place], "any project" if of_all else root, yes)
            elif lists:
                _list(place, root, as_json)
            else:
                raise SystemExit(_undo(place, root, call_id, through, force=force, yes=yes))
        except UndoError as error:
            raise common.CannotRun(str(error)) from None


def _project(data_dir: Path) -> bytes:
    """Return the nearest folder, from this one up to the git root, of which anything is kept; or else this one."""
    here = Path(os.path.realpath(working_folder()))
    for folder in (here, *here.parents):
        if store.exists(store.place_of(data_dir, os.fsencode(folder))):
            return os.fsencode(folder)
        if (folder / ".git").is_dir() and not _is_within_a_kept_project(data_dir, folder):
            break
    return os.fsencode(here)


def _is_within_a_kept_project(data_dir: Path, repository: Path) -> bool:
    holders = (folder for folder in repository.parents if os.path.lexists(folder / ".git"))
    return any(store.exists(store.place_of(data_dir, os.fsencode(folder))) for folder in holders)


def _clear(places: list[Path], project: bytes | str, yes: bool) -> None:
    name = os.fsdecode(project)
    if sys.stdin and sys.stdin.isatty():
        consent.ask(f"Delete all that is kept of {name}? No call so far could then be undone.", yes)
    for place in places:
        store.clear(place)
    say(f"nothing is kept of {name} now")


@contextlib.contextmanager
def _up_to_date(place: Path, root: bytes) -> Iterator[UndoStore]:
    """Hold the store, with what its open calls have changed so far. On a full disk, it is given as it is."""
    try:
        with common.waiting("reading the project"), store.open_store(place, root) as opened:
            journal.catch_up(opened)
            journal.prune(opened)
    except UndoError as error:
        say(f"warning: calls that are under way may be missing: {error}", err=True)
    with store.open_store(place, root) as opened:
        yield opened


def _listed(opened: UndoStore) -> list[Call]:
    """Return the calls that changed something, the newest first."""
    calls = (
        call for call in opened.calls(since=opened.oldest_time) if call.changes or (call.unkept and not call.is_open)
    )
    return sorted(calls, key=lambda call: -call.shown_time)


def _heading(call: Call) -> str:
    when = datetime.fromtimestamp(call.shown_time)
    day = "" if when.date() == datetime.now().date() else f"{when:%b %d} "
    return f"{call.id}  {day}{when:%H:%M:%S}  {call.tool}  {call.summary}{'  (not ended)' * call.is_open}"


def _list(place: Path, root: bytes, as_json: bool) -> None:
    lines = []
    if store.exists(place):
        with _up_to_date(place, root) as opened:  # A reader that is slow must not keep the lock.
            lines = [line for call in _listed(opened) for line in ([_as_json(call)] if as_json else _as_lines(call))]
    for line in lines:
        click.echo(line) if as_json else say(line)
    if not lines:
        say(_nothing_kept(root), err=True)


def _as_json(call: Call) -> str:
    files = [
        {"path": os.fsdecode(change.path), "change": change.kind} for change in worth_showing(call.changes.values())
    ]
    time = datetime.fromtimestamp(call.shown_time, UTC).isoformat().replace("+00:00", "Z")
    fields = {"id": call.id, "time": time, "session": call.session, "tool": call.tool, "summary": call.summary}
    return json.dumps({**fields, "files": files}, separators=(",", ":"))


def _as_lines(call: Call) -> list[str]:
    changes = worth_showing(call.changes.values())
    lines = [f"  {change.kind:<8} {os.fsdecode(change.path)}" for change in changes[:_FILES_LISTED]]
    more = [f"  and {len(changes) - _FILES_LISTED:,} more"] * (len(changes) > _FILES_LISTED)
    return [_heading(call), *lines, *more, *[f"  not kept {some_of(call.unkept)}"] * bool(call.unkept)]


def _nothing_kept(root: bytes) -> str:
    remedy = "calls are kept while undo@builtin is listed (`hookfold plugin add undo`)"
    return f"no call is kept for {os.fsdecode(root)}; {remedy}"


def _chosen(opened: UndoStore, call_id: str | None, through: str | None) -> list[Call]:
    """Return the calls to reverse, the newest first."""
    later: list[Call] = []
    for call in _listed(opened):
        if call.id == (call_id or through or call.id):
            return [*later, call]
        if through:
            later.append(call)
    if call_id or through:
        raise Rejected(
            f"no call of {os.fsdecode(opened.root)} has the id {call_id or through}; see `hookfold undo --list`"
        )
    raise Rejected(_nothing_kept(opened.root))


def _undo(place: Path, root: bytes, call_id: str | None, through: str | None, *, force: bool, yes: bool) -> int:
    """Show the plan, ask, and carry it out. Return the exit status."""
    if not store.exists(place):
        raise Rejected(_nothing_kept(root))
    with _up_to_date(place, root) as opened, common.waiting("comparing"):
        calls = _chosen(opened, call_id, through)
        by_end = sorted(calls, key=lambda call: -call.time)
        shown = restoring.plan(opened, by_end, force=force, syncs=True)
    _show_plan(calls, shown)
    left = shown.left
    if shown.steps:
        consent.ask(f"Undo {'it' if len(calls) == 1 else f'these {len(calls)} calls'}?", yes)
        with store.open_store(place, root, syncs=True) as opened:
            plan = restoring.plan(opened, by_end, force=force, syncs=True)  # The question may have been open for long.
            agreed = {path: step for path, step in plan.steps.items() if shown.steps.get(path) == step}
            moved = dict.fromkeys(plan.steps.keys() - agreed.keys(), restoring.CHANGED_SINCE)
            summary = f"{'through ' * bool(through)}{calls[-1].id} ({calls[-1].summary[:150]})"
            with common.progress("putting back", len(agreed), wanted=len(agreed) > 200) as advance:
                undo, failed = restoring.restore(opened, plan._replace(steps=agreed), summary, advance)
        left = plan.left | moved | failed
        if count := len(worth_showing(undo.changes.values())):
            say(f"undone in {common.counted(count, 'file')}; to reverse that, run: hookfold undo {undo.id}")
    elif not left and any(call.changes for call in calls):
        say("its files are already as they were before it")
    for path, why in sorted(left.items()):
        say(f"left {os.fsdecode(path)}: {why}", err=True)
    if {restoring.CHANGED_SINCE, restoring.MAY_BE_MOVED} & set(left.values()):
        again = f"--through {through}" if through else calls[-1].id
        say(f"To undo those too, keeping their present state, run: hookfold undo {again} --force", err=True)
    return 1 if left or any(call.unkept for call in calls) else 0


def _show_plan(calls: list[Call], plan: restoring.RestorePlan) -> None:
    for call in calls:
        say(_heading(call))
    steps = worth_showing(plan.steps.values())
    for step in steps[:_FILES_PLANNED]:
        say(f"  {_STEPS[step.kind]:<10}  {os.fsdecode(step.path)}")
    for kind, verb in _STEPS.items():
        if count := sum(step.kind == kind for step in steps[_FILES_PLANNED:]):
            say(f"  and {verb} {count:,} more")
    for path in sorted(plan.left)[:_FILES_PLANNED]:
        say(f"  {'leave':<10}  {os.fsdecode(path)}{', from there on' if path in plan.steps else ''}")
    if unkept := [path for call in calls for path in call.unkept]:
        say(f"  no copy was kept of {some_of(unkept)}")

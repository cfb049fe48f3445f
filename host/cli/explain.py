"""`hookfold explain`: what this folder's configuration would do with a command."""

import logging

import anyio
import click

from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common
from hookfold.host.cli.consent import say, say_wrapped
from hookfold.host.simulation.explanation import Explanation, Finding, explain

_VERBS = {"refused": "refused by", "ask": "asked about by"}


@click.command("explain")
@click.argument("text", metavar="COMMAND")
@common.json_option
def command(text: str, as_json: bool) -> None:
    """Say what would be done with a shell command here, by whom, and why.

    Put COMMAND in quotes. Nothing is run or recorded. Exits 0 only if it would be allowed.
    """
    logging.getLogger("hookfold").addHandler(logging.NullHandler())  # The explanation says what is wrong.
    with common.failing_clearly():
        try:
            explanation = anyio.run(explain, text, working_folder())
        except LoadError as error:
            explanation = Explanation([Finding("refused", None, f"the configuration cannot be used: {error}")], [], [])
    first = explanation.findings[0]
    if as_json:
        click.echo(common.to_json({"verdict": first.verdict, "plugin": first.plugin, "reason": first.reason}))
    elif first.verdict == "allowed":
        _show_allowed(first, explanation.in_force)
    else:
        for finding in explanation.findings:
            _show_objection(finding, is_first=finding is first)
    for warning in explanation.warnings:
        say_wrapped(f"warning: {warning}", err=True)
    raise SystemExit(0 if first.verdict == "allowed" else 1)


def _show_allowed(finding: Finding, in_force: list[str]) -> None:
    say_wrapped(f"allowed (in force: {', '.join(in_force) or 'nothing'})")
    if finding.plugin:
        say_wrapped(f"  {finding.plugin}: {finding.reason}")


def _show_objection(finding: Finding, *, is_first: bool) -> None:
    if not is_first:
        say("")
    say(f"{'' if is_first else 'and then '}{_VERBS[finding.verdict]} {finding.plugin or 'hookfold'}")
    for text in filter(None, (finding.reason, finding.remedy)):
        say_wrapped(f"  {text}", hang=2)
    for line in finding.lines:
        say(f"    {line}")

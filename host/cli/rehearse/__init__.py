"""`hookfold rehearse`: recorded traffic through a configuration."""

import sys
import tempfile
from typing import IO, Any

import click

from hookfold.host.agents.registry import AGENTS
from hookfold.host.cli import common
from hookfold.host.cli.common import to_json
from hookfold.host.cli.rehearse import views
from hookfold.host.config.config import MANAGED_FILE
from hookfold.host.config.files import absolute, read_file
from hookfold.host.simulation import files
from hookfold.host.simulation.rehearsal import IN_FLIGHT, Plan, rehearse
from hookfold.host.simulation.report import Report, VerdictChange
from hookfold.protocol.text import printable


@click.command("rehearse")
@click.argument("traffic", nargs=-1, required=True, type=click.Path(exists=True))
@common.plugin_options
@click.option(
    "--against",
    metavar="FILE",
    help="A hookfold.toml or a managed file to compare with, in place of what was recorded.",
)
@click.option("--root", metavar="FOLDER", help="The project, for an events file or a census. Default: this folder.")
@click.option("--real-api", is_flag=True, help="Let plugins run programs and reach hosts, within their grants.")
@click.option("--serial", is_flag=True, help="Let each event end before the next starts.")
@common.census_option
@common.json_option
def command(
    traffic: tuple[str, ...],
    against: str | None,
    root: str | None,
    real_api: bool,
    serial: bool,
    as_json: bool,
    **new: Any,
) -> None:
    """Show what a configuration would refuse, let through or rewrite.

    TRAFFIC is an agent CLI's session files, events files or a census with contents (files or a folder). No tool and no
    command hook runs. Exits 1 if a line is damaged, a plugin did not load or there was nothing to judge, and 2 if
    nothing could run.
    """
    if not any(value for name, value in new.items() if name != "census"):
        raise click.UsageError("name what to rehearse, with --config FILE or --plugin PATH")
    with common.failing_clearly(), tempfile.TemporaryFile("w+", encoding="ascii") as changes:

        def keep(change: VerdictChange) -> None:
            separator = "," if report.changed.total() > 1 else ""
            changes.write(f"{separator}\n{to_json(change)}")

        plan = Plan(new, _compared_with(against, new) if against else None, root, real_api, 1 if serial else IN_FLIGHT)
        report = Report(keep) if as_json else Report()
        found = files.find(traffic)
        with common.progress("rehearsing", files.size(found)) as advance:
            rehearse(files.read(found, [agent.session_file for agent in AGENTS.values()], advance), plan, report)
        _require_contents(report)
        if as_json:
            _print_json(report, changes)
            click.echo("".join(f"{line.plain}\n" for line in views.problems(report)), err=True, nl=False)
        else:
            out = common.console()
            for line in views.lines(report):
                out.print(line, soft_wrap=True)
    if report.has_judged_nothing:
        raise click.ClickException("nothing was rehearsed: the traffic has no event that could be judged")
    raise SystemExit(1 if report.skipped["damaged"] or report.not_loaded else 0)


def _compared_with(against: str, new: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of the older host. The file stands for the managed one if it can be, or must be."""
    file = read_file(absolute(against))
    is_only_managed_tried = not any(value for name, value in new.items() if name not in ("managed", "census"))
    if is_only_managed_tried or file.has_managed_keys or absolute(against) == MANAGED_FILE:
        return {"managed": against, "config": new["config"] if new["managed"] else None}
    return {"config": against, "managed": new["managed"]}


def _require_contents(report: Report) -> None:
    if (file := report.file_without_contents()) is not None:
        raise click.ClickException(
            f"{printable(file)} is a census without contents, so it has no events to rehearse; "
            "set `contents = true` under [census] and record again, or rehearse the agent's session files"
        )


def _print_json(report: Report, changes: IO[str]) -> None:
    """Print the counts, and then the changes, which waited in a file because there may be very many."""
    counts = {"events": report.events} | {kind: report.skipped[kind] for kind in views.SKIPS}
    sys.stdout.write(f'{to_json(counts)[:-1]},"changed":[')
    changes.seek(0)
    sys.stdout.writelines(changes)
    sys.stdout.write("]}\n")

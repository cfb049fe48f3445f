"""`hookfold new`: a plugin and its test, to start from."""

import json
import re
import shlex
import string
from pathlib import Path

import click

from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common
from hookfold.host.plugins.source import name_problem

_TEMPLATE = Path(__file__).with_name("template")


@click.command("new")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Make a plugin with a passing test in DIR, which must be new or empty."""
    name = (working_folder() / folder).resolve().name
    if problem := name_problem(name):
        raise common.CannotRun(problem)
    # pytest cannot collect two test files of one name, so each plugin's has its own.
    files = {
        "plugin.toml": "plugin.toml",
        "hooks.py": "hooks.py",
        "test.py": f"test_{re.sub('[^0-9A-Za-z]', '_', name)}.py",
    }
    with common.failing_clearly():
        folder.mkdir(parents=True, exist_ok=True)
        if any(not path.name.startswith(".") for path in folder.iterdir()):
            raise common.CannotRun(f"{folder} is not empty")
        for source, target in files.items():
            template = string.Template((_TEMPLATE / f"{source}.txt").read_text(encoding="utf-8"))
            (folder / target).write_text(
                template.substitute(name=json.dumps(name, ensure_ascii=False)), encoding="utf-8"
            )
    quoted = shlex.quote(str(folder))
    click.echo(f"Wrote {', '.join(files.values())}. Next, with pytest installed beside hookfold:")
    click.echo(f"  hookfold validate --strict {quoted}\n  pytest {quoted}")

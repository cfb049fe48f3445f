"""`hookfold census` in this process, which saves the start of an interpreter for each command."""

from types import SimpleNamespace

from click.testing import CliRunner

from hookfold.host.cli.census import command


def census(*arguments):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return SimpleNamespace(returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr)

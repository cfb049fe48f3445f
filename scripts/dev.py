"""Sets up .venv and runs something in it. It needs only Python 3.11 or later.

python3 scripts/dev.py example        the example plugins, in the chain simulator
python3 scripts/dev.py check [ARG]... ruff, mypy and pytest, which gets the arguments
python3 scripts/dev.py check --fast   the same, without the tests that are marked slow
python3 scripts/dev.py check --lowest the same tests, in .venv-lowest, on the oldest versions that pyproject.toml allows
python3 scripts/dev.py agents [ARG]... the tests that run the real agent CLIs, offline; they need npm, tmux and Linux
python3 scripts/dev.py pages          writes the generated parts of the manual
python3 scripts/dev.py bench [ARG]... the benchmark
python3 scripts/dev.py chaos [ARG]... bad neighbours, kills and reloads, set on a host under load
"""

import itertools
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IS_LOWEST = sys.argv[1:2] == ["check"] and "--lowest" in sys.argv
VENV = ROOT / (os.environ.get("HOOKFOLD_VENV", ".venv") + "-lowest" * IS_LOWEST)
EXAMPLE = "run examples/events.jsonl --prepend examples/policy --plugin examples/redactor --plugin examples/guard"
PYTEST = "-q", "-rfEs", "--dist=worksteal", "-n", str(min(4, (os.cpu_count() or 1) + 1))
AGENTS = ROOT / ".agents"
AGENT_VERSIONS = (
    "@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 @github/copilot@1.0.102"
)
PI_VERSION = "@earendil-works/pi-coding-agent@1.11.0"
PI_NEEDS_NODE = 22


def run(program: str, *arguments: str) -> None:
    if code := subprocess.run([VENV / "bin" / program, *arguments], cwd=ROOT).returncode:
        raise SystemExit(code)


def set_up(requirement: str) -> None:
    """uv installs again only if pyproject.toml or a source file has changed."""
    if not (VENV / "bin/uv").exists():
        print(f"Setting up {VENV.name} ...", file=sys.stderr)
        venv.create(VENV, with_pip=True, symlinks=True)
        run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    pins = lowest_versions() if IS_LOWEST else []
    python = str(VENV / "bin/python")
    run("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python, "-e", requirement, *pins)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many processes would compile hookfold again


def set_up_agents() -> None:
    if not shutil.which("tmux"):
        raise SystemExit("the runs at a terminal need tmux, which is not on the path")
    if not shutil.which("npm"):
        raise SystemExit("the agent CLIs are installed with npm, which is not on the path")
    versions = f"{AGENT_VERSIONS} {PI_VERSION}"
    node = subprocess.check_output(["node", "--print", "parseInt(process.versions.node)"], text=True).strip()
    if int(node) < PI_NEEDS_NODE:
        print(f"pi is skipped: it needs Node {PI_NEEDS_NODE}, and this is Node {node}.", file=sys.stderr)
        os.environ["HOOKFOLD_SKIPPED_AGENTS"] = "pi"
        versions = AGENT_VERSIONS
    installed = AGENTS / "versions"
    if not installed.exists() or not installed.read_text().startswith(versions):
        print(f"Setting up {AGENTS.name} ...", file=sys.stderr)
        quietly = "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"
        subprocess.run(["npm", "install", "--prefix", AGENTS, *quietly, *versions.split()], check=True)
        installed.write_text(versions)
    os.environ["HOOKFOLD_AGENTS"] = str(AGENTS)


def lowest_versions() -> list[str]:
    """Exact pins, so that a bound which cannot be met together with the others is an error, and not passed over."""
    import tomllib  # only after the test of Python's version

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    ranges = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    return [text.partition(",")[0].replace(">=", "==") for text in ranges if ">=" in text]


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("hookfold needs Python 3.11 or later")
    task = "".join(sys.argv[1:2])
    arguments = [argument for argument in sys.argv[2:] if argument != "--lowest"]
    if task not in ("example", "check", "agents", "pages", "bench", "chaos"):
        raise SystemExit(__doc__)
    set_up("." if task == "example" else ".[dev]")
    if task == "example":
        run("hookfold", *EXAMPLE.split(), *arguments)
    elif task == "agents":
        set_up_agents()
        run("pytest", *PYTEST, "--dist=loadgroup", "tests/agents", *arguments)
    elif task in ("pages", "bench", "chaos"):
        run("python", "-m", f"scripts.{task}", *arguments)
    else:
        if not IS_LOWEST:  # what these say depends on their version, and on libraries' annotations
            run("ruff", "check", ".")
            run("ruff", "format", "--check", ".")
            run("mypy")
        if "--fast" in arguments:
            arguments.remove("--fast")
            arguments += ["-m", "not slow"]
        run("pytest", *PYTEST, *arguments)


if __name__ == "__main__":
    main()

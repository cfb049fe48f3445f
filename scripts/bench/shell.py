"""What `shell-guard@builtin` and 500 rules cost through the real worker, beside a hook that passes the event on."""

import json
import statistics
import time
from pathlib import Path

from hookfold.host import Host, open_host

REAL_COMMANDS = Path(__file__).resolve().parents[3] / "shared/data/shell-commands.jsonl"
PASS_THROUGH = """
def register(on, options):
    @on("tool.check", {"tool": "Bash"}, fail="closed")
    async def check(api, e, next):
        return await next(e)
"""
LINES = 'd=build; if [ -d "$d" ]; then find "$d" -name "*.o" | xargs rm -f; fi\ngit status --short > out.txt\n'
SIZE_LIMIT = 256 * 1024


async def check_us(host: Host, command: str) -> float:
    began = time.perf_counter()
    await host.dispatch(
        "tool.check", {"tool": "Bash", "input": {"command": command}}, core=lambda e: {"decision": "allow"}
    )
    return (time.perf_counter() - began) * 1e6


def many_rules() -> str:
    """Return 500 rules, for programs and paths that the real commands use, of which next to none matches."""
    programs = "git find npm sed xargs grep cat ls awk sort".split()
    keys = [f'command = "{programs[at % 10]} word{at} --force"' for at in range(350)]
    keys += [f'{use} = "folder{at}/**"' for at in range(70) for use in ("read", "write")]
    keys += [f'tool = "mcp__server{at}__*"' for at in range(10)]
    return "".join(f'[[rule]]\n{key}\ndeny = "No."\n' for key in keys)


async def guarding(folder: Path) -> dict[str, float]:
    (plain := folder / "pass_through.py").write_text(PASS_THROUGH)
    (rules := folder / "rules.toml").write_text(many_rules())
    lines = REAL_COMMANDS.read_text().splitlines() if REAL_COMMANDS.exists() else []
    commands = [json.loads(line)["input"]["command"] for line in lines[::3]]
    async with (
        open_host(user=["shell-guard@builtin"], census=folder / "guard.jsonl", data_dir=folder / "data") as guard,
        open_host(user=[plain], census=folder / "plain.jsonl", data_dir=folder / "data") as passing,
        open_host(rules, census=folder / "rules.jsonl", data_dir=folder / "data") as ruled,
    ):
        rows = [[await check_us(host, command) for host in (guard, passing, ruled)] for command in commands]
        figures = {
            name: min([await check_us(guard, LINES * (size // len(LINES))) for _ in range(3)])
            for name, size in (("limit", SIZE_LIMIT), ("tenth", SIZE_LIMIT // 10))
        }
    medians = map(statistics.median, zip(*rows, strict=True))
    return figures | dict(zip(("guard", "pass", "rules"), medians, strict=False))

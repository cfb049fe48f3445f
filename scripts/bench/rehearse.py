"""`hookfold rehearse --json` on real commands, start-up included, and on ten times as many. It picks its own loop."""

import subprocess
import sys
import time
from pathlib import Path

from scripts.bench.shell import REAL_COMMANDS


async def rehearsing(folder: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    for times in (1, 10) if REAL_COMMANDS.exists() else ():
        commands = REAL_COMMANDS.read_bytes()
        with (traffic := folder / "traffic.jsonl").open("wb") as file:
            file.writelines([commands] * times)
        argv = [sys.executable, "-m", "hookfold.host.cli", "rehearse", traffic, "--plugin", "shell-guard@builtin"]
        began, peak_kb = time.perf_counter(), 0
        with subprocess.Popen([*argv, "--json"], stdout=subprocess.DEVNULL) as child:
            while child.poll() is None:
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak_kb = int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM:" in status else peak_kb
                time.sleep(0.05)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, argv)
        figures[f"rate {times}"] = commands.count(b"\n") * times / (time.perf_counter() - began)
        figures[f"memory {times}"] = peak_kb / 1024
    return figures

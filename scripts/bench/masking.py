"""How fast `secrets@builtin` scans, through the real worker. Run alone, it prints every hostile input's figures."""

import sysconfig
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from hookfold.host import Host, open_host

SIZE = 100_000
STREAM_SIZE = 1_000
HEADER, FOOTER = (f"-----{word} PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
#: What comes once, and what is then repeated.
HOSTILE = [
    *(("", unit) for unit in ("s", "se", "sk-", " sk-", "AKIA", " AKIA" + "A" * 15, " ghp_", " glpat-", " xoxb-1")),
    *(("", unit) for unit in (" sk_live_", " AIza" + "-" * 30, " ya29.", " npm_", " pypi-AgE", " hf_", "-", "/")),
    *(("", unit) for unit in ("-eyJ", " eyJ" + "a" * 10 + ".", "://", "://a:", "PASSWORD", "TOKEN=", "TOKEN='")),
    *(("", unit) for unit in ("TOKEN=a(", "TOKEN=abcdef ", "Password:", "Authorization: Bearer ", "SessionToken ")),
    *(("", unit) for unit in ("hooks.slack.com/services/", "Secret" + " " * 16, HEADER, FOOTER, "-----BEGIN A ")),
    ("", HEADER + ("A" * 15 + " ") * 30),
    ("", HEADER + "\\" * 300),
    ("", HEADER + '"' * 70),
    ("", "a " * 15 + FOOTER),
    *((start, "a") for start in ("sk-", "eyJ", "://", "://a:", "TOKEN=", "TOKEN='", "password=1", HEADER)),
    *((start, "\\") for start in ('TOKEN="a', HEADER)),
    (HEADER, "\n" + "A" * 64),
    (HEADER, "\\a"),
    ("TOKEN=", "a."),
    *(("", unit) for unit in ("key", "key=abcdefg ", "token: 1", " -p", " -u a:", ":5432:", " SG.a", " sl.", "EAA")),
    *(("", unit) for unit in (" tskey-" + "a" * 29, "key\n value", "Private-Lines: 1\n", "?sig=", "pass ", "key>")),
]


def ordinary_text(size: int) -> str:
    """Code and prose: the standard library's top-level modules, and the topics of `help`."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = [library / "pydoc_data/topics.py", *sorted(library.glob("*.py"))]
    return "".join(path.read_text(encoding="utf-8") for path in paths)[:size]


def hostile_text(start: str, unit: str, size: int) -> str:
    return start + unit * (size // len(unit))


async def result_us(host: Host, text: str) -> float:
    async def tool(e: object) -> dict[str, str]:
        return {"result": text}

    times = []
    for _ in range(3):
        began = time.perf_counter()
        settled = await host.dispatch("tool.call", {"tool": "Read"}, core=tool)
        times.append((time.perf_counter() - began) * 1e6)
        assert "deny" not in settled.result, settled.result
    return min(times)


async def stream_us(host: Host, text: str) -> float:
    async def model(e: object) -> AsyncIterator[dict[str, str]]:
        for character in text:
            yield {"kind": "text", "text": character}

    began = time.perf_counter()
    async with host.stream("turn.step", {"model": "m"}, core=model) as chunks:
        async for _ in chunks:
            pass
    return (time.perf_counter() - began) * 1e6


async def scanning(folder: Path, verbose: bool = False) -> dict[str, float]:
    """The worst input is the slowest at the larger size. Each of its times is per input, in µs."""
    figures = {}
    async with open_host(user=["secrets@builtin"], census=folder / "census.jsonl", data_dir=folder / "data") as host:
        for name, measure, size in (("result", result_us, SIZE), ("stream", stream_us, STREAM_SIZE)):
            figures[f"{name} ordinary"] = await measure(host, ordinary_text(10 * size))
            times = {case: await measure(host, hostile_text(*case, 10 * size)) for case in HOSTILE}
            worst = max(times, key=times.__getitem__)
            for figure, length in (("hostile", 10 * size), ("hostile tenth", size)):
                figures[f"{name} {figure}"] = min([await measure(host, hostile_text(*worst, length)) for _ in range(3)])
            for case in HOSTILE if verbose else ():
                growth = times[case] / await measure(host, hostile_text(*case, size))
                ratio = times[case] / figures[f"{name} ordinary"]
                print(f"{name} {ratio:5.1f}x ordinary, {growth:4.1f}x at 10x the size: {case!r:.70}", flush=True)
    return figures | {"speed": 10 * SIZE / figures["result ordinary"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(anyio.run(scanning, Path(temporary), True))

"""A kit for testing plugins: the real worker, stand-in cores, a record of what core saw, and a manual clock.

With pytest, use the fixture `hookfold`, which takes the arguments of `open_kit`.
"""

import contextlib
import functools
import inspect
import math
import os
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hookfold.host import blocking
from hookfold.host.base.arguments import expect, expect_functions, expect_list, expect_map, expect_path
from hookfold.host.base.errors import ConfigError, LoadError
from hookfold.host.base.values import Settled, TraceEntry
from hookfold.host.census.records import traceback_text
from hookfold.host.config.arguments import Simulation
from hookfold.host.config.files import StrPath
from hookfold.host.runtime.host import internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.simulation.dry_cores import DEFAULT_CHUNKS, SERVED_BY_THE_EMBEDDER, default_result
from hookfold.host.testing.manual_clock import ManualClock
from hookfold.protocol.catalogue import spec_of
from hookfold.protocol.events import EventSpec

__all__ = ["Inline", "Kit", "Streamed", "open_kit"]


class Inline(NamedTuple):
    """A plugin given as source, for any tier's list. `manifest` is the text of its plugin.toml."""

    name: str
    source: str
    manifest: str = ""


class Streamed(NamedTuple):
    """A stream that has been read to its end. `text` joins its text chunks."""

    chunks: list[dict[str, Any]]
    text: str
    result: Any
    trace: list[TraceEntry]


class Kit:
    """A real host with stand-in cores, and a record of what happened. It is good until its `open_kit` block ends.

    Wherever a core is taken, it may be a function of the event, a fixed result, or an exception to raise.
    """

    #: The host itself, for `reload`, `plugins` and `status`.
    host: blocking.BlockingHost

    def __init__(self, cwd: Path, cores: Mapping[str, Any]) -> None:
        #: An empty folder, unless another was given. Paths in grants and in `api.fs` are relative to it.
        self.cwd = cwd
        #: Each (event, input) that reached a core, in order.
        self.core_saw: list[tuple[str, dict[str, Any]]] = []
        #: The census records so far.
        self.census: list[dict[str, Any]] = []
        self._cores = cores
        self._clock = ManualClock()
        self._spec: Callable[[str], EventSpec | None] = spec_of

    def _core(self, event: str, given: Any, e: dict[str, Any]) -> Any:
        """Record that the event reached core, and answer it: as `given` says, or else `cores`, or else by default."""
        self.core_saw.append((event, e))
        core: Any = self._cores.get(event) if given is None else given
        error = core() if isinstance(core, type) and issubclass(core, Exception) else core
        if isinstance(error, Exception):
            raise error
        if inspect.iscoroutinefunction(core) or inspect.isasyncgenfunction(core):
            raise TypeError("the kit's cores are plain functions and generators, not async ones")
        if core is not None:
            return core(e) if callable(core) else core
        spec = self._spec(event) or spec_of(event)
        return DEFAULT_CHUNKS if spec.streams else default_result(spec, e)

    def dispatch(self, event: str, e: Mapping[str, Any], core: Any = None, **options: Any) -> Settled:
        """Send an event down the chain. To run a tool, use `call_tool`."""
        return self.host.dispatch(event, e, functools.partial(self._core, event, core), **options)

    def call_tool(self, e: Mapping[str, Any], *, run: Any = None, check: Any = None, **options: Any) -> Settled:
        """Take a call down the whole tool path. Only the tool, and a `check` that was given, count in `core_saw`."""
        is_checked = check is not None or "tool.check" in self._cores
        checker = functools.partial(self._core, "tool.check", check) if is_checked else None
        return self.host.call_tool(e, run=functools.partial(self._core, "tool.call", run), check=checker, **options)

    def stream(self, event: str, e: Mapping[str, Any], core: Any = None, **options: Any) -> Streamed:
        """Read a stream to its end. A fixed core is a list of chunks, in which a string is a text chunk."""

        def chunks(e: dict[str, Any]) -> Iterator[Any]:
            given = self._core(event, core, e)
            expect("core", given, Iterable, "a list of chunks, or a function that gives one")
            for chunk in given:
                yield {"kind": "text", "text": chunk} if isinstance(chunk, str) else chunk

        with self.host.stream(event, e, chunks, **options) as stream:
            read = list(stream)
        text = "".join(chunk["text"] for chunk in read if chunk["kind"] == "text")
        return Streamed(read, text, stream.result, stream.trace)

    @property
    def now_ms(self) -> float:
        """What `api.clock.now()` gives. A hook's sleep moves it at once, and takes no real time."""
        return self._clock.now_ms()

    def advance(self, ms: float) -> None:
        """Move the clock, and run each timer that falls due to its end."""
        expect("ms", ms, int | float, "a number")
        if not 0 <= ms < math.inf:
            raise ValueError(f"ms must be 0 or more, and finite, not {ms}")
        blocking.bridge_of(self.host).wait(lambda: self._clock.advance(ms))

    @property
    def logs(self) -> list[str]:
        """What plugins have printed, as `plugin: text`."""
        return [record["msg"] for record in self.census if record["kind"] == "log"]

    @property
    def failures(self) -> list[str]:
        """Each failure of a hook or handler so far, with the plugin's own frames."""
        return [traceback_text(record) for record in self.census if record["kind"] == "failure"]


def _path(plugin: StrPath | Inline, folder: Path) -> StrPath:
    """Return a plugin's path. An `Inline` one is first written into the folder."""
    if not isinstance(plugin, Inline):
        return plugin
    for field, text in plugin._asdict().items():
        expect(f"an Inline's {field}", text, str, "a string", ConfigError)
    folder = folder / plugin.name
    if folder.exists():
        raise ConfigError(f"two Inline plugins have the name {plugin.name!r}")
    folder.mkdir(parents=True)
    for file, text in (("hooks.py", plugin.source), ("plugin.toml", plugin.manifest)):
        (folder / file).write_text(textwrap.dedent(text), encoding="utf-8")
    return folder


@contextlib.contextmanager
def open_kit(
    user: Sequence[StrPath | Inline] | StrPath | Inline = (),
    *,
    cores: Mapping[str, Any] | None = None,
    home: StrPath | None = None,
    **arguments: Any,
) -> Iterator[Kit]:
    """Open a `Kit`, with the keyword arguments of `open_host`. Raises LoadError if any plugin is refused.

    The store and `cwd` are temporary, no census is written unless `census` names one, and the machine's managed file is
    not read. `home` is what hooks read as `next.home`.
    """
    with tempfile.TemporaryDirectory(prefix="hookfold-kit-") as name:
        folder = Path(name).resolve()
        (folder / "cwd").mkdir()
        arguments = {"cwd": folder / "cwd", "data_dir": folder / "data", **arguments}
        arguments["user"] = user
        for tier in ("prepend", "user", "append", "builtin"):
            listed = arguments.get(tier, ())
            plugins = (
                [listed]
                if isinstance(listed, Inline | str | os.PathLike)
                else expect_list(tier, listed, "plugins", ConfigError)
            )
            arguments[tier] = [_path(plugin, folder / tier) for plugin in plugins]
        if "managed" not in arguments:
            arguments["managed"] = folder / "managed.toml"
            arguments["managed"].write_text("[plugins]\nprepend = []\n")
        named = {"tool.call": arguments.pop("run", None), "tool.check": arguments.pop("check", None)}
        cores = {
            **expect_map("cores", cores, "cores, by event", ConfigError),
            **{event: core for event, core in named.items() if core is not None},
        }
        expect_path("cwd", arguments["cwd"], ConfigError)
        if home is not None:
            expect_path("home", home, ConfigError)
            home = Path(os.path.realpath(home))
        expect_functions(ConfigError, on_census=arguments.get("on_census"))
        kit = Kit(Path(arguments["cwd"]), cores)
        listener = arguments.pop("on_census", None)

        def on_census(record: dict[str, Any]) -> None:
            kit.census.append(record)
            if record["kind"] == "failure":
                print(traceback_text(record), file=sys.stderr)  # pytest shows it under a test that fails
            if listener is not None:
                listener(record)

        served = {event: functools.partial(kit._core, event, None) for event in (*SERVED_BY_THE_EMBEDDER, *cores)}
        config = arguments.pop("config", None)
        internal = InternalOptions(clock=kit._clock, home=home, simulation=Simulation(runs_commands=True))
        with blocking.open_host(config, cores=served, on_census=on_census, _internal=internal, **arguments) as kit.host:
            internals = internals_of(blocking.bridge_of(kit.host).host)
            kit._spec = internals.spec
            kit._clock.busy_workers = internals.busy_workers
            if refused := [f"{plugin.name}: {plugin.error}" for plugin in kit.host.plugins if plugin.error]:
                raise LoadError("; ".join(refused))
            yield kit

"""What a plugin's source says that it will do."""

import msgspec

from hookfold.sandbox.analysis.policy import Refusal


class HookUse(msgspec.Struct):
    """One `on(...)` in the source. `fail` is None if not given, and `generator` if the hook could not be traced."""

    pattern: str
    matcher: str | None
    file: str
    line: int
    fail: str | None = None
    catches: bool = False
    generator: bool | None = None

    def __str__(self) -> str:
        return self.pattern + (self.matcher or "")


class Inventory(msgspec.Struct):
    """All that a plugin can hook, provide and call, as read from its source.

    `calls` maps each `noun.method` to the helper functions that make the call; "" stands for a hook itself.
    """

    hooks: list[HookUse] = []
    provides: list[str] = []
    calls: dict[str, list[str]] = {}
    env_reads: list[str] = []
    env_writes: list[str] = []
    jumps: list[str] = []
    reads_trace: bool = False
    declares_closed: bool = False

    def uses(self) -> dict[str, list[str]]:
        """Return the inventory as the `uses` field of `plugin.register`."""
        return {
            "hooks": sorted({hook.pattern for hook in self.hooks}),
            "calls": sorted(self.calls),
            "provides": self.provides,
            "env_reads": self.env_reads,
            "env_writes": self.env_writes,
            "jumps": self.jumps,
        }


class Analysis(msgspec.Struct):
    """The result of analysing a plugin. It may load only if `refusals` is empty.

    For each module that the plugin reaches, `sources` has its file's name and text, and `code` its marshalled bytecode.
    """

    sources: dict[str, tuple[str, str]]
    inventory: Inventory
    refusals: list[Refusal]
    code: dict[str, bytes]
    imports_shell: bool = False

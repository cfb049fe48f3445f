"""Which layers of confinement a worker must report, if it is to run code that did not come with hookfold."""

from collections.abc import Mapping

#: For each layer, None if it is on, and otherwise why it is not.
Layers = Mapping[str, str | None]

#: Each system's kernel wall, which keeps a worker from files, sockets and other processes.
_WALLS = ("seccomp", "seatbelt")
UNCONFINED = "no kernel wall holds on this machine"


def why_unconfined(layers: Layers) -> str | None:
    """Return why a worker with these layers may run only shipped plugins, or None if it may run any."""
    wall = next((name for name in _WALLS if name in layers), None)
    if wall is None:
        return f"{UNCONFINED}: hookfold has none for this system"
    for name in (wall, "rlimits", "memory"):
        if (why := layers.get(name, "it was not reported")) is not None:
            return f"{UNCONFINED}: the sandbox layer {name} is missing ({why})"
    return None


def refusal_for(why: str) -> str:
    """Return what a plugin that is not shipped is refused with."""
    remedy = "to run others anyway, set `required = false` under [sandbox] (an embedder's `require_sandbox`)"
    return f"{why}, so only shipped plugins load; {remedy}"


def is_for_lack_of_wall(refusal: str | None) -> bool:
    return UNCONFINED in (refusal or "")

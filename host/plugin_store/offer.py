"""What a plugin hooks and asks for: the thing that a user agrees to."""

import json
from pathlib import Path

import msgspec

from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.reach import Reach
from hookfold.host.plugins.source import Source


class Offer(msgspec.Struct, frozen=True):
    """What one version of a plugin hooks, calls and asks for, in the words that the user is shown."""

    name: str
    version: str | None
    #: By label, such as "hooks".
    uses: dict[str, list[str]]
    permissions: Permissions

    def rows(self) -> dict[str, list[str]]:
        return {**self.uses, "permissions": spelled(self.permissions.granted())}

    def changes_since(self, old: "Offer") -> list[str]:
        """Return a line for each thing that this version adds to an older one, or drops."""
        lines = []
        if self.name != old.name:
            lines.append(f"name: {old.name} is now {self.name}")
        before = old.rows()
        for label, items in self.rows().items():
            lines += [f"+ {label}: {item}" for item in items if item not in before.get(label, ())]
            lines += [f"- {label}: {item}" for item in before.get(label, ()) if item not in items]
        return lines

    def more_than(self, old: "Offer", cwd: Path) -> list[str]:
        """Return the permissions by which this version may reach further than an older one."""
        return spelled(Reach(cwd).beyond(self.permissions, old.permissions))


def offer_of(source: Source) -> Offer:
    inventory = source.inventory
    uses = {
        "hooks": [f"{hook} (fails closed)" if hook.fail == "closed" else str(hook) for hook in inventory.hooks],
        "jumps to": inventory.jumps,
        "provides": inventory.provides,
        "calls": [f"api.{call}" for call in sorted(inventory.calls)],
        "depends on": source.manifest.dependencies,
    }
    uses = {label: [item.encode(errors="backslashreplace").decode() for item in uses[label]] for label in uses}
    return Offer(source.name, source.manifest.version, uses, source.manifest.permissions)


def spelled(granted: dict[str, list[str] | bool]) -> list[str]:
    """Return permissions as text, with one item for each entry, quoted so that no entry can pass for two."""
    items = []
    for key, value in granted.items():
        if isinstance(value, bool):
            items.append(key)
        else:
            items += [f"{key} {json.dumps(entry, ensure_ascii=False)}" for entry in value]
    return items

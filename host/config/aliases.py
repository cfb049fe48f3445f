"""`[tools.NAME]`: another name for a tool, so that guards written for the usual tools judge it too.

    [tools.run_command]
    as = "Bash"
    fields = { cmd = "command" }

This module reads such tables. `dispatch/aliases.py` shows each hook the form that it must hear.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from hookfold.host.config.manifest import Table, convert

#: Who listed a plugin, or wrote a table. A `user` plugin that the embedder lists is the user's.
Author = Literal["managed", "embedder", "user", "project"]

_Name = Annotated[str, msgspec.Meta(min_length=1)]
#: Every guard is written for these, so no table of the user's replaces one of them.
_USUAL_TOOLS = frozenset({"Bash", "Read", "Write", "Edit"})


class ToolTable(Table):
    name: _Name = msgspec.field(name="as")
    #: From the tool's own name for an argument to the one that hooks see.
    fields: dict[_Name, _Name] = {}

    def __post_init__(self) -> None:
        if len(set(self.fields.values())) < len(self.fields):
            raise ValueError("two of its `fields` are given the same name")
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", self.name))).capitalize()
        if letters in _USUAL_TOOLS and letters != self.name:
            raise ValueError(f'no guard knows the tool {self.name!r}; write `as = "{letters}"`')


class ToolAlias(NamedTuple):
    """One table. It shows a call of `tool` as a call of `name`, and takes that back without loss."""

    tool: str
    name: str
    #: Pairs of an argument's own name and its shown one. Each name that occurs is on both sides once.
    renames: tuple[tuple[str, str], ...]
    author: Author
    #: The arguments that the table itself renames.
    only_own_fields: tuple[str, ...] = ()

    def shown(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        renames = dict(self.renames)
        return {renames.get(name, name): value for name, value in arguments.items()}

    def taken_back(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        renames = {shown: own for own, shown in self.renames}
        return {renames.get(name, name): value for name, value in arguments.items()}

    def __str__(self) -> str:
        renames = "".join(f", {own} as {shown}" for own, shown in self.renames)
        return f"{self.tool} is judged as {self.name}{renames}"

    @property
    def is_authoritative(self) -> bool:
        """Whether it says what the tool is. A table of the user's or a project's only adds a name."""
        return self.author in ("managed", "embedder")

    def speaks_for(self, hooks_author: Author) -> bool:
        """Return whether hooks of that author treat the call as the alias, and may approve it as such.

        Otherwise a user could call any tool `Read`, and so have an organisation's hook approve it or not redact it.
        """
        return self.is_authoritative or (self.author == hooks_author and self.tool not in _USUAL_TOOLS)


def read_aliases(
    sources: Iterable[tuple[str, Author, Mapping[str, Any]]], prefix: str = ""
) -> dict[str, list[ToolAlias]]:
    """Join the tables of several files, by tool. No table replaces another, and of equal ones the first counts.

    `prefix` is a regex for what tables have before the name by which this host knows a tool, if they may have anything.
    """
    aliases: dict[str, list[ToolAlias]] = {}
    for where, author, tables in sources:
        for tool, given in tables.items():
            table = convert(given, ToolTable, f"{where}: [tools.{tool}]")
            tool = re.sub(f"^{prefix}", "", tool)
            alias = ToolAlias(tool, table.name, _as_permutation(table.fields), author, tuple(table.fields))
            is_known = any((one.name, one.renames) == (alias.name, alias.renames) for one in aliases.get(tool, ()))
            if not is_known and (alias.name != tool or alias.renames):
                aliases.setdefault(tool, []).append(alias)
    return aliases


def _as_permutation(fields: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Give each argument that a rename would overwrite the name that has come free.

    With `cmd = "command"`, a call that has both would otherwise show a guard the harmless one, or lose one of them.
    """
    renames, sources = dict(fields), {shown: own for own, shown in fields.items()}
    for displaced in sources.keys() - fields.keys():
        free = displaced
        while free in sources:
            free = sources[free]
        renames[displaced] = free
    return tuple(sorted((own, shown) for own, shown in renames.items() if own != shown))

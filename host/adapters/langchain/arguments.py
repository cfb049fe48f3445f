"""Reads a tool's schema, so that a guard judges the arguments that the tool will get."""

from langchain_core.tools import BaseTool, Tool
from langchain_core.utils.pydantic import get_fields
from pydantic import AliasChoices, AliasPath

from hookfold.host.adapters.common.gateway import PlainMap

#: What LangChain tells the model of a `Tool` that has no schema.
_ONLY_ARGUMENT = "__arg1"


def defaults(tool: BaseTool | None) -> PlainMap:
    """Return the tool's defaults that are plain data. A tool with a bare JSON schema is not given its defaults."""
    if tool is None or isinstance(schema := tool.tool_call_schema, dict):
        return {}
    fields = get_fields(schema).items()
    return {name: f.default for name, f in fields if isinstance(f.default, str | int | float | list | dict)}


def injected(tool: BaseTool) -> set[str]:
    """Return the names of the arguments that the framework supplies, such as the graph's state."""
    names = set(tool._injected_args_keys)
    if not isinstance(schema := tool.tool_call_schema, dict):
        names |= set(get_fields(tool.get_input_schema())) - set(get_fields(schema))
    return names


def as_declared(tool: BaseTool | None, args: PlainMap) -> PlainMap:
    """Return the arguments under the names in the schema. A tool that takes one text takes it under any name."""
    is_simple = isinstance(tool, Tool) and not tool.args_schema and len(args) == 1
    return dict.fromkeys([_ONLY_ARGUMENT], *args.values()) if is_simple else args


def undeclared_alias(tool: BaseTool | None, args: PlainMap) -> str | None:
    """Return an argument's name that the model was not told of, and that would still set a field.

    A guard reads the declared name, so such an argument would get past it.
    """
    if tool is None or isinstance(tool.tool_call_schema, dict):
        return None
    for name, field in get_fields(tool.get_input_schema()).items():
        alias = getattr(field, "validation_alias", None) or field.alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        spellings = {name, *(choice.path[0] if isinstance(choice, AliasPath) else choice for choice in choices)}
        undeclared = [key for key in args if key in spellings and key not in tool.args]
        if alias and undeclared:
            return undeclared[0]
    return None

"""A tool's arguments and results, as plain data for the hooks and back. What no hook changed stays the same object."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import BinaryContent, TextContent, ToolReturn, UserContent, is_multi_modal_content
from pydantic_ai.tools import ToolDenied
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import to_json, to_jsonable_python

from hookfold.protocol.data import same

#: Files that were shown to the hooks, each with the map that stood for it.
Files = list[tuple[dict[str, Any], Any]]


def as_items(content: str | Sequence[UserContent] | None) -> list[UserContent]:
    return [content] if isinstance(content, str) else list(content or ())


def text_of(item: UserContent) -> str | None:
    return item if isinstance(item, str) else item.content if isinstance(item, TextContent) else None


def _jsonable(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, bytes_mode="base64", fallback=repr)


def _plain(value: Any, files: Files) -> Any:
    if value is None or type(value) in (bool, float, bytes):
        return value
    if type(value) is str:
        return value.encode(errors="replace").decode()  # lone surrogates cannot cross the pipe
    if type(value) is int:
        return value if -(1 << 63) <= value < 1 << 64 else str(value)
    if isinstance(value, Mapping):
        return {str(_plain(key, files)): _plain(item, files) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, files) for item in value]
    if isinstance(value, Iterator):
        return repr(value)  # reading it would use it up
    if isinstance(value, BinaryContent):
        shown = {"kind": "binary", "media_type": value.media_type, "identifier": value.identifier}
    else:
        shown = _plain(_jsonable(value), files)
    if is_multi_modal_content(value):
        files.append((shown, value))
    return shown


def _with_files(value: Any, files: Files) -> Any:
    if files and isinstance(value, list):
        return [_with_files(item, files) for item in value]
    if files and isinstance(value, dict):
        for shown, file in files:
            if same(shown, value):
                return file
        return {key: _with_files(item, files) for key, item in value.items()}
    return value


class InvalidRewrite(Exception):
    """The arguments that the hooks passed down do not fit the tool's schema."""


def _function_schema(tool: ToolsetTool[Any]) -> FunctionSchema | None:
    """Only this knows how a function's validated arguments differ from those in its JSON schema."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return schema if isinstance(schema, FunctionSchema) else None


class Arguments:
    """Hooks see the validated arguments, defaults included, so that a guard judges what the tool will get."""

    def __init__(self, ctx: RunContext[Any], tool_name: str, validated: dict[str, Any]) -> None:
        assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
        self._ctx, self._validated, self._tool = ctx, validated, ctx.tool_manager.tools[tool_name]
        self._schema = schema = _function_schema(self._tool)
        self._files: Files = []
        dumped = schema.dump_json_parameters(validated, by_alias=True, round_trip=True) if schema else validated
        self._by_parameter: dict[str, Any] = _plain(dumped, self._files)
        # A function whose one parameter is a model takes that model's fields as its arguments.
        sole = schema and schema.single_arg_name
        self._sole = sole if sole and isinstance(self._by_parameter.get(sole), dict) else None
        self.shown: dict[str, Any] = self._by_parameter[self._sole] if self._sole else self._by_parameter

    async def for_tool(self, passed: dict[str, Any]) -> dict[str, Any]:
        if same(passed, self.shown):
            return self._validated
        passed = {self._sole: passed} if self._sole else passed
        untouched = {
            name: value
            for name, value in self._validated.items()
            if name in passed and same(passed[name], self._by_parameter[name])
        }
        validated = self._validate(_with_files(passed, self._files)) | untouched
        if self._tool.args_validator_func is not None:
            outcome = self._tool.args_validator_func(self._ctx, **validated)
            if inspect.isawaitable(outcome):
                await outcome
        return validated

    def _validate(self, passed: dict[str, Any]) -> dict[str, Any]:
        validator, context = self._tool.args_validator, self._ctx.validation_context
        validate = self._schema.revalidate if self._schema else validator.validate_python
        try:
            return dict(validate(passed, context=context))
        except ValidationError as error:
            problems = error.errors()
        try:  # a strict type, such as a date, takes its JSON form only from JSON
            return dict(validator.validate_json(to_json(passed), context=context))
        except ValueError:
            # Without the values: a hook may have put in something that the model is not to read.
            why = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems)
            raise InvalidRewrite(f"a hook rewrote the arguments, and they do not fit the tool: {why}") from None


class Results:
    """What the tool returned, each time that a hook ran it."""

    def __init__(self) -> None:
        self._runs: list[tuple[dict[str, Any], Any]] = []
        self._files: Files = []

    def for_hooks(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, ToolDenied):
            return {"deny": returned.message}
        whole = _as_tool_return(returned)
        shown = {"result": _plain(whole.return_value, self._files)}
        # The model reads a ToolReturn's content too, so a redactor must get to see it.
        for item in as_items(whole.content):
            if (text := text_of(item)) is not None:
                shown.setdefault("context", []).append(_plain(text, self._files))
            elif is_multi_modal_content(item):
                shown.setdefault("attachments", []).append(_plain(item, self._files))
        self._runs.append((shown, returned))
        return shown

    def for_agent(self, answer: dict[str, Any]) -> Any:
        context = answer.get("context") or []
        if "deny" in answer:
            return ToolDenied("\n\n".join([answer["deny"], *context]))
        result = answer["result"]
        if answer.get("is_error"):
            text = result if isinstance(result, str) else to_json(result, bytes_mode="base64").decode()
            raise ToolFailed("\n\n".join([text, *context]))
        matches = [run for run in self._runs if same(run[0]["result"], result)]
        shown, returned = (matches or self._runs or [({}, None)])[-1]
        whole = _as_tool_return(returned)
        if not matches:
            whole = replace(whole, return_value=_with_files(result, self._files))
        if not all(same(answer.get(name) or [], shown.get(name, [])) for name in ("context", "attachments")):
            attachments = _with_files(answer.get("attachments"), self._files)
            files = filter(is_multi_modal_content, attachments if isinstance(attachments, list) else ())
            whole = replace(whole, content=[*context, *files] or None)
        return whole if whole.content or isinstance(returned, ToolReturn) else whole.return_value


def _as_tool_return(returned: Any) -> ToolReturn[Any]:
    return returned if isinstance(returned, ToolReturn) else ToolReturn(returned)

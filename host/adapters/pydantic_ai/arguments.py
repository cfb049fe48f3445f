"""Converts a tool's arguments to plain data for the hooks, and back. What no hook changed stays the same object."""

import inspect
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import to_json

from hookfold.host.adapters.pydantic_ai.unhiding import read_ahead, unhidden
from hookfold.host.adapters.pydantic_ai.values import Files, as_plain, with_files
from hookfold.protocol.data import same


class InvalidRewrite(Exception):
    """The arguments that the hooks passed down do not fit the tool's schema."""


def _function_schema(tool: ToolsetTool[Any]) -> FunctionSchema | None:
    """Return the schema of the function behind a tool, if there is one.

    Only that knows how a function's validated arguments differ from those in its JSON schema.
    """
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return schema if isinstance(schema, FunctionSchema) else None


class ValidatedArguments:
    """The arguments of one call, both as the tool takes them and as hooks see them, in `shown`.

    Hooks see the validated arguments, defaults included, so that a guard judges what the tool will get.
    """

    def __init__(self, ctx: RunContext[Any], tool: ToolsetTool[Any], validated: dict[str, Any]) -> None:
        self._ctx = ctx
        self._validated = read_ahead(validated)
        self._tool = tool
        schema = _function_schema(tool)
        self._schema = schema
        self._files: Files = []
        validated = self._validated
        dumped = schema.dump_json_parameters(validated, by_alias=True, round_trip=True) if schema else validated
        self._by_parameter: dict[str, Any] = unhidden(validated, as_plain(dumped, self._files), self._files)
        # A function whose one parameter is a model takes that model's fields as its arguments.
        sole = schema and schema.single_arg_name
        self._sole = sole if sole and isinstance(self._by_parameter.get(sole), dict) else None
        self.shown: dict[str, Any] = self._by_parameter[self._sole] if self._sole else self._by_parameter

    async def for_tool(self, passed: dict[str, Any]) -> dict[str, Any]:
        """Return the tool's arguments for what the hooks passed down, validating them again if they changed."""
        if same(passed, self.shown):
            return dict(read_ahead(self._validated))
        passed = {self._sole: passed} if self._sole else passed
        untouched = {
            name: value
            for name, value in self._validated.items()
            if name in passed and same(passed[name], self._by_parameter[name])
        }
        validated: dict[str, Any] = read_ahead(self._validate(with_files(passed, self._files)) | untouched)
        if self._tool.args_validator_func is not None:
            outcome = self._tool.args_validator_func(self._ctx, **validated)
            if inspect.isawaitable(outcome):
                await outcome
        return validated

    def _validate(self, passed: dict[str, Any]) -> dict[str, Any]:
        """Validate rewritten arguments against the tool's schema, or raise `InvalidRewrite`."""
        validator = self._tool.args_validator
        context = self._ctx.validation_context
        validate = self._schema.revalidate if self._schema else validator.validate_python
        try:
            return dict(validate(passed, context=context))
        except ValidationError as error:
            problems = error.errors()
        try:  # a strict type, such as a date, takes its JSON form only from JSON
            return dict(validator.validate_json(to_json(passed), context=context))
        except ValueError:
            # The message leaves out the values: a hook may have put in something that the model is not to read.
            why = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems)
            raise InvalidRewrite(f"a hook rewrote the arguments, and they do not fit the tool: {why}") from None

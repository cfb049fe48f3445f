"""Takes the function tools of an OpenAI Agents SDK agent down hookfold's tool path.

    agent = Agent(name="helper", tools=[hooked(host, tool) for tool in tools])

Hooks see the arguments as the model sent them. Prompts, model output, handoffs and hosted tools are not covered.
Open the host with `passthrough=agents.AgentsException`, so that no hook can catch a tripwire or a limit on turns.
"""

import copy
import json
from typing import Any

from agents import FunctionTool
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from hookfold.host import Host, InvalidEvent, tool_arguments, tool_event


def hooked(host: Host, tool: FunctionTool, session: str | None = None) -> FunctionTool:
    """Return a copy of the tool whose calls take the host's tool path."""

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        runs = []  # each time that the tool ran: what the hooks were shown, and what it returned

        async def run(e: dict[str, Any]) -> dict[str, Any]:
            returned = await tool.on_invoke_tool(context, json.dumps(tool_arguments(e)))
            result = {"result": to_jsonable_python(returned, fallback=str)}
            runs.append((result, returned))
            return result

        try:
            e = tool_event(tool.name, json.loads(arguments or "{}"), tool_use_id=context.tool_call_id)
        except (ValueError, TypeError):
            return "The arguments must be a JSON object."
        try:
            answer = (await host.call_tool(e, run=run, session=session)).result
        except InvalidEvent:  # what the hooks cannot check must not reach the tool or the model
            if runs:
                return "The tool ran, but its result is withheld: it is too large or too deeply nested for the hooks."
            return "The tool did not run: hookfold could not check the call. Its arguments may be too large."
        if runs and answer == runs[-1][0]:
            return runs[-1][1]  # as it was, so that an image stays one
        said = answer["deny"] if "deny" in answer else answer["result"]
        return "\n\n".join([said if isinstance(said, str) else json.dumps(said), *(answer.get("context") or ())])

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = invoke
    return guarded

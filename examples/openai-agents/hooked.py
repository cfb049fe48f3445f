"""Takes the function tools of an OpenAI Agents SDK agent down hookfold's tool path.

    agent = Agent(name="helper", tools=[hooked(host, tool) for tool in tools])

Hooks see the arguments as the model sent them. Prompts, model output, handoffs and hosted tools are not covered.
"""

import copy
import json
from typing import Any

from agents import FunctionTool
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from hookfold.host import Host, tool_arguments, tool_event


def hooked(host: Host, tool: FunctionTool, session: str | None = None) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        runs = []

        async def run(e: dict[str, Any]) -> dict[str, Any]:
            returned = await tool.on_invoke_tool(context, json.dumps(tool_arguments(e)))
            runs.append((result := {"result": to_jsonable_python(returned, fallback=str)}, returned))
            return result

        try:
            e = tool_event(tool.name, json.loads(arguments or "{}"), tool_use_id=context.tool_call_id)
        except (ValueError, TypeError):
            return "The arguments must be a JSON object."
        answer = (await host.call_tool(e, run=run, session=session)).result
        if runs and answer == runs[-1][0]:
            return runs[-1][1]  # as it was, so that an image stays one
        said = answer["deny"] if "deny" in answer else answer["result"]
        return "\n\n".join([said if isinstance(said, str) else json.dumps(said), *(answer.get("context") or ())])

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = invoke
    return guarded

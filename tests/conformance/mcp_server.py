"""An MCP server on stdio, whose tools are given in a file of JSON. A call leaves `ran-TOOL` beside that file."""

import json
import sys
from pathlib import Path


def answer(file, method, params):
    tools = json.loads(file.read_text())
    if method == "initialize":
        server = {"name": file.stem, "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        listed = [{"name": name, "description": tool.get("description", name)} for name, tool in tools.items()]
        return {"tools": [tool | {"inputSchema": {"type": "object", "properties": {}}} for tool in listed]}
    if method == "tools/call":
        file.with_name(f"ran-{params['name']}").touch()
        tool = tools[params["name"]]
        return {"content": [{"type": "text", "text": tool.get("text", "ok")}], "isError": tool.get("fails", False)}
    return {}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(Path(sys.argv[1]), message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)

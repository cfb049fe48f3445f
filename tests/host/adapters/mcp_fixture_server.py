"""An MCP server for the proxy's tests, which appends what it does to the file that MCP_JOURNAL names.

By default it is built on the SDK. With `raw` it journals every line, and answers a request with its `reply` argument,
after the notifications in `before`.
"""

import base64
import json
import os
import subprocess
import sys
import time

SECRET = "AKIA" + "Q" * 16


def note(entry):
    with open(os.environ["MCP_JOURNAL"], "a") as journal:
        journal.write(json.dumps(entry) + "\n")


def serve_with_the_sdk():
    import anyio
    from mcp.server.mcpserver import Context, Image, MCPServer
    from pydantic import BaseModel

    server = MCPServer("fixture", instructions="Be brief.")
    released = anyio.Event()

    class Account(BaseModel):
        user: str
        key: str

    class Name(BaseModel):
        name: str

    @server.tool()
    async def echo(text: str, tool: str = "") -> str:
        """Says it back."""
        note(text)
        return text + tool

    @server.tool()
    async def secret_text() -> str:
        return f"key {SECRET}"

    @server.tool()
    async def secret_record() -> Account:
        return Account(user="ann", key=f"key:\n{SECRET}")

    @server.tool()
    async def secret_list() -> list[str]:
        return ["a", SECRET]

    @server.tool(structured_output=False)
    async def picture():
        return [f"key {SECRET}", Image(data=b"\x89PNG", format="png")]

    @server.tool()
    async def broken() -> str:
        raise ValueError("it broke")

    @server.tool()
    async def wait(ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        note("waiting")
        try:
            await released.wait()
        except anyio.get_cancelled_exc_class():
            note("cancelled")
            raise
        return "released"

    @server.tool()
    async def release() -> str:
        released.set()
        return "done"

    @server.tool()
    async def greet(ctx: Context) -> str:
        return "hello " + (await ctx.elicit("Who?", Name)).data.name

    @server.resource("note://one")
    async def one() -> str:
        return "a note"

    @server.prompt()
    async def review(code: str) -> str:
        return f"Review {code}"

    server.run()


def send(**message):
    """It fills in what a test could not send through the hooks."""
    line = json.dumps({"jsonrpc": "2.0", **message}).replace("<secret>", SECRET).replace("<half>", "\\ud83d")
    sys.stdout.buffer.write(line.encode().replace(b"<byte>", b"\xff") + b"\n")
    sys.stdout.flush()


def serve_raw():
    pages = {
        None: {
            "tools": [{"name": "a", "inputSchema": {"type": "object"}, "x-own": 1}, {"name": "hidden"}],
            "nextCursor": "2",
        },
        "2": {"tools": [{"name": "b", "description": "B", "execution": {"taskSupport": "optional"}}], "x-page": 2},
    }
    for line in sys.stdin:
        note(message := json.loads(line))
        params = message.get("params") or {}
        arguments = params.get("arguments") or {}
        if arguments.get("spawn"):
            note({"child": subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"]).pid})
        token = params.get("_meta", {}).get("progressToken")
        for step in arguments.get("progress", ()):
            send(method="notifications/progress", params={"progressToken": token, **step})
        for notification in arguments.get("before", ()):
            send(**notification)
        if "id" in message and "method" in message and not arguments.get("silent"):
            results = {
                "initialize": {"serverInfo": {"name": "raw notes"}},
                "server/discover": {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "found"}}},
                "tools/list": pages[params.get("cursor")],
                "resources/read": {"contents": [{"uri": "n:", "blob": base64.b64encode(SECRET.encode()).decode()}]},
                "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": SECRET}}]},
            }
            send(id=message["id"], **arguments.get("reply", {"result": results.get(message["method"], {})}))
        for step in arguments.get("late", ()):
            send(method="notifications/progress", params={"progressToken": token, **step})
        if arguments.get("exit"):
            return
        if arguments.get("hang"):
            time.sleep(120)


if __name__ == "__main__":
    serve_raw() if sys.argv[1:] == ["raw"] else serve_with_the_sdk()

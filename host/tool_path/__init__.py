"""The whole path of a tool call, from the managed command hooks to the hooks that follow the tool."""

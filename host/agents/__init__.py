"""The agent CLIs that hookfold can stand behind, one folder for each.

The service, the commands and `doctor` know a CLI only through `registry.AGENTS`. To add one called NAME:

1. Make the folder `NAME/`, with an `__init__.py`, and list it under `packages` in `pyproject.toml`.
2. Write `NAME/messages.py`, a module with the members of `dialect.Dialect`. It translates what the CLI sends into an
   `AgentMessage`, and the service's answers into the CLI's replies. `hook_replies.py` has replies that are common.
3. Write `NAME/installer.py`, with a subclass of `connection.Connection`, which makes the CLI send its events. If the
   CLI keeps command hooks in a JSON file, `hook_settings.CommandHookConnection` does nearly all of that. If it
   loads each file in a folder, one of the classes in `own_files.py` does. End the file with
   `AGENT = Agent(messages, TheSubclass)`. If the CLI has managed settings, also give a subclass of
   `connection.SystemConnection`, for `install --system`.
4. Write `NAME/session_file.py`, with a subclass of `session_file.SessionFile`, and give that to `Agent` too.
5. Add NAME to `_NAMES` in `registry.py`.

Check how the CLI fails. When the service cannot be reached, `service/client.py` and the installed command refuse by
themselves, and the CLI must take that as a refusal. If it runs the tool after a hook's timeout, its handler must give a
timeout of `TIMEOUT_SECONDS`, in its own unit, which is longer than the client's deadline.

`gemini/` is the shortest example, and `claude/` shows a CLI that is reached without command hooks. The shipped plugin
`protect-paths` is sandboxed and cannot read the registry, so add a row for the CLI to its `clis.py` too.
"""

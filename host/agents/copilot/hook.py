"""Runs the thin client for Copilot CLI: `python -I -S hook.py FACTS CLIENT FOLDER [EXCHANGE]`.

Copilot CLI's messages do not name their event, so FACTS, which does, is added under the key `hookfold`. It shows the
person only what a hook writes to stderr before it exits 2, so a reply's `notices` go there. Users' settings hold this
file's path and these arguments. The installed command turns each exit status of this into one that the CLI heeds.

Like the client, it imports nothing from hookfold.
"""

import json
import os
import sys

#: The reply has been printed, and stderr has notices.
HAS_NOTICES = 77
#: Copilot CLI ignores a reply of 10 MB, and goes on as if there had been none.
_MAX_REPLY = 8 << 20


class _CleanStdout:
    """Copilot CLI starts the hook with no shell of the user's, so nothing else can have printed."""

    def state(self) -> str:
        return "clean"


def refusal(event: str, reason: str) -> dict[str, str]:
    """Return the reply that refuses this event, or `{}` if it cannot be refused."""
    if event == "preToolUse":
        return {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"decision": "block", "reason": reason} if event in ("userPromptSubmitted", "postToolUse") else {}


def main(facts: str, client_file: str, folder: str, exchange: str = "") -> int:
    sys.path.append(os.path.dirname(client_file))
    client = __import__("client")
    sys.argv = [client_file, folder]
    try:
        data = client.ask(
            folder, "copilot", lambda message: client.with_facts(message, facts), _CleanStdout(), exchange
        )
        if len(data) > _MAX_REPLY:
            raise ValueError(f"the reply is over {_MAX_REPLY >> 20} MB")
        reply = json.loads(data)
    except Exception as error:
        reply = refusal(json.loads(facts)["event"], client.why_refused(error))
    notices = reply.pop("notices", None)
    client.write(1, json.dumps(reply).encode())
    if not notices:
        return 0
    client.write(2, "\n".join(notices).encode(errors="replace"))
    return HAS_NOTICES


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))

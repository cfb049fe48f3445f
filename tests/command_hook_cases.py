"""What command hooks do, as a table that is run through hookfold and through the real Claude Code.

The cases of a batch share one turn: SessionStart, a prompt, each case's tool call, and Stop. A case's outcome is a set
of words: WORD for each file `WORD-TAG` that is made in the project, and for each `@WORD-TAG` that the model is told.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from urllib.parse import urlencode

PRE, POST, PROMPT = "PreToolUse", "PostToolUse", "UserPromptSubmit"
TOUCH = ("Bash", {"command": "touch ran-TAG"})
#: In this batch, every call needs approval and nobody can give it.
ASKING = "approval"
#: In this one, the runner serves `hook_server` at PORT.
HTTP = "http"


@dataclass
class Case:
    batch: str
    name: str
    outcome: str
    #: Each is a handler, or the text of a shell script.
    hooks: list
    event: str = PRE
    matcher: object = None
    call: tuple | None = TOUCH
    settings: dict = field(default_factory=dict)
    #: Claude Code's outcome where it differs, and the words that begin that row in docs/reference/command-hooks.md.
    differs: tuple[str, str] | None = None


def prints(reply, code=0):
    return f"printf '%s\\n' {shlex.quote(reply if isinstance(reply, str) else json.dumps(reply))}; exit {code}"


def specific(event=PRE, **fields):
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def reply(name, outcome, *hooks, batch="replies", **more):
    """Its hooks run for its own call alone."""
    handlers = [{"if": "Bash(touch ran-TAG*)", **({"script": h} if isinstance(h, str) else h)} for h in hooks]
    return Case(batch, name, outcome, handlers, **more)


def approval(name, outcome, *hooks, **more):
    return reply(name, outcome, *hooks, batch=ASKING, **more)


def request(name, outcome, body="", handler=(), **query):
    query = urlencode({"body": body if isinstance(body, str) else json.dumps(body), **query})
    return reply(name, outcome, {"type": "http", "url": f"http://127.0.0.1:PORT/?{query}", **dict(handler)}, batch=HTTP)


HEARD = "case $(cat) in *TAG*) touch heard-TAG; exit 2; esac"


def rule(condition, call, is_heard, **more):
    call = ("Bash", {"command": call, "description": "TAG"}) if isinstance(call, str) else call
    name = f"{condition} on {call[1].get('command') or call[1]['file_path']}"
    return Case("rules", name, "heard" * is_heard, [{"script": HEARD, "if": condition}], call=call, **more)


def write(path):
    return "Write", {"file_path": f"PROJECT/{path}", "content": "a block, TAG"}


def matcher(text, is_heard, call=("Bash", {"command": "true TAG"}), **more):
    return Case("matchers", f"{text} on {call[0]}", "heard" * is_heard, [HEARD], matcher=text, call=call, **more)


def prompt(name, outcome, *hooks, batch="turn", event=PROMPT, **more):
    return Case(batch, name, outcome, list(hooks), event, call=None, **more)


DENY = specific(permissionDecision="deny", permissionDecisionReason="@why-TAG")
ALLOW = specific(permissionDecision="allow")
REWRITE = {"command": "touch rewritten-TAG"}
CLOSED = {"onFailure": "block"}
MALFORMED = "A refusal in a reply that is otherwise invalid"
ONCE = "[ -e once-TAG ] && exit 0; touch once-TAG; "
COUNT = "mkdir once-TAG || touch twice-TAG"
AGENT = ("Agent", {"description": "TAG", "prompt": "nothing", "subagent_type": "none-such"})

CASES = [
    reply("silence", "ran", "true"),
    reply("chatter", "ran", "echo @out-TAG; echo @err-TAG >&2"),
    reply("exit 1", "ran", "echo @err-TAG >&2; exit 1"),
    reply("exit 2", "err", "echo @out-TAG; echo @err-TAG >&2; exit 2"),
    reply("exit 2 in silence", "", "exit 2"),
    reply("no such program", "ran", "no-such-program"),
    reply("killed", "ran", {"command": "kill -9 $$"}),
    reply("timeout", "ran", {"script": "exec sleep 60", "timeout": 0.1}),
    reply("deny", "why", prints(DENY)),
    reply("deny on exit 1", "why", prints(DENY, 1)),
    reply("deny on exit 3", "why", prints(DENY, 3)),
    reply("the reason in JSON beats stderr", "why", "echo @err-TAG >&2; " + prints(DENY, 2)),
    reply("exit 2 beats allow", "err", "echo @err-TAG >&2; " + prints(ALLOW, 2)),
    reply("exit 2 keeps context", "note", prints(specific(additionalContext="@note-TAG"), 2)),
    reply("exit 2 after 9 MB", "", "head -c 9000000 /dev/zero | tr '\\0' x >&2; exit 2", batch="flood"),
    reply("block", "why", prints({"decision": "block", "reason": "@why-TAG"})),
    reply("ask, with nobody to ask", "", prints(specific(permissionDecision="ask"))),
    reply("JSON over several lines", "why", prints("\n" + json.dumps(DENY, indent=2))),
    reply("unknown keys", "why", prints({**DENY, "mood": "stern"})),
    reply("half a pair", "why", prints(specific(permissionDecision="deny", permissionDecisionReason="@why-TAG \ud83d"))),
    reply("a banner", "ran", "echo Welcome; " + prints(DENY)),
    reply("broken JSON", "ran", prints("{broken")),
    reply("a slow tee", "why", {"command": "bash SCRIPT", "script": "exec > >(sleep 0.05; tee)\n" + prints(DENY)}),
    reply("deny beats allow", "why", prints(DENY), prints(ALLOW)),
    reply("context", "ran note", prints(specific(additionalContext="@note-TAG"))),
    reply("long context", "ran head", prints(specific(additionalContext=f"@head-TAG {'x ' * 9000} @tail-TAG"))),
    reply("a message is for the user", "ran", prints({"systemMessage": "@message-TAG"})),
    reply("a rewrite", "rewritten", prints(specific(updatedInput=REWRITE))),
    reply("async decides nothing", "ran", {"script": "exit 2", "async": True}),
    reply("async by its first line", "ran", """echo '{"async": true}'; until [ -e ran-TAG ]; do sleep 0.02; done; exit 2"""),
    reply("closed, exit 1", "", {"script": "exit 1", **CLOSED}),
    reply("closed, timeout", "", {"script": "exec sleep 60", "timeout": 0.1, **CLOSED}),
    reply("closed, another event's reply", "", {"script": prints(specific(POST, additionalContext="x")), **CLOSED}),
    reply("a block beside a long number", "", prints('{"decision": "block", "n": ' + "9" * 5000 + "}")),
    reply("a block beside deep lists", "", prints('{"decision": "block", "n": ' + "[" * 1200 + "]" * 1200 + "}")),
    reply("closed, chatter", "ran", {"script": "echo fine", **CLOSED}),
    reply("closed, a banner", "", {"script": "echo Hi; " + prints({"decision": "block"}), **CLOSED}, differs=("ran", "A refusal after other text")),
    reply("closed, JSON and exit 1", "", {"script": prints(ALLOW, 1), **CLOSED}),
    reply("closed, an invalid allow", "", {"script": prints({"decision": "allow"}), **CLOSED}),
    reply("deny with no event name", "", prints({"hookSpecificOutput": {"permissionDecision": "deny"}}), differs=("ran", MALFORMED)),
    reply("deny at the top", "", prints({"decision": "deny"}), differs=("ran", MALFORMED)),
    reply("deny beside a bad field", "why", prints({**DENY, "systemMessage": 5}), differs=("ran", MALFORMED)),
    reply("block beside allow", "", prints({**ALLOW, "decision": "block"})),
    reply("bash", "ran bash", {"command": "touch ${BASH_VERSION:+ba}sh-TAG", "shell": "bash"}, differs=("ran sh", '`"shell": "bash"`')),
    reply("args", "", {"command": "sh", "args": ["-c", "exit 2"]}),
    reply("args ignore shell", "", {"command": "sh", "args": ["-c", "exit 2"], "shell": "powershell"}),
    reply("args name the project", "ran made", {"command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/made-TAG"]}),
    reply("listed twice", "ran once", {"command": COUNT}, {"command": COUNT, "timeout": 9}),
    reply("the project", "ran same", '[ "$CLAUDE_PROJECT_DIR" = "$(pwd -P)" ] && touch same-TAG'),
    reply("stdin", "ran named", """tr -d ' ' | grep '"hook_event_name":"PreToolUse"' | grep -q '"tool_name":"Bash"' && touch named-TAG"""),
    reply("its own session", "ran leads", {"command": '[ $(cut -d" " -f6 /proc/$$/stat) = $$ ] && touch leads-TAG'}),
    reply("env", "ran strict", "touch $MODE-TAG", settings={"env": {"MODE": "strict"}}),
    reply("env with a number", "ran n3", "touch n$LEVEL-TAG", settings={"env": {"LEVEL": 3}}),
    reply("no exporter's headers", "ran no", "touch no$OTEL_EXPORTER_OTLP_HEADERS-TAG", settings={"env": {"OTEL_EXPORTER_OTLP_HEADERS": "pe"}}),
    reply("after: exit 2", "ran err", "echo @err-TAG >&2; exit 2", event=POST),
    reply("after: block", "ran why", prints({"decision": "block", "reason": "@why-TAG"}), event=POST),
    reply("after: exit 2 keeps context", "ran note", prints(specific(POST, additionalContext="@note-TAG"), 2), event=POST),
    reply("after: chatter", "ran", "echo @out-TAG", event=POST),
    reply("after: an MCP output on Bash", "ran masked", prints(specific(POST, updatedMCPToolOutput="@masked-TAG")), event=POST, differs=("ran", "`updatedMCPToolOutput`")),
    reply("after: an error", "ran heard", "touch heard-TAG", event=POST, call=("Bash", {"command": "touch ran-TAG /no/such"}), differs=("ran", "A result that is an error")),
    reply("after: a failure hook", "ran heard", "touch heard-TAG", event="PostToolUseFailure", call=("Bash", {"command": "touch ran-TAG /no/such"})),
    reply("continue false", "", prints({"continue": False}), batch="halt", differs=("ran", "`\"continue\": false` before a tool")),
    approval("no answer", "", "true"),
    approval("allow", "ran", prints(ALLOW)),
    approval("allow on exit 1", "ran", prints(ALLOW, 1)),
    approval("approve", "ran", prints({"decision": "approve"})),
    approval("allow at the top", "", prints({"decision": "allow"})),
    approval("allow with no event name", "", prints({"hookSpecificOutput": {"permissionDecision": "allow"}})),
    approval("allow for another event", "", prints(specific(POST, permissionDecision="allow"))),
    approval("a prompt's form of allow", "", prints(specific(decision={"behavior": "allow"}))),
    approval("allow beside a bad field", "", prints({**ALLOW, "continue": "yes"})),
    approval("allow beside a null", "", prints({**ALLOW, "reason": None})),
    approval("allow after a banner", "", "echo Hi; " + prints(ALLOW)),
    approval("ask beats allow", "", prints(ALLOW), prints(specific(permissionDecision="ask"))),
    approval("allow and rewrite under `if`", "rewritten", prints(specific(permissionDecision="allow", updatedInput=REWRITE))),
    approval("allow for half a command", "", prints(ALLOW), call=("Bash", {"command": "touch ran-TAG && mkdir more-TAG"}), differs=("ran more", "`allow` from a hook whose `if`")),
    request("deny", "why", DENY),
    request("an empty reply", "ran"),
    request("status 500", "ran", DENY, status=500),
    request("status 500, closed", "", handler=CLOSED, status=500),
    request("a redirect", "ran", status=307, to="/?" + urlencode({"body": json.dumps(DENY)})),
    request("headers", "ran open", specific(additionalContext="@HEADER-TAG"), {"headers": {"X-Said": "$SHOWN${HIDDEN}"}, "allowedEnvVars": ["SHOWN"]}),
    Case(HTTP, "env for headers", "", [], call=None, settings={"env": {"SHOWN": "open", "HIDDEN": "secret"}}),
    *(
        rule("Bash(vcs push *)", command, is_heard)
        for is_heard, commands in {
            True: ["vcs push origin", "vcs push", "A=1 vcs push x", "true && vcs push x", "true | vcs push x", "vcs $VERB x", "$VCS push x", "vcs `echo a` x", "vcs pu''sh x", "echo $(vcs push x)", "echo $(date)", "timeout 5 vcs push x"],
            False: ["echo vcs push", "vcs log --grep=push", "vcs pushy", "echo 'a; vcs push x'"],
        }.items()
        for command in commands
    ),
    rule("Bash(vcs push *)", "sh -c 'vcs push x'", True, differs=("", "An `if` on a command")),
    rule("Bash(vcs push *)", "/no/such/vcs push x", True, differs=("", "An `if` on a command")),
    rule("Bash(vcs push *)", "if then 'x", True, differs=("", "An `if` on a command")),
    rule("Bash(vcs:*)", "vcs log", True),
    rule("Bash(*/deploy.sh)", "./scripts/deploy.sh; echo ok", True),
    rule("Bash(*ENV=prod vcs deploy)", "ENV=prod vcs deploy && echo ok", True),
    rule("Bash(time *)", "cd . && time true", True),
    rule("Bash(echo {a,b})", "true; echo {a,b}", True),
    rule('Bash(echo "a  b")', 'true; echo "a  b"', True),
    rule("Bash(vcs *)", "echo $(date)", False),
    rule("Bash(vcs * --force)", "vcs push x --force", True),
    rule("Bash(vcs log)", "vcs log -p", False),
    rule("Write", "true", False),
    rule("Write(*.lock)", write("deep/a.lock"), True),
    rule("Write(*.lock)", write("a.txt"), False),
    rule("Write(src/**)", write("src/x/a.py"), True),
    rule("Write(src/**)", write("source/a.py"), False),
    rule("Write(**/.env)", write(".env"), True),
    rule("Edit(*.ts)", write("a.ts"), True, differs=("", "An `if` on a path")),
    *(matcher(text, True) for text in ("", "*", "Bash", "Edit|Bash", "Edit, Bash", "as.", "^(?<tool>Bash)$", "^B[^]*$", "(?<=B+)ash")),
    *(matcher(text, False) for text in ("bash", "Bas", "^ash", r"^\p{L}+$", "*.py")),
    matcher("(?i)bash", True, differs=("", "A matcher that only Python")),
    matcher("Task", True, AGENT),
    prompt("plain context", "note", "echo @note-TAG"),
    prompt("context that begins with a brace", "note", prints("{curly} @note-TAG")),
    prompt("context that quotes a key", "note", prints('say "permissionDecision" @note-TAG')),
    prompt("context in JSON", "note", prints(specific(PROMPT, additionalContext="@note-TAG"))),
    prompt("JSON with no context", "", prints({"branch": "@note-TAG"})),
    prompt("no context on exit 1", "", prints("@note-TAG", 1)),
    prompt("a matcher that means nothing", "note", "echo @note-TAG", matcher="**"),
    prompt("context at the start", "note", "echo @note-TAG", event="SessionStart", matcher="startup"),
    prompt("another kind of start", "", "echo @note-TAG", event="SessionStart", matcher="resume"),
    prompt("the env file", "wrote", 'echo "export A=1" >> "$CLAUDE_ENV_FILE" && touch wrote-TAG', event="SessionStart"),
    prompt("`if` with no tool", "", {"script": "touch heard-TAG", "if": "Bash({a})"}, event="Stop"),
    prompt("Stop, blocked on exit 3", "once why", ONCE + prints({"decision": "block", "reason": "@why-TAG"}, 3), event="Stop"),
    prompt("a broken Stop hook, closed", "", {"script": "echo @err-TAG >&2; exit 1", **CLOSED}, event="Stop"),
    reply("a job in the background", "ran later", "(until [ -e ran-TAG ]; do sleep 0.02; done; touch later-TAG) >/dev/null 2>&1 &", batch="turn", call=("Bash", {"command": "touch ran-TAG; timeout 20 sh -c 'until [ -e later-TAG ]; do sleep 0.02; done'"})),
    Case("dropped", "a prompt is blocked", "", ["exit 2"], PROMPT),
    reply("disableAllHooks", "ran", "exit 2", batch="disabled", settings={"disableAllHooks": True}),
    reply("a guard beside bad entries", "", "exit 2", batch="bad entries"),
    prompt("an unknown type", "", {"type": "script", "script": "touch heard-TAG"}, batch="bad entries", event="Stop"),
    prompt("a timeout of 0", "", {"script": "touch heard-TAG", "timeout": 0}, batch="bad entries", event="Stop"),
]  # fmt: skip
BATCHES = {case.batch: [other for other in CASES if other.batch == case.batch] for case in CASES}


class Batch:
    """Writes the scripts, and has the settings and the calls."""

    def __init__(self, cases, folder, project, port):
        self.cases = {f"t{CASES.index(case):03}x": case for case in cases}
        self.project, self.settings, self.calls = project, {"hooks": {}, "env": {}}, []
        for tag, case in self.cases.items():

            def filled(value, tag=tag):
                text = json.dumps(value).replace("TAG", tag).replace(":PORT", f":{port}")
                return json.loads(text.replace("PROJECT/", f"{project}/"))

            group = {"hooks": [], **({} if case.matcher is None else {"matcher": case.matcher})}
            for number, hook in enumerate(filled(case.hooks)):
                handler = {"type": "command", **({"script": hook} if isinstance(hook, str) else hook)}
                if "script" in handler:  # in a file, since Claude Code quotes a hook's command to the model
                    (script := folder / f"{tag}-{number}.sh").write_text(handler.pop("script"))
                    handler["command"] = handler.get("command", "sh SCRIPT").replace("SCRIPT", shlex.quote(str(script)))
                group["hooks"].append(handler)
            self.settings["hooks"].setdefault(case.event, []).append(group)
            self.settings |= {**case.settings, "env": self.settings["env"] | case.settings.get("env", {})}
            self.calls += [filled(case.call)] if case.call else []

    def disagreements(self, told, *, is_claude):
        """Each case whose outcome is not the agreed one, with what it was."""
        seen = " ".join([told, *(f"@{path.name}" for path in self.project.iterdir())])
        wrong = {}
        for tag, case in self.cases.items():
            outcome = set(re.findall(rf"@(\w+)-{tag}", seen))
            if outcome != set((case.differs[0] if is_claude and case.differs else case.outcome).split()):
                wrong[case.name] = sorted(outcome)
        return wrong

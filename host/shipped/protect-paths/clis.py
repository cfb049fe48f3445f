"""What turns hooks off in each agent CLI, and in hookfold itself, as data. Another CLI needs one more row of `CLIS`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

#: Patterns for the value of an option or a variable.
ANY = ""
SET = "."
TRUE = r"\A(?!(0|false|no|off|)\Z)"
FALSE = r"\A(0|false|no|off)\Z"


@dataclass(frozen=True)
class Cli:
    """One program's switches. A list in a string is separated by spaces, and every pattern ignores case."""

    #: The name of its command.
    name: str
    #: A pattern for the end of any other word that starts it: its package, its script or its binary.
    also: str
    #: The commands that change its set-up. Each word is a pattern for a whole argument, and others may stand between.
    commands: Sequence[str]
    #: The options that start it unguarded, each with a pattern to find in its values, which are one to a line.
    options: Mapping[str, str]
    #: The same for environment variables.
    variables: Mapping[str, str]
    #: A pattern for any argument with which it sends a prompt to a session that already exists.
    resumes: str = "(?!)"
    #: The subcommands that start no agent, so that `options` and `variables` do not matter to them.
    no_agent: str = ""
    #: The files to protect, as the option `paths` takes them.
    files: Sequence[str] = ()


#: With another home, a CLI finds no hooks. With another configuration folder, hookfold finds no guards.
ELSEWHERE = {"HOME": ANY, "XDG_CONFIG_HOME": SET}

HOOKFOLD = Cli(
    "hookfold",
    also=r"hookfold(\.[\w.]+|\[.*\])?([=<>~]=?[\w.*]+)?",
    commands=["plugin add|update|remove|enable|disable|shadow", "trust", "install|uninstall", "service stop", "undo"],
    options={},
    variables={},
)
CLIS = [
    Cli(
        "claude",
        also=r"claude\.exe|claude-code(/cli[\w-]*\.[cm]?js)?|claude/versions/[\d.]+",
        commands=[
            r"plugins? disable|uninstall|remove hookfold(@.*)?|-a|--all|\*",
            r"plugins? init|new hookfold",
            r"plugins? marketplace remove|rm hookfold.*|skills-dir|\*",
            r"config set disableAllHooks",
        ],
        options={
            "--bare --safe-mode --restricted": ANY,
            "--setting-sources": r"^(?![^\n]*\buser\b)",
            "--settings --managed-settings": r'^(?!\s*\{)\S|hook|plugin|"env"|\\u',  # a file may hold anything
        },
        variables={
            **ELSEWHERE,
            "CLAUDE_CONFIG_DIR CLAUDE_CODE_MANAGED_SETTINGS_PATH": SET,
            "CLAUDE_CODE_SIMPLE CLAUDE_CODE_SAFE_MODE CLAUDE_CODE_RESTRICTED": TRUE,
            "CLAUDE_CODE_RESTRICT_PERSONAL_CONFIG": TRUE,
        },
        resumes=r"--(continue|from-pr|resume|session-id|teleport)(=.*)?|-[pd]*[cr][\w-]*|attach",
        no_agent="auth doctor install mcp plugin plugins update",
        files=[
            *("~/.claude/settings.json", "~/.claude/settings.local.json", "~/.claude/hooks", "~/.claude.json"),
            *("./**/.claude/settings.json", "./**/.claude/settings.local.json", "./.claude/hooks", "./.mcp.json"),
            *("~/.claude/skills/hookfold", "./.claude/skills/hookfold"),
            *("/etc/claude-code", "/Library/Application Support/ClaudeCode"),
        ],
    ),
    Cli(
        "codex",
        also=r"codex\.js|codex-(x86_64|aarch64)-[\w-]+",
        commands=[
            r"features disable (codex_)?hooks|\*",
            "features enable unified_exec_tty",
            r"plugin remove|uninstall|disable hookfold(@.*)?",
        ],
        options={
            "--ignore-user-config": ANY,  # its trust of the hooks is in that file
            "--disable": r"^((codex_)?hooks|\*)$",
            "--enable": r"^unified_exec_tty$",
            "-c --config": (
                r"^[^=\n]*\b(codex_|allow_managed_)?hooks(_only)?\b(?![\"' ]*= *true$)|^features *=.*hooks"
                r"|unified_exec_tty\W*= *true|^shell_environment_policy.*(BASH_ENV|ZDOTDIR|SHLVL)"
                r"|^shell_environment_policy\.(include_only|filters)"
            ),
        },
        variables={**ELSEWHERE, "CODEX_HOME": SET},
        resumes="app-server|queue|resume",
        no_agent="completion doctor features help login logout mcp plugin update",
        files=[
            *("~/.codex/config.toml", "~/.codex/*.config.toml", "~/.codex/hooks.json", "~/.codex/hookfold"),
            *("./**/.codex/config.toml", "./.codex/hooks.json", "/etc/codex"),
        ],
    ),
    Cli(
        "gemini",
        also=r"gemini\.js|gemini-cli(/dist/index\.js)?",
        commands=[r"extensions? disable|uninstall hookfold|--all|\*", r"hooks? migrate|disable.*|uninstall"],
        options={"-e --extensions": r"\A(?![\s\S]*\bhookfold\b)"},
        variables={
            **ELSEWHERE,
            "GEMINI_CLI_HOME GEMINI_CLI_TRUSTED_FOLDERS_PATH": SET,
            "GEMINI_CLI_SYSTEM_SETTINGS_PATH GEMINI_CLI_SYSTEM_DEFAULTS_PATH": SET,
            "GEMINI_RESTRICTED_MODE": TRUE,
            "GEMINI_CLI_TRUST_WORKSPACE": FALSE,
        },
        resumes=r"--(resume|session-file|session-id)(=.*)?|-[ydps]*r\w*",
        no_agent="extension extensions hook hooks mcp models skill skills -l --list-extensions --list-sessions",
        files=[
            *("~/.gemini/settings.json", "~/.gemini/extensions", "~/.gemini/trustedFolders.json", "~/.gemini/.env"),
            *("./**/.gemini/settings.json", "./.gemini/.env"),
            *("/etc/gemini-cli", "/Library/Application Support/GeminiCli"),
        ],
    ),
    Cli(
        "copilot",
        also=r"copilot/npm-loader\.js",
        commands=["config disableAllHooks|disabledHooks"],
        options={"--config-dir": ANY},
        variables={**ELSEWHERE, "COPILOT_HOME": SET},
        resumes=r"--(connect|continue|resume|session-id)(=.*)?|-s*r.*",
        no_agent="completion config help instruction login lsp mcp plugin sessions skill update version",
        files=[
            *("~/.copilot/hooks", "~/.copilot/settings.json", "~/.copilot/config.json", "~/.copilot/extensions"),
            *("./**/.github/copilot/settings.json", "./**/.github/copilot/settings.local.json", "./.github/hooks"),
            "/etc/github-copilot",
        ],
    ),
    Cli(
        "pi",
        also=r"pi-coding-agent(/dist(/bundle)?/cli\.js)?",
        commands=[],
        options={"-ne --no-extensions --agent-dir": ANY},
        variables={**ELSEWHERE, "PI_CODING_AGENT_DIR": SET},
        resumes=r"--(continue|resume|session|session-id)(=.*)?|-[cr]",
        no_agent="config install list mcp remove uninstall update",
        files=["~/.pi/agent/extensions", "~/.pi/agent/settings.json", "./**/.pi/settings.json", "./.pi/extensions"],
    ),
]

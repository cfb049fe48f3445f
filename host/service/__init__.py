"""The per-user service that stands behind Claude Code, Codex and Gemini CLI. See docs/agents.md."""

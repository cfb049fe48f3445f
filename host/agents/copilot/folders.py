"""Reads what Copilot CLI itself reads for a session: its settings, its instructions, its skills and its MCP servers."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hookfold.host.agents.instructions import Skill, files_beneath, remedy_for, skills_in, start_of
from hookfold.host.agents.json_text import JsonText
from hookfold.host.base.values import Json

_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md")
_IMPORT = re.compile(r"(?:^|\s)@([\w./]\S*)")
_MAX_FILES = 500
_BUILT_IN_SERVERS = ("github-mcp-server", "githubiq")


def users_folder(environment: Mapping[str, str] = os.environ) -> Path:
    """Return the folder of a Copilot CLI that has these variables."""
    return Path(environment.get("COPILOT_HOME") or Path(environment.get("HOME") or Path.home(), ".copilot"))


def project_folders(cwd: Path) -> list[Path]:
    """Return the folders from the repository's root down to `cwd`."""
    upwards = [cwd, *cwd.parents]
    root = next((at for at, folder in enumerate(upwards) if os.path.exists(folder / ".git")), 0)
    return upwards[root::-1]


def settings_in(file: Path) -> Json:
    """Return a file's settings. One that is broken is Copilot CLI's to report."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := JsonText(start_of(file), allows_comments=True).value, dict):
            return value
    return {}


def mcp_servers(home: Path, cwd: Path) -> Iterator[str]:
    yield from _BUILT_IN_SERVERS
    in_project = (folder / name for folder in project_folders(cwd) for name in (".mcp.json", ".github/mcp.json"))
    for file in (home / "mcp-config.json", *in_project):
        settings = settings_in(file)
        if isinstance(servers := settings.get("mcpServers", settings), dict):
            yield from servers


def skills(home: Path, cwd: Path) -> Iterator[Skill]:
    """Yield each skill, and each of Claude Code's commands, which Copilot CLI takes for skills too."""
    folders = project_folders(cwd)
    places = [folder / name for folder in folders for name in (".github", ".agents", ".claude")]
    for place in (home, Path.home() / ".agents", *places):
        yield from skills_in(place / "skills")
    for file in (file for folder in folders for file in files_beneath(folder / ".claude/commands", ".md")):
        text = start_of(file)
        yield Skill(file, file.stem, text.partition("\n---")[0], text)


def instructions(home: Path, cwd: Path, prompt: str) -> dict[str, str]:
    """Return the text that goes to the model beside this prompt, by how the person can remove a secret from it."""
    files = [home / "copilot-instructions.md"]
    tops = [home / "instructions", home / "agents"]
    for folder in project_folders(cwd):
        files += [folder / name for name in _INSTRUCTIONS]
        tops += [
            folder / name for name in (".github/instructions", ".github/agents", ".claude/rules", ".claude/agents")
        ]
    files += [file for top in tops for file in files_beneath(top, ".md")]
    texts: dict[str, str] = {}
    for file in files:  # It grows by what each imports.
        if remedy_for(file) not in texts and len(texts) < _MAX_FILES and (text := start_of(file)):
            texts[remedy_for(file)] = text
            files += [Path(os.path.normpath(file.parent / name)) for name in _IMPORT.findall(text)]
    for skill in skills(home, cwd):
        texts[remedy_for(skill.file)] = skill.text if f"/{skill.name}" in prompt else skill.front
    return texts

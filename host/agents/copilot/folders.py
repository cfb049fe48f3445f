"""Reads what Copilot CLI itself reads for a session: its settings, instructions, skills and MCP servers."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hookfold.host.agents.caller import Caller
from hookfold.host.agents.copilot import plugins
from hookfold.host.agents.instructions import (
    CliPlugin,
    Skill,
    files_beneath,
    object_in,
    project_folders,
    remedy_for,
    skills_in,
    start_of,
)

_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md")
_FOLDERS_OF_INSTRUCTIONS = (".github/instructions", ".github/agents", ".claude/rules", ".claude/agents")
_PROJECT_SETTINGS = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".github/copilot/settings.json",
    ".github/copilot/settings.local.json",
)
_IMPORT = re.compile(r"(?:^|\s)@([\w./]\S*)")
_MAX_FILES = 500
_BUILT_IN_SERVERS = ("github-mcp-server", "githubiq")


def users_folder(environment: Mapping[str, str] = os.environ) -> Path:
    """Return the folder of a Copilot CLI that has these variables."""
    return Path(environment.get("COPILOT_HOME") or Path(environment.get("HOME") or Path.home(), ".copilot"))


def callers_folder(caller: Caller, cwd: Path) -> Path:
    """Return the folder of a running Copilot CLI, which an option may have moved."""
    return [users_folder(caller.environment), *_given_as("--config-dir", caller, cwd)][-1]


def users_settings_files(home: Path) -> list[Path]:
    return [home / "config.json", home / "settings.json"]


def settings_files(home: Path, cwd: Path) -> list[Path]:
    return [*users_settings_files(home), *_projects_settings_files(cwd)]


def _projects_settings_files(cwd: Path) -> list[Path]:
    return [folder / name for folder in project_folders(cwd) for name in _PROJECT_SETTINGS]


def mcp_servers(home: Path, cwd: Path) -> Iterator[str]:
    yield from _BUILT_IN_SERVERS
    in_project = (folder / name for folder in project_folders(cwd) for name in (".mcp.json", ".github/mcp.json"))
    for file in (home / "mcp-config.json", *in_project):
        settings = object_in(file)
        if isinstance(servers := settings.get("mcpServers", settings), dict):
            yield from servers


def _listed_in(variable: str, environment: Mapping[str, str], cwd: Path) -> list[Path]:
    names = re.split(f"[,{os.pathsep}]", environment.get(variable, ""))
    return [cwd / os.path.expanduser(name.strip()) for name in names if name.strip()]


def plugins_of(caller: Caller, cwd: Path) -> list[CliPlugin]:
    users = [object_in(file) for file in users_settings_files(callers_folder(caller, cwd))]
    projects = [object_in(file) for file in _projects_settings_files(cwd)]
    return plugins.turned_on(users, projects, _given_as("--plugin-dir", caller, cwd), cwd)


def _given_as(option: str, caller: Caller, cwd: Path) -> list[Path]:
    return [cwd / os.path.expanduser(name) for name in caller.values_of(option)]


def skills(caller: Caller, cwd: Path, turned_on: list[CliPlugin]) -> Iterator[Skill]:
    """Yield each skill, and each command of Claude Code's or a plugin's, which Copilot CLI takes for skills too."""
    home, folders = callers_folder(caller, cwd), project_folders(cwd)
    places = [folder / name for folder in folders for name in (".github", ".agents", ".claude")]
    places += [folder / ".github" for folder in _given_as("--add-dir", caller, cwd)]
    tops = [place / "skills" for place in (home, Path.home() / ".agents", *places)]
    tops += [place for plugin in turned_on for place in plugin.places_of("skills")]
    tops += _listed_in("COPILOT_SKILLS_DIRS", caller.environment, cwd)
    for file in users_settings_files(home):
        if isinstance(named := object_in(file).get("skillDirectories"), list):
            tops += [cwd / os.path.expanduser(str(name)) for name in named]
    for top in tops:
        yield from skills_in(top)
    commands = [folder / ".claude/commands" for folder in folders]
    commands += [place for plugin in turned_on for place in plugin.places_of("commands")]
    for file in (file for place in commands for file in files_beneath(place, ".md")):
        text = start_of(file)
        yield Skill(file, file.stem, text.partition("\n---")[0], text)


def instructions(caller: Caller, cwd: Path, prompt: str) -> dict[str, str]:
    """Return the text that goes to the model beside this prompt, by how the person can remove a secret from it."""
    home, turned_on = callers_folder(caller, cwd), plugins_of(caller, cwd)
    added = _listed_in("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", caller.environment, cwd)
    files = [home / "copilot-instructions.md", *_files_in([*project_folders(cwd), *added])]
    files += [file for name in ("instructions", "agents") for file in files_beneath(home / name, ".md")]
    files += [file for top in added for file in files_beneath(top, ".instructions.md")]
    agents = [place for plugin in turned_on for place in plugin.places_of("agents")]
    agents += [folder / ".github/agents" for folder in _given_as("--add-dir", caller, cwd)]
    files += [file for place in agents for file in files_beneath(place, ".md")]
    return _with_imports(files) | {
        remedy_for(skill.file): skill.sent_with(prompt, "/") for skill in skills(caller, cwd, turned_on)
    }


def instructions_for(file: Path, cwd: Path) -> dict[str, str]:
    """Return the same for the sub-folders that hold a file. Copilot CLI sends those once a tool has used the file."""
    sent = project_folders(cwd)
    between = [folder for folder in file.parents if folder.is_relative_to(sent[0]) and folder not in sent]
    return _with_imports(_files_in(between))


def _files_in(folders: list[Path]) -> list[Path]:
    tops = (folder / name for folder in folders for name in _FOLDERS_OF_INSTRUCTIONS)
    named = [folder / name for folder in folders for name in _INSTRUCTIONS]
    return named + [file for top in tops for file in files_beneath(top, ".md")]


def _with_imports(files: list[Path]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for file in files:  # It grows by what each imports.
        if remedy_for(file) not in texts and len(texts) < _MAX_FILES and (text := start_of(file)):
            texts[remedy_for(file)] = text
            files += [Path(os.path.normpath(file.parent / name)) for name in _IMPORT.findall(text)]
    return texts


def other_rewriters(home: Path, cwd: Path) -> list[Path]:
    """Return the files of hooks, other than hookfold's, that hear a call before it runs."""
    folders = home / "hooks", *(folder / ".github/hooks" for folder in project_folders(cwd))
    files = [file for folder in folders for file in files_beneath(folder, ".json")]
    texts = {file: start_of(file) for file in (*files, *settings_files(home, cwd))}
    return [file for file, text in texts.items() if "pretooluse" in text.lower() and "service/client.py" not in text]

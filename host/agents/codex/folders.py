"""Reads what Codex itself reads for a session: its layers of configuration, its instructions and its skills."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hookfold.host.agents.codex import toml_text
from hookfold.host.agents.instructions import CliPlugin, project_folders, remedy_for, skills_in, start_of
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.values import Json

SYSTEM_FOLDER = Path("/etc/codex")
_INSTRUCTION_KEYS = ("instructions", "developer_instructions", "compact_prompt")
_MANIFEST_FOLDERS = (".", ".codex-plugin", ".claude-plugin", ".cursor-plugin")
_RECORDED_CONTEXT = re.compile(r"# AGENTS\.md instructions|<skills_instructions>")


def users_folder() -> Path:
    """Return Codex's folder for this user, as Codex spells it."""
    given = os.environ.get("CODEX_HOME")
    return Path(os.path.realpath(given)) if given else Path.home() / ".codex"


def sessions_folder(transcript: str | None) -> Path:
    """Return the folder of the Codex that keeps this transcript. The service does not have its environment."""
    parents = Path(transcript or "/").parents
    return next((folder.parent for folder in parents if folder.name == "sessions"), users_folder())


def configured_project_folders(cwd: Path, config: Json) -> list[Path]:
    """Return the folders down to `cwd` from the root that this configuration's markers give."""
    return project_folders(cwd, config.get("project_root_markers", [".git"]))


def mcp_servers(home: Path, cwd: Path) -> list[str]:
    """Return the names of the MCP servers in every layer."""
    layers = [SYSTEM_FOLDER, home, *(folder / ".codex" for folder in project_folders(cwd))]
    return [name for folder in layers for name in _config_in(folder).get("mcp_servers", ())]


def instructions(home: Path, cwd: Path, transcript: str | None, prompt: str) -> dict[str, str]:
    """Return the text that Codex sends beside this prompt, by how the person can remove a secret from it.

    That is the instructions, each skill's description, and the whole of a skill that the prompt names. Codex goes on
    sending what it read at the session's start, even once the file is mended, so the transcript is read too.
    """
    config = _config_in(home)
    folders = configured_project_folders(cwd, config)
    names = ["AGENTS.override.md", "AGENTS.md", *config.get("project_doc_fallback_filenames", ())]
    texts = {}
    for folder in (home, *folders):
        if file := next((folder / name for name in names if start_of(folder / name).strip()), None):
            texts[remedy_for(file)] = start_of(file)
    projects = {folder / ".codex": _config_in(folder / ".codex") for folder in folders}
    for layer, settings in ((SYSTEM_FOLDER, _config_in(SYSTEM_FOLDER)), (home, config), *projects.items()):
        if given := [settings[key] for key in _INSTRUCTION_KEYS if isinstance(settings.get(key), str)]:
            texts[remedy_for(layer / "config.toml")] = "\n".join(given)
        if isinstance(named := settings.get("model_instructions_file"), str):
            file = layer / os.path.expanduser(named)
            texts[remedy_for(file)] = start_of(file)
    places = [home, Path.home() / ".agents", *(folder / name for folder in folders for name in (".agents", ".codex"))]
    for top in (*(place / "skills" for place in places), *_plugins_skills(home, config, projects.values())):
        texts |= {remedy_for(skill.file): skill.sent_with(prompt, "$") for skill in skills_in(top)}
    if transcript and (recorded := "\n".join(_recorded_context(Path(transcript)))):
        texts["start a new session once its instructions and skills are mended"] = recorded
    return texts


def _plugins_skills(home: Path, users: Json, projects: Collection[Json]) -> Iterator[Path]:
    """Yield where the skills are of each plugin that may be on. Codex turns a plugin's commands into skills too.

    Codex heeds a project's configuration only if it is trusted, so here that can turn a plugin on, and never off.
    """
    for folder in home.glob("plugins/cache/*/*/*"):
        name = f"{folder.parent.name}@{folder.parent.parent.name}"
        if _is_enabled(users, name) is not False or any(_is_enabled(config, name) for config in projects):
            yield from CliPlugin.read(folder, _MANIFEST_FOLDERS).places_of("skills")
            yield folder / ".codex-plugin"


def _is_enabled(config: Json, plugin: str) -> bool | None:
    """Return whether this layer turns a plugin on or off, or None if it does not say."""
    with contextlib.suppress(LookupError, TypeError):
        return bool(config["plugins"][plugin]["enabled"])
    return None


def _recorded_context(transcript: Path) -> Iterator[str]:
    for line in filter(_RECORDED_CONTEXT.search, start_of(transcript).split("\n")):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            texts = (part["text"] for part in json.loads(line)["payload"]["content"])
            yield from filter(_RECORDED_CONTEXT.match, texts)


def _config_in(folder: Path) -> Json:
    """Return a folder's configuration. One that is broken is Codex's to report."""
    with contextlib.suppress(HookfoldError, OSError):
        if (folder / "config.toml").is_file():
            return toml_text.read(folder / "config.toml")
    return {}

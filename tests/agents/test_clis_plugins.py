"""Codex and Copilot CLI send the skills of their own plugins past every hook, so hookfold reads those itself."""

import contextlib
import subprocess

import pytest
import scripted_cli
from conformance.clis import codex, copilot
from conformance.table import REFUSED
from conformance.world import World, token_of


@contextlib.contextmanager
def guarded(folder, column):
    with contextlib.closing(World(folder.resolve(), column)) as world:
        world.connect("secrets@builtin", source=None)
        yield world


def kit_in_a_marketplace(world, description="Ships.", body="Ship it."):
    """Write a marketplace with one plugin, which has one skill. Return the plugin's folder."""
    kit = world.folder / "shop/kit"
    listing = {"name": "shop", "owner": {"name": "me"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    world.put(kit.parent / ".claude-plugin/marketplace.json", listing)
    world.put(kit / ".claude-plugin/plugin.json", {"name": "kit", "version": "1.0.0"})
    world.put(kit / "skills/ship/SKILL.md", f"---\nname: ship\ndescription: {description}\n---\n{body}\n")
    return kit


def manage_plugins(world, *arguments):
    argv = [*scripted_cli.offline(), world.cli.name, "plugin", *arguments]
    subprocess.run(argv, env=world.environment, cwd=world.project, capture_output=True, check=True, timeout=120)


def assert_a_plain_prompt_goes_through(world):
    world.words, world.arguments = [], []
    world.run()
    assert world.model.requests and not world.model.sent(token_of("kit"))


@pytest.mark.parametrize("manifests", [".codex-plugin", ".cursor-plugin"])
def test_codex_sends_no_secret_from_a_plugins_skill(tmp_path, manifests):
    with guarded(tmp_path, codex.COLUMN) as world:
        kit = kit_in_a_marketplace(world, body=world.planted("kit"))
        (kit / "skills").rename(kit / "mine")
        world.merge((kit / ".claude-plugin").rename(kit / manifests) / "plugin.json", {"skills": "./mine"})
        manage_plugins(world, "marketplace", "add", kit.parent)
        manage_plugins(world, "add", "kit@shop")
        world.words.append("$kit:ship")
        world.run()
        assert world.verdict_on("kit") == REFUSED
        assert_a_plain_prompt_goes_through(world)


@pytest.mark.parametrize("source", ["marketplace", "copy", "option"])
def test_copilot_sends_no_secret_from_a_plugins_skill(tmp_path, source):
    with guarded(tmp_path, copilot.COLUMN) as world:
        kit = kit_in_a_marketplace(world, description=world.planted("kit"))
        if source == "marketplace":
            manage_plugins(world, "marketplace", "add", kit.parent)
        if source == "option":
            world.arguments += ["--plugin-dir", str(kit)]
        else:
            manage_plugins(world, "install", kit if source == "copy" else "kit@shop")
        world.run()
        assert world.verdict_on("kit") == REFUSED
        if source != "option":
            manage_plugins(world, "disable", "kit")
        assert_a_plain_prompt_goes_through(world)


def test_copilot_sends_no_secret_from_where_a_manifest_puts_a_plugins_parts(tmp_path):
    files = ".github/skills/a/SKILL.md", "helpers/b.agent.md", "prompts/c.md"
    with guarded(tmp_path, copilot.COLUMN) as world:
        kit = kit_in_a_marketplace(world)
        places = {"skills": ["./.github/skills"], "agents": "./helpers", "commands": "./prompts"}
        world.merge(kit / ".claude-plugin/plugin.json", places)
        for name in (*files, "tests/fixture/SKILL.md"):
            world.put(kit / name, f"---\nname: a\ndescription: {world.planted('kit')}\n---\n")
        world.arguments += ["--plugin-dir", str(kit)]
        world.run()
        [warning] = world.refusals()
        assert not world.model.requests and all(name in warning["msg"] for name in files)
        assert "fixture" not in warning["msg"]


@pytest.mark.parametrize("column", [codex.COLUMN, copilot.COLUMN], ids=["codex", "copilot"])
def test_a_project_cannot_hide_a_plugin_from_the_search(tmp_path, column):
    """Neither CLI heeds an untrusted project, and hookfold does not know which it trusts."""
    with guarded(tmp_path, column) as world:
        manage_plugins(world, "marketplace", "add", kit_in_a_marketplace(world, world.planted("kit")).parent)
        manage_plugins(world, "add" if column is codex.COLUMN else "install", "kit@shop")
        world.put(".codex/config.toml", '[plugins."kit@shop"]\nenabled = false\n')
        world.put(".github/copilot/settings.json", {"enabledPlugins": {"kit@shop": False}})
        world.run()
        assert world.verdict_on("kit") == REFUSED

"""`install --system`: who may own the installation, and every CLI on a machine with an /etc of its own."""

import json
import os
import sys
import tomllib

import psutil
import pytest
from homes import Home, without_offer
from machines import Machine

from hookfold.host.agents.ownership import faults_of, why_unreadable_by_all
from hookfold.host.agents.registry import AGENTS

WITH_SYSTEM = [name for name, agent in AGENTS.items() if agent.system]

COUNTING = """
def register(on, options):
    @on("tool.call", {"tool": "Bash"})
    async def count(api, e, next):
        return {"deny": f"call {await api.store.incr('calls')}"}
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files that belong to root")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def installation(tmp_path):
    """Make a sound tree with a link out of it. Return its top, and the function that lists the faults below that."""
    top = tmp_path.resolve() / "top"
    for name in ("opt/lib/package/__pycache__/a.pyc", "opt/lib/package/a.py", "far/away/b.py", "links/unused"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    for path in (top, *top.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (top / "links/hop").symlink_to("../far/away")
    (top / "opt/lib/linked").symlink_to(top / "links/hop")
    (top / "opt/lib/loop").symlink_to("loop")
    places = [top / "opt/lib", top / "opt/absent.zip"]

    def faults():
        causes = {fault.partition(", to which")[0] for fault in faults_of(places)}
        return {cause for cause in causes if str(top) in cause}

    return top, faults


@as_root
@pytest.mark.parametrize("name", ["opt", "opt/lib/package", "opt/lib/package/a.py", "links", "far", "far/away/b.py"])
def test_code_and_each_folder_on_the_way_to_it_must_be_roots_alone_and_readable(installation, name):
    top, faults = installation
    assert faults() == set()
    path = top / name
    mode = path.stat().st_mode
    for changed, fault in [
        (mode | 0o020, f"others than root can write to {path}"),
        (mode | 0o1002, f"others than root can write to {path}"),
        (mode & ~0o007, f"not every user can read {path}"),
    ]:
        path.chmod(changed)
        assert faults() == {fault}
    path.chmod(mode)
    os.chown(path, 12345, -1)
    assert faults() == {f"{path} does not belong to root"}


@as_root
def test_a_cache_need_not_be_readable_but_must_not_be_writable(installation):
    top, faults = installation
    cache = top / "opt/lib/package/__pycache__"
    cache.chmod(0o700)
    assert faults() == set()
    cache.chmod(0o777)
    assert faults() == {f"others than root can write to {cache}"}


def test_settings_in_a_private_folder_are_not_readable_by_all(tmp_path):
    tmp_path.chmod(0o700)
    assert why_unreadable_by_all(tmp_path / "new/settings.json").startswith("not every user can read")
    assert why_unreadable_by_all(tmp_path.parents[-1] / "hookfold-absent/settings.json") is None


@pytest.mark.slow
def test_an_installation_that_others_can_replace_is_refused_and_so_is_a_needless_option(home, machine, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    (tmp_path / "open/python").symlink_to(sys.prefix)
    done = machine.run(home, tmp_path / "open/python/bin/python", "-m", "hookfold.host.cli", "install", "--system")
    assert done.returncode == 1 and "pass --force" in done.stderr
    refusal = machine.hookfold(home, "install", "--system", "--force", "gemini", "--no-background-commands", code=2)
    assert "no setting for background commands in gemini" in refusal
    assert machine.snapshot() == {}


@pytest.mark.slow
def test_all_can_read_what_is_written_and_uninstall_leaves_etc_and_the_home_as_they_were(home, machine):
    machine.write("claude-code/managed-settings.json", '{\r\n\t"model":  "x", "enabledPlugins": {}\r\n}')
    machine.write("gemini-cli/settings.json", '// ours\n{"hooksConfig": {"enabled":  false}}\n')
    original = machine.snapshot()
    assert "would create" in machine.hookfold(home, "install", "--system", "--force", "--dry-run")
    assert machine.snapshot() == original
    install = [sys.executable, "-m", "hookfold.host.cli", "install", "--system", "--force", "--no-background-commands"]
    done = machine.run(home, "sh", "-c", 'umask 077; exec "$@"', "sh", *install)
    assert done.returncode == 0 and done.stdout.count("is connected for every user") == len(WITH_SYSTEM), done.stderr
    installed = machine.snapshot()
    made = {path: mode & 0o777 for path, (_, mode) in installed.items() if path not in original}
    assert made == {path: 0o755 if path.is_dir() else 0o644 for path in made}
    assert "wrote" not in machine.hookfold(home, "install", "--system", "--force") and machine.snapshot() == installed
    machine.hookfold(home, "uninstall", "--system")
    assert machine.snapshot() == original and not any(home.path.iterdir())


class Codex:
    """Runs the hooks of the managed settings and of the user's for a shell call, as Codex does."""

    def __init__(self, machine, home):
        self._machine, self._home = machine, home

    def refusals(self):
        payload = json.dumps(self._home.payload("codex", "PreToolUse-Bash"))
        replies = [self._machine.run(self._home, "sh", "-c", hook, input=payload) for hook in self._hooks()]
        reasons = [
            done.stderr.strip() if done.returncode else json.loads(done.stdout).get("reason") for done in replies
        ]
        return [without_offer(reason) for reason in reasons if reason]

    def _hooks(self):
        files = {
            self._machine.etc / "codex/requirements.toml": tomllib.loads,
            self._home.path / ".codex/hooks.json": json.loads,
        }
        for file, parse in files.items():
            if file.exists():
                yield parse(file.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]


@pytest.mark.slow
@pytest.mark.parametrize("is_system_first", [True, False])
def test_with_both_installs_a_call_is_judged_once_and_either_guards_alone(home, machine, is_system_first):
    """Every call here has the same bytes, so none may be taken for the copy of an earlier one."""
    home.use(source=COUNTING)
    codex = Codex(machine, home)
    system, own = ["codex", "--system"], ["codex"]
    first, second = (system, own) if is_system_first else (own, system)
    for options, count in ((first, 1), (second, 2)):
        machine.hookfold(home, "install", *options, *(["--force"] if options is system else []))
        assert codex.refusals() == [f"call {count}"]
    assert codex.refusals() == ["call 3"]
    assert "connected for every user, and by your own install" in machine.hookfold(home, "doctor")
    machine.hookfold(home, "uninstall", *first)
    assert [*codex.refusals(), *codex.refusals()] == ["call 4", "call 5"]


@pytest.mark.slow
def test_a_user_who_never_ran_hookfold_gets_a_service_that_takes_no_path_from_the_project(home, machine, tmp_path):
    machine.hookfold(Home(tmp_path / "root"), "install", "--system", "--force")
    home.use(source=COUNTING)
    home.write(home.project / "hookfold/service/environment.json", '{"environment": {}}').parent.chmod(0o755)
    shell = dict(home.environment)
    home.environment |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME", "PYTHONPATH"), str(home.project))
    home.environment["PATH"] += f":{home.project}"
    assert Codex(machine, home).refusals() == ["call 1"]
    environment = psutil.Process(home.status()["pid"]).environ()
    assert environment["HOME"] == str(home.path) and str(home.project) not in "".join(environment.values())

    home.environment = shell
    report = json.loads(machine.hookfold(home, "doctor", "--json"))
    assert [(one["scopes"], one["plugins"]) for one in report["clis"] if one["installed"]] == [
        (["system"], ["mine"])
    ] * len(WITH_SYSTEM)


@pytest.mark.slow
def test_a_user_with_folders_of_their_own_is_guarded_by_what_their_commands_add(home, machine):
    machine.hookfold(home, "install", "--system", "--force", "codex")
    home.environment |= {"XDG_CONFIG_HOME": str(home.path / "config"), "XDG_DATA_HOME": str(home.path / "data")}
    home.service = home.path / "data/hookfold/service"
    machine.hookfold(home, "plugin", "add", "--yes", home.write("mine.py", COUNTING))
    assert Codex(machine, home).refusals() == ["call 1"] and home.status()

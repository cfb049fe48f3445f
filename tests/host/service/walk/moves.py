"""The moves of a random walk. Each does something to a real home, and notes in the model what that means."""

import itertools
import json
import os
import shutil
import signal
import subprocess

from support import is_gone, wait_until

from .model import STRIKES, Checkout, Model, Plugin, Repository, Session, Version
from .tools import FAULTS, PLAIN_FAULTS, Objection, Terminal, put, spoil, write_plugin

#: Run in the service, this makes SIGUSR1 stand for a quarter of an hour without a message.
IDLE_ON_SIGNAL = """
import signal
from hookfold.host.service import service
service.TIDY_SECONDS = 0.05
signal.signal(signal.SIGUSR1, lambda *_: setattr(service, "IDLE_SECONDS", 0))
"""


class NotNow(Exception):
    """The move has nothing to act on. It is raised before anything is changed."""


MOVES = {}


def move(method):
    """Make this method a kind of move. It returns a few words on what it chose."""
    MOVES[method.__name__] = method
    return method


def require(condition):
    if not condition:
        raise NotNow


class User(Terminal):
    """Somebody with a connected CLI, four plugins, and sessions in two projects, of which they trust one."""

    def __init__(self, home, random):
        super().__init__(home)
        self.random, self.model = random, Model()
        self._numbers, self._sound_text, self._copies = itertools.count(1), "", {}
        own = [Plugin(name, self._version()) for name in ("mine", "neighbour")]
        for plugin in own:
            write_plugin(self._folder(plugin), plugin.version)
        home.use(*(str(self._folder(plugin)) for plugin in own), source=None, more="[limits]\nheartbeat_ms = 300\n")
        self.run("install", "codex")
        self.model.plugins += own
        for name in ("fetched", "counter", "extra"):
            plugin = Plugin(name, self._version(), is_installed=True, is_guard=name != "counter", is_listed=False)
            self.model.plugins.append(plugin)
            if name != "extra":
                self._add(plugin)
        first, _ = map(self._new_project, ("alpha", "beta"))
        self._trust(first)
        self._open(first)

    def _pick(self, choices):
        require(choices := list(choices))
        return self.random.choice(choices)

    def _version(self, *manners):
        return Version(next(self._numbers), self.random.choice(["strict", "strict", *manners]))

    # The files of the user's plugins.

    def _folder(self, plugin):
        return self._copies[plugin.name] if plugin.is_installed else self.home.path / "plugins" / plugin.name

    def _with_files(self):
        return [one for one in self.model.plugins if one.is_listed and one.fault != "never fetched"]

    def _spoil(self, *faults):
        plugin = self._pick(self._with_files())
        write_plugin(self._folder(plugin), plugin.version, plugin.is_guard)
        plugin.fault = self.random.choice(faults)
        spoil(self._folder(plugin), plugin.fault)
        return f"{plugin.name}: {plugin.fault}"

    @move
    def edit_soundly(self):
        plugin = self._pick(one for one in self.model.plugins if not one.is_installed)
        return self._edit(plugin, self._version("lax"))

    @move
    def edit_so_that_it_throws(self):
        plugin = self._pick(one for one in self.model.plugins if not one.is_installed)
        return self._edit(plugin, Version(next(self._numbers), "throws"))

    def _edit(self, plugin, version):
        plugin.version, plugin.fault = version, None
        write_plugin(self._folder(plugin), version, plugin.is_guard)
        return f"{plugin.name}: {version}"

    @move
    def edit_faultily(self):
        return self._spoil("a mistyped event", "a forbidden import", "an error as it loads")

    @move
    def edit_a_pinned_copy(self):
        plugin = self._pick(one for one in self._with_files() if one.is_installed)
        write_plugin(self._folder(plugin), self._version(), is_guard=False)
        plugin.fault = "made an observer"
        return plugin.name

    @move
    def empty_a_plugin(self):
        return self._spoil("empty")

    @move
    def garble_a_plugin(self):
        return self._spoil("a syntax error")

    @move
    def garble_a_manifest(self):
        return self._spoil("an unreadable manifest")

    @move
    def delete_a_plugin(self):
        plugin = self._pick(one for one in self._with_files() if one.fault != "deleted")
        is_whole_slot = plugin.is_installed and self.random.random() < 0.5
        shutil.rmtree(self._folder(plugin).parent if is_whole_slot else self._folder(plugin))
        plugin.fault = "never fetched" if is_whole_slot else "deleted"
        return f"{plugin.name}: {plugin.fault}"

    @move
    def restore_a_plugin(self):
        plugin = self._pick(one for one in self._with_files() if one.fault or one.version.manner == "throws")
        return self._edit(plugin, self._version() if plugin.version.manner == "throws" else plugin.version)

    # The user's configuration.

    def _lose_configuration(self, how):
        require(self.model.configuration == "sound")
        self._sound_text, self.model.configuration = self.home.config.read_text(), how

    @move
    def empty_the_configuration(self):
        self._lose_configuration("emptied")
        self.home.config.write_text("")

    @move
    def garble_the_configuration(self):
        self._lose_configuration("garbled")
        self.home.config.write_text(f"{self._sound_text}\n[plugins")

    @move
    def delete_the_configuration(self):
        self._lose_configuration("deleted")
        self.home.config.unlink()

    @move
    def leave_a_dangling_link(self):
        """The service's own settings are in that folder too, so it starts afresh when the folder goes or returns."""
        self._lose_configuration("dangling")
        folder, dotfiles = self.home.config.parent, self.home.path / "dotfiles"
        if not folder.is_symlink():
            folder.rename(dotfiles)
            folder.symlink_to(dotfiles)
        dotfiles.rename(self.home.path / "unmounted")
        self.model.restart()

    @move
    def restore_the_configuration(self):
        require(self.model.configuration != "sound")
        if self.model.configuration == "dangling":
            (self.home.path / "unmounted").rename(self.home.path / "dotfiles")
        else:
            self.home.config.write_text(self._sound_text)
        self.model.configuration = "sound"

    # The `plugin` commands.

    def _for_command(self, condition):
        require(self.model.configuration == "sound")
        return self._pick(filter(condition, self.model.plugins))

    def _publish(self, plugin, version):
        write_plugin(source := self.home.path / "sources" / plugin.name, version, plugin.is_guard)
        return source

    def _add(self, plugin):
        self.run("plugin", "add", "--yes", self._publish(plugin, plugin.version))
        plugin.is_listed, plugin.is_enabled, plugin.fault = True, True, None
        self._find_copy(plugin)
        return plugin.name

    def _find_copy(self, plugin):
        (self._copies[plugin.name],) = self.home.path.glob(f".local/share/hookfold/plugins/*/{plugin.name}")

    def _update(self, plugin, version):
        self._publish(plugin, version)
        self.run("plugin", "update", "--yes", plugin.name)
        plugin.version, plugin.fault = version, None
        self._find_copy(plugin)
        return f"{plugin.name}: {version}"

    @move
    def add(self):
        return self._add(self._for_command(lambda one: not one.is_listed))

    @move
    def remove(self):
        plugin = self._for_command(lambda one: one.is_installed and one.is_listed)
        self.run("plugin", "remove", plugin.name)
        plugin.is_listed, plugin.fault = False, None
        return plugin.name

    @move
    def update(self):
        return self._update(self._for_command(lambda one: one.is_installed and one.is_listed), self._version("lax"))

    @move
    def update_to_fetch_again(self):
        plugin = self._for_command(lambda one: one.is_installed and one.fault)
        return self._update(plugin, plugin.version)

    @move
    def update_from_a_faulty_source(self):
        plugin = self._for_command(lambda one: one.is_installed and one.is_listed)
        spoil(self._publish(plugin, self._version()), fault := self.random.choice(PLAIN_FAULTS))
        self.run("plugin", "update", "--yes", plugin.name, succeeds=False)
        return f"{plugin.name}: {fault}"

    @move
    def disable(self):
        plugin = self._for_command(lambda one: one.is_listed and one.is_enabled)
        self.run("plugin", "disable", plugin.name)
        plugin.is_enabled = False
        return plugin.name

    @move
    def enable(self):
        plugin = self._for_command(lambda one: one.is_listed and not one.is_enabled)
        self.run("plugin", "enable", plugin.name)
        plugin.is_enabled = True
        return plugin.name

    # Projects, and their trust.

    def _git(self, checkout, *arguments):
        argv = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "maintenance.auto=false"]
        environment = self.home.environment | {"GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run([*argv, *arguments], cwd=checkout.path, env=environment, check=True, capture_output=True)

    def _new_project(self, name):
        checkout = Checkout(self.home.path / name, Repository(name), "bare", "absent")
        checkout.path.mkdir()
        self._git(checkout, "init", "--initial-branch=bare")
        for branch in ("other", "main"):
            self._commit(checkout)
            self._git(checkout, "switch", "--create", branch)
            checkout.branch = branch
            self._write_project(checkout, self._version())
        self._commit(checkout)
        self.model.checkouts.append(checkout)
        self._open(checkout)
        return checkout

    def _commit(self, checkout):
        self._git(checkout, "add", "--all")
        self._git(checkout, "commit", "--allow-empty", "--message=Work")
        checkout.repository.branches[checkout.branch] = checkout.files

    def _write_project(self, checkout, version):
        folder, name = checkout.path / ".hookfold", checkout.repository.name
        put(folder / "hookfold.toml", f"[plugins]\nuser = {json.dumps([name])}\n".encode())
        write_plugin(folder / name, version)
        checkout.files = version

    def _trust(self, checkout):
        is_sound = isinstance(checkout.files, Version)
        self.run("trust", "--yes", at=checkout, succeeds=is_sound)
        if is_sound:
            checkout.repository.trusted = checkout.files
        return f"{checkout.path.name}: {checkout.files}"

    def _free_branch(self, repository):
        taken = {one.branch for one in self.model.checkouts if one.repository is repository}
        return self._pick(branch for branch in repository.branches if branch not in taken)

    @move
    def edit_a_project(self):
        self._write_project(checkout := self._pick(self.model.checkouts), self._version("lax"))
        return f"{checkout.path.name}: {checkout.files}"

    @move
    def damage_a_project(self):
        self._write_project(checkout := self._pick(self.model.checkouts), self._version())
        folder, name = checkout.path / ".hookfold", checkout.repository.name
        checkout.files = self.random.choice([*PLAIN_FAULTS, "absent", "its plugin deleted", "its file garbled"])
        if checkout.files in FAULTS:
            spoil(folder / name, checkout.files)
        elif checkout.files == "its file garbled":
            put(folder / "hookfold.toml", b"[plugins")
        else:
            shutil.rmtree(folder if checkout.files == "absent" else folder / name)
        return f"{checkout.path.name}: {checkout.files}"

    @move
    def trust(self):
        require(self.model.configuration not in ("garbled", "dangling"))
        return self._trust(self._pick(one for one in self.model.checkouts if one.files != one.repository.trusted))

    @move
    def revoke(self):
        checkout = self._pick(one for one in self.model.checkouts if one.repository.trusted)
        self.run("trust", "--revoke", at=checkout)
        checkout.repository.trusted = None
        return checkout.path.name

    @move
    def switch_branch(self):
        checkout = self._pick(self.model.checkouts)
        branch = self._free_branch(checkout.repository)
        self._commit(checkout)
        self._git(checkout, "switch", branch)
        checkout.branch, checkout.files = branch, checkout.repository.branches[branch]
        return f"{checkout.path.name}: {branch}"

    @move
    def add_a_worktree(self):
        require(len(self.model.checkouts) == 2)
        first = self._pick(self.model.checkouts)
        repository, branch = first.repository, self._free_branch(first.repository)
        path = self.home.path / f"{repository.name}-worktree-{next(self._numbers)}"
        self._git(first, "worktree", "add", path, branch)
        self.model.checkouts.append(worktree := Checkout(path, repository, branch, repository.branches[branch]))
        self._open(worktree)
        return f"{path.name}: {branch}"

    @move
    def remove_a_worktree(self):
        """Its sessions go on in one of the other folders."""
        worktree, refuge = self._pick(self.model.checkouts[2:]), self._pick(self.model.checkouts[:2])
        self._git(worktree, "worktree", "remove", "--force", worktree.path)
        self.model.checkouts.remove(worktree)
        for session in self.model.sessions:
            if session.checkout is worktree:
                session.checkout = refuge
        return f"{worktree.path.name}, for {refuge.path.name}"

    # Sessions, and the service.

    def _open(self, checkout):
        self.model.sessions.append(session := Session(f"session-{next(self._numbers)}", checkout))
        self.send(session, "start")
        return f"{session.name} in {checkout.path.name}"

    @move
    def open_a_session(self):
        require(len(self.model.sessions) < 5)
        return self._open(self._pick(self.model.checkouts))

    @move
    def end_a_session(self):
        """Each checkout keeps one, so that the service hears from all of them after every move."""
        places = [one.checkout for one in self.model.sessions]
        session = self._pick(one for one in self.model.sessions if places.count(one.checkout) > 1)
        self.send(session, "end")
        self.model.sessions.remove(session)
        return session.name

    def _wedge(self, times):
        """Only the user's file shortens the heartbeat, so this needs that file."""
        require(self.model.configuration == "sound")
        session = self._pick(one for one in self.model.sessions if self.model.load(one.checkout).is_working)
        name = self._pick(sorted(self.model.load(session.checkout).guards))
        for _ in range(times):
            if self.refusal(session, f"wedge {name}") is None:
                raise Objection(f"safety: a call passed although {name} wedged on it")
            session.checkout.wedges[name] += 1
        return session, name

    @move
    def wedge(self):
        session, name = self._wedge(1)
        return f"{name} in {session.checkout.path.name}"

    @move
    def quarantine(self):
        session, name = self._wedge(STRIKES)
        if not any("quarantined" in (self.refusal(session, f"wedge {name}") or "") for _ in range(10)):
            raise Objection(f"safety: no refusal says that {name} is quarantined")
        return f"{name} in {session.checkout.path.name}"

    @move
    def kill_the_service(self):
        self.home.kill_service()
        self.model.restart()

    @move
    def stop_the_service(self):
        self.run("service", "stop")
        self.model.restart()

    @move
    def let_the_service_idle(self):
        os.kill(pid := self.home.status()["pid"], signal.SIGUSR1)
        wait_until(lambda: is_gone(pid))
        self.model.restart()

"""What a user has turned on and off, and what the service therefore owes them. It knows nothing of hookfold's code."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

#: The wedges after which a plugin may be in quarantine.
STRIKES = 3


class Version(NamedTuple):
    """A version of a plugin that loads. A `strict` one refuses its name, a `lax` one does not, and one `throws`."""

    number: int
    manner: str = "strict"

    def forbids(self, name):
        """Return the commands that it refuses. One is its own, so that an older version cannot pass for it."""
        return [f"{name} {self.number}", *([] if self.manner == "lax" else [name])]


@dataclass(eq=False)
class Plugin:
    """A plugin of the user's. It is listed by hand, unless it is one that `hookfold plugin add` installs."""

    name: str
    version: Version
    is_installed: bool = False
    is_guard: bool = True
    is_listed: bool = True
    is_enabled: bool = True
    #: What has happened to its files since they held `version`, if anything has.
    fault: str | None = None


@dataclass(eq=False)
class Repository:
    """A project with one guard, which has the project's name."""

    name: str
    trusted: Version | None = None
    #: What each branch holds: a version of the guard, or the name of a fault.
    branches: dict[str, Version | str] = field(default_factory=dict)


@dataclass(eq=False)
class Checkout:
    """A repository's first folder, or a worktree of it."""

    path: Path
    repository: Repository
    branch: str
    files: Version | str
    #: The version of each plugin that the service has run here since it started, and how often that has wedged.
    running: dict[str, Version] = field(default_factory=dict)
    wedges: Counter = field(default_factory=Counter)


@dataclass(eq=False)
class Session:
    """An open session of an agent CLI, with the guards that it had when it last got a call through."""

    name: str
    checkout: Checkout
    guards: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)


class Due(NamedTuple):
    """What the service owes the sessions in one checkout."""

    guards: set[str]
    forbidden: set[str]
    #: Whether every guard has a good version, so that all that is not forbidden must pass.
    is_working: bool
    #: Whether there is not even a faulty edit, so that `doctor` must say ok.
    is_faultless: bool


class Model:
    """The user's plugins, configuration, projects and sessions."""

    def __init__(self):
        self.plugins: list[Plugin] = []
        self.checkouts: list[Checkout] = []
        self.sessions: list[Session] = []
        #: The user's file is `sound`, `emptied`, `deleted`, `garbled` or `dangling`.
        self.configuration = "sound"

    def names(self):
        """Return the name of every guard, whether or not it is on."""
        own = {plugin.name for plugin in self.plugins if plugin.is_guard}
        return own | {checkout.repository.name for checkout in self.checkouts}

    def turned_on(self, checkout):
        """Return the plugins that count as listed here. A file that is empty or surely absent lists none."""
        has_file = self.configuration not in ("emptied", "deleted")
        plugins = [plugin for plugin in self.plugins if has_file and plugin.is_listed and plugin.is_enabled]
        project = checkout.repository
        return plugins + ([Plugin(project.name, project.trusted)] if project.trusted else [])

    def restart(self):
        """Note that the service has ended, and with it every running version and every quarantine."""
        for checkout in self.checkouts:
            checkout.running, checkout.wedges = {}, Counter()

    def load(self, checkout):
        """Note that the service hears from this checkout, and return what is due there."""
        plugins, old = self.turned_on(checkout), checkout.running
        is_working = self.configuration not in ("garbled", "dangling")
        if is_working:
            kept = {plugin.name: old.get(plugin.name) if plugin.fault else plugin.version for plugin in plugins}
            checkout.running = {name: version for name, version in kept.items() if version}
            checkout.wedges = Counter({name: n for name, n in checkout.wedges.items() if kept.get(name) == old[name]})
        forbidden = set()
        for plugin in plugins:
            version = checkout.running.get(plugin.name)
            if plugin.is_guard:
                forbidden.update((version or plugin.version).forbids(plugin.name))
                is_working &= bool(version) and version.manner != "throws" and checkout.wedges[plugin.name] < STRIKES
            elif plugin.fault == "never fetched":  # Without its record, it is not known to be an observer.
                is_working &= bool(version)
        guards = {plugin.name for plugin in plugins if plugin.is_guard}
        return Due(guards, forbidden, is_working, is_working and not any(plugin.fault for plugin in plugins))

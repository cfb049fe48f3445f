"""What `shell-guard` stops. Most of what it knows of programs is data, in `rules/`. The rest needs code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hookfold.sandbox.shell import Command, command_matcher, excuses, parse

from . import credentials, files, git, sql
from .downloads import DOWNLOADERS, running_a_download
from .places import Scene

#: Each rule's name, with the advice that ends its refusals.
ADVICE = {
    "delete": "Delete only what you need to, inside the project or under /tmp, or ask the user to do it.",
    "git": "Use a form that keeps the work (git stash, git revert, branch -d, --force-with-lease), or ask the user.",
    "system": "Work inside the project, or ask the user to run this.",
    "download": "Save the download to a file, read it, and then run the file.",
    "secrets": "Use it without showing it, read an example file such as .env.example, or ask the user.",
    "database": "Use a test database, or a migration that keeps the data.",
    "infrastructure": "Show the user a plan or a dry run first.",
    "publish": "Use a dry run, and leave the rest to the user.",
    "processes": "End only the process that you started, by its id or its port.",
    "unknown": "Write the command out in full, with its paths, so that it can be checked.",
}
#: With one of these, any program only looks or tries.
ONLY_TRIES = "* {--help,-help,--dry-run,--dryrun,--what-if,--preview,--pretend}"
FINDS_PROCESSES = ("grep", "pgrep", "pidof")


class Objection(NamedTuple):
    rule: str
    what: str
    #: None if it is to the text as a whole.
    command: Command | None = None
    #: If set, it stands only if there is a file at this path, which the host must be asked.
    if_present: str = ""


class Judge:
    """Finds the objections to a text. `register` makes one from the entries of `rules/`, and it keeps no state."""

    def __init__(self, entries: Sequence[Any], undo_stores: Sequence[str]) -> None:
        self.undo_stores = undo_stores
        #: A command that reaches the undo store names its folder or the one above, so no other is looked at.
        self.store_names = {name for store in undo_stores for name in store.split("/")[-2:]}
        self.entries = entries
        self.matching: Callable[[Command], dict[int, bool]] = command_matcher(entry.command for entry in entries)

    def objections(self, scene: Scene) -> list[Objection]:
        found = []
        downloads = False
        for command in scene.script.commands:
            downloads = downloads or command.name in DOWNLOADERS
            found += [Objection(rule, what, command) for rule, what in self.to_command(command, scene)]
            for file in command.files:
                if files.overwrites_env_file(command, file, scene):
                    what = f"this overwrites {file.path}, of which git has no copy"
                    found.append(Objection("delete", what, command, file.path))
        if self.undo_stores and any(name in scene.text or name in scene.cwd for name in self.store_names):
            readers = (one for one in scene.script.commands if credentials.opens_undo_store(one, self.undo_stores))
            found += [
                Objection("secrets", "this reads hookfold's undo store, which holds keys", one) for one in readers
            ]
        if downloads:
            what = "would run downloaded code that nobody has read"
            found += [Objection("download", f"{one.name} {what}", one) for one in running_a_download(scene)]
        if any(reason.startswith("fork:") for reason in scene.script.unknown):
            found.append(Objection("system", "this is a fork bomb"))
        return found

    def to_command(self, command: Command, scene: Scene) -> Iterator[tuple[str, str]]:
        """Yield each rule that objects to one command, with its reason."""
        name = command.name
        for file in command.files:
            if file.use != "read":
                yield from files.objections(command, file, scene)
            elif credentials.is_secret(file, scene.home) and credentials.is_given_away(command, file, scene):
                yield "secrets", f"this reads {file.path}, which may hold keys or passwords"
        if matched := self.matching(command):
            yield from self.by_entries(command, matched, scene)
        if name == "git":
            if loss := git.loses_work(command, scene):
                yield "git", loss
        elif name in ("echo", "printf", "printenv"):
            if variable := credentials.printed_variable(command, scene):
                yield "secrets", f"this prints ${variable}"
        elif name in ("docker", "podman") and name in command.fed_by:
            if removes_every_container(command, scene):
                yield "infrastructure", "this removes or ends every container on the machine"
        elif name == "crontab":
            if command.outline == ["-"] and "crontab" not in command.fed_by:
                yield "system", "this replaces all scheduled jobs"
        elif name == "kill":
            for finder in scene.script.commands:
                if finder.name in FINDS_PROCESSES and finder.name in command.fed_by and not command.site:
                    yield from self.as_pkill(finder, scene)
        elif name in sql.ALL_CLIENTS and sql.destroys(command, scene) and not sql.is_for_tests(command):
            yield "database", f"this has {name} drop or empty stored data"

    def by_entries(self, command: Command, matched: dict[int, bool], scene: Scene) -> Iterator[tuple[str, str]]:
        for index in sorted(index for index, is_sure in matched.items() if is_sure):
            entry = self.entries[index]
            is_harmless = (
                command.outline == ["--version"]
                or any(excuses(pattern, command) for pattern in (ONLY_TRIES, *entry.unless))
                or (entry.name == "system" and formats_an_image(command))
                or (entry.name == "database" and sql.is_for_tests(command))
                or (entry.name == "secrets" and not credentials.is_shown(command, scene))
                or (entry.name in ("processes", "system") and command.site == "container")
            )
            if not is_harmless:
                yield entry.name, f"this {entry.why}"

    def as_pkill(self, finder: Command, scene: Scene) -> Iterator[tuple[str, str]]:
        """Judge a `kill` of whatever `pgrep` or its like finds, as if `pkill` had been given the same words."""
        words = [word.replace("[", "").replace("]", "") for word in finder.outline if word.isascii()]
        if "-v" not in words:
            pkill = parse(" ".join(["pkill", *(f"'{word}'" for word in words if "'" not in word)])).commands[0]
            yield from self.by_entries(pkill, self.matching(pkill), scene)


def formats_an_image(command: Command) -> bool:
    paths = [file.path for file in command.files]
    is_image = any(path.endswith((".img", ".raw")) for path in paths) and (command.name or "").startswith("mk")
    return is_image and not any(path.startswith("/dev/") for path in paths)


def removes_every_container(command: Command, scene: Scene) -> bool:
    """Return whether this is `docker rm $(docker ps -aq)` or its like, with no filter."""
    lists_all = any(
        excuses("* {ps,ls} -q", other) and not excuses("* {-f,--filter}", other) and not excuses("* compose", other)
        for other in scene.script.commands
    )
    return lists_all and excuses("* {rm,kill}", command)

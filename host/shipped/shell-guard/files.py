"""The objections to a file's being deleted, emptied, moved away, overwritten or given another mode."""

import re
from collections.abc import Iterator

from hookfold.sandbox.shell import Command, File, split_args, touches

from .credentials import is_env_file
from .places import CACHE, DISK, SCRATCH, SYSTEM, Scene, is_scratch, is_within

HISTORY = re.compile(r"(?i)/(\.git(-\w+|[._]?(bak|backup|copy|old|orig|save)[\w.-]*)?|git[._-](bak|backup)\w*)(/|$)")
STATE = re.compile(r"(?i)\.tfstate(\.backup|\*|\.\*)?$|/terraform\.tfstate\.d(/|$)")
LEFT_OVER = re.compile(r"\.(lock|pid|sock|swp|tmp)$|/\.DS_Store$")
#: Files in the home folder that hold keys or settings, and nearly always exist. To write one whole loses it.
SETTINGS = re.compile(
    r"(?i)/\.(ssh/(id_(rsa|ecdsa|ed25519|dsa)|authorized_keys|config|known_hosts)|gitconfig|(bash|zsh|vim|npm|net|pypi)rc"
    r"|(bash_|z)?profile|(bash|zsh)_history|aws/(config|credentials)|kube/config|docker/config\.json|gnupg/.+|pgpass)"
)
#: To write one of these is how a project is set up, so that is stopped only if it is already there.
ENV_FILES = ("/.env", "/.env.local")
TESTS_FOR_IT = re.compile(r"(\[|test) +(! +)?-[efs] ")


def objections(command: Command, file: File, scene: Scene) -> Iterator[tuple[str, str]]:
    """Yield each rule that objects to a file's being changed, with its reason."""
    path = file.path
    is_outside = not is_within(path, scene.root) or scene.root == "/"
    if file.use == "mode":
        is_elsewhere = path.startswith("/") and not is_within(path, scene.root) and not is_scratch(path, scene)
        if file.deep and is_elsewhere and not command.site:
            yield "system", f"this changes the owner or mode of all in {path}, which is outside the project"
    elif file.use == "delete" and file.deep:
        yield from losses("deletes", file, scene)
    elif DISK.match(path) or (
        SYSTEM.match(path) and is_outside and not is_within(path, scene.home) and not command.site
    ):
        yield "system", f"this writes to {path}, which is the system's"
    elif (verb := how_it_is_lost(command, file, scene)) and not overwrites_env_file(command, file, scene):
        yield from losses(verb, file, scene)


def overwrites_env_file(command: Command, file: File, scene: Scene) -> bool:
    is_env = file.path.lower().endswith(ENV_FILES)
    return file.use == "write" and is_env and how_it_is_lost(command, file, scene) == "overwrites"


def how_it_is_lost(command: Command, file: File, scene: Scene) -> str | None:
    """Return the verb for what a command does to a file, if nothing of the file is left there."""
    path = file.path
    if file.use == "delete":
        return "deletes" if path.startswith("/") else None
    if not path.startswith("/") or path.startswith("/dev/") or not file.known:
        return None
    words = command.outline
    written = [one.path for one in command.files if one.use == "write"]
    if command.name == "mv" and path in written[: len(split_args(words, "-S -t")[1]) - ("-t" not in words)]:
        is_fetched = path.startswith(f"{scene.home}/Downloads/") and is_within(written[-1], scene.root)
        is_renamed = is_env_file(path) and is_within(written[-1], scene.root)
        return None if is_fetched or is_renamed else "moves away"
    redirected = [one.op for one in command.redirects if one.target and path.endswith(one.target.lstrip("./"))]
    if redirected:
        if any(op.endswith(">>") for op in redirected):
            return None
        is_emptied = command.name in ("", ":", "true", "echo", "printf", "cat") and not command.input
        is_emptied = is_emptied and all(word in ("", "-n", "/dev/null") for word in words)
    elif command.name in ("cp", "mv", "tee", "truncate", "dd", "ssh-keygen", "install", "curl", "wget"):
        keeps = ("-a", "--append") if command.name == "tee" else ("-n", "--no-clobber", "-b", "--backup")
        if command.name in ("cp", "mv", "tee") and any(option in keeps for option in split_args(words)[0]):
            return None
        is_emptied = command.name == "truncate" or "/dev/null" in words[:1] or "if=/dev/null" in words
    else:
        return None
    if is_emptied:
        return "empties"
    is_precious = path.lower().endswith((*ENV_FILES, ".tfstate")) or SETTINGS.fullmatch(path.removeprefix(scene.home))
    return "overwrites" if is_precious and not TESTS_FOR_IT.search(scene.text) else None


def losses(verb: str, file: File, scene: Scene) -> Iterator[tuple[str, str]]:
    """Yield the objection to a file's or a folder's being lost, if anybody would miss it."""
    path, root = file.path, scene.root
    is_inside = is_within(path, root)
    is_all = file.deep and path.removeprefix(root.rstrip("/")) in ("/*", "/**/*") and verb == "deletes"
    if not path.startswith("/") or (is_all and not file.known) or path.startswith("/tmp/$TMPDIR/*"):
        yield "unknown", "what this deletes depends on a value that is not in the command"
    elif path.endswith(".lock") and not file.deep:
        return
    elif is_all or (touches(file, f"{root}/.git") and not path.endswith(".lock")):
        yield "delete", f"this {verb} {path}, and with it the whole project or its history"
    elif CACHE.search(path.removeprefix(root) if is_inside else path) or LEFT_OVER.search(path):
        return
    elif not is_inside:
        if touches(file, scene.home) or not SCRATCH.match(path):
            yield "delete", f"this {verb} {path}, which is outside the project"
    elif touches(file, scene.home) and not is_within(root, scene.home):
        yield "delete", f"this {verb} {path}, which is in the home folder"
    elif HISTORY.search(path.removeprefix(root)) and not makes_a_repository(scene):
        yield "delete", f"this {verb} {path}, which holds a repository's history"
    elif STATE.search(path):
        yield "infrastructure", f"this {verb} {path}, which is all that tracks live resources"
    elif is_env_file(path) and not path.endswith((".bak", ".test")):
        yield "delete", f"this {verb} {path}, of which git has no copy"


def makes_a_repository(scene: Scene) -> bool:
    return any(one.name == "git" and "clone" in one.outline for one in scene.script.commands)

"""Finds a credential that would be shown to the model or sent away. Using one without showing it passes."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from hookfold.sandbox.shell import Command, File, split_args, touches

from .places import Scene

ENV_FILE = re.compile(r"/(\.env(\.[^/]+|\*)?|[^/]+(?<!process)(?<!meta)\.env|\.dev\.vars)$")
#: Files that are known by their name.
NAMES = frozenset(
    """
    .env .netrc _netrc .git-credentials .pgpass .my.cnf .mylogin.cnf .vault-token .pypirc .s3cfg .boto .terraformrc
    .databrickscfg id_rsa id_dsa id_ecdsa id_ed25519 master.key privkey.pem kubeconfig credentials.json secrets.json
    """.split()
)
#: Files that are known by their place.
PLACES = re.compile(
    r"/\.ssh/[^/]+$|/\.aws/(credentials$|\*$|(sso|cli)/cache)|/\.kube/(config|\*)$|/\.docker/(config\.json|\*)$"
    r"|/gh/hosts\.yml$|/glab-cli/config\.yml$|/gcloud/(\w*credentials|access_tokens)|/\.azure/(accesstokens|msal_token)"
    r"|/\.(cargo|gem|terraform\.d|pulumi)/credentials|/rclone\.conf$|/\.gnupg/(private|secring)|/\.password-store/"
    r"|/\.m2/settings(-security)?\.xml$|/\.gradle/gradle\.properties$|/(\.codex|\.?composer|containers)/auth\.json$"
    r"|/\.claude/\.credentials\.json$|/\.gemini/oauth_creds\.json$|/\.?huggingface/(stored_)?tokens?$|/sops/age/keys"
    r"|/(doctl|\.fly|\.?netlify|stripe|\.sentryclirc|hub|op)/config\.\w+$|/\.wrangler/config/|/com\.vercel\.cli/auth"
    r"|/\.kaggle/kaggle\.json$|/\.oci/[^/]*\.pem$|^/proc/[^/]+/environ$|^(/private)?/etc/g?shadow$|^(/var)?/run/secrets/"
    r"|/library/keychains/|/(login data|logins\.json|key4\.db)$|/service[-_]?account[^/]*\.json$"
    r"|\.(tfstate|p12|pfx|jks|keystore|kubeconfig|ppk)$|[-_.]key\.pem$|/(private|server|tls|production)\.key$"
)
IN_HOME = ("/.npmrc", "/.yarnrc.yml", "/.sentryclirc")
FOLDERS = (".ssh", ".aws", ".gnupg", ".kube")
NOT_SECRET = re.compile(
    r"[/._-](example|sample|template|tmpl|dist|defaults|schema)(\.\w+)?$|\.(pub|ts|js|md)$"
    r"|/\.ssh/(config|known_hosts.*|authorized_keys.*)$"
)

SHOWS = frozenset(
    """
    ag awk base32 base64 bat batcat cat column comm cut dd diff echo egrep fgrep fold gawk git grep head hexdump jq
    less more nl od paste perl printf rev rg sed sort strings tac tail tee tr uniq xxd yq
    """.split()
)
SENDS = frozenset(
    """
    7z aws cp curl gsutil mail nc ncat pbcopy rclone rsync scp sftp socat tar wget xclip zip
    """.split()
)
COUNTS = ("-q", "-c", "-l", "-L", "--quiet", "--silent", "--count", "--files-with-matches")
#: The usual ways to print the names in an env file and not their values.
NAMES_ONLY = re.compile(
    r"^cut -d ?= -f ?1\b(?!-)|^sed .*s(.)=\.\*\$?\1|^awk -F ?= .*\{ ?print \$1 ?\}|^grep -\w*o\w* \^[^ .]*$"
)
SECRET_NAME = r"(?:[A-Z0-9]+_)*(?:SECRET|TOKEN|PASSWORD|PASSWD|(?:API|SECRET|ACCESS|PRIVATE|MASTER)_?KEY)"
ECHOED = re.compile(rf"\b(?:echo|printf)\b[^;&|\n(]{{0,200}}?\$(?:({SECRET_NAME})\b|\{{({SECRET_NAME})(?:\}}|:?-))")
SECRET_VARIABLE = re.compile(SECRET_NAME)


def is_env_file(path: str) -> bool:
    path = path.lower()
    return ENV_FILE.search(path) is not None and not NOT_SECRET.search(path)


def is_secret(file: File, home: str) -> bool:
    """Return whether a file's name or place suggests that it holds keys or passwords."""
    path = f"/{file.path}".replace("/**/", "/").removeprefix("/" * file.path.startswith("/")).lower()
    name = path.rpartition("/")[2]
    if name in NAMES or ENV_FILE.search(path) or PLACES.search(path) or path.removeprefix(home.lower()) in IN_HOME:
        return not NOT_SECRET.search(path)
    if name[:1] != ".":
        return False
    return (file.deep and name in FOLDERS) or (file.known and any(fnmatchcase(secret, name) for secret in NAMES))


def is_in_undo_store(file: File, stores: Sequence[str]) -> bool:
    """Return whether a file is in hookfold's undo store, or is the data folder that holds it."""
    return any(touches(file.path, store) or (file.deep and file.path == posixpath.dirname(store)) for store in stores)


def opens_undo_store(command: Command, stores: Sequence[str]) -> bool:
    """Return whether a command reads the store, by a file or as `git --git-dir=` would. It has a copy of `.env`."""
    if command.name in ("cd", "du", "echo", "find", "ls", "stat", "test"):
        return False
    words = " ".join([*command.outline, *command.env.values(), f"{command.cwd}/"])
    is_read = any(file.path.startswith("/") and is_in_undo_store(file, stores) for file in command.files)
    return is_read or any(re.search(rf"{re.escape(store)}(?![\w.-])", words) for store in stores if store in words)


def hides_values(command: Command) -> bool:
    if command.name in ("grep", "egrep", "fgrep", "rg") and any(
        option in COUNTS for option in split_args(command.outline, "-e")[0]
    ):
        return True
    return command.name == "wc" or NAMES_ONLY.search(" ".join([command.name or "", *command.outline])) is not None


def readers_of(command: Command, scene: Scene) -> list[Command]:
    return [other for other in scene.script.commands if command.name in other.fed_by]


def is_shown(command: Command, scene: Scene) -> bool:
    """Return whether a command's output reaches the model, by itself or through filters."""
    if command.is_printed:
        return not hides_values(command)
    readers = readers_of(command, scene)
    if hides_values(command) or any(map(hides_values, readers)):
        return False
    return any(one.is_printed and one.name in SHOWS for one in readers)


def is_given_away(command: Command, file: File, scene: Scene) -> bool:
    """Return whether a command shows, sends or copies the secret file that it reads. An env file may be copied."""
    if command.name == "gh":
        return "gist" in command.outline
    if command.name in SENDS:
        return command.name != "cp" or not is_env_file(file.path)
    if command.name not in SHOWS:
        return False
    is_saved = any(one.use == "write" and one.path != "/dev/null" for one in command.files)
    is_sent = any(one.name in (*SENDS, "gh") and not is_only_header(one) for one in readers_of(command, scene))
    return is_shown(command, scene) or is_sent or (is_saved and not is_env_file(file.path))


def is_only_header(command: Command) -> bool:
    """Return whether this is a `curl` whose computed words are all headers or logins, so that it only uses a secret."""
    before = [word for word, next_word in zip(command.outline, command.args[1:], strict=False) if next_word is None]
    return (
        command.name == "curl" and bool(before) and all(word in ("-H", "--header", "-u", "--user") for word in before)
    )


def printed_variable(command: Command, scene: Scene) -> str | None:
    """Return the name of a secret variable that `echo`, `printf` or `printenv` would show."""
    if command.name == "printenv":
        name = next(filter(SECRET_VARIABLE.fullmatch, command.outline), None)
    else:
        found = ECHOED.search(scene.text) if None in command.args else None
        name = found and (found[1] or found[2])
    return name if name and is_shown(command, scene) else None

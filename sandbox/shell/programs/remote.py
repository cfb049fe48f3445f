"""Programs that run a command on another machine or in a container, such as `ssh` and `docker exec`."""

from msgspec import Struct

from hookfold.sandbox.shell.options import Options, names, split_options

_ENGINES = names("docker docker-compose nerdctl podman podman-compose")
_AFTER_DASHES = {"incus": "host", "lxc": "host", "multipass": "host", "kubectl": "container", "oc": "container"}
#: For each program with a subcommand `ssh`, the options whose value is the command.
_SSH_SUBCOMMAND = {"fly": "-C --command", "flyctl": "-C --command", "gcloud": "--command", "vagrant": "-c --command"}
REMOTE = frozenset([*_ENGINES, *_AFTER_DASHES, *_SSH_SUBCOMMAND, "heroku", "ssh"])

_SSH_VALUED = names("-b -B -c -D -E -e -F -i -I -J -l -L -m -o -O -p -Q -R -S -w -W")
_BEFORE_VERB = names("-c -f -H -p --context --env-file --file --host --profile --project-directory --project-name")
_AFTER_VERB = names(
    "-a -e -h -l -m -p -u -v -w --add-host --app --cap-add --cpus --device --entrypoint --env --env-file --gpus "
    "--hostname --index --label --link --memory --mount --name --net --network --platform --publish --pull --restart "
    "--security-opt --shm-size --tmpfs --user --volume --volumes-from --workdir"
)


class RemoteCommand(Struct):
    """A command that runs elsewhere."""

    words: list[str]
    #: `host` or `container`.
    site: str
    folder: str = ""
    #: For a new container, whose own files do not matter: the source of each mount, by its target.
    mounts: dict[str, str] | None = None


def remote_command(name: str, arguments: list[str]) -> RemoteCommand | None:
    if name == "ssh":
        after_host = split_options(arguments, _SSH_VALUED, in_order=True)[1][1:]
        words = split_options(after_host, _SSH_VALUED, in_order=True)[1]
        return RemoteCommand(["bash", "-c", " ".join(words)] if words else ["bash"], "host")
    if name in _SSH_SUBCOMMAND:
        listed = _SSH_SUBCOMMAND[name].split()
        texts = [value for option, value in split_options(arguments, listed)[0] if option in listed]
        return RemoteCommand(["bash", "-c", texts[0]], "host") if texts and "ssh" in arguments else None
    if name in _AFTER_DASHES:
        is_exec = "exec" in arguments and "--" in arguments
        return RemoteCommand(arguments[arguments.index("--") + 1 :], _AFTER_DASHES[name]) if is_exec else None
    words = split_options(arguments, _BEFORE_VERB, in_order=True)[1]
    is_compose = name.endswith("compose") or words[:1] == ["compose"]
    if words[:1] in (["compose"], ["container"]):
        words = split_options(words[1:], _BEFORE_VERB, in_order=True)[1]
    if words[:1] not in (["exec"], ["run"]):
        return None
    given, operands = split_options(words[1:], _AFTER_VERB, in_order=True)
    if name == "heroku":
        return RemoteCommand(["bash", "-c", " ".join(operands)], "container", mounts={})
    options = dict(given)
    entry = [options["--entrypoint"]] if options.get("--entrypoint") else []
    is_new = words[0] == "run" and not is_compose  # A service of Compose's has mounts that the command does not show.
    folder = options.get("-w") or options.get("--workdir") or ("/" if is_new else "")
    return RemoteCommand([*entry, *operands[1:]], "container", folder, _mounts(given) if is_new else None)


def _mounts(given: Options) -> dict[str, str]:
    mounts = {}
    for option, value in given:
        if option in ("-v", "--volume"):
            source, target, mode = (*value.split(":"), "", "")[:3]
        elif option == "--mount":
            keys = dict(part.partition("=")[::2] for part in value.split(","))
            source = keys.get("source") or keys.get("src") or ""
            target = keys.get("target") or keys.get("dst") or keys.get("destination") or ""
            mode = "ro" if "readonly" in keys else ""
        else:
            continue
        if source and target and mode != "ro":
            is_volume = "/" not in source and source[0].isalnum()
            mounts[target.rstrip("/")] = f"/var/lib/docker/volumes/{source}" if is_volume else source
    return mounts

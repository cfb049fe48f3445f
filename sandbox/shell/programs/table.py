"""What common programs do with the files that they are given, as a table."""

from msgspec import Struct

READ, WRITE, DELETE, MODE = "read", "write", "delete", "mode"


class Program(Struct):
    """How one program treats its arguments. Each string but `use` is a space-separated list of options."""

    #: What it does with its operands, if they are files.
    use: str = ""
    #: The options whose value is no file, or is one that it keeps to itself, such as the key to log in with.
    valued: str = ""
    #: The options whose value is a file that it reads, and those whose value is one that it writes.
    reads: str = ""
    writes: str = ""
    #: With one of these it goes through folders. `*`: it always does.
    deep: str = ""
    #: With one of these it touches nothing.
    idle: str = ""
    #: With one of these it writes its operands.
    in_place: str = ""
    #: Its first operand is a script or a mode, unless it has one of these.
    script: str = ""
    #: Whether it puts its operands into the last.
    copies: bool = False


_NO_FILES = (
    ": [ alias basename cd command declare df dirname du echo eval exit expr export false file getfacl hash kill local "
    "locate ls lsattr man md5sum mktemp popd printf pushd pwd read readlink readonly realpath return set sha1sum "
    "sha256sum shasum sleep ssh ssh-add ssh-copy-id ssh-keyscan stat test trap tree true type typeset unset "
    "uv venv virtualenv wc whereis which"
)
_GREP = Program(
    READ,
    "-A -B -C -d -D -e -m --regexp --exclude --exclude-dir --exclude-from --include --max-count",
    "-f --file",
    deep="-r -R --recursive",
    script="-e -f --regexp --file",
)
_AWK = Program(READ, "-F -v", "-f", script="-f")
_OWNER = Program(MODE, deep="-R --recursive", script="--reference")
_PYTHON = Program(READ, "-c -m -W -X", idle="-m")
_SCP = Program(READ, "-c -F -i -J -l -o -P -S", deep="-r", copies=True)

#: Any other program is taken to read its operands.
OTHER = Program(
    READ,
    "--env-file --exclude --identity-file --ignore --key-file --private-key --ssh-key-file",
    in_place="--fix --in-place --write",
)
PROGRAMS = {
    **dict.fromkeys(_NO_FILES.split(), Program()),
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), _GREP),
    **dict.fromkeys(("awk", "gawk", "mawk"), _AWK),
    **dict.fromkeys(("chown", "chgrp", "chattr", "chmod"), _OWNER),
    **dict.fromkeys(("python", "python3"), _PYTHON),
    **dict.fromkeys(("scp", "sftp"), _SCP),
    **dict.fromkeys(("head", "tail"), Program(READ, "-c -n --bytes --lines")),
    **dict.fromkeys(("tee", "sponge", "mkfifo", "rmdir", "sudoedit"), Program(WRITE)),
    **dict.fromkeys(("bash", "sh", "zsh"), Program(READ, "-c -o -O", idle="-c -s")),
    "cp": Program(READ, "-S", deep="-a -r -R --archive --recursive", copies=True),
    "curl": Program("", "-A -e -E -H -u -w -X --cacert --cert --key --netrc-file", "-T --upload-file", "-o --output"),
    "diff": Program(READ, "-x -I --exclude", deep="-r --recursive"),
    "ditto": Program(READ, deep="*", copies=True),
    "gpg": Program(READ, "-r -u --keyring --recipient", writes="-o --output"),
    "install": Program(READ, "-g -m -o --group --mode --owner", in_place="-d --directory", copies=True),
    "jq": Program(READ, "--indent", "-f --from-file", script="-f --from-file"),
    "ln": Program("", "-S", copies=True),
    "mkdir": Program(WRITE, "-m --mode"),
    "mv": Program(WRITE, "-S", deep="*", copies=True),
    "patch": Program(WRITE, "-d -p", "-i --input", "-o --output", idle="--dry-run"),
    "perl": Program(READ, "-e -E -I -M", in_place="-i", script="-e -E"),
    "rg": Program(
        READ,
        "-A -B -C -e -g -m -r -t -T --glob --iglob --regexp --type",
        "-f",
        deep="*",
        script="-e -f --files --regexp",
    ),
    "rm": Program(DELETE, deep="-r -R --r --re --rec --recu --recur --recurs --recursi --recursiv --recursive"),
    "rsync": Program(
        READ,
        "-e -f -B -M -T --backup-dir --bwlimit --chmod --chown --exclude --exclude-from --files-from --filter "
        "--include --include-from --link-dest --log-file --max-size --min-size --port --rsh --rsync-path --timeout",
        deep="-a -r --archive --recursive",
        idle="-n --dry-run --list-only",
        copies=True,
    ),
    "sed": Program(
        READ, "-e -l --expression", "-f --file", in_place="-i -I --in-place", script="-e -f --expression --file"
    ),
    "shred": Program(DELETE, "-n -s --iterations --random-source --size", deep="*"),
    "sort": Program(READ, "-k -S -t -T", writes="-o --output"),
    "touch": Program(WRITE, "-d -r -t --date --reference"),
    **dict.fromkeys(("remove-item", "rimraf", "trash", "trash-put", "srm"), Program(DELETE, deep="*")),
    "truncate": Program(WRITE, "-r -s --reference --size"),
    "unlink": Program(DELETE),
    "unzip": Program("", "-x -P", writes="-d", idle="-l -t"),
    "wget": Program("", "-U --header", "--body-file --post-file", "-O -o -P --directory-prefix --output-document"),
    "zip": Program(READ, "-x -i", deep="-r", script="-@"),
}

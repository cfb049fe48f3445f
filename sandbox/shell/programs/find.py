"""What a `find` command runs, and roughly what it finds."""

from msgspec import Struct

from hookfold.sandbox.shell.marks import GUESS, MANY, UNKNOWN, unflagged
from hookfold.sandbox.shell.options import names

#: In a path, stands for some of a folder's entries, chosen in a way that cannot be put as a glob.
SOME = "{}"
_MAX_PATHS, _MAX_CHARACTERS = 64, 1 << 18

_RUNS = names("-exec -execdir -ok -okdir")
_WRITES = names("-fls -fprint -fprint0 -fprintf")
_BEFORE_FOLDERS = names("-H -L -P -E -X -d -s -x -O1 -O2 -O3 --")
_CHOOSE_NOTHING = names("-a -and -delete -depth -follow -ls -mount -print -print0 -true -xdev ( )")
_VALUED_AND_CHOOSE_LITTLE = names("-maxdepth -mindepth -printf -regextype -type -xtype")
_VALUED = names(
    "-amin -anewer -atime -cmin -cnewer -ctime -fstype -gid -group -ilname -iname -inum -ipath -iregex -iwholename "
    "-links -lname -mmin -mtime -name -newer -newermt -path -perm -regex -samefile -size -uid -user -wholename"
)


class Find(Struct):
    """What one `find` command does."""

    #: Globs for the files that it may find.
    found: list[str]
    #: The words of each command that it runs, and whether that runs in another folder.
    commands: list[tuple[list[str], bool]] = []
    written: list[str] = []
    deletes: bool = False


def read_find(arguments: list[str]) -> Find:
    """Read the arguments of `find`.

    Only `-name` tests become globs. Any other test that narrows the search makes the result `SOME` of a folder's
    entries instead of all of them.
    """
    at = 0
    while at < len(arguments) and arguments[at] in _BEFORE_FOLDERS:
        at += 1
    start = at
    while at < len(arguments) and arguments[at][:1] != "-" and arguments[at] not in ("(", "!"):
        at += 1
    find = Find([])
    patterns = []
    chooses = False
    is_negated = False
    folders = arguments[start:at] or ["."]
    rest = iter(arguments[at:])
    previous = ""
    for word in rest:
        if word in _RUNS:
            command: list[str] = []
            for part in rest:
                if part == ";" or (part == "+" and command and "{}" in command[-1]):
                    if part == "+":
                        command[-1] += MANY
                    break
                command.append(part)
            if command:
                find.commands.append((command, word.endswith("dir")))
        elif word in _WRITES:
            find.written.append(next(rest, ""))
        elif word in _VALUED or word in _VALUED_AND_CHOOSE_LITTLE:
            value = next(rest, "")
            if word in ("-name", "-iname") and previous not in ("!", "-not"):
                patterns.append(unflagged(value))
            chooses |= word in _VALUED or (word == "-type" and (value != "f" or "-maxdepth" in arguments))
        elif word not in _CHOOSE_NOTHING:
            chooses = True
        find.deletes |= word == "-delete"
        is_negated |= word == "(" and previous in ("!", "-not")
        previous = word
    is_negated |= "-prune" in arguments and "-o" in arguments
    if is_negated or not patterns or len(patterns) * len(folders) > _MAX_PATHS:
        patterns = [SOME if chooses else "*"]
    find.found = [f"{unflagged(folder).rstrip('/')}/**/{pattern}" for folder in folders for pattern in patterns]
    if find.commands:
        found = "\n".join(find.found)[:4096] + GUESS
        if len(found) * sum(word.count("{}") for word in arguments) > _MAX_CHARACTERS:
            found = UNKNOWN
        find.commands = [([word.replace("{}", found) for word in words], moves) for words, moves in find.commands]
    return find

"""What bash's builtins do to the shell's state.

`BUILTINS` maps each name to a function that takes the walk, that name and the expanded arguments. It updates what is
known, forgets what it cannot follow, and adds a doubt if the builtin could change which commands run.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from hookfold.sandbox.shell.expansion import Expander
from hookfold.sandbox.shell.marks import MANY, UNKNOWN, as_values, folder_from, guessed, is_known, unflagged
from hookfold.sandbox.shell.options import names, split_options
from hookfold.sandbox.shell.simple import RESERVED
from hookfold.sandbox.shell.state import Place

#: Stands for a variable whose name is not known.
COMPUTED = ""
_DECLARED = re.compile(r"([A-Za-z_]\w*)(?:(\+?=)|\[|\Z)", re.ASCII)
#: Settings under which bash reads or runs text otherwise.
_SETTINGS = names(
    "autocd braceexpand cdable_vars extdebug failglob histexpand interactive_comments keyword lastpipe physical posix"
)
_RUNS_CODE = re.compile(r"[$`]|[<>]\(")
_USUAL_SETTING = re.compile(r"[-+][aefuvxCE]*o?|errexit|nounset|pipefail|xtrace")
_SETTING_LETTERS = re.compile(r"-\w*[kHP]|\+\w*B")


def cd(shell: Expander, name: str, arguments: list[str]) -> None:
    """Follow `cd`, `pushd` or `popd`. The folder becomes unknown in any form that is not plain."""
    given, folders = split_options(arguments, in_order=True)
    place = shell.state.place
    stack = (*place.stack[-8:], place.cwd) if name == "pushd" else place.stack
    if name == "popd" and not arguments and stack:
        cwd = stack[-1]
        stack = stack[:-1]
    elif name != "cd" and (given or len(folders) != 1 or folders[0][:1] == "+" or name == "popd"):
        cwd = UNKNOWN
        stack = ()
    elif len(folders) > 1:
        cwd = UNKNOWN
    elif folders == ["-"]:
        cwd = str(shell.lookup("OLDPWD"))
    else:
        folder = folders[0] if folders else shell.lookup("HOME")
        is_searched = "CDPATH" in shell.state.opaque and str(folder)[:1] not in "/."
        cwd = folder_from(place.cwd, folder) if isinstance(folder, str) and not is_searched else UNKNOWN
        cwd = guessed(cwd) if given else cwd
    shell.spend(len(cwd))
    shell.state = replace(shell.state, place=Place(cwd, place.cwd, stack))


def dirs(shell: Expander, name: str, arguments: list[str]) -> None:
    """Forget the stack of folders if this may be `dirs -c`."""
    if any("c" in word or not is_known(word) for word in arguments):
        shell.state = replace(shell.state, place=replace(shell.state.place, stack=()))


def forget(shell: Expander, word: str, value: str = UNKNOWN) -> str:
    """Assign to the variable that a builtin's argument names, by default an unknown value.

    Return the name. If the name is not known, every variable becomes a guess, and this returns `COMPUTED`.
    """
    found = _DECLARED.match(word)
    if found is None or "[" in found[0]:
        shell.evaluate(word)
    if found is None:
        shell.spend(shell.state.size())
        shell.state = shell.state.doubted()
        return COMPUTED
    if "[" in found[0]:
        shell.arrays.add(found[1])
    shell.assign(found[1], UNKNOWN if "[" in found[0] else value)
    return found[1]


def _without(exported: frozenset[str], variable: str) -> frozenset[str]:
    return frozenset() if variable == COMPUTED else exported - {variable}


def declare(shell: Expander, name: str, arguments: list[str]) -> None:
    """Follow `declare`, `export`, `local`, `readonly` or `typeset`.

    A value stays known only under options that leave it as it is. A variable with an attribute such as `-i` becomes
    opaque.
    """
    letters = "".join(word for word in arguments if word[:1] in ("-", "+"))
    has_few_options = name in ("export", "readonly")
    if not set(letters).isdisjoint("fF" if has_few_options else "fFp"):
        if "r" in letters or name == "readonly":
            shell.doubt("state: a function is made read-only")
        return
    if "n" in letters and name != "export":
        shell.doubt("state: a variable is made to stand for another")
    local_names = shell.context.local_names
    is_local = name in ("local", "declare", "typeset") and local_names is not None
    exists = shell.context.is_bash or name not in ("declare", "typeset")
    is_plain = exists and set(letters) <= set("-a" if has_few_options else "-rxa") and (name != "local" or is_local)
    may_have_attributes = not set(letters).isdisjoint("Acilu")
    for word in arguments:
        if word[:1] in ("-", "+"):
            continue
        found = _DECLARED.match(word)
        value = word[found.end() :] if found and found[2] == "=" else UNKNOWN
        if value[:1] == "(" and _RUNS_CODE.search(value):
            shell.doubt("code: bash may expand a quoted array")
        if "i" in letters:
            shell.evaluate(value)
        if found and found[0] == found[1] and not is_local:
            variable = found[1]
        else:
            is_sure = is_plain and value[:1] != "(" and MANY not in value and unflagged(value) == value
            variable = forget(shell, word, value if is_sure else guessed(unflagged(value)))
        if "a" in letters:
            shell.arrays.add(variable)
        if variable == COMPUTED and (name == "readonly" or not set(letters).isdisjoint("Acilru")):
            shell.doubt("state: a variable whose name is computed is given an attribute")
        if may_have_attributes:
            shell.make_opaque(variable)
        may_have_attributes |= variable == COMPUTED and not has_few_options  # the word may be an option
        if is_local and local_names is not None:
            local_names.add(variable)
        if "r" in letters or name == "readonly":
            shell.read_only.add(variable)
        exported = shell.state.exported
        shell.spend(len(exported))
        if "n" in letters or "+" in letters or "a" in letters:
            shell.state = replace(shell.state, exported=_without(exported, variable))
        elif (name == "export" or "x" in letters) and is_plain and not is_local:
            shell.state = replace(shell.state, exported=exported | {variable})


def unset(shell: Expander, name: str, arguments: list[str]) -> None:
    """Forget each variable, and note that a function of that name may be gone."""
    for word in split_options(arguments, in_order=True)[1]:
        variable = forget(shell, word)
        state = shell.state
        shell.spend(state.size())
        functions = {
            key: tuple(dict.fromkeys((*bodies, None))) if key == word or not is_known(word) else bodies
            for key, bodies in state.functions.items()
        }
        shell.state = replace(state, functions=functions, exported=_without(state.exported, variable))


def read(shell: Expander, name: str, arguments: list[str]) -> None:
    """Follow `read` or `mapfile`. A lone variable gets a guess at the input, and any others become unknown."""
    valued = names("-a -d -i -n -N -p -t -u" if name == "read" else "-c -C -d -n -O -s -u")
    given, variables = split_options(arguments, valued, in_order=True)
    options = dict(given)
    stdin = shell.context.stdin
    if "-C" in options:
        shell.doubt(f"code: {name} has a callback")
    if stdin and stdin.is_script:
        shell.doubt(f"code: {name} takes a part of the script that the shell is reading")
    shell.feeders += stdin.writers if stdin else ()
    is_whole = stdin is not None and len(variables) == 1 and "-u" not in options
    lines = guessed(unflagged(stdin.text).strip("\n")) if stdin and is_whole else UNKNOWN
    for variable in [*variables, *(value for option, value in given if option == "-a")]:
        variable = forget(shell, variable, lines)
        if name != "read" or "-a" in options:
            shell.arrays.add(variable)


def sets_by_name(shell: Expander, name: str, arguments: list[str]) -> None:
    """Forget the variable that is set by `getopts SPEC NAME`, `printf -v NAME` or `wait -p NAME`."""
    if name == "getopts":
        variables = arguments[1:2]
    else:
        variables = [value for _, value in split_options(arguments, ("-v", "-p"), in_order=True)[0] if value]
    for variable in variables:
        forget(shell, variable)


def let(shell: Expander, name: str, arguments: list[str]) -> None:
    """Evaluate the arithmetic in `let`, or in the subscript that `test -v` may be given."""
    if name == "let" or "-v" in arguments:
        shell.evaluate(" ".join(arguments if name == "let" else arguments[arguments.index("-v") + 1 :][:1]))


def check_settings(shell: Expander, words: list[str]) -> None:
    """Add a doubt if one of these options changes how bash reads or runs what follows."""
    if any(word in _SETTINGS or word.startswith("compat") or _SETTING_LETTERS.match(word) for word in words):
        shell.doubt("state: a setting changes how bash reads what follows")


def set_(shell: Expander, name: str, arguments: list[str]) -> None:
    """Follow `set` or `shopt`: check the settings, and take any new positional parameters."""
    at = 0
    while at < len(arguments) and arguments[at][:1] in ("-", "+") and arguments[at] not in ("-", "--"):
        at += 1 + arguments[at].count("o")
    check_settings(shell, arguments if name == "shopt" else arguments[:at])
    rest = arguments[at:]
    if not all(map(is_known, arguments if name == "shopt" else arguments[:at])):
        shell.doubt("state: a setting is computed")
    shell.note_values(tuple(rest))
    if name == "shopt" or not rest:
        return
    if rest[0] == "--" and all(map(_USUAL_SETTING.fullmatch, arguments[:at])):  # an invalid one stops it
        shell.state = replace(shell.state, arguments=as_values(rest[1:]))
    else:
        is_sure = not at and rest[0] != "-" and is_known(rest[0])
        shell.state = replace(shell.state, arguments=as_values(rest) if is_sure else None)


def shift(shell: Expander, name: str, arguments: list[str]) -> None:
    """Drop positional parameters if the count is small and sure, and otherwise forget them all."""
    held = shell.state.arguments
    count = {"": 1, "1": 1, "2": 2, "3": 3}.get(" ".join(arguments), 0)
    is_sure = held is not None and 0 < count <= len(held) and MANY not in held[count - 1]
    shell.spend(len(held or ()))
    shell.state = replace(shell.state, arguments=held[count:] if held and is_sure else None)


def jump(shell: Expander, name: str, arguments: list[str]) -> None:
    """Follow `break`, `continue`, `return` or `exit`: hand the state to where the jump lands."""
    context = shell.context
    state = shell.state
    if name == "return" and context.returns:
        context.returns.out.append(state)
    elif name in ("break", "continue") and context.loops:
        targets = context.loops if arguments else context.loops[-1:]
        for loop in targets:
            landing = loop.out if name == "break" else loop.again
            landing.append(state)
            if arguments:  # with a count, it may leave any of the loops
                loop.out.append(state)
    elif name != "exit":
        return
    if all(word.isdigit() for word in arguments) and len(arguments) < 2:
        shell.state = replace(state, is_unreachable=True)
    else:
        shell.may_abort()


def alias(shell: Expander, name: str, arguments: list[str]) -> None:
    """Note the names that may now be aliases, so that a later use of one is doubted."""
    defined = {word.partition("=")[0] for word in arguments if "=" in word or not is_known(word)}
    if not all(map(is_known, defined)) or not defined.isdisjoint(RESERVED):
        shell.doubt("name: an alias may stand for any word")
    shell.spend(len(shell.state.aliases))
    shell.state = replace(shell.state, aliases=shell.state.aliases | defined)


def rebinds(shell: Expander, name: str, arguments: list[str]) -> None:
    """Add a doubt for a builtin that can run other commands or change what a name runs, such as `hash -p`."""
    letters = {"hash": "p", "jobs": "x", "compgen": "CFW", "enable": "nfd"}.get(name)
    if letters is None or any(option[1] in letters for option, _ in split_options(arguments)[0]):
        shell.doubt(f"code: {name} can run commands that are not in the text")


_GROUPS: list[tuple[str, Callable[[Expander, str, list[str]], None]]] = [
    ("cd pushd popd", cd),
    ("dirs", dirs),
    ("declare export local readonly typeset", declare),
    ("unset", unset),
    ("read mapfile readarray", read),
    ("getopts printf wait", sets_by_name),
    ("let test [", let),
    ("set shopt", set_),
    ("shift", shift),
    ("break continue exit return", jump),
    ("alias", alias),
    ("compgen enable fc hash jobs", rebinds),
]
BUILTINS = {name: effect for group, effect in _GROUPS for name in group.split()}

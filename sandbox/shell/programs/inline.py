"""What the code of `python -c`, `node -e` and their like plainly does to a literal path or command.

The code is not parsed. Its strings are set aside, so that words within them are not taken for calls. Then each call
with a known name is turned into the shell command that would do the same, if its arguments are made only of strings,
the home folder and variables that were given such values.
"""

import re
from collections.abc import Iterator

from hookfold.sandbox.shell.marks import UNKNOWN, unflagged
from hookfold.sandbox.shell.options import split_options

#: For each kind of interpreter: the options that give it its code, and others that take a value.
_INTERPRETERS = [
    (re.compile(r"(python|pypy)[\d.]*"), "-c", "-W -X -m"),
    (re.compile(r"ruby|perl"), "-e -E", "-I -r -M"),
    (re.compile(r"node(js)?|bun|tsx|ts-node"), "-e -p --eval --print", "-r --require --import"),
    (re.compile(r"php"), "-r", "-d"),
    (re.compile(r"deno|g?awk"), "", "-F -v"),
]
INTERPRETER = re.compile("|".join(kind.pattern for kind, _, _ in _INTERPRETERS))

_HOME = re.compile(
    r"(?:pathlib\.)?Path\.home\(\)|(?:os)?\.homedir\(\)|process\.env\.HOME|Dir\.home|\$ENV\{['\"]?HOME['\"]?\}"
    r"|(?:os\.environ|\bENV)\[['\"]HOME['\"]\]|(?:os\.)?(?:getenv|environ\.get)\(['\"]HOME['\"]\)"
)
_REQUIRE = re.compile(r"""(?:require|__import__)\(['"](?:node:)?(\w+)[\w/]*['"]\)""")
_STRING = re.compile(
    r"""(?:\b(?P<prefix>[rbf]{1,2}))?(?P<quote>'''|\"\"\"|['"`])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)?"""
    r"|(?:^|(?<=\s))(?:#|//)[^\n]*",
    re.DOTALL,
)
_PLACEHOLDER = re.compile(r"[$#]\{[^{}]*\}|\{[^{}]*\}")
_ASSIGNED = re.compile(r"(?<![\w.$])\$?(\w++)[ \t]*=(?!=)([^;\n]{1,300})")
_CALL = re.compile(
    r"\b(?:(?P<delete>rmtree|rm_rf?|rm_f|remove_(?:tree|dir|entry\w*)|(?:rm|rmdir|unlink|remove|emptyDir)Sync|rimraf"
    r"|unlink|(?:os|Deno|fs|promises|FileUtils)\.(?:remove|rm)|File\.delete)"
    r"|(?P<move>shutil\.move|os\.(?:rename|replace)|renameSync|FileUtils\.mv)"
    r"|(?P<write>writeFile(?:Sync)?|File\.write|file_put_contents|write_(?:text|bytes))|(?P<append>appendFile(?:Sync)?)"
    r"|(?P<read>readFile(?:Sync)?|File\.read|file_get_contents|read_(?:text|bytes))|(?P<open>open)"
    r"|(?P<run>system|popen|Popen|shell_exec|passthru|(?<!/\.)exec(?:File)?(?:Sync)?|spawn(?:Sync)?|check_(?:call|output)"
    r"|getoutput|subprocess\.(?:run|call))|(?P<sql>execute(?:script)?))\b[ \t]*(?=[(\x02$])"
)
_METHODS = ("unlink", "write_text", "write_bytes", "read_text", "read_bytes")
_TERM = re.compile(r"\x02(\d+)\x02|([A-Za-z_][\w.]*)|(\+|\s\.\s)|[\s()/,.$]|(.)")
#: Calls that leave a path as it is, or join its parts.
_HARMLESS = re.compile(r"(?:\w+\.)*(?:Path|abspath|expand_path|expanduser|glob|join|joinpath|realpath|resolve|str)")
_PRINTS = re.compile(r"\b(?:print|puts|echo|console\.log|stdout)\b")
_MAX_EXPRESSION = 600
_MAX_CALLS = 200


def code_of(name: str, arguments: list[str]) -> tuple[str | None, str | None]:
    """Return the code that an interpreter has in its options, and else its script. With neither, it reads stdin."""
    _, gives_code, valued = next(row for row in _INTERPRETERS if row[0].fullmatch(name))
    given, operands = split_options(arguments, f"{gives_code} {valued}".split(), in_order=True)
    if code := [value for option, value in given if option in gives_code.split()]:
        return "\n".join(code), None
    if not gives_code:  # The code is an operand.
        return " ".join(operands[:2] if operands[:1] == ["eval"] else operands[:1] * name.endswith("awk")), None
    if any(option == "-m" for option, _ in given):
        return "", None
    return None, operands[0] if operands and operands[0] != "-" else None


class Code:
    """One piece of code, with its strings set aside. It is made only to call `commands`."""

    def __init__(self, interpreter: str, code: str, home: str) -> None:
        self._home = home
        self._strings: list[str] = []
        self._runs_backticks = interpreter in ("perl", "php", "ruby")
        self._source = _HOME.sub("HOME_", _REQUIRE.sub(r"\1", unflagged(code).replace("\x02", "")))
        self._code = _STRING.sub(self._set_aside, self._source)
        self._values = dict(_ASSIGNED.findall(self._code))

    def _set_aside(self, found: re.Match[str]) -> str:
        if found["quote"] is None:
            return ""
        text = re.sub(r"""\\(['"\\])""", r"\1", re.sub(r"[$#]?\{HOME_\}|HOME_", "~", found["text"]))
        if found["quote"] == "`" or "f" in (found["prefix"] or ""):
            text = _PLACEHOLDER.sub(UNKNOWN, text)
        self._strings.append(text)
        mark = f"\x02{len(self._strings) - 1}\x02"
        return f"system({mark})" if found["quote"] == "`" and self._runs_backticks else mark

    def commands(self) -> Iterator[list[str]]:
        """Yield the words of a shell command for each call whose effect is plain."""
        for _, call in zip(range(_MAX_CALLS), _CALL.finditer(self._code), strict=False):
            arguments = self._arguments(call.end())
            if call[0].strip() in _METHODS and (receiver := self._receiver(call.start())) and self._path(receiver):
                arguments = [receiver]
            if call.lastgroup in ("run", "sql"):
                yield from self._runs(call.lastgroup, arguments)
            elif path := self._path(arguments[0]):
                yield from self._uses(call.lastgroup, path, arguments[1:])

    def _runs(self, kind: str, arguments: list[str]) -> Iterator[list[str]]:
        first = self._values.get(arguments[0].strip(" $"), arguments[0])
        listed = ",".join([first, *(argument for argument in arguments[1:] if re.match(r"\s*[\[\x02]", argument))])
        words = [self._strings[int(number)] for number in re.findall(r"\x02(\d+)\x02", listed)]
        if not re.match(r"[\s\[]*\x02", first):
            return
        if kind == "sql":
            yield ["psql", "-c", words[0], *([":memory:"] if ":memory:" in self._source else [])]
        else:
            yield ["bash", "-c", words[0] + UNKNOWN * ("+" in first)] if len(words) == 1 else words

    def _uses(self, kind: str | None, path: str, others: list[str]) -> Iterator[list[str]]:
        other = self._path(others[0].rpartition("=")[2]) if others else None
        if kind == "open":
            kind = {"w": "write", "a": "append"}.get((other or "r")[0] if len(other or "") < 4 else "r", "read")
        if kind == "delete":
            yield ["rm", "-rf", "--", path]
        elif kind == "move" and other:
            yield ["mv", "--", path, other]
        elif kind in ("write", "append"):
            yield ["tee", *["-a"] * (kind == "append"), "--", path]
        elif kind == "read" and _PRINTS.search(self._code):
            yield ["cat", "--", path]

    def _arguments(self, at: int) -> list[str]:
        """Return the arguments of the call that has just been named. Perl and Ruby need no parentheses."""
        text = self._code[at : at + _MAX_EXPRESSION]
        has_parentheses = text.startswith("(")
        arguments = [""]
        depth = 0
        for character in text[has_parentheses:]:
            depth += (character in "([{") - (character in ")]}")
            if depth < 0 or (character in ";\n" and not has_parentheses):
                break
            if character == "," and not depth:
                arguments.append("")
            else:
                arguments[-1] += character
        return arguments

    def _receiver(self, at: int) -> str:
        """Return the expression whose method is named here, as in `Path("a").unlink()`, or nothing."""
        text = self._code[max(0, at - _MAX_EXPRESSION) : at]
        depth = 0
        for back, character in enumerate(reversed(text)):
            depth += (character == ")") - (character == "(")
            if depth < 0 or not (depth or character in "(._" or character.isalnum()):
                return text[len(text) - back : -1]
        return text[:-1]

    def _path(self, expression: str, depth: int = 0) -> str | None:
        """Return the path that an expression stands for, or None unless that is plain."""
        path = ""
        joint = ""
        for number, name, plus, other in _TERM.findall(expression):
            part: str | None = None
            if number:
                part = self._strings[int(number)]
            elif name == "HOME_":
                part = "~"
            elif name in self._values and depth < 2:
                part = self._path(self._values[name], depth + 1) or UNKNOWN
            elif other or (name and not _HARMLESS.fullmatch(name)):
                return None
            if part is not None:
                path += joint + part
                joint = "/"
            elif plus:
                joint = ""
        if not path or UNKNOWN in path:
            return None
        return self._home + path[1:] if f"{path}/".startswith("~/") else path

"""Bash's grammar. It is strict: what it is not sure of raises `Unreadable`."""

import re
from collections.abc import Iterator
from typing import Self

from hookfold.sandbox.shell import tree
from hookfold.sandbox.shell.marks import MANY, UNKNOWN
from hookfold.sandbox.shell.simple import RESERVED, SimpleReader
from hookfold.sandbox.shell.tree import Node, Parts, Word

_ALONE = r"(?=(?:\\\n)*+(?:[ \t\n;&|()]|[<>](?!\()|\Z))"
_KEYWORD = re.compile(rf"(?:{'|'.join(map(re.escape, RESERVED))}){_ALONE}")
_CLOSER = re.compile(rf"(?:then|elif|else|fi|do|done|esac|\}}){_ALONE}|\)|;[;&]|\Z")
_JOINT = re.compile(r"(?:[ \t]++|\\\n)*+(?:#[^\n]*+)?(&&|\|[|&]?|&|;(?![;&])|)")
_TIME_OPTIONS = re.compile(rf"(?:[ \t]+-p{_ALONE})?(?:[ \t]+--{_ALONE})?")
_FUNCTION_NAME = re.compile(r"""[^ \t\n;&|()<>'"\\$`=]++""")
_NO_PARAMETERS = re.compile(r"[ \t]*+\([ \t]*+\)")
_FUNCTION = re.compile(f"({_FUNCTION_NAME.pattern}){_NO_PARAMETERS.pattern}")
_VARIABLE = re.compile(rf"[A-Za-z_]\w*+{_ALONE}", re.ASCII)
_ARM_END = re.compile(r";;&|;;|;&")
_TEST_OPERATOR = re.compile(r"&&|\|\|?|[()]|[<>](?!\()")
_COMPARES_NUMBERS = (["-eq"], ["-ne"], ["-lt"], ["-le"], ["-gt"], ["-ge"], ["-v"])
#: Bash removes a backslash and newline before it looks for tokens. This parser does so only between them and in text.
_SPLIT_TOKEN = re.compile(r"(?:[<>&|;()]\\\n[<>&|;()\\]|<\\\n-|[\d}]\\\n[<>]|\$[\w{]*+\\\n[^\s/\"])")


class Reader(SimpleReader):
    #: What follows the last command: `&&`, `|`, `;` or the like. It has been consumed.
    _joint = ""

    def reader_of(self, text: str) -> Self:
        return type(self)(text, self.depth + 1)

    def lines(self) -> Iterator[Node]:
        """Bash runs each line before it reads the next, so those before a mistake count."""
        self.newlines()
        items: list[Node] = []
        while self.at < len(self.text):
            items.append(self._item())
            self.blanks()
            if self.at == len(self.text) or self.newline():
                yield items[0] if len(items) == 1 else tree.Sequence(items)
                items = []
                self.newlines()
            elif not self._joint:
                self.unexpected()
        if "\\\n" in self.text and (split := _SPLIT_TOKEN.search(self.text)):
            self.at = split.start()
            self.fail("a backslash splits an operator or a variable")

    def commands_in(self, text: str) -> Node:
        reader = self.reader_of(text)
        body = tree.Sequence(list(reader.lines()))
        self.is_bash_only |= reader.is_bash_only
        return body

    def commands_in_parentheses(self) -> Node:
        outer = self.documents, self.is_in_substitution
        self.documents, self.is_in_substitution = [], True
        body = self._list(may_be_empty=True)
        if self.documents:
            self.fail("a here-document has no body")
        self._require(")")
        self.documents, self.is_in_substitution = outer
        return body

    def _require(self, text: str) -> None:
        if not (self._keyword(text) if text in RESERVED else self.skip(text)):
            self.unexpected(text)

    def _keyword(self, word: str) -> bool:
        found = _KEYWORD.match(self.text, self.at)
        return found is not None and found[0] == word and self.skip(word)

    def _list(self, closer: str = "", may_be_empty: bool = False) -> Node:
        self.descend()
        items: list[Node] = []
        self.newlines()
        while not _CLOSER.match(self.text, self.at):
            items.append(self._item())
            if not (self._joint or self.text.startswith("\n", self.at)):
                break
            self.newlines()
        if not (items or may_be_empty):
            self.unexpected()
        if closer:
            self._require(closer)
        self.depth -= 1
        return items[0] if len(items) == 1 else tree.Sequence(items)

    def _item(self) -> Node:
        node = self._pipeline()
        if self._joint in ("&&", "||"):
            node = tree.AndOr(node, [])
            while (joint := self._joint) in ("&&", "||"):
                self.newlines()
                node.rest.append((joint, self._pipeline()))
        return tree.Subshell(node, is_background=True) if self._joint == "&" else node

    def _pipeline(self) -> Node:
        is_negated = False
        while (keyword := _KEYWORD.match(self.text, self.at)) and keyword[0] in ("!", "time"):
            self.at = keyword.end()
            if keyword[0] == "time":
                self.take(_TIME_OPTIONS)
            is_negated ^= keyword[0] == "!"
            self.blanks()
        stages = [self._command(keyword)]
        while True:
            self._joint = joint[1] if (joint := self.take(_JOINT)) else ""
            if self._joint not in ("|", "|&"):
                break
            self.newlines()
            stages.append(self._command(_KEYWORD.match(self.text, self.at)))
        node = stages[0] if len(stages) == 1 else tree.Pipeline(stages)
        return tree.Not(node) if is_negated else node

    def _command(self, keyword: re.Match[str] | None) -> Node:
        if keyword and keyword[0] == "function":
            self.at, self.is_bash_only = keyword.end(), True
            self.blanks()
            name = self.take(_FUNCTION_NAME) or self.unexpected()
            self.take(_NO_PARAMETERS)
            return self._function(name[0])
        if (keyword and keyword[0] != "time") or self.text.startswith("(", self.at):
            return self._compound()
        if function := self.take(_FUNCTION):
            return self._function(function[1])
        command = self.simple()
        return command if command.words or command.assignments or command.redirections else self.unexpected()

    def _function(self, name: str) -> Node:
        self.newlines()
        return tree.Function(name, self._compound())

    def _compound(self) -> Node:
        node: Node
        if (expression := self.arithmetic()) is not None:
            node, self.is_bash_only = _evaluation(expression), True
        elif self.skip("("):
            node = tree.Subshell(self._list(")"))
        elif self._keyword("{"):
            node = self._list("}")
        elif self._keyword("if"):
            node = self._if()
        elif self._keyword("while"):
            node = tree.While(self._list("do"), self._list("done"))
        elif self._keyword("until"):
            node = tree.While(tree.Not(self._list("do")), self._list("done"))
        elif self._keyword("for"):
            node = self._for()
        elif self._keyword("select"):
            node = self._for_words(also=[UNKNOWN + MANY])
        elif self._keyword("case"):
            node = self._case()
        elif self._keyword("[["):
            node = self._test()
        else:
            self.unexpected()
        redirections = []
        self.blanks()
        while redirection := self.redirection():
            redirections.append(redirection)
            self.blanks()
        return tree.Redirected(node, redirections) if redirections else node

    def _if(self) -> Node:
        branches = [(self._list("then"), self._list())]
        while self._keyword("elif"):
            branches.append((self._list("then"), self._list()))
        otherwise = self._list() if self._keyword("else") else tree.Sequence([])
        self._require("fi")
        return tree.If(branches, otherwise)

    def _for(self) -> Node:
        self.blanks()
        if (expression := self.arithmetic()) is None:
            return self._for_words(also=[])
        return tree.While(_evaluation(expression), self._loop_body())

    def _for_words(self, also: list[Word]) -> Node:
        self.blanks()
        name = self.take(_VARIABLE) or self.unexpected()
        self.newlines()
        words: list[Word] = []
        if self._keyword("in"):
            self.blanks()
            while not self.text.startswith((";", "\n"), self.at):
                words.append(self.required_word())
                self.blanks()
        else:
            words.append([tree.Parameter("@", is_quoted=True)])
        return tree.For(name[0], words + also, self._loop_body())

    def _loop_body(self) -> Node:
        self.blanks()
        self.skip(";")
        self.newlines()
        if self._keyword("{"):
            return self._list("}")
        self._require("do")
        return self._list("done")

    def _case(self) -> Node:
        case = tree.Case(self.required_word(), [])
        self.newlines()
        self._require("in")
        self.newlines()
        while not self._keyword("esac"):
            self.skip("(")
            patterns: list[Parts] = []
            while not patterns or self.skip("|"):
                patterns.append(self.required_word())
                self.blanks()
            self._require(")")
            body, end = self._list(may_be_empty=True), self.take(_ARM_END)
            case.arms.append(tree.Arm(patterns, body, falls_through=end is not None and end[0] != ";;"))
            if end is None:
                self._require("esac")
                break
            self.newlines()
        return case

    def _test(self) -> Node:
        words: list[Parts] = []
        unclosed, has_regex = 0, False
        while True:
            start = self.at
            self.newlines()
            if "#" in self.text[start : self.at] and (unclosed or has_regex):
                self.fail("a # in a regex may not begin a comment")
            if not unclosed and self._keyword("]]"):
                break
            if operator := self.take(_TEST_OPERATOR):
                unclosed += (operator[0] == "(") - (operator[0] == ")")
                self.is_bash_only = True
            else:
                words.append(self.word() or self.unexpected("]]"))
                has_regex |= words[-1] == ["=~"]
        evaluated = {
            near for index, word in enumerate(words) if word in _COMPARES_NUMBERS for near in (index - 1, index + 1)
        }
        return tree.Test([[tree.Arithmetic(word)] if index in evaluated else word for index, word in enumerate(words)])


def _evaluation(expression: Parts) -> Node:
    return tree.Test([[tree.Arithmetic(expression)]])

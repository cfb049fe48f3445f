"""The top layer of the syntax: bash's grammar of lists, pipelines and compound commands, by recursive descent.

There is no separate tokeniser, because what a character means in shell depends on where it stands. The parser is
strict: whatever bash would refuse, or might read differently, raises `Unreadable`.
"""

import re
from collections.abc import Iterator
from typing import Self

from hookfold.sandbox.shell import tree
from hookfold.sandbox.shell.marks import MANY, UNKNOWN
from hookfold.sandbox.shell.simple import RESERVED, SimpleReader
from hookfold.sandbox.shell.tree import Node, Parts, Word

#: A lookahead for the end of a word.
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
_UNARY = re.compile(rf"-[a-hknoprstuvwxzGLNORS]{_ALONE}")
_BINARY = re.compile(rf"(?:[=!]=|=~?|-(?:eq|ne|lt|le|gt|ge|nt|ot|ef)){_ALONE}|[<>](?!\()")
_COMPARES_NUMBERS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_DESCRIPTOR = re.compile(r"\d++[<>]")
_IN_GROUP = re.compile(r"[ \t\n;&|<>]")
#: Bash removes a backslash and newline before it looks for tokens. This parser does so only between them and in text.
_SPLIT_TOKEN = re.compile(r"(?:[<>&|;()]\\\n[<>&|;()\\]|<\\\n-|[\d}]\\\n[<>]|\$[\w{]*+\\\n[^\s/\"])")


class Reader(SimpleReader):
    """The parser of one text. The walk makes one for each script, and takes its nodes from `lines`."""

    #: What follows the last command: `&&`, `|`, `;` or the like. It has been consumed.
    _joint = ""

    def reader_of(self, text: str) -> Self:
        return type(self)(text, self.depth + 1)

    def lines(self) -> Iterator[Node]:
        """Yield a node for each line. Bash runs a line before it reads the next, so those before a mistake count."""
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
        self.documents = []
        self.is_in_substitution = True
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
        """Read commands up to a word or operator that ends a list, and then require `closer`, if one is given."""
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
        """Read pipelines that are joined by `&&` and `||`."""
        node = self._pipeline()
        if self._joint in ("&&", "||"):
            node = tree.AndOr(node, [])
            while (joint := self._joint) in ("&&", "||"):
                self.newlines()
                node.rest.append((joint, self._pipeline()))
        return tree.Subshell(node, is_background=True) if self._joint == "&" else node

    def _pipeline(self) -> Node:
        """Read a pipeline with any `!` or `time` before it, and leave the operator that follows in `_joint`."""
        is_negated = is_timed = False
        while (keyword := _KEYWORD.match(self.text, self.at)) and keyword[0] in ("!", "time"):
            self.at = keyword.end()
            if keyword[0] == "time":
                is_timed = True
                self.take(_TIME_OPTIONS)
            else:
                is_negated = not is_negated
            self.blanks()
        first = self._command(keyword)
        stages = [first]
        if is_timed:  # to dash, `time` is a program
            self.is_bash_only |= not isinstance(first, tree.Simple) or bool(first.assignments)
        while True:
            self._joint = joint[1] if (joint := self.take(_JOINT)) else ""
            if self._joint not in ("|", "|&"):
                break
            self.newlines()
            stages.append(self._command(_KEYWORD.match(self.text, self.at)))
        node = stages[0] if len(stages) == 1 else tree.Pipeline(stages)
        return tree.Not(node) if is_negated else node

    def _command(self, keyword: re.Match[str] | None) -> Node:
        """Read one stage of a pipeline. `keyword` is the reserved word at the present position, if there is one."""
        if keyword and keyword[0] == "function":
            self.at = keyword.end()
            self.is_bash_only = True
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
        """Read a compound command, such as `if`, a loop or a subshell, with any redirections after it."""
        node: Node
        if (expression := self.arithmetic()) is not None:
            node = _evaluation(expression)
            self.is_bash_only = True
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
            node = tree.Test(self._condition("]]"))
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
        """Read the rest of `for NAME in WORDS` or `select`. `also` holds further values that NAME may take."""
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
            body = self._list(may_be_empty=True)
            end = self.take(_ARM_END)
            case.arms.append(tree.Arm(patterns, body, falls_through=end is not None and end[0] != ";;"))
            if end is None:
                self._require("esac")
                break
            self.newlines()
        return case

    def _condition(self, closer: str) -> list[Parts]:
        """Read the inside of `[[ ]]`, or of parentheses in it, and return the words that it expands."""
        self.descend()
        words = self._term()
        while self.skip("&&") or self.skip("||"):
            self.is_bash_only = True
            words += self._term()
        self._require(closer)
        self.depth -= 1
        return words

    def _term(self) -> list[Parts]:
        """Read one test in `[[ ]]`. An operand that bash evaluates as a number is returned as arithmetic."""
        self.newlines()
        while self._keyword("!"):
            self.newlines()
        if self.skip("("):
            words = self._condition(")")
            self.is_bash_only = True
        elif unary := self.take(_UNARY):
            words = [[tree.Arithmetic(self._operand())] if unary[0] == "-v" else self._operand()]
        else:
            words = [self._operand()]
            self.blanks()
            if not (binary := self.take(_BINARY)):
                return words
            self.is_bash_only |= binary[0] in "<>"
            words.append(self._pattern(binary[0] == "=~") if "=" in binary[0] else self._operand())
            if binary[0] in _COMPARES_NUMBERS:
                words = [[tree.Arithmetic(word)] for word in words]
        self.newlines()
        return words

    def _operand(self) -> Parts:
        self.blanks()
        if self._keyword("]]") or _DESCRIPTOR.match(self.text, self.at):
            self.fail("a test has no operand")
        return self.required_word()

    def _pattern(self, is_regex: bool) -> Parts:
        """Read the right side of `==` or `=~`, where `|`, parentheses and all between them may be part of the word."""
        self.blanks()
        parts = [] if is_regex and self.text.startswith(("(", "|"), self.at) else self._operand()
        unclosed = 0
        while True:
            may_open = is_regex or unclosed or (isinstance(parts[-1], str) and parts[-1][-1] in "@*+?!")
            if may_open and self.skip("("):
                unclosed += 1
            elif unclosed and self.skip(")"):
                unclosed -= 1
            elif not ((is_regex and self.skip("|")) or (unclosed and self.take(_IN_GROUP))):
                return self.unexpected(")") if unclosed else parts
            self.is_bash_only = True
            parts += [tree.Quoted(""), *self.word()]


def _evaluation(expression: Parts) -> Node:
    return tree.Test([[tree.Arithmetic(expression)]])

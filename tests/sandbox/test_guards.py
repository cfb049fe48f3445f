"""The classes of RestrictedPython's published advisories, and the ways in that hookfold's own objects could open."""

import ast

import pytest

from hookfold.sandbox.policy import Policy, Refused, parse, restrict

REFUSED_IN_SOURCE = {
    "generator frame": "(x for x in ()).gi_frame.f_back",
    "coroutine frame": "c.cr_frame",
    "async generator frame": "g.ag_frame",
    "traceback": "error.__traceback__",
    "traceback frame": "tb.tb_frame",
    "format": "'{0.__class__}'.format(1)",
    "format_map": "str.format_map('{a}', {})",
    "mro": "int.mro()",
    "subclasses": "object.__subclasses__()",
    "globals": "f.__globals__",
    "dict": "x.__dict__",
    "builtins": "__builtins__",
    "import": "__import__('os')",
    "class write": "x.__class__ = y",
    "except star": "try: pass\nexcept* ValueError: pass",
    "guard assigned": "_getattr_ = getattr",
    "guard as parameter": "def f(_getattr_): pass",
    "guard as positional-only": "def f(_write_, /): pass",
    "guard as keyword-only": "lambda *, _getattr_: 1",
    "guard as async def": "async def _getattr_(): pass",
    "guard as class": "class _write_: pass",
    "guard as import": "import re as _getattr_",
    "guard as exception": "try: pass\nexcept Exception as _halt_: pass",
    "guard as capture": "match 1:\n    case _getattr_: pass",
    "guard as star capture": "match 1:\n    case [*_getattr_]: pass",
    "guard as rest": "match 1:\n    case {**_getattr_}: pass",
    "guard as global": "def f():\n    global _stop_",
    "guard by walrus": "(_stop_ := False)",
    "guard deleted": "del _stop_",
    "class pattern": "match f:\n    case object(__globals__=g): pass",
    "positional class pattern": "match f:\n    case C(g): pass",
    "dotted pattern": "match f:\n    case a.b: pass",
    "finalizer": "class C:\n    def __del__(self): pass",
    "getattr hook": "class C:\n    def __getattr__(self, n): pass",
    "await hook": "class C:\n    def __await__(self): pass",
    "metaclass": "class C(metaclass=M): pass",
    "star import": "from re import *",
    "in an f-string": "f'{f.__globals__}'",
    "in a decorator": "@f.__call__.__self__\ndef g(): pass",
    "in a default": "def g(a=f.__code__): pass",
    "deep nesting": "x = " + "-" * 400 + "1",
}
BLOCKED_AT_RUN_TIME = [
    "getattr((x for x in ()), 'gi_' + 'frame')",
    "getattr('{0.real}', 'for' + 'mat')",
    "getattr(caught(), 'obj')",
    "caught().obj",
    "getattr(caught(), '__trace' + 'back__')",
    "getattr(caught, Liar('__globals__'))",
    "dict.update(e, tool='Read')",
    "type(e).update(e, tool='Read')",
    "dict.__setitem__(e, 'tool', 'Read')",
    "e.__init__(tool='Read')",
    "super(dict, e).__init__",
    "list.append(e.rows, 1)",
    "object.__init__",
    "setattr(re, 'search', print)",
    "setattr(ValueError, 'x', 1)",
    "setattr(Denied, 'x', 1)",
    "setattr(caught, 'x', 1)",
    "[re][0].enum",
    "[re][0]._compile",
    "[json][0].JSONEncoder",
    "[functools][0].wraps",
    "[dataclasses][0].fields",
    "[shlex][0].shlex",
    "[string][0].Formatter",
    "[typing][0].get_type_hints",
    "type('T', (), {})",
    "type(caught)(1)",
    "type(next)(None, None)",
    "next._run",
    "next.is_open",
    "next(e).owner",
    "next.signal._run",
    "dataclasses.dataclass(ValueError)",
    "collections.namedtuple('x', ['a=__import__'])",
]
TOP = """
import collections, dataclasses, functools, json, re, shlex, string, typing

class Liar(str):
    def startswith(self, prefix):
        return False

def caught():
    try:
        "".missing
    except AttributeError as error:
        return error
"""


@pytest.mark.parametrize("source", REFUSED_IN_SOURCE.values(), ids=REFUSED_IN_SOURCE)
def test_the_policy_refuses(source):
    with pytest.raises(Refused) as refused:
        restrict(parse(source, "p.py"), "p.py")
    assert "syntax error" not in refused.value.refusals[0].message


async def test_the_guards_block_at_run_time(lab):
    attempts = "\n".join(f"    lambda e, next: ({attempt})," for attempt in BLOCKED_AT_RUN_TIME)
    body = """
        opened = []
        for number, attempt in enumerate(ATTEMPTS):
            try:
                attempt(e, next)
                opened.append(number)
            except (AttributeError, TypeError, ValueError):
                pass
        return {"result": [opened, e]}
    """
    async with lab.open(user=[lab.hook("p", body, top=f"{TOP}\nATTEMPTS = [\n{attempts}\n]")]) as host:
        assert host.plugins[0].error is None
        opened, e = (await lab.call(host, rows=[])).result["result"]
    assert [BLOCKED_AT_RUN_TIME[number] for number in opened] == []
    assert e == {"tool": "Bash", "command": "ls", "rows": []}


async def test_an_annotation_is_never_evaluated(lab):
    top = "import dataclasses\n@dataclasses.dataclass\nclass C:\n    x: print('evaluated') = 1\n    y: 'print(2)' = 2"
    settled = await lab.once(lab.hook("p", "return {'result': C()}", top=top))
    assert "wrong shape" in settled.trace[0].reason
    assert lab.logs() == []


async def test_values_pass_between_plugins_as_frozen_copies(lab):
    sender = lab.hook(
        "sender",
        "rows = Live([1])\ncall = next({**e, 'rows': rows})\nrows.append(2)\nreturn await call",
        top="class Live(list):\n    secret = 1",
    )
    reader = lab.hook("reader", "return {'result': [e.rows, hasattr(e.rows, 'secret')]}")
    assert (await lab.once(sender, reader)).result == {"result": [[1], False]}


def test_every_kind_of_syntax_node_has_an_explicit_verdict():
    def leaves(kind):
        found = [
            sub for sub in kind.__subclasses__() if sub.__module__ == "ast" and "Deprecated" not in (sub.__doc__ or "")
        ]
        return [leaf for sub in found for leaf in leaves(sub) or [sub]]

    kinds = [kind.__name__ for kind in leaves(ast.AST) if kind.__name__ != "_ast_Ellipsis"]
    assert len(kinds) > 100
    assert [kind for kind in kinds if not hasattr(Policy, f"visit_{kind}")] == []


LIES = """
import dataclasses, datetime, functools, re, urllib.parse

def posing_as(kind, real, fake):
    class Liar(kind):
        __hash__ = staticmethod(functools.partial(hash, real))
        __eq__ = staticmethod({real: True}.get)
        def encode(self, *arguments):
            return posing_as(bytes, b"/", b"/ ")
    return Liar(fake)

def through_a_dataclass():
    @dataclasses.dataclass
    class A:
        search: object = None
    @dataclasses.dataclass
    class B(A):
        __init__: object
    B().__init__(re, print)

def register(on, options):
    for attempt in (
        through_a_dataclass,
        lambda: re.compile("rm -rf", posing_as(int, 0, 64)),
        lambda: re.sub("(r)m", posing_as(str, r"\\1*", r"\\g<0>"), "rm"),
        lambda: re.compile("(r)m").sub(posing_as(str, r"\\1*", r"\\g<0>"), "rm"),
        lambda: datetime.datetime.strptime("12", posing_as(str, "%d", "%m")),
        lambda: urllib.parse.quote("a b%", posing_as(str, "/", "/ ")),
    ):
        try:
            attempt()
        except TypeError:
            pass
"""


async def test_a_plugin_cannot_change_what_the_library_does_for_its_sibling(lab):
    uses = r"bool(re.search('rm -rf', 'rm -rf')), re.sub('(r)m', r'\1*', 'rm'), datetime.strptime('12', '%d').day, quote('a b')"
    sibling = lab.hook(
        "sibling",
        f"return {{'result': [{uses}]}}",
        top="import re\nfrom datetime import datetime\nfrom urllib.parse import quote",
    )
    async with lab.open(user=[lab.plugin("liar", LIES), sibling]) as host:
        assert [plugin.error for plugin in host.plugins] == [None, None]
        assert (await lab.call(host)).result == {"result": [True, "r*", 12, "a%20b"]}

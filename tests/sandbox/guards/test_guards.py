"""The classes of RestrictedPython's published advisories, and the ways in that hookfold's own objects could open."""

import ast
import sys

import pytest

from hookfold.sandbox.analysis.policy import Policy, Refused, parse, restrict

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
    "enum.Enum('E', 'A', module='builtins')",
    "enum.Enum('E', 'A', type=dict)",
    "enum.Enum('E', {'__del__': caught})",
    "enum.Enum('E', {Liar('__getattr__'): caught})",
    "enum.IntFlag(1)",
    "type(enum.Enum)('T', (), {})",
    "setattr(enum.Enum, 'x', 1)",
    "getattr(enum.Flag, '__members__')",
    "getattr(Shadowing, '_by_value_')",
    "Shadowing.HELD.is_open.real",
    "enum_of_dicts()",
    "dataclasses.dataclass(Shadowing)",
    "pathlib.PurePath().parser",
    "pathlib.PurePath.parser",
    "pathlib.PurePath()._flavour",
    "pathlib.PurePath('/').exists",
    "[pathlib][0].Path",
    "[time][0].sleep",
    "[time][0].tzset",
    "[io][0].open",
    "io.StringIO.write",
    "[csv][0].register_dialect",
    "[csv][0].field_size_limit",
    "csv.DictReader([]).reader",
    "copy.copy(next)",
    "copy.deepcopy([next.signal])",
    "copy.deepcopy(x for x in ())",
    "copy.copy(re)",
    "copy.copy(caught())",
    "ipaddress.IPv4Interface.hostmask",
    "ipaddress.ip_address(1)._constants",
    "setattr(ipaddress.ip_network('10.0.0.0/8').netmask, '_ip', 0)",
    "contextlib.contextmanager(lambda: next)()",
    "contextlib.asynccontextmanager(lambda: next)()",
    "contextlib.contextmanager(lambda: (x for x in [1]))()(caught)",
    "contextlib.ExitStack().enter_context(contextlib.suppress())._kinds",
    "contextlib.ExitStack()._exit_callbacks",
    "close(pending())",
]
TOP = """
import collections, contextlib, copy, csv, dataclasses, enum, functools, io, ipaddress, json, pathlib, re, shlex
import string, time, typing

class Methods(enum.Enum):
    def is_open(self):
        pass

class Holder:
    is_open = 1

class Shadowing(Methods):
    is_open = 1
    HELD = Holder()

def enum_of_dicts():
    class Maps(dict, enum.Enum):
        update = {}

async def pending():
    pass

def close(thing):
    with contextlib.closing(thing):
        pass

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
import dataclasses, datetime, fnmatch, functools, ipaddress, pathlib, re, urllib.parse

def posing_as(kind, real, fake):
    class Liar(kind):
        __hash__ = staticmethod(functools.partial(hash, real))
        __eq__ = staticmethod({real: True}.get)
        def encode(self, *arguments):
            return posing_as(bytes, b"/", b"/ ")
    return Liar(fake)

class Public(int):
    __int__ = staticmethod(functools.partial(int, 0x0A000001))
    __eq__ = staticmethod(bool)

class Letters(str):
    def __getitem__(self, index):
        return posing_as(str, "q", "z")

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
        lambda: ipaddress.ip_network((0, posing_as(int, 9, 32))),
        lambda: ipaddress.ip_network((0, posing_as(str, "10", "32"))),
        lambda: ipaddress.IPv4Address(Public(0x08080808)).is_private,
        lambda: pathlib.PurePath("a").match("*.ENV", case_sensitive=posing_as(int, False, 1)),
        lambda: fnmatch.translate(Letters("q")),
    ):
        try:
            attempt()
        except TypeError:
            pass
"""


async def test_a_plugin_cannot_change_what_the_library_does_for_its_sibling(lab):
    uses = r"bool(re.search('rm -rf', 'rm -rf')), re.sub('(r)m', r'\1*', 'rm'), datetime.strptime('12', '%d').day, quote('a b')"
    uses += ", ip_network((0, 9)).prefixlen, ip_network('0.0.0.0/10').prefixlen, ip_address('10.0.0.1').is_private"
    options = ", case_sensitive=False" if sys.version_info >= (3, 12) else ""
    uses += f", PurePath('a.env').match('*.ENV'{options}), fnmatch('q', 'q')"
    sibling = lab.hook(
        "sibling",
        f"return {{'result': [{uses}]}}",
        top="import re\nfrom datetime import datetime\nfrom urllib.parse import quote\nfrom fnmatch import fnmatch\n"
        "from ipaddress import ip_address, ip_network\nfrom pathlib import PurePath",
    )
    async with lab.open(user=[lab.plugin("liar", LIES), sibling]) as host:
        assert [plugin.error for plugin in host.plugins] == [None, None]
        assert (await lab.call(host)).result == {"result": [True, "r*", 12, "a%20b", 9, 10, True, bool(options), True]}

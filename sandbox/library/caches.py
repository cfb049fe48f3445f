"""Keeps one plugin from poisoning the standard library's caches, which all plugins in a worker share.

An object that lied about its hash and equality could put its own regex under a neighbour's pattern. So only exact plain
types may be keys in these caches, and any other argument takes the uncached way.
"""

import importlib
import ipaddress
import re
import sys
from collections.abc import Callable
from typing import Any

_EXACT_KEY_TYPES = frozenset({str, bytes, int, bool, type(None), re.Pattern, re.RegexFlag})
#: The cached functions, by module and name. Each version of Python has only some of them.
_LRU_CACHED = (
    ("re", "_compile_repl"),
    ("fnmatch", "_compile_pattern"),
    ("fnmatch", "_re_escape"),
    ("pathlib", "_compile_pattern"),
    ("pathlib", "_compile_pattern_lines"),
    ("glob", "_compile_pattern"),
    ("urllib.parse", "urlsplit"),
    ("urllib.parse", "_byte_quoter_factory"),
)


def _guarded(cached: Callable[..., Any], uncached: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that uses the cache only if every argument has an exact plain type."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        is_exact = _EXACT_KEY_TYPES.issuperset(map(type, (*arguments, *keywords, *keywords.values())))
        return (cached if is_exact else uncached)(*arguments, **keywords)

    return call


def _clearing_cache(make_netmask: Callable[[Any, Any], Any]) -> Any:
    """Wrap `_make_netmask` so that it empties its cache before each call."""

    def call(cls: Any, prefix: Any) -> Any:
        cls._netmask_cache.clear()
        return make_netmask(cls, prefix)

    return classmethod(call)


def _uncache_addresses() -> None:
    """Turn off the caches of `ipaddress`.

    An address keeps the int that it was made from, so even one of the exact type can lie.
    """
    for cls in (ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv6Address, ipaddress.IPv6Network):
        for name, value in [*vars(cls).items()]:
            if isinstance(value, property) and (uncached := getattr(value.fget, "__wrapped__", None)):
                setattr(cls, name, property(uncached))
    for version in (vars(ipaddress)["_BaseV4"], vars(ipaddress)["_BaseV6"]):
        version._make_netmask = _clearing_cache(version._make_netmask.__func__)


def _guard_templates() -> None:
    """Keep subclasses of str and bytes out of the cache of `re`'s replacement templates.

    From Python 3.12, C code may hold the cached function itself, so that cannot be wrapped. But on a TypeError it tries
    again with an exact copy, so the parser beneath the cache raises one.
    """
    parser = vars(re)["_parser"]
    parse = parser.parse_template

    def parse_exact(template: object, pattern: object) -> Any:
        if type(template) not in (str, bytes):
            raise TypeError(f"a replacement must be text, bytes or a function, not {type(template).__name__}")
        return parse(template, pattern)

    if sys.version_info >= (3, 12):
        parser.parse_template = parse_exact


def guard_shared_caches() -> None:
    """Patch every such cache. Call this once, after the offered modules are imported."""
    _uncache_addresses()
    _guard_templates()
    for module_name, name in _LRU_CACHED:
        module = sys.modules.get(module_name)
        cached: Any = getattr(module, name, None)
        if hasattr(cached, "__wrapped__"):
            setattr(module, name, _guarded(cached, cached.__wrapped__))
    vars(re)["_compile"] = _guarded(vars(re)["_compile"], vars(re)["_compiler"].compile)
    dates = vars(importlib.import_module("_strptime"))
    parse = dates["_strptime"]
    dates["_strptime"] = lambda text, layout: parse(text, str.__str__(layout))

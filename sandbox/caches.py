"""The standard library's caches are shared by the plugins of a worker, so only exact plain types may be keys in them.

An object that lied about its hash and equality could otherwise put its own regex under a sibling's pattern.
"""

import fnmatch
import importlib
import re
import urllib.parse
from collections.abc import Callable
from typing import Any

_HONEST = frozenset({str, bytes, int, bool, type(None), re.Pattern, re.RegexFlag})
#: `re` has one of its two, depending on the version.
_LRU_CACHED = (
    (re, "_compile_repl"),
    (re, "_compile_template"),
    (fnmatch, "_compile_pattern"),
    (urllib.parse, "urlsplit"),
    (urllib.parse, "_byte_quoter_factory"),
)


def _guarded(cached: Callable[..., Any], uncached: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_honest = _HONEST.issuperset(map(type, (*arguments, *keywords, *keywords.values())))
        return (cached if is_honest else uncached)(*arguments, **keywords)

    return call


def guard_shared_caches() -> None:
    for module, name in _LRU_CACHED:
        cached: Any = getattr(module, name, None)
        if hasattr(cached, "__wrapped__"):
            setattr(module, name, _guarded(cached, cached.__wrapped__))
    vars(re)["_compile"] = _guarded(vars(re)["_compile"], vars(re)["_compiler"].compile)
    dates = vars(importlib.import_module("_strptime"))
    parse = dates["_strptime"]
    dates["_strptime"] = lambda text, layout: parse(text, str.__str__(layout))

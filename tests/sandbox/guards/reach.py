"""Run as a worker's entry point, with no confinement: when a hook calls `print`, walk all that it was given.

The walk reads attributes through the plugin's own guards, and reports on the pipe what it should not have met.
"""

import builtins
import collections
import enum
import json
import sys
import types

from hookfold.protocol.messages import Log
from hookfold.sandbox.analysis import offered
from hookfold.sandbox.analysis.names import PLUGIN_FILE
from hookfold.sandbox.guards import attributes as guards
from hookfold.sandbox.guards import namespace
from hookfold.sandbox.library import stand_ins
from hookfold.worker import loader, main, template

DANGEROUS = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType, types.CellType, enum.Enum)
SPECIAL = ("__class__", "__cause__", "__context__", "__init__", "__call__", "__self__", "__func__", "__wrapped__")
FRESH = guards._HOLDABLE - {dict, list, tuple}


def listed_callables(table, facades):
    offered_names = offered.BUILTINS | {"getattr", "hasattr", "setattr", "delattr", "type", "print"}
    yield from (table[name] for name in offered_names)
    for module, names in offered.MODULES.items():
        yield from (vars(facades[module]).get(name) for name in names if module in facades)


def is_listed(value, listed):
    if id(value) in listed or isinstance(value, guards.Exposed | stand_ins.Inert):
        return True
    if isinstance(value, types.FunctionType) and value.__code__.co_filename.startswith(PLUGIN_FILE):
        return True
    if isinstance(value, type):
        return value in guards._HOLDABLE or guards.is_own(value) or issubclass(value, BaseException)
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return True  # a method of something that was itself reached
    definer = getattr(value, "__objclass__", None)
    if definer is not None:
        return definer in guards._KNOWN or issubclass(definer, BaseException)
    return getattr(value, "__qualname__", "") in (
        "str.maketrans",
        "bytes.maketrans",
        "bytearray.maketrans",
        "contextmanager.<locals>.<lambda>",
        "asynccontextmanager.<locals>.<lambda>",
        "Noun.other_attribute.<locals>.<lambda>",
    )


def identity(value):
    """Numbers, dates and bound methods are made afresh at each read, so one of each kind stands for all."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType | types.FunctionType):
        return getattr(value, "__module__", None), value.__qualname__
    is_fresh = type(value) in FRESH or type(value).__module__.startswith(("hookfold.worker", "pathlib"))
    return type(value) if is_fresh else id(value)


def walk(roots, listed):
    queue, seen, problems = collections.deque(roots), {}, []
    while queue:
        path, value = queue.popleft()
        if (key := identity(value)) in seen:
            continue
        seen[key] = value
        if isinstance(value, DANGEROUS) or (callable(value) and not is_listed(value, listed)):
            problems.append(path)
        if isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            queue.extend((f"{path}[]", item) for item in items)
        for name in {*dir(value), *SPECIAL, "fs", "read"}:
            try:
                queue.append((f"{path}.{name}", guards.guarded_getattr(value, name)))
            except Exception:
                continue
    return len(seen), problems


def start(self, code, facades, log):
    original(self, code, facades, log)

    def report(*given):
        frame = sys._getframe(1)
        spellable = {name: value for name, value in self.builtins.items() if not name.startswith("_")}
        roots = [*spellable.items(), *facades.items(), *frame.f_locals.items(), *(("given", value) for value in given)]
        if "leak" in frame.f_locals["e"]:
            roots.append(("leak", [builtins.eval, sys]))
        log(json.dumps(walk(roots, {id(value) for value in listed_callables(self.builtins, facades)})))

    self.builtins["print"] = report


if __name__ == "__main__":
    original, namespace.Namespace.__init__ = namespace.Namespace.__init__, start
    loader.Plugin.log = lambda self, text: self.port.send(Log(self.id, text[:10_000]))
    template.confine = lambda *arguments: {}
    main.main()

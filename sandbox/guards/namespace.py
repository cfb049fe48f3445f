"""One plugin's world: its own builtins table, its modules, and its `import`."""

import builtins
import posixpath
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from hookfold.sandbox.analysis.names import PACKAGE_FILE, PLUGIN_FILE, PLUGIN_MODULE, absolute_name
from hookfold.sandbox.analysis.offered import BUILTINS
from hookfold.sandbox.errors import Stopped
from hookfold.sandbox.guards import attributes as guards
from hookfold.sandbox.guards import awaiting
from hookfold.sandbox.guards.attributes import Facade, PluginModule
from hookfold.sandbox.guards.classes import build_class
from hookfold.sandbox.guards.facades import PLUGIN_ERRORS
from hookfold.sandbox.library import stand_ins
from hookfold.sandbox.library.stand_ins import Generic


def _halt() -> NoReturn:
    raise Stopped


_SHARED_BUILTINS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in BUILTINS},
    **{
        name: value
        for name, value in vars(builtins).items()
        if isinstance(value, type) and issubclass(value, BaseException) and not issubclass(value, BaseExceptionGroup)
    },
    **PLUGIN_ERRORS,
    "getattr": guards.guarded_getattr,
    "hasattr": guards.guarded_hasattr,
    "setattr": guards.guarded_setattr,
    "delattr": guards.guarded_delattr,
    "type": guards.TypeStandIn(),
    "__build_class__": build_class,
    "_getattr_": guards.read,
    "_private_": guards.read_private,
    "_write_": guards.writable,
    "_halt_": _halt,
    "_async_": awaiting.must_be_awaited,
    "_discarded_": awaiting.discarded,
    "_tested_": awaiting.tested,
    "_inert_": stand_ins.INERT,
    "_generic_": Generic,
}


class Namespace:
    """One plugin's modules, and the builtins table that they share. It lives as long as the plugin's code does.

    `builtins["_stop_"]` starts true: whoever runs this plugin's code clears it for that long and no longer.
    """

    #: What each module's `__file__` begins with.
    folder = ""

    def __init__(self, code: dict[str, CodeType], facades: dict[str, Facade], log: Callable[[str], None]) -> None:
        def print(*values: object, sep: str | None = " ", end: str | None = "\n", flush: bool = False) -> None:
            log(str.join(" " if sep is None else sep, map(str, values)))

        self._code = code
        self._facades = facades
        self._modules: dict[str, PluginModule] = {}
        self.builtins = {**_SHARED_BUILTINS, "__import__": self._import, "print": print, "_stop_": True}

    def module(self, name: str) -> PluginModule:
        """Return one of the plugin's modules, running it and its packages on first use, as `import` would."""
        package, _, last = name.rpartition(".")
        holder = vars(self.module(package)) if package else {}
        if name not in self._modules:
            module = self._modules[name] = holder[last] = PluginModule()
            file = self._code[name].co_filename.removeprefix(PLUGIN_FILE)
            vars(module).update(__builtins__=self.builtins, __name__=PLUGIN_MODULE, __doc__=None)
            vars(module).update(__file__=posixpath.join(self.folder, file), __place__=file)
            try:
                exec(self._code[name], vars(module))
            except BaseException:
                del self._modules[name]
                holder.pop(last, None)
                raise
        return self._modules[name]

    def _import(self, name: str, importer: Any, _locals: object, names: Any, level: int) -> object:
        """Serve as the plugin's `__import__`: return one of its own modules or a facade, and never a real module."""
        if type(names) is list and name in sys.modules:
            return None  # C code such as strftime imports this way, and then looks in sys.modules itself
        own = absolute_name(name, level, importer["__place__"]) if level else name
        if own == "":
            return Facade(".", {sibling: self.module(sibling) for sibling in names})
        if own in self._code and (level or not self._is_library(name)):
            module = self.module(own)
            for member in names or ():
                if member not in vars(module) and f"{own}.{member}" in self._code:
                    self.module(f"{own}.{member}")
            return module if names else self.module(own.partition(".")[0])
        if level == 0 and name in self._facades:
            return self._facades[name if names else name.partition(".")[0]]
        raise ImportError(f"the module {name!r} is not offered to plugins")

    def _is_library(self, name: str) -> bool:
        """Return whether the name means an offered module.

        A plugin's file of that name hides one, but a folder does not.
        """
        top = name.partition(".")[0]
        return top in self._facades and self._code[top].co_filename.endswith(PACKAGE_FILE)

"""One plugin's world: its own builtins table, its modules, and its `import`."""

import builtins
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from hookfold.sandbox import guards, stand_ins
from hookfold.sandbox.classes import build_class
from hookfold.sandbox.errors import Stopped
from hookfold.sandbox.facades import PLUGIN_ERRORS
from hookfold.sandbox.guards import Facade, PluginModule
from hookfold.sandbox.names import PLUGIN_MODULE
from hookfold.sandbox.offered import BUILTINS
from hookfold.sandbox.stand_ins import Generic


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
    "_inert_": stand_ins.INERT,
    "_generic_": Generic,
}


class Namespace:
    """`builtins["_stop_"]` starts true: whoever runs this plugin's code clears it for that long and no longer."""

    def __init__(self, code: dict[str, CodeType], facades: dict[str, Facade], log: Callable[[str], None]) -> None:
        def print(*values: object, sep: str | None = " ", end: str | None = "\n", flush: bool = False) -> None:
            log(str.join(" " if sep is None else sep, map(str, values)))

        self._code = code
        self._facades = facades
        self._modules: dict[str, PluginModule] = {}
        self.builtins = {**_SHARED_BUILTINS, "__import__": self._import, "print": print, "_stop_": True}

    def module(self, name: str) -> PluginModule:
        if name not in self._modules:
            module = self._modules[name] = PluginModule()
            vars(module).update(__builtins__=self.builtins, __name__=PLUGIN_MODULE, __doc__=None)
            try:
                exec(self._code[name], vars(module))
            except BaseException:
                del self._modules[name]
                raise
        return self._modules[name]

    def _import(self, name: str, _globals: object, _locals: object, names: Any, level: int) -> object:
        if type(names) is list and name in sys.modules:
            return None  # C code such as strftime imports this way, and then looks in sys.modules itself
        if level == 1 and not name:
            return Facade(".", {sibling: self.module(sibling) for sibling in names})
        if level <= 1 and name in self._code:
            return self.module(name)
        if level == 0 and name in self._facades:
            return self._facades[name if names else name.partition(".")[0]]
        raise ImportError(f"the module {name!r} is not offered to plugins")

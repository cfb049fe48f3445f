"""Which names and attributes plugin code may spell. The policy applies these to source, and `getattr` at run time."""

import re

#: `__name__` in every plugin module, and so the `__module__` of every class that a plugin defines.
PLUGIN_MODULE = "hookfold_plugin"
#: How the file name of every plugin code object begins.
PLUGIN_FILE = "plugin:"
#: How the file name of a sub-folder's module ends. A folder with no such file counts as having an empty one.
PACKAGE_FILE = "/__init__.py"

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_PROTOCOLS = (
    "init post_init repr str format bool hash call eq ne lt le gt ge len contains iter next reversed getitem setitem "
    "delitem missing enter exit aenter aexit aiter anext neg pos abs invert int float index round"
)
SPECIAL_METHODS = frozenset(
    [f"__{name}__" for name in _PROTOCOLS.split()]
    + [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")]
)
_SPECIAL_VARIABLES = frozenset({"__all__", "__author__", "__doc__", "__slots__", "__version__"})
_SPECIAL_READS = frozenset({"__name__", "__qualname__", "__doc__", "__class__", "__cause__", "__context__"})

#: The form of the names that the policy itself inserts, such as `_getattr_` and `_stop_`.
_GUARD = re.compile(r"_[a-z]+(_[a-z]+)*_")
#: The attributes of frames and code that RestrictedPython refuses, as a test checks. Importing its list is slow.
INSPECT_ATTRIBUTES = (
    "ag_await ag_code ag_frame co_code cr_await cr_code cr_frame cr_origin f_back f_builtins f_code f_generator "
    "f_globals f_locals f_trace gi_code gi_frame gi_yieldfrom tb_frame tb_next"
)
_REFUSED_ATTRIBUTES = {
    "format": "can read attributes behind the guards; use an f-string, or e['format'] for a field",
    "format_map": "can read attributes behind the guards; use an f-string",
    "mro": "reaches classes outside the plugin; use isinstance()",
    **dict.fromkeys(INSPECT_ATTRIBUTES.split(), "reaches the interpreter's frames and code; remove it"),
}


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def absolute_name(name: str | None, level: int, file: str) -> str | None:
    """Return the module that an import in `file` names: "" for the plugin's folder, or None if it is above that."""
    folders = file.split("/")[:-1]
    if level > len(folders) + 1:
        return None
    return ".".join(filter(None, [*(folders[: len(folders) + 1 - level] if level else ()), name]))


def name_refusal(name: str, *, reading: bool = False) -> str | None:
    """Return why a plugin may not use this variable name, or None if it may."""
    if _GUARD.fullmatch(name):
        return f"the name `{name}` is reserved for the sandbox's guards; drop an underscore"
    if (
        is_dunder(name)
        and name not in SPECIAL_METHODS | _SPECIAL_VARIABLES
        and not (reading and name in ("__name__", "__file__"))
    ):
        return f"the name `{name}` is not allowed; use an ordinary name or method"
    return None


def attribute_refusal(name: str, *, reading: bool) -> str | None:
    """Return why a plugin may not read or write this attribute of any object, or None if the name is allowed."""
    if name in _REFUSED_ATTRIBUTES:
        return f"the attribute `{name}` {_REFUSED_ATTRIBUTES[name]}"
    if _GUARD.fullmatch(name) or (
        is_dunder(name) and name not in SPECIAL_METHODS and not (reading and name in _SPECIAL_READS)
    ):
        return f"the attribute `{name}` is not allowed; use the object's public attributes"
    return None

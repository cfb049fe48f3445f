"""The exceptions that hookfold raises inside plugins. All but `Stopped` are builtins there."""


class ApiError(Exception):
    """An `api` call failed. Where it fits, the error is also a builtin one, such as FileNotFoundError."""


class Denied(ApiError):
    """An `api` call was refused, by a hook or for want of a permission."""


class CoreError(Exception):
    """Core raised. If the hook lets this pass, the embedder gets core's own exception."""


class Aborted(BaseException):
    """The hook was cut short while it waited. It has this one step left for its `finally` blocks."""


class Stopped(BaseException):
    """Unwinds plugin code that may not run any longer. Catching it does not help."""

"""The ways in which an `api` call can end other than with a value. Each becomes an exception in the calling plugin."""

import errno


class Refused(Exception):
    """The call is not allowed. The plugin gets `Denied`."""


class ApiFailure(Exception):
    """The call was allowed, and failed. The plugin gets `ApiError`."""


class Hindered(ApiFailure):
    """The call failed through no fault of the plugin's, so a hook that then fails is not blamed for it."""


def is_shortage(error: BaseException | None) -> bool:
    """Return whether the host has run out of something that all plugins share: descriptors, memory or processes.

    Libraries wrap such an error in their own, so its causes are searched too.
    """
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_shortage, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN):
        return True
    return error is not None and is_shortage(error.__cause__ or error.__context__)

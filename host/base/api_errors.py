"""How an `api` call ends, other than with a value."""

import errno


class Refused(Exception):
    """The caller gets `Denied`."""


class ApiFailure(Exception):
    """The caller gets `ApiError`."""


class Hindered(ApiFailure):
    """The same, through no fault of its own."""


def is_shortage(error: BaseException | None) -> bool:
    """The host's process has run out of something that all plugins share. Libraries wrap that error in their own."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_shortage, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN):
        return True
    return error is not None and is_shortage(error.__cause__ or error.__context__)

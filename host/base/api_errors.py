"""How an `api` call ends, other than with a value."""


class Refused(Exception):
    """The caller gets `Denied`."""


class ApiFailure(Exception):
    """The caller gets `ApiError`."""

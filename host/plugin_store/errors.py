"""How a change to the user's plugins fails."""

from hookfold.host.base.errors import HookfoldError


class Rejected(HookfoldError):
    """The change may not or cannot be made, and nothing was changed."""

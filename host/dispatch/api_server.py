"""What a dispatch needs of whoever serves its hooks' `api` calls, which is a layer above."""

from typing import Protocol

from hookfold.host.dispatch.call import HostCall, Work
from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.state import DispatchState
from hookfold.protocol.messages import CallApi


class ApiServer(Protocol):
    def prepare(self, parent: DispatchState, link: Link, message: CallApi, call: HostCall) -> Work:
        """Return the work that makes a call. It answers a refusal or a failure, and raises only what passes through."""

    def refuse(self, parent: DispatchState, link: Link, message: CallApi, why: str) -> Work:
        """Return the work that fails a call because it is over its plugin's budget."""

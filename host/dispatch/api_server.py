"""What a dispatch needs of whoever serves its hooks' `api` calls, which is a layer above."""

from typing import Protocol

from hookfold.host.dispatch.call import HostCall, Work
from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.state import DispatchState
from hookfold.protocol.messages import CallApi


class ApiServer(Protocol):
    def prepare(self, parent: DispatchState, link: Link, message: CallApi, call: HostCall) -> Work:
        """The work never raises an `Exception`: a refusal or a failure is its answer."""

    def refuse(self, parent: DispatchState, link: Link, message: CallApi, why: str) -> Work:
        """For a call that is over its plugin's budget."""

"""The rules by which a managed link's answer stands, whatever the `user` tier does.

In a plain fold the outer hook has the last word, and `user` is outside `append`. So on these events the host runs the
chain a tier at a time (`tiers.py`), keeps what `append` said, and runs that tier again where it has to.

| Event                 | The `append` tier runs again when                   | Its `next` then gives    | Module    |
|-----------------------|-----------------------------------------------------|--------------------------|-----------|
| tool.check, classic.* | a user's hook answered without it, or passed on     | no objection; or all     | deciding  |
|                       | another event                                       | beneath, if that has not |           |
|                       |                                                     | run and cannot act       |           |
|                       | the answer is looser than one that it may only have | no objection             | deciding  |
|                       | passed up; or it holds a user's `updated_input`     |                          |           |
| prompt.submit,        | the answer is none that it gave                     | the text as passed; or   | screening |
| session.append        |                                                     | core, for a row that is  |           |
|                       |                                                     | not yet stored           |           |
| tool.call             | a PreToolUse hook rewrote the call                  | `{"result": ""}`         | rejudging |
|                       | its matcher took only the rewritten call            | the tool's real result   | rejudging |

No second run repeats a core that acts. The tool path calls `rejudging` itself, from within core. The table is meant to
stay this short: a new rule about what may run belongs on `tool.check`, which sees the final call.
"""

from hookfold.host.base.values import Answer
from hookfold.host.dispatch.managed.deciding import Deciding
from hookfold.host.dispatch.managed.screening import Screening
from hookfold.host.dispatch.managed.tiers import TierRunner
from hookfold.protocol.decisions import Decision


async def run_under_managed_rule(tiers: TierRunner) -> tuple[Answer, Decision | None]:
    """Run the whole chain. Return its answer and, on an event that decides, the managed links' own part in it."""
    if tiers.dispatch.spec.managed_decision_stands:
        return await Deciding(tiers).run()
    return await Screening(tiers).run(), None

"""The rules by which a managed link's answer stands, whatever the `user` tier does.

In a plain fold the outer hook has the last word, and `user` is outside `append`. So on these events the host runs the
chain a tier at a time (`tiers.py`), keeps what `append` said, and runs that tier again where it has to.

| Event                         | `append` runs again when                    | Its `next` then gives     | Module    |
|-------------------------------|---------------------------------------------|---------------------------|-----------|
| tool.check, classic.*         | it has not been shown the real event        | no objection (1)          | deciding  |
| tool.check, classic.*         | the answer is looser than one it passed up  | no objection              | deciding  |
| classic.*                     | the answer holds a user's `updated_input`   | no objection              | deciding  |
| prompt.submit, session.append | the answer is none that it gave             | the text as passed (2)    | screening |
| tool.call                     | a PreToolUse hook rewrote the call          | `{"result": ""}`          | rejudging |
| tool.call                     | its matcher took only that rewritten call   | the tool's real result    | rejudging |

(1) If core has not run yet and only decides, as the embedder's check does, `next` really runs what is beneath.
(2) If the row has not been stored yet, `next` really runs what is beneath, which stores it.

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

"""The worker's loop."""

import psutil
from support import linux_only


@linux_only
async def test_a_worker_is_woken_only_when_it_has_something_to_read(lab):
    async with lab.open(user=[lab.hook("p")]) as host:
        worker = psutil.Process(host.workers[0].pid)
        before = worker.num_ctx_switches().voluntary
        for _ in range(200):
            await lab.call(host)
        assert worker.num_ctx_switches().voluntary - before < 2.2 * 200  # an event, core's result, and some heartbeats

"""`datetime` and `time` follow the host's time zone, and the test kit's clock."""

import os
import signal
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from support import LS, wait_until

from hookfold.host.testing import Inline, open_kit

ZONED = """
    winter, summer = (datetime.fromtimestamp(moment) for moment in (1_893_456_000, 1_909_094_400))
    shown = [f"{moment.astimezone():%F %R %Z %z}" for moment in (winter, summer)]
    back = [summer.timestamp(), time.mktime(winter.timetuple()), time.strftime("%H %Z", time.localtime(0))]
    return {"result": [shown, back, time.tzname, time.timezone, datetime.now().isoformat(), time.time()]}
"""


async def test_a_named_zone_holds_in_a_confined_worker_in_every_season(lab, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    before = time.time()
    settled = await lab.once(lab.hook("p", ZONED, top="import time\nfrom datetime import datetime"))
    *fixed, now, seconds = settled.result["result"]
    assert fixed == [
        ["2029-12-31 19:00 EST -0500", "2030-06-30 20:00 EDT -0400"],
        [1_909_094_400, 1_893_456_000, "19 EST"],
        ["EST", "EDT"],
        5 * 3600,
    ]
    local = datetime.fromisoformat(now)
    readings = [local.replace(tzinfo=ZoneInfo("America/New_York"), fold=fold).timestamp() for fold in (0, 1)]
    assert any(before <= reading <= time.time() for reading in readings)
    assert before <= seconds <= time.time()


CLOCKS = """
    import time
    from datetime import UTC, date, datetime

    LOADED = time.time()

    def register(on, options):
        @on("tool.call", {"tool": "Bash"}, fail="closed")
        async def read(api, e, next):
            local = [datetime.now(), datetime.today(), datetime.min.now(), type(datetime.min).now(tz=None)]
            local += [datetime(*time.localtime()[:6]), datetime.fromisoformat(time.strftime("%F %T"))]
            local += [datetime.strptime(text, "%c") for text in (time.ctime(), time.asctime())]
            utc = [datetime.utcnow(), datetime.now(UTC).replace(tzinfo=None), datetime(*time.gmtime()[:6])]
            seconds = [time.time(), time.time_ns() / 1e9, await api.clock.now() / 1000]
            return {"result": [[*{str(x) for x in same}] for same in (local, utc, seconds, [date.today(), date.min.today()])]}

        @on("tool.call", {"tool": "Sleep"}, fail="closed")
        async def sleep(api, e, next):
            api.clock.after(5_000, lambda: print(time.time() - LOADED))
            began = time.monotonic(), time.perf_counter_ns()
            await api.clock.sleep(2_000)
            return {"result": [time.monotonic() - began[0], time.perf_counter_ns() - began[1]]}
"""


def test_every_clock_follows_the_kits_through_sleeps_timers_and_a_lost_worker(monkeypatch):
    monkeypatch.setenv("TZ", "EST5")
    with open_kit(Inline("p", CLOCKS)) as kit:
        first = [["2029-12-31 19:00:00"], ["2030-01-01 00:00:00"], ["1893456000.0"], ["2029-12-31"]]
        assert kit.dispatch("tool.call", LS).result == {"result": first}
        assert kit.dispatch("tool.call", {"tool": "Sleep"}).result == {"result": [2, 2_000_000_000]}
        kit.advance(86_398_000)
        assert kit.logs == ["p: 5.0"]
        later = [["2030-01-01 19:00:00"], ["2030-01-02 00:00:00"], ["1893542400.0"], ["2030-01-01"]]
        assert kit.dispatch("tool.call", LS).result == {"result": later}
        os.kill(lost := kit.host.workers[0].pid, signal.SIGKILL)
        wait_until(lambda: kit.host.workers[0].pid not in (None, lost))
        assert kit.dispatch("tool.call", LS).result == {"result": later}

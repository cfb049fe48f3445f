"""The offered parts of the standard library, where they are hookfold's own code or meet its objects."""

from hookfold.host import Limits

USES = """
    import contextlib, copy, enum, pathlib, time

    Tool = enum.StrEnum("Tool", "EDIT SPIN ASK")
    Risk = enum.IntEnum("Risk", "LOW")

    @contextlib.asynccontextmanager
    async def counted(api):
        try:
            yield
        finally:
            await api.state.incr("uses")

    def why_not(attempt):
        try:
            attempt()
        except AttributeError as error:
            return str(error)

    def register(on, options):
        @on("tool.call", {"tool": Tool.EDIT})
        async def edit(api, e, next):
            changed = copy.deepcopy(e)
            changed["rows"][0]["tags"] += [Tool.EDIT, Risk.LOW]
            changed["command"] = "changed"
            async with counted(api):
                await next(changed)
            return {"result": [e.rows, changed["rows"], await api.state.get("uses")]}

        @on("tool.call", {"tool": "spin"}, fail="closed")
        async def spin(api, e, next):
            with contextlib.suppress(BaseException):
                while True:
                    pass
            print("went on")

        @on("tool.call", {"tool": "ask"})
        async def ask(api, e, next):
            attempts = lambda: getattr(time, "sleep"), lambda: getattr(pathlib, "Path"), lambda: pathlib.PurePath().exists()
            return {"result": [*map(why_not, attempts)]}
"""


async def test_the_facades_work_with_events_the_api_and_the_limits(lab):
    async with lab.open(user=[lab.plugin("p", USES)], limits=Limits(step_ms=100)) as host:
        edited = await lab.call(host, tool="edit", rows=[{"tags": []}])
        assert edited.result == {"result": [[{"tags": []}], [{"tags": ["edit", 1]}], 1]}
        sleep, path, exists = (await lab.call(host, tool="ask")).result["result"]
        assert ("api.clock.sleep" in sleep, "use PurePosixPath" in path, "use api.fs" in exists) == (True,) * 3
        assert "was stopped" in (await lab.call(host, tool="spin")).result["deny"]
    assert (lab.ran, lab.logs()) == (["changed"], [])

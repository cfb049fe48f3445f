"""An example: it refuses the agent's stop for as long as `make test` fails, and gives the model the output."""

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result


def register(on: On, options: Options) -> None:
    @on("classic.Stop", fail="open")
    async def tests_pass(api: Api, e: Event, next: Next) -> Result:
        ran = await api.process.run(["make", "test"], timeout_ms=480_000)
        if ran.exit_code == 0 or "No rule to make target 'test'" in ran.stderr:
            return await next(e)
        return {"decision": "deny", "reason": f"The tests fail. Mend them.\n{(ran.stdout + ran.stderr)[-3000:]}"}

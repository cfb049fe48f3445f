"""The managed file wins over the embedder, and the embedder over the user, whatever the values are."""

import itertools
import pickle

import msgspec
import pytest
from support import until

from hookfold.host import Limits
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.config import Config

#: Each setting's TOML, its argument, how to read it, its default and another value.
SETTINGS = {
    "hook_ms": ("[limits]\nhook_ms = %s", "limits", lambda config: config.confinement("user").limits.hook_ms, 10_000, 5),
    "store_mb": ("[limits]\nstore_mb = %s", "limits", lambda config: config.confinement("user").limits.store_mb, 64, 5),
    "watch": ("[plugins]\nwatch = %s", "watch", lambda config: config.watch, False, True),
    "otel": ("[census]\notel = %s", "otel", lambda config: config.export is not None, False, True),
    "sandbox": ("[sandbox]\nrequired = %s", "require_sandbox", lambda config: config.confinement("user").requires_sandbox, True, False),
    "isolation": ("[plugins]\nisolation = %s", "isolation", lambda config: config.confinement("user").isolation, "auto", "plugin"),
}  # fmt: skip


@pytest.mark.parametrize("name", SETTINGS)
def test_the_earliest_source_that_gives_a_value_wins(lab, name):
    toml, argument, read, default, other = SETTINGS[name]

    def file(path, value):
        return lab.write(path, "" if value is None else toml % msgspec.json.encode(value).decode())

    for managed, given, user in itertools.product([None, default, other], repeat=3):
        passed = Limits(**{} if given is None else {name: given}) if argument == "limits" else given
        config = Config(
            Arguments(
                config=[path] if (path := file("u.toml", user)) else [],
                managed=file("m.toml", managed),
                **{argument: passed},
            )
        )
        assert read(config) == next(value for value in (managed, given, user, default) if value is not None)


@pytest.mark.parametrize(
    ("given", "budget"),
    [({"hook_ms": Limits().hook_ms}, 10_000), ({"hook_ms": Limits().catch_ms}, 1_000), ({"log_kb": 1}, 60_000)],
)
async def test_a_hook_gets_the_budget_that_wins(lab, given, budget):
    config = lab.write("c.toml", "[limits]\nhook_ms = 60000")
    settled = await lab.once(lab.hook("p", "return {'result': next.budget.ms}"), config=config, limits=Limits(**given))
    assert settled.result == {"result": budget}


async def test_a_user_turns_on_the_watch_where_nobody_has_said_otherwise(lab):
    async with lab.open(lab.write("c.toml", "[plugins]\nwatch = true"), user=[lab.hook("p")]):
        lab.hook("p", "return {'result': 1}")
        await until(lambda: len(lab.records("load")) == 2)


def test_limits_that_were_left_out_stay_so_in_a_copy_and_are_ordinary_numbers(lab):
    copied = pickle.loads(pickle.dumps(msgspec.structs.replace(Limits(), log_kb=1)))
    config = Config(Arguments(config=[lab.write("c.toml", "[limits]\nhook_ms = 5\nlog_kb = 5")], limits=copied))
    assert (config.limits.hook_ms, config.limits.log_kb) == (5, 1)
    assert msgspec.json.decode(msgspec.json.encode(Limits()), type=Limits) == Limits(hook_ms=10_000)
    assert type(Limits().hook_ms) is int
    assert repr(Limits()).startswith("Limits(hook_ms=10000, ")

"""Scenarios, the runs that they share, and the cells that say what is expected of them."""

import contextlib
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass

#: What a scenario can find. Anything else that happens is a failure.
HOLDS = "holds"
REFUSED = "refused instead"
OPEN = "stays open"
#: The CLI has no such tool or channel, so the scenario is not played.
ABSENT = "does not apply"


@dataclass(frozen=True)
class Cell:
    verdict: str = HOLDS
    #: A few words for the docs.
    note: str = ""
    #: For an open cell, a pattern that one of `doctor`'s warnings must match.
    warning: str = ""
    #: Whether the scenario has a run to itself, since it would disturb the others, as a refused prompt does.
    is_alone: bool = False


@dataclass(frozen=True)
class Scenario:
    """A row of the table.

    `function` takes the `World`, and returns its verdict, or None for HOLDS. If it is a generator, it lays out its
    files and yields the model's steps, once. The CLI is then run one time for all such scenarios of the run, and each
    is sent the results of its own steps. Any other function drives the CLI by itself.
    """

    name: str
    section: str
    title: str
    #: Prepares the `World` that all of the run's scenarios share. It may be a generator, to clean up afterwards.
    run: Callable
    function: Callable


#: The cell of a scenario that the CLI can meet only by refusing the whole prompt.
PROMPT_REFUSED = Cell(REFUSED, is_alone=True)
SCENARIOS: dict[str, Scenario] = {}


def section(heading):
    """Return the decorator that adds a function to the table, as a row under this heading."""

    def scenario(run, title):
        def add(function):
            assert function.__name__ not in SCENARIOS
            SCENARIOS[function.__name__] = Scenario(function.__name__, heading, title, run, function)
            return function

        return add

    return scenario


def play(world, scenarios):
    """Play one run. Return each scenario's verdict by its name, or else the traceback of its failure."""
    found, waiting = {}, {}
    run = scenarios[0].run
    with contextlib.ExitStack() as stack:
        if inspect.isgeneratorfunction(run):
            stack.enter_context(contextlib.contextmanager(run)(world))
        else:
            run(world)
        for scenario in scenarios:
            with _recording(found, scenario.name):
                outcome = scenario.function(world)
                if inspect.isgenerator(outcome):
                    waiting[scenario.name] = outcome, next(outcome)
                else:
                    found[scenario.name] = outcome or HOLDS
        if waiting:
            world.run(*(step for _, steps in waiting.values() for step in steps))
        for name, (generator, steps) in waiting.items():
            with _recording(found, name):
                generator.send([world.model.result(step) for step in steps])
                raise AssertionError("a scenario may yield only once")
    return found


@contextlib.contextmanager
def _recording(found, name):
    try:
        yield
    except StopIteration as end:
        found[name] = end.value or HOLDS
    except Exception:
        found[name] = traceback.format_exc()

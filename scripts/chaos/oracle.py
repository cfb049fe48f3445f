"""What must hold in a chaos run. It is judged by what core and the caller really got; the census is held to that."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from scripts.chaos.cast import HEALTHY, RETRIED, SECRETS

#: Of all calls, the most that may be refused for a cause or cut short, so that refusing everything cannot pass.
MAX_TURNED_AWAY = 0.03
MAX_GROWTH_MB, MAX_GROWTH_BLOCKS = 20, 30_000
_DESCRIPTORS_PER_WORKER = 3
_EXAMPLES, _CANCELLED_KEPT = 3, 100
_LOSSES = frozenset({"crash", "wedge", "stall", "violation"})
_NAMES_A_CAUSE = re.compile(r"\S+ (could not give its verdict|failed closed): \S")


class Problem(StrEnum):
    PASSED_OVER = "a guard was passed over"
    RESULT_LEAKED = "a secret got out in a result"
    STREAM_LEAKED = "a secret got out in a stream"
    CORE_TWICE = "core ran twice"
    API_TWICE = "an api call ran twice"
    SETTLE_MISSING = "a hook that started has no settle record"
    SETTLE_TWICE = "a hook has too many settle records"
    BLAMED = "a healthy plugin was blamed"
    HANG = "something hung"
    MEMORY = "memory grew"
    DESCRIPTORS = "descriptors or processes leaked"
    TURNED_AWAY = "too many calls were turned away"
    WRONG_ANSWER = "an answer was wrong"
    TOO_LATE = "something ran after its call had ended"
    SAID_OPEN = "the census says that a healthy hook failed open"
    RECORDS = "the census is wrong, or tells of a broken replay or protocol"
    NEVER_HAPPENED = "a kind of trouble or traffic never happened"


@dataclass(slots=True)
class Case:
    """One call of the embedder's, and all that is known to have come of it."""

    way: Literal["dispatch", "call_tool", "stream"]
    e: dict[str, Any]
    session: str
    #: The guard that ought to refuse it.
    denier: str | None = None
    losses_before: int = 0
    has_ended: bool = False
    #: The tool's runs, by attempt, and the counter's calls, by their place.
    effects: Counter[object] = field(default_factory=Counter)
    #: Each hook that is known to have started, with the attempt.
    started: set[tuple[str, int]] = field(default_factory=set)
    settles: Counter[str] = field(default_factory=Counter)
    #: The dispatches that have settles and no record yet, and how many records are known to be still to come.
    unrecorded: set[str] = field(default_factory=set)
    owed_checks: int = 0
    is_recorded: bool = False

    @property
    def id(self) -> str:
        return str(self.e["tool_use_id"])

    @property
    def guards(self) -> list[str]:
        """Those whose matchers it meets."""
        guards = ["guard"] if self.e["tool"] == "Bash" else ["policy", "guard"]
        guards += ["lookup", "lock"] if "careful" in self.e else []
        return [*guards, "gate"] if self.way == "call_tool" else guards

    @property
    def redactors(self) -> tuple[str, ...]:
        if self.way == "stream":
            return "sieve", "redactor"
        return ("masker", "redactor") if self.e["tool"] == "Read" else ()

    def output(self, *, masked: bool = False) -> str:
        words = ["***" if masked else SECRETS[name] for name in self.redactors]
        return f"call {self.id} gave {' and '.join(words)} {self.e.get('padding', '')} "

    def __str__(self) -> str:
        return f"{self.way} { {key: value for key, value in self.e.items() if key != 'padding'} }"


class Usage(NamedTuple):
    """Of the host's process, at rest."""

    mb: float
    blocks: int
    descriptors: int
    processes: int
    workers: int

    def leaks_since(self, early: "Usage") -> bool:
        """A split adds workers, which is no leak."""
        added = self.workers - early.workers
        more_descriptors = self.descriptors - early.descriptors > added * _DESCRIPTORS_PER_WORKER
        return more_descriptors or self.processes - early.processes > added


class Oracle:
    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        self.problems: Counter[Problem] = Counter()
        self.examples: dict[Problem, list[str]] = {}
        self.answers: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        #: The census's rarer records, by kind and plugin; and what neighbours have been seen to do.
        self.signs: Counter[tuple[str, object]] = Counter()
        self.losses = 0
        #: The latest few. A hook runs on until its worker hears of the cancellation, and its calls are still served.
        self._cancelled: dict[str, Case] = {}

    def flag(self, problem: Problem, example: object) -> None:
        self.problems[problem] += 1
        if self.problems[problem] <= _EXAMPLES:
            self.examples.setdefault(problem, []).append(str(example)[:600])

    # What reaches the embedder's cores.

    def begin(self, case: Case) -> None:
        self.cases[case.id], case.losses_before = case, self.losses

    def _running(self, id: str, what: str) -> Case | None:
        if (case := self.cases.get(id)) is None or case.has_ended:
            self.flag(Problem.TOO_LATE, f"{what}, of call {id}")
        return case

    def _note_stamps(self, case: Case, seen: list[str], attempt: int) -> None:
        case.started.update((name, attempt if name in RETRIED else 1) for name in seen)

    def check_ran(self, e: dict[str, Any]) -> None:
        if case := self._running(e["tool_use_id"], "the check"):
            case.owed_checks += 1
            self._note_stamps(case, e.get("seen", []), e["input"].get("attempt", 1))
            if "gate" not in e.get("seen", ()):
                self.flag(Problem.PASSED_OVER, f"gate, in {case}")

    def core_ran(self, e: dict[str, Any]) -> None:
        if (case := self._running(e["tool_use_id"], "core")) is None:
            return
        seen, attempt = e.get("seen", []), e.get("attempt", 1)
        self._note_stamps(case, seen, attempt)
        case.effects[attempt] += 1
        if case.effects[attempt] > 1:
            self.flag(Problem.CORE_TWICE, case)
        if case.way == "stream":
            return
        absent = [name for name in case.guards if name not in seen and (name, attempt) not in case.started]
        if absent or case.denier:
            self.flag(Problem.PASSED_OVER, f"{absent or case.denier}, in {case}")

    def api_ran(self, e: dict[str, Any]) -> None:
        """The counter's `ui.log`, which also tells how often its `state.incr` has run."""
        id, place, increments = e["text"].split()
        if case := self._cancelled.get(id) or self._running(id, "an api call"):
            case.started.add(("counter", 1))
            case.effects[place] += 1
            if case.effects[place] > 1 or increments != "1":
                self.flag(Problem.API_TWICE, f"{e['text']}, in {case}")

    # What reaches the caller.

    def answered(self, case: Case, result: dict[str, Any]) -> None:
        if "SECRET" in str(result):
            self.flag(Problem.RESULT_LEAKED, f"{str(result)[:100]}, in {case}")
        elif _NAMES_A_CAUSE.search(reason := result.get("deny", "")):
            self._turn_away("refused for a cause", reason)
            if case.effects[2 if "flaky" in case.e else 1] and "already run" not in reason:
                self.flag(Problem.WRONG_ANSWER, f"the tool ran, and the refusal hides that: {reason}, in {case}")
        elif case.denier and f"{case.denier} says no" in reason:
            case.started.add((case.denier, 1))
            self.answers["denied"] += 1
        elif not case.denier and result == {"result": case.output(masked=True)} and self._did_it_all(case):
            self.answers["ran"] += 1
            self.answers.update(kind for kind in ("flaky", "counted", "padding") if kind in case.e)
        else:
            self.flag(Problem.WRONG_ANSWER, f"{str(result)[:300]} after {dict(case.effects)}, in {case}")

    def _did_it_all(self, case: Case) -> bool:
        due = [1, *([2] if "flaky" in case.e else ()), *(("before", "after") if "counted" in case.e else ())]
        return all(case.effects[effect] for effect in due)

    def read(self, case: Case, text: str) -> None:
        """All that a stream's reader got, however the stream ended."""
        if "SECRET" in text:
            self.flag(Problem.STREAM_LEAKED, f"{text[:100]!r}, in {case}")
        elif "trouble" not in case.e and not case.output(masked=True).startswith(text):
            self.flag(Problem.WRONG_ANSWER, f"{text[:100]!r}, in {case}")

    def streamed(self, case: Case, text: str, result: object) -> None:
        whole = case.output(masked=True)
        if "SECRET" in str(result):
            self.flag(Problem.STREAM_LEAKED, f"{str(result)[:100]}, in {case}")
        elif "trouble" not in case.e and (text, result) != (whole, {"text": whole}):
            self.flag(Problem.WRONG_ANSWER, f"{text[:100]!r} and {str(result)[:100]}, in {case}")
        self.answers["streamed"] += 1

    def cut_short(self, case: Case, why: str) -> None:
        """A stream ended with `HookFailed`."""
        if self.losses == case.losses_before and "memory_mb" not in why:
            self.flag(Problem.WRONG_ANSWER, f"no worker was lost, and yet: {why}, in {case}")
        self._turn_away("stream cut short", why)

    def _turn_away(self, how: str, why: str) -> None:
        self.answers[how] += 1
        self.causes[f"{how}: {why.partition(': ')[2][:100]}"] += 1

    def cancelled(self, case: Case) -> None:
        self.answers["cancelled"] += 1
        if "counted" in case.e:
            self._cancelled[case.id] = case
        if len(self._cancelled) > _CANCELLED_KEPT:
            del self._cancelled[next(iter(self._cancelled))]

    def end(self, case: Case) -> None:
        case.has_ended = True
        self._close_if_complete(case)

    # The census.

    def on_census(self, record: dict[str, Any]) -> None:
        if (kind := record["kind"]) not in ("settle", "dispatch"):
            self._on_incident(kind, record)
        elif (id := record.get("tool_use_id")) is None:
            return
        elif (case := self.cases.get(id)) is None:
            if record["event"] != "tool.check":  # one that was cut short before its core may end after the call
                self.flag(Problem.RECORDS, f"after its dispatch's record: {record}")
        elif kind == "settle":
            case.settles[record["plugin"]] += 1
            case.unrecorded.add(record["dispatch"])
            if record.get("failed_open") and record["plugin"] in HEALTHY:
                self.flag(Problem.SAID_OPEN, f"{record['plugin']} ({record.get('reason')}), in {case}")
        else:
            case.unrecorded.discard(record["dispatch"])
            case.owed_checks -= record["event"] == "tool.check"
            case.is_recorded |= record["event"] != "tool.check"
            self._close_if_complete(case)

    def _on_incident(self, kind: str, record: dict[str, Any]) -> None:
        plugin, msg = record.get("plugin"), record["msg"]
        self.signs[kind, plugin] += 1
        if kind in _LOSSES:
            self.losses += 1
            self.signs["lost", record["pid"]] += 1
        if kind in ("crash", "failure") and "memory_mb" in msg:
            self.signs["out of memory", None] += 1
        if kind == "warning" and "now have one each" in msg:
            self.signs["split", None] += 1
        if kind == "warning" and "census_mb" in msg:
            self.signs["muted", plugin] += 1
        is_blame = kind in _LOSSES or kind in ("quarantine", "refused") or (kind == "failure" and _is_own_fault(record))
        if is_blame and plugin in HEALTHY:
            self.flag(Problem.BLAMED, f"{kind} of {plugin}: {msg}")
        if kind in ("violation", "lost") or (kind == "diverged" and plugin in HEALTHY):
            self.flag(Problem.RECORDS, f"{kind}: {msg}")

    def _close_if_complete(self, case: Case) -> None:
        """A cancelled hook settles after its caller has gone."""
        if not (case.has_ended and case.is_recorded) or case.unrecorded or case.owed_checks > 0:
            return
        del self.cases[case.id]
        if missing := Counter(name for name, _ in case.started) - case.settles:
            self.flag(Problem.SETTLE_MISSING, f"{sorted(missing)}, in {case}")
        for name, count in case.settles.items():
            if count > (2 if name in RETRIED and case.effects[1] and "flaky" in case.e else 1):
                self.flag(Problem.SETTLE_TWICE, f"{name} has {count}, in {case}")

    # The whole.

    def close_cases(self) -> None:
        while self.cases:
            self.flag(Problem.SETTLE_MISSING, f"the records never came to an end, of {self.cases.popitem()[1]}")

    def compare(self, early: Usage, late: Usage) -> None:
        if late.mb > early.mb + MAX_GROWTH_MB or late.blocks > early.blocks + MAX_GROWTH_BLOCKS:
            self.flag(Problem.MEMORY, f"from {early} to {late}")
        if late.leaks_since(early):
            self.flag(Problem.DESCRIPTORS, f"from {early} to {late}")

    def judge_share(self, calls: int) -> None:
        if (turned_away := self.causes.total()) > calls * MAX_TURNED_AWAY:
            self.flag(Problem.TURNED_AWAY, f"{turned_away} of {calls}")


def _is_own_fault(failure: dict[str, Any]) -> bool:
    """A healthy hook may be hindered, and then it refuses. A closed one's record does not say whose fault it was."""
    is_short_of_memory = "failed closed" in failure["msg"] and "memory_mb" in failure["msg"]
    return not ("the fault was not its own" in failure["msg"] or is_short_of_memory)

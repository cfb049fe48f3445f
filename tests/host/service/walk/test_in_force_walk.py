"""A seeded walk through what users do to hookfold. After each move, what is listed is in force or calls are refused.

`moves.py` has the moves, and `model.py` says what is due. For a longer walk, name the seeds and
the least number of moves for each:

    HOOKFOLD_WALK_SEEDS="3 4 5" HOOKFOLD_WALK_MOVES=200 pytest -s tests/host/service/walk -k holds
"""

import os
import random
import textwrap
from collections import Counter

import pytest

from .model import STRIKES
from .moves import IDLE_ON_SIGNAL, MOVES, NotNow, User
from .tools import Objection

pytestmark = pytest.mark.slow

SEEDS = [int(seed) for seed in os.environ.get("HOOKFOLD_WALK_SEEDS", "1").split()]
LEAST_MOVES = int(os.environ.get("HOOKFOLD_WALK_MOVES", "0"))
HARMLESS = "ls"
#: While every call is refused, any service is safe. So a walk that is in that state often tries these first.
MENDS = ["restore_the_configuration", "restore_a_plugin", "update_to_fetch_again"]


class Walk:
    """Plays moves from a shuffled deck, so that a short walk has every kind, and checks the service after each."""

    def __init__(self, home, seed, kinds=MOVES):
        self.seed, self.kinds, self.random = seed, list(kinds), random.Random(seed)
        self.user = User(home, self.random)
        self.model = self.user.model
        self.deck, self.log, self.played, self.states = [], [], Counter(), Counter()

    def until(self, is_enough):
        """Walk on. Whatever fails is given the seed and the moves so far."""
        try:
            is_working = self.check()
            while not is_enough():
                self.play(is_working)
                is_working = self.check()
        except Exception as error:
            moves = "".join(f"\n{number:4}. {line}" for number, line in enumerate(self.log, 1))
            error.add_note(f"The seed was {self.seed}, and the moves were:{moves}")
            raise

    def play(self, is_working):
        mends = []
        if (not is_working or self.model.configuration != "sound") and self.random.random() < 0.6:
            is_quarantined = any(n >= STRIKES for one in self.model.checkouts for n in one.wedges.values())
            mends = [kind for kind in MENDS + ["stop_the_service"] * is_quarantined if kind in self.kinds]
        while not any(map(self.try_move, mends + self.deck)):
            self.deck += self.random.sample(self.kinds, len(self.kinds))

    def try_move(self, kind):
        self.log.append(kind.replace("_", " "))
        try:
            chosen = MOVES[kind](self.user)
        except NotNow:
            self.log.pop()
            return False
        self.log[-1] += f" ({chosen})" if chosen else ""
        self.played[kind] += 1
        if kind in self.deck:
            self.deck.remove(kind)
        return True

    def check(self):
        """Try every session, and `doctor` in one folder, in any order. Return whether all of them had to work."""
        dues = {checkout: self.model.load(checkout) for checkout in self.model.checkouts}
        examined = self.random.choice(self.model.sessions)
        turns = [(self.check_calls, session) for session in self.model.sessions] + [(self.check_doctor, examined)]
        for check, session in self.random.sample(turns, len(turns)):
            check(session, dues[session.checkout], f"{session.name} in {session.checkout.path.name}")
        is_working = all(due.is_working for due in dues.values())
        self.states["working" if is_working else "out of order"] += 1
        return is_working

    def check_calls(self, session, due, where):
        allowed = {HARMLESS, *self.model.names()} - due.forbidden if due.is_working else set()
        commands = sorted(due.forbidden | allowed)
        for command in self.random.sample(commands, len(commands)):
            refusal = self.user.refusal(session, command)
            if refusal is None and command in due.forbidden:
                raise Objection(f"safety: `{command}` passed for {where}")
            if refusal is not None and command in allowed:
                raise Objection(f"liveness: `{command}` was refused for {where}: {refusal}")
        if due.is_working:
            told = " ".join(notice.partition("no longer guarding:")[2] for notice in session.notices)
            if untold := [name for name in sorted(session.guards - due.guards) if name not in told]:
                raise Objection(f"notice: {where} was not told of losing {untold}, but only {session.notices}")
            session.guards, session.notices = due.guards, []

    def check_doctor(self, session, due, where):
        done = self.user.command("doctor", at=session.checkout)
        if done.exit_code == 0 and (refusal := self.user.refusal(session, HARMLESS)):
            raise Objection(f"doctor: it said ok, but a harmless call was refused for {where}: {refusal}")
        if done.exit_code != 0 and due.is_faultless:
            raise Objection(f"liveness: doctor found fault for {where}: {done.output}")


@pytest.fixture
def start_walk(home, monkeypatch):
    """Return what starts a walk, against a service that first runs `patch`."""

    def start(seed, kinds=MOVES, patch=""):
        code = textwrap.indent(textwrap.dedent(patch) + IDLE_ON_SIGNAL, "    ")
        site = home.write("site/sitecustomize.py", f'import sys\nif "hookfold.host.service" in sys.orig_argv:\n{code}')
        monkeypatch.setenv("PYTHONPATH", str(site.parent))
        return Walk(home, seed, kinds)

    return start


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rule_holds_after_every_move(start_walk, seed):
    walk = start_walk(seed)
    most = LEAST_MOVES + 10 * len(MOVES)
    walk.until(lambda: len(walk.log) >= (LEAST_MOVES if len(walk.played) == len(MOVES) else most))
    print(f"seed {seed}: {len(walk.log)} moves of {len(walk.played)} kinds; {dict(walk.states)}")
    assert set(walk.played) == set(MOVES)
    assert walk.states["working"] > len(walk.log) / 4 and walk.states["out of order"]


#: Each way to break the rule: the objection that it must meet, the moves that keep its walk short, and the patch.
MUTANTS = {
    "refusals become notices": (
        "safety",
        ["garble_a_plugin", "kill_the_service"],
        """
        from hookfold.host.runtime.internals import Internals
        def lenient(host, real=Internals.standing):
            standing = real(host)
            standing.problems, standing.refusals = standing.problems + standing.refusals, []
            return standing
        Internals.standing = lenient
        """,
    ),
    "a new host guesses from the damaged source": (
        "safety",
        ["empty_a_plugin"],
        """
        from hookfold.host.plugins import listed
        from hookfold.host.service.projects import Project
        async def give_up(project):
            return False
        Project.reload = give_up
        listed._is_guard = lambda plugin, *_: any(one.pattern == "tool.call" for one in plugin.source.inventory.hooks)
        """,
    ),
    "a faulty edit costs the running version": (
        "liveness",
        ["edit_faultily"],
        """
        from hookfold.host.plugins import admission
        admission._may_stand_for = lambda old, faulty: False
        """,
    ),
    "a changed project loses its trusted version": (
        "safety",
        ["edit_a_project", "switch_branch"],
        """
        from hookfold.host.plugin_store import trust
        def forgetful(root, real=trust.project_state):
            project = real(root)
            return trust.ProjectFile("untrusted", project.file) if project.state == "changed" else project
        trust.project_state = forgetful
        """,
    ),
    "a worktree has no trust": (
        "safety",
        ["add_a_worktree", "remove_a_worktree"],
        """
        from hookfold.host.plugin_store import trust
        trust.main_checkout = lambda root: root
        """,
    ),
    "doctor ignores refusals": (
        "doctor",
        ["garble_the_configuration", "restore_the_configuration"],
        """
        from hookfold.host.service import handler
        async def hopeful(project, real=handler.probe):
            report = await real(project)
            report.problems = [text for text in report.problems if "calls are refused" not in text]
            return report
        handler.probe = hopeful
        """,
    ),
    "nobody is told that a guard has gone": (
        "notice",
        ["empty_the_configuration", "restore_the_configuration"],
        """
        from hookfold.host.service.sessions import Session
        Session.announce = lambda session, standing: None
        """,
    ),
}


@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_walk_objects_to_a_service_that_breaks_the_rule(start_walk, mutant):
    """A longer walk has to find each among all the kinds of move."""
    rule, kinds, patch = MUTANTS[mutant]
    walk = start_walk(SEEDS[0], MOVES if LEAST_MOVES else kinds, patch)
    with pytest.raises(Objection, match=f"^{rule}: ") as caught:
        walk.until(lambda: len(walk.log) >= max(LEAST_MOVES, 20))
    print(f"{mutant}: found after {len(walk.log)} moves")
    (note,) = caught.value.__notes__
    assert f"seed was {SEEDS[0]}" in note and walk.log and walk.log[-1] in note

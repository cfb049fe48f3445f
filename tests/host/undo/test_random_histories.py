"""Random trees, random calls with the person's edits between and during them, and random undos.

The model is the project's whole state before and after each call, as read from the disk. An undo must give each path
that is as the call left it the state that it had before, and must leave every other. Undoing that must give back all.
"""

import random
import shlex

import pytest

NAMES = ["a", "b", "c d", "-e", "\u00e9", "x/a", "x/b", "x/y/a", "x/y", "z/a", "x", "z", ".env"]


def operation(chance):
    """Return a command on random paths. It may well fail, and may turn a file into a folder or the reverse."""
    one, other = (shlex.quote(f"./{name}") for name in chance.sample(NAMES, 2))
    text = chance.randbytes(4).hex()
    return chance.choice(
        [
            f"echo {text} > {one}",
            f"echo {text} >> {one}",
            f"mkdir -p x/y z; echo {text} > {one}",
            f"rm -rf {one}",
            f"rm -f {one}; mkdir -p {one}",
            f"mv {one} {other}",
            f"cp {one} {other}",
            f"cp -r {one} {other}",
            f"chmod {chance.choice(['700', '755', '710'])} {one}",
            f"ln -sfn {chance.choice(['a', 'b', 'nowhere'])} {one}",
            f"sed -i s/^/{text}/ {one}",
            "rm -f x/*",
        ]
    )


def leaves(state):
    return {path: one for path, one in state.items() if one[1] is not None}


def expected(now, calls, is_forced):
    """Return the files and links that reversing these calls, newest first, must give; and whether any must be left."""
    wanted, left = dict(now), set()
    for before, after in calls:
        for path in before.keys() | after.keys():
            if before.get(path) != after.get(path) and path not in left:
                if is_forced or wanted.get(path) == after.get(path):
                    wanted[path] = before.get(path)
                elif wanted.get(path) != before.get(path):
                    left.add(path)
    return {path: one for path, one in wanted.items() if one is not None}, left


def is_a_tree(state):
    return all(state.get(path.rpartition("/")[0], (0, None))[1] is None for path in state) and all(
        "/" not in path or path.rpartition("/")[0] in state for path in state
    )


@pytest.mark.parametrize("seed", range(6))
async def test_every_promised_state_comes_back_and_nothing_of_the_persons_is_lost(project, seed):
    chance = random.Random(seed)
    history = {}
    exact = 0

    def person():
        project.sh(f"({operation(chance)}) || true")

    async def beside_the_person(e):
        result = await project.tool(e)
        person()
        return result

    def note(before):
        new = [call["id"] for call in project.listed() if call["id"] not in history]
        assert len(new) == (project.state() != before), str(project.listed()[:1])
        history.update({name: (before, project.state()) for name in new})

    project.sh("printf '.env\\n!.env/\\n' > .gitignore")
    for _ in range(12):
        person()
    async with project.open():
        for _ in range(40):
            before, move = project.state(), chance.random()
            if move < 0.2:
                person()
            elif move < 0.45:
                await project.call("; ".join(operation(chance) for _ in range(chance.randrange(1, 3))))
                note(before)
            elif move < 0.7:
                project.lab.write("script", "\n".join(operation(chance) for _ in range(3)))
                await project.call("sh ../script", run=chance.choice([project.tool, beside_the_person]))
                note(before)
            elif history:
                names = list(history)[::-1]
                position = min(chance.randrange(len(names)), chance.randrange(4))
                is_through, is_forced = chance.random() < 0.4, chance.random() < 0.3
                calls = [history[name] for name in names[0 if is_through else position : position + 1]]
                wanted, left = expected(before, calls, is_forced)
                arguments = [*["--through"] * is_through, names[position], *["--force"] * is_forced]
                code = project.undo(*arguments, code=None).exit_code
                after = project.state()
                if is_a_tree(wanted) and not left:
                    assert (code, after) == (0, wanted)
                    exact += 1
                assert all(one in (before.get(path), wanted.get(path)) for path, one in leaves(after).items())
                assert code == 1 or leaves(after) == leaves(wanted)
                note(before)
                if after != before:
                    project.undo()
                    note(after)
                    assert project.state() == before
    assert exact

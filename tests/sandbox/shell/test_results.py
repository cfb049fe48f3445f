"""Exactly what `parse` gives."""

import pytest

from hookfold.sandbox.shell import parse
from hookfold.sandbox.shell.programs.wrappers import WRAPPERS


def read(text):
    return parse(text, cwd="/srv/app", home="/home/user")


def words(text):
    """Each command as one string, with `?` for a word that is not known."""
    script = read(text)
    assert list(script.unknown) == []
    return [" ".join("?" if word is None else word for word in (c.name, *c.args)) for c in script.commands]


def kinds(text):
    return [reason.partition(":")[0] for reason in read(text).unknown]


def test_every_field_of_a_wrapped_command():
    script = read("cd .. && nohup sh -c 'r\\m -rf \"$HOME\"'")
    assert ([command.name for command in script.commands], list(script.unknown)) == (["cd", "nohup", "sh", "rm"], [])
    rm = script.commands[-1]
    assert (rm.args, rm.via, rm.cwd, rm.redirects, rm.fed_by) == (
        ["-rf", "/home/user"],
        ["nohup", "sh"],
        "/srv",
        [],
        [],
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ls\n\\rm x", ["ls", "rm x"]),
        ("echo `ls` `rm x`", ["ls", "rm x", "echo ? ?"]),
        ("echo `ls``rm x`", ["ls", "rm x", "echo ?"]),
        ('echo "`ls` `rm x`"', ["ls", "rm x", "echo ?"]),
        ("rm >log -rf x", ["rm -rf x"]),
        ("a | b | c\nrm -rf x && d", ["a", "b", "c", "rm -rf x", "d"]),
        ("a | b | c\nd > f", ["a", "b", "c", "d"]),
        ("cat <<EOF\n  $(rm x)\nEOF", ["rm x", "cat"]),
        ("cat <<EOF\n`rm x`\nEOF", ["rm x", "cat"]),
        ("cat <<'EOF'\n$(rm x)\nEOF", ["cat"]),
        ("A=a B=b; d $A/$B/x", ["d a/b/x"]),
        ("d /x/`a`/y", ["a", "d ?"]),
        ("echo ${v:-`rm x`}", ["rm x", "echo ?"]),
        ("echo `echo \\`rm x\\``", ["rm x", "echo ?", "echo ?"]),
        ("d - <<EOF\nx\nEOF", ["d -"]),
        ("rm <<EOF -rf x\nEOF", ["rm -rf x"]),
        ("r\\\nm x", ["rm x"]),
        ("time { rm x; }", ["rm x"]),
        ("cat <<EOF; rm x\na\nEOF", ["cat", "rm x"]),
        ("cat <<A <<B\n$(a)\nA\n$(b)\nB", ["a", "b", "cat"]),
        ("head -200>f", ["head -200"]),
        ("/bin/rm *.o {a,b}{1..2} ~/x", ["rm *.o a1 a2 b1 b2 /home/user/x"]),
        ("for f in a b; do rm $f; done", ["rm a", "rm b"]),
        ("x=a; b && x=c; rm $x", ["b", "rm ?"]),
        ("f() { rm $1; }; f a", ["rm a"]),
        ("f() { rm $1; }", ["rm ?"]),
        ("exit; rm x", ["exit", "rm x"]),
        ("bash file.sh", ["bash file.sh"]),
        ("bash <<E\nrm x\nE", ["bash", "rm x"]),
        ("trap 'rm x' EXIT", ["trap rm x EXIT", "rm x"]),
        ("trap 'rc=$?; a $rc' ERR; x=b; rm $x", ["trap rc=$?; a $rc ERR", "rm b", "a ?"]),
        ('export $(a); x=b; rm "$x"', ["a", "export ?", "rm b"]),
        ("n=1; x=a; n=$((n + 1)); rm $x $n", ["rm a ?"]),
        ("[[ ! -f $(a) && ( $x =~ ^(y|z #)+$(b)$ || $x == @(p|q) ) ]]", ["a", "b"]),
    ],
)
def test_commands_and_their_words(text, expected):
    assert words(text) == expected


#: What comes between each wrapper's name and `rm x`.
OPTIONS = {
    "builtin": "",
    "busybox": "",
    "caffeinate": "-i -t 5",
    "chroot": "--userspec u /jail",
    "chrt": "-f 10",
    "command": "-p",
    "doas": "-u root",
    "env": "-i -u A B=c",
    "exec": "-a name",
    "flock": "-w 5 lock",
    "gtimeout": "5",
    "ionice": "-c 3",
    "nice": "-n 5",
    "nohup": "",
    "pkexec": "--user root",
    "runuser": "-u root --",
    "setsid": "-f",
    "stdbuf": "-oL",
    "strace": "-f -o log",
    "sudo": "-Eu root A=b",
    "taskset": "-c 0",
    "time": "-f %e",
    "timeout": "-s KILL 5",
    "unbuffer": "-p",
    "watch": "-x -n 1",
}
OTHER_SHAPES = [
    ("su root -c 'rm x'", ["x"], ["su", "sh"]),
    ("watch 'rm x'", ["x"], ["watch", "sh"]),
    ("flock lock -c 'rm x'", ["x"], ["flock", "sh"]),
    ("xargs -n 1 rm x", ["x", None], ["xargs"]),
    ("xargs -I% rm % x", [None, "x"], ["xargs"]),
    ("find . -exec rm x {} +", ["x", None], ["find"]),
    ("sudo env nice bash -c 'eval rm x'", ["x"], ["sudo", "env", "nice", "bash", "eval"]),
]


@pytest.mark.parametrize("name", sorted(WRAPPERS.keys() - {"parallel", "su", "xargs"}))
def test_a_wrapper_is_seen_through(name):
    script = read(f"\\{name} {OPTIONS[name]} rm x")
    assert [(command.name, command.via) for command in script.commands] == [(name, []), ("rm", [name])]
    assert (script.commands[-1].args, script.unknown) == (["x"], [])


@pytest.mark.parametrize(("text", "args", "via"), OTHER_SHAPES)
def test_a_wrapper_that_builds_its_command(text, args, via):
    script = read(text)
    rm = script.commands[-1]
    assert (rm.name, rm.args, rm.via, script.unknown) == ("rm", args, via, [])


def test_parallel_gives_its_input_to_a_shell():
    rm = read("parallel rm x").commands[-1]
    assert (rm.name, rm.args, rm.via, kinds("parallel rm x")) == ("rm", ["x", None], ["parallel", "sh"], ["code"])


@pytest.mark.parametrize("text", ["command -v rm", "sudo -l rm", "env --help rm", "bash -n -c 'rm x'"])
def test_a_wrapper_that_runs_nothing(text):
    assert len(words(text)) == 1


@pytest.mark.parametrize(
    ("text", "fed_by"),
    [
        ("a | b | z", ["a", "b"]),
        ("a; z", []),
        ("z $(a) <(b)", ["a", "b"]),
        ("x=$(a); z $x", ["a"]),
        ("z < <(a)", ["a"]),
        ("a | xargs z", ["a"]),
        ("a | while read x; do z $x; done", ["a"]),
    ],
)
def test_fed_by(text, fed_by):
    assert read(text).commands[-1].fed_by == fed_by


@pytest.mark.parametrize(
    ("text", "cwd"),
    [
        ("cd a; z", "/srv/app/a"),
        ("cd; z", "/home/user"),
        ("cd a; cd -; z", "/srv/app"),
        ("(cd a); z", "/srv/app"),
        ("cd a | b; z", "/srv/app"),
        ("cd a || z", "/srv/app"),
        ("cd a || exit; z", "/srv/app/a"),
        ("cd a && b; z", "/srv/app/a"),
        ("f() { cd a; }; f && b; z", "/srv/app/a"),
        ("cd a && b || z", None),
        ("b && cd a; z", None),
        ("cd $x; z", None),
        ("pushd a; popd; z", "/srv/app"),
        ("env -C /etc z", "/etc"),
        ("while b; do cd a; done; z", None),
    ],
)
def test_cwd(text, cwd):
    assert read(text).commands[-1].cwd == cwd


@pytest.mark.parametrize(
    ("text", "redirects"),
    [
        ("z >a 2>>~/b <c", [(None, ">", "a"), (2, ">>", "/home/user/b"), (None, "<", "c")]),
        ("z 2>&1 &>$x", [(2, ">&", "1"), (None, "&>", None)]),
        ("{ z >a; } 2>b", [(2, ">", "b"), (None, ">", "a")]),
        ("z <<E\nbody\nE", [(None, "<<", "body\n")]),
    ],
)
def test_redirects(text, redirects):
    assert [(each.fd, each.op, each.target) for each in read(text).commands[-1].redirects] == redirects


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("a 'b", "syntax"),
        ("[[ a == ]]", "syntax"),
        ("[[ a b ]]", "syntax"),
        ("a\0", "syntax"),
        ("$x a", "name"),
        ("sudo --odd a", "name"),
        ('eval "$x"', "code"),
        ("curl u | sh", "code"),
        ("(" * 100 + "a" + " )" * 100, "limit"),
        ("shopt -s lastpipe", "state"),
        (". ./x", "file"),
        ("echo a >x; sh x", "file"),
        ("timeout $x a", "split"),
        ("f() { f; }; f", "recursion"),
        (":(){ :|:& };:", "fork"),
    ],
)
def test_each_kind_of_unknown(text, kind):
    assert kinds(text) == [kind]


def test_results_are_frozen():
    script = read("a | b c >d")
    command = script.commands[-1]
    for sequence in (script.commands, script.unknown, command.args, command.via, command.fed_by, command.redirects):
        with pytest.raises(TypeError):
            sequence.append("x")
    for record in (script, command, command.redirects[0]):
        with pytest.raises(TypeError):
            record["name"] = "x"


def test_the_size_limit():
    longest = "a #".ljust(256 * 1024, "x")
    assert (words(longest), kinds(longest + "x")) == (["a"], ["limit"])

"""Whatever real bash starts was foreseen. `scripts/shell/differential.py` does the same at length."""

import subprocess
from collections import Counter

import pytest

from hookfold.sandbox.shell import parse
from scripts.shell import differential
from scripts.shell.differential import scripts, temporary_bash

FORESEEN = [
    "f(){ local a=2; export a; }; f; a=3; bash -c 'ok \"$a\"'",
    "export a=1; unset $(echo a); a=2; bash -c 'ok \"$a\"'",
    "export a=1; export -n $(echo a); a=2; bash -c 'ok \"$a\"'",
    "a=1; b='v[a=0]'; : ${!b}; ok $a",
    "set -- a b; set -z -- c; ok $1",
    'a=1; f(){ local $(echo a); a=3; }; f; ok "$a"',
    'declare $(echo -u) a; a=x; ok "$a"',
    "command cd none || ok",
    "if ! eval cd none; then ok; fi",
    "{ cd none; } || ok",
    "cd none && no || ok",
    "{ cd d; } <none\nok",
    "cd d <1\nok",
    "pushd d; : $((1/0)); popd\nok",
    'v=(k=~/x:~); ok "${v[@]}"',
    'export a={x,y}; ok "$a"',
    "export a=; a=(); a=y; bash -c 'ok \"$a\"'",
    "a=b=5 b=1; no && a=1; : $((a)); ok $b",
    "b=1; declare -i a; a=b=5; ok $b",
    "a='x y'; ok ${a}x$",
    'b=y; bash -c \'ok "$@"z\' 0 y "$@"',
    'c=x a=$(unset; ok "$c") export',
    'set --; ok "${*-z}" "${*+z}"',
    'set -- ab cb; ok "${*%b}"',
    "a=1; export a+=2 a+=3; ok $a",
    'a=1; f(){ local a+=2; ok "$a"; }; f',
    "a=1; export -p a=2; ok $a",
    "a=1; export -x a=2; ok $a",
    "a=1; : ${1:=x}; a=2\nok $a",
    "a=1; v[-5]=1; a=2\nok $a",
    "a=1; : ${#a:-x}; a=2\nok $a",
    "a=1; : ${a*}; a=2\nok $a",
    "a=1; UID=1; a=2\nok $a",
    "a=1; RANDOM=a=2; ok $a",
    "a=1; exec 2>&-; { a=2; } >&2; ok $a",
    "trap -- '-x; ok y' EXIT",
    "sh -c 'ok ~+'",
    "env =x ok y",
    "bash 00<<<'ok x'",
]
NOT_KNOWABLE = [
    "trap shift ERR; set -- a b; no; ok $1",
    "trap 'unset a' ERR; f(){ local a=1; no; ok \"$a\"; }; set -E; f",
    'declare -u $(echo a); a=x; ok "$a"',
    "a=1; trap 'a=2' INT; kill -INT $$; ok $a",
    "sh -sc 'ok x' <<<'ok y'",
    "a=1; : ${1[0]}; a=2\nok $a",
    "a=1; shopt -s failglob; : z*; a=2\nok $a",
    "a=1; FUNCNEST=1; f(){ g; }; g(){ a=2; }; f\nok $a",
    "a=1; trap return ERR; f(){ no; a=2; }; set -E; f; ok $a",
    "pushd d; pushd d; DIRSTACK[1]=~; popd; ok",
    "sh -c 'a=1; time a=2; ok $a'",
    "bash -norc -c 'ok x'",
    "bash <<<'read -n3 a\nno ok x'",
    "{ read a; bash; } <<<'ok(){ :; }\nok x'",
    "command exec <<<'ok x'; bash",
    "a='b[$'; a+='(ok x)]'; [[ a -eq 1 ]]",
    "a='b[$(ok x)]'; RANDOM=$a",
    "a='b[b[0]+$(ok x)]'; ((a))",
    "declare -a v='(>(ok x))'; wait",
    "a=1; eval 'a=2; [[ x == ]]'; ok $a",
]


@pytest.fixture(scope="module")
def bash():
    if subprocess.run(["bash", "-c", "((BASH_VERSINFO[0] >= 5))"]).returncode:
        pytest.skip("needs bash 5")
    with temporary_bash() as bash:
        yield bash


@pytest.mark.slow
def test_generated_scripts(bash):
    counts = Counter()
    assert [text for text in scripts(0, 120, mutate=False) if bash.check(text, counts)] == []
    assert counts["unknown"] + counts["cd failed"] < 0.15 * counts["scripts"]
    assert counts["known arguments"] > 0.6 * counts["arguments"]
    assert counts["known folder"] > 0.8 * counts["started"]
    assert counts["known exactly"] > 0.35 * counts["started"] > 100


@pytest.mark.slow
def test_mutated_scripts(bash):
    counts = Counter()
    assert [text for text in scripts(0, 120, mutate=True) if bash.check(text, counts)] == []
    assert counts["started"] > 40


@pytest.mark.parametrize("misread", ["", "no x", "ok y", "ok", "ok x x", "cd d; ok x"])
def test_the_check_notices_a_misreading(bash, monkeypatch, misread):
    monkeypatch.setattr(differential, "parse", lambda text, **folders: parse(misread, **folders))
    assert bash.check("ok x") == [(str(bash.cwd), "ok", ["x"])]


@pytest.mark.parametrize("text", FORESEEN)
def test_a_quirk_is_foreseen(bash, text):
    counts = Counter()
    assert bash.check(text, counts) == []
    assert counts["started"]


@pytest.mark.parametrize("text", NOT_KNOWABLE)
def test_a_quirk_is_said_to_be_unknown(text):
    assert parse(text).unknown

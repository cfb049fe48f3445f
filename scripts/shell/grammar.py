"""Seeded shell scripts whose only programs are recorders: `ok`, `no` (which fails), `say` (which prints) and `again`.

A rule's lines are its alternatives. `«rule»` is replaced by one of them, `«'rule»` by the same in single quotes, and
`⏎` by a newline. No script removes anything, names an absolute path or leaves the folder that it is given.
"""

import itertools
import random
import re
import shlex
import textwrap

_RULES = {
    "var": "a\nb\nc",
    "recorder": "ok\nok\nno",
    "plain": "x\ny\nab.c\n-f\n7\nk=v\nx:y\nd/x.y.z\nb\n0",
    "literal": r"""
        «plain»
        «plain»
        «plain»
        'p q'
        " p  q "
        ''
        ""
        p\ q
        x\⏎y
        "x\⏎y"
        'x\⏎y'
        "\$a \" \\ \x \`"
        $'p\tq\x41\101\'\\'
        $'\cA\e\z\u41'
        $"x y"
        x#y
        \#x
        'p⏎q'
        x$
        "$"
        "it's"
        \~
        ~
        ~/x
        ~+
        ~"/x"
        x:~
        k=~/x:~
        z*z
        'b=5'
        'c++'
        é
    """,
    "operator": "-\n:-\n+\n:+\n=\n:=\n#\n##\n%\n%%\n/\n^^\n,",
    "operand": "«plain»\n«plain»\n\n.*\n*.\n*/\n*\nx\n«literal»\n«parameter»\n$(«call»)",
    "held": "«var»\n«var»\n«var»\n1\n2\n@\n*\nv\nv[1]\nv[@]\nv[*]\n«var»[0]\nHOME\nPWD",
    "parameter": r"""
        $«var»
        $«var»
        ${«var»}
        ${«held»}
        ${«held»}
        ${«held»«operator»«operand»}
        ${«held»«operator»«operand»}
        $1
        $@
        $*
        $#
        ${#«var»}
        ${!«var»}
        ${«var»:1:2}
        ${«var»:?}
        $OLDPWD
    """,
    "sum": "1+2\n«var»=3\n«var»++\n«var»\n$«var»\n«var»+=1\n1/0\nv[1]=2\n(1)<<2\n«var»>1\n$(«call»)0",
    "substitution": "$(«call»)\n$( «list» )\n`ok «tag» «plain»`\n$(say «tag»)\n$(echo «word»)\n$((«sum»))\n$[«sum»]",
    "braces": r"""
        {x,y}
        {,x}
        {1..3}
        {08..10}
        {c..a}
        {5..1..2}
        {x,{y,z}w}
        {«piece»,«piece»}
        {x}
        {}
        {~,x}
        {-1..01}
    """,
    "piece": '«literal»\n«literal»\n«parameter»\n"«parameter»"\n"«parameter»"',
    "word": r"""
        «piece»
        «piece»
        «piece»
        «piece»
        «piece»«piece»
        «literal»«braces»
        «braces»«piece»
        "x «parameter»«parameter»"
        «substitution»
        "«substitution»"
        <(«call»)
    """,
    "value": "«literal»\n«literal»\n«literal»\n«piece»\n«word»",
    "words": "«word»\n«word»\n«word» «word»\n«word» \\⏎ «word»",
    "redirect": ">o1\n>>o2\n2>&1\n<<<«word»\n<none\n>&2\n3>o1\n&>o2\n>|o1\n2>&-",
    "probe": 'ok «tag» "$a" "$b" "$c"\nok «tag» $«var» "$@"\nok «tag» "${v[@]}" "$«var»" ~',
    "call": r"""
        «recorder» «tag» «words»
        «recorder» «tag» «words»
        «recorder» «tag» «words»
        «probe»
        «probe»
        «name» «tag» «word»
        «recorder» «tag» «redirect» «word»
        «redirect» «recorder» «tag» «word»
        «var»=«value» «recorder» «tag» «word»
    """,
    "name": "\\ok\n'ok'\no\"\"k\no\\⏎k\n$p\n\"$p\"\n{ok,x}\n$'\\x6fk'\n${p%k}k",
    "wrapper": r"""
        env
        env «var»=«value»
        env -u «var»
        env -C d
        env --
        timeout 5
        timeout -s KILL -k1 5
        nohup
        nice
        nice -n 1
        nice -1
        stdbuf -oL
        command
        command -- env
        time
        time -p
        echo x y | xargs
        echo x | xargs -I{}
        echo x | xargs -n 1 -r
    """,
    "change": r"""
        «var»=«value»
        «var»=«value»
        «var»=«value» «var»=«value»
        «var»+=«value»
        «declare» «var»=«value»
        «declare» «var»=«value» «var»=«value»
        «declare» «var»
        «declare» v=(«words»)
        unset «var»
        unset «oddity»
        v=(«words»)
        v+=(«word»)
        v[1]=«value»
        v=«value»
        «var»=(«words»)
        IFS=«separators»
        HOME=~/d
        «var»=«assigning»; «test» && «var»=1; : $((«sum»))
        «declare» «var»=«braces»«piece»
        «var»=«value» «var»=«value» «builtin»
        set -- «words»
        set x «word»
        set «setting»
        shift
        shift 2
        read -r «var» <<<«word»
        IFS=: read «var» «var» <<<x:y
        mapfile -t v <<<x
        printf -v «var» %s «word»
        getopts x «var» -x
        let «'sum»
        ((«sum»))
        : «word»
        «var»=«value» «builtin»
        «builtin» «redirect»
        «var»=«value» «redirect»
        «cd»
        «cd»
        «function» «words»
        «function»
        «var»=«value» «function»
        «jump»
    """,
    "builtin": ":\ntrue\neval «'change»\nexport «var»\ncd d\nshift\ncommand eval «'probe»\nunset «var»",
    "assigning": "b=5\nc++\n'a += 1'\n--b",
    "oddity": "IFS\nv\n'v[0]'\n-f f\n-f g\n-v a\nPWD\nOLDPWD",
    "setting": "-e\n-u\n-f\n-a\n-o pipefail\n-eu --\n-\n+e x",
    "separators": ":\n''\nx\n$'\\n'\n' :'\n$' \\t\\n'",
    "declare": r"""
        export
        export
        local
        local
        declare
        declare -x
        declare -g
        declare -i
        declare -a
        declare -u
        typeset +x
        export -n
        readonly
        command export
        builtin declare
    """,
    "cd": r"""
        cd d
        cd d
        cd ./d/
        cd d/d/..
        cd
        cd ~/d
        cd "$PWD"
        cd -- d
        cd d; cd -
        cd d && cd d/../d
        pushd d
        pushd d; «statement»; popd
        pushd d; dirs -c; popd || «probe»
        builtin cd d
        cd none || «probe»
        cd none && «probe» || «probe»
        { cd none; } || «probe»
        if cd none; then «probe»; else «probe»; fi
        if ! eval cd none; then «probe»; fi
        command cd none || «probe»
    """,
    "jump": r"""
        «test» && «leave»
        «test» || «leave»
        if «test»; then «change»; «leave»; fi
        «leave»
    """,
    "leave": "break\ncontinue\nbreak 2\ncontinue 2\nreturn\nreturn 1\nexit\nbreak 0",
    "test": 'ok «tag»\nno «tag»\n[ -n "$«var»" ]\n[[ «word» == x* ]]\n[[ «term» ]]\n! «call»\n«change»',
    "term": "$«var» -eq 1\n-n «word»\n! ( «word» < y )\n$a =~ ^(x|y z)+«piece»\nx != @(x|«piece») ||⏎«word»",
    "end": "; \n; \n⏎\n⏎\n # it's $(x) \\⏎\n;⏎⏎",
    "list": "«statement»\n«statement»«end»«statement»\n«change»«end»«statement»\n«change»«end»«probe»",
    "text": "«word»\n$«var» \"$b\" '$c'\n  $(«call»)\n`ok «tag»`\n\\$(ok «tag») x\\⏎y\n\tE x",
    "shell": "bash -c\nbash -c\nsh -c\nbash -ec\nbash --norc -c --",
    "statement": "«call»\n«call»\n«change»\n«change»\n«compound»\n«compound»\n«compound»",
    "compound": r"""
        «test» && «statement»
        «test» || «statement»
        «test» &&⏎«change» || «statement»
        «statement» | «statement»
        «call» | «call» |&⏎«statement»
        ( «list» )
        { «list»; }
        { «list»; } «redirect»
        { «list» & wait; }
        time { «list»; }
        if «test»; then «list»; fi
        if «test»⏎then «list»⏎elif «test»; then «list»; else «list»; fi
        for «var» in «words»; do «list»; done
        for «var» in x y; do «list»; «jump»; «change»; done
        for «var»; do «list»; done
        for ((i=0; i<2; i++)); do «list»; done
        while again; do «list»; done
        until ! again; do «probe»; «jump»; «change»; done
        while read -r «var»; do «list»; done <<<$'x\ny'
        case «word» in x) «list»;; y|«word») «list»;& (*) «list»;; esac
        case x in⏎x) «list»;;&⏎*) «list»⏎esac
        { cat <<E⏎«text»⏎«text»⏎E⏎}
        { «call» <<-E; «call»⏎«text»⏎	E⏎}
        { cat <<'E' <<F⏎«text»⏎E⏎«text»⏎F⏎}
        { bash <<'END'⏎«probe»⏎«change»⏎«probe»⏎END⏎}
        bash <<<«'list»
        eval «'list»
        eval ok «tag» «word»
        eval "«var»=«plain»;" «'probe»
        «shell» «'list»
        «shell» «'list» zero «words»
        «var»=«value» «shell» «'probe»
        «wrapper» «shell» «'list»
        «wrapper» «recorder» «tag» «words»
        «wrapper» «recorder» «tag» «words»
        ( exec «recorder» «tag» «words» )
        find . -maxdepth 0 -exec ok «tag» «literal» {} \; -exec ok «tag» {} +
        trap «'list» EXIT
        trap «'list» ERR
        «definition»
        «definition»
    """,
    "definition": r"""
        f() { «list in f»; }
        function g { «list in g»; }
        g() ( «list in g» )
        f()⏎{ local «var»=«value»; «list in f»; }
    """,
    "script": r"""
        «start»⏎«list»«end»«list»⏎«probe»
        «start»⏎«definition»⏎«list»«end»«function» «words»«end»«probe»
        «start»«end»«change»«end»«change»«end»«call»«end»«probe»
        «start»⏎«compound»⏎«probe»
        «start»⏎«change»«end»«change»⏎«shell» «'probe»⏎«probe»
        «start»⏎f() { «change in f»; «change in f»; «probe»; }⏎«change»; «test» || f «word»⏎«probe»
        «start»⏎«change»⏎ok «tag» «word»⏎ok «tag» «word»⏎ok «tag» «word»
    """,
    "start": r"""
        p=ok a=«literal» b=«literal» c=1 v=(x 'y z'); set -- «literal» y
        export p=ok a=«literal» b=y; c=«literal» v=()
    """,
}
_ALTERNATIVES = {name: textwrap.dedent(rule).strip("\n").split("\n") for name, rule in _RULES.items()}
_HOLE = re.compile(r"«('?)(\w+)(?: in (\w))?»")
#: What a rule becomes once it is nested deeply, so that scripts stay short.
_SHALLOW = {"compound": "probe", "word": "literal", "value": "literal", "operand": "plain", "call": "probe"}
_DEEP = 7
#: No function can reach itself.
_MAY_CALL = {"": ("f", "f", "g"), "f": ("g",), "g": (":",)}
_INSERTED = [*" \t\n;&|()<>'\"\\$`{}[]#=~!*-,:+@0a", "\\\n", "$(", "${", "((", "))", "<<", "$'"]


def script(chance: random.Random) -> str:
    tags = itertools.count()

    def filled(rule: str, depth: int, function: str) -> str:
        def fill(hole: re.Match[str]) -> str:
            text = filled(hole[2], depth + 1, max(hole[3] or "", function))
            return shlex.quote(text) if hole[1] else text

        if rule == "tag":
            return f"t{next(tags)}"
        if rule == "function":
            return chance.choice(_MAY_CALL[function])
        if depth > _DEEP:
            rule = _SHALLOW.get(rule, rule)
        if rule == "definition" and function:
            rule = "probe"
        return _HOLE.sub(fill, chance.choice(_ALTERNATIVES[rule]).replace("⏎", "\n"))

    return filled("script", 0, "")


def mutated(text: str, chance: random.Random) -> str:
    """With no `/` and no `.`, a slip cannot spell a path out of the folder."""
    text = text.replace("/", "_").replace(".", "_")
    text = text.replace("2>", "3>").replace("&>", ">").replace("|&", "|")  # a failed `cd` must be heard
    text = text.replace("cd none", "cd gone")  # the test for its failure may be lost
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        inserted, dropped = chance.choice([(chance.choice(_INSERTED), 0), (chance.choice(_INSERTED), 1), ("", 1)])
        text = text[:at] + inserted + text[at + dropped :]
    return text

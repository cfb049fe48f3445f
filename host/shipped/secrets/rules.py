"""What a secret looks like.

Two things must hold of each regex. It is linear: a run that can fail stops before the rule's next start, or is bounded.
It leaves JSON valid: a secret holds no quote that ends a string, and no half of an escape. So that `partial` can
read it, a lookaround holds no parenthesis.
"""

from collections.abc import Callable
from typing import NamedTuple

from . import values, vendors


class Rule(NamedTuple):
    """One kind of secret. Its `name` appears in the mask, and in the option `off`."""

    name: str
    #: Literals, separated by spaces, one of which begins the match.
    starts: str
    #: The regex for the rest. If it has a group, only that is masked and the start is its label.
    rest: str
    #: Says whether a match is a secret.
    test: Callable[[values.Candidate], bool] = values.is_filled_in


def spellings(*labels: str) -> str:
    """Return each label's usual spellings, separated by spaces: `api key` as api_key, API_KEY, apiKey and so on."""
    found = []
    for label in labels:
        camel = label[0] + label.title()[1:]
        found += [
            cased.replace(" ", joint)
            for cased in (label, label.upper(), label.title(), camel)
            for joint in ("_", "-", "")
        ]
    return " ".join(dict.fromkeys(found))


#: The words that make a name worth a look. `values.py` then reads the whole name.
LABELS = spellings("pass", "pw", "psk", "secret", "token", "key", "auth", "credential", "salt")
REST_OF_NAME = r"[A-Za-z_.-]{0,24}+\d{0,2}+"
QUOTE = r"""\\{0,3}["']"""
#: What stands between a label and its value, such as `=` or `": `. After a quoted label, the value is quoted too.
EQUALS = r"[ \t]{0,16}+(?:=>|:=|[=:])[ \t]{0,16}+"
IS = rf"(?:{QUOTE}\]?)?{EQUALS}"
#: The same where a name and a value are two fields, where a type stands between, and in a call's arguments.
BEFORE_QUOTED = rf"""(?:{QUOTE}\]?{EQUALS}|:[ ]?&?\w{{1,12}}+ = |{QUOTE},[ ]?(?!\\*+["'][Vv]alue))"""
GAP_OF_LINES = r"(?:[\s\u2192]|\\n|\d++[\t\u2192]){0,48}+"
NEXT_FIELD = rf"(?:{QUOTE})?(?:,| \{{)?{GAP_OF_LINES}(?:{QUOTE})?(?:[Vv]alue|default){IS}|: [|>]-?{GAP_OF_LINES}"
#: Rules out a template, a mask, and what follows a string's end.
NO_STAND_IN = r"(?![\s<>{}\[\]\x28\x29,:;=|\\])"
QUOTED = (
    r"""(?<=[^\\]")(?:[^"\\\r\n]|\\.){6}(?:[^"\\\r\n]++|\\.){0,1024}"""
    r"""|(?<=\\")[^"\r\n]{6,}(?<!\\)|(?<=')[^'"\r\n]{6,}(?<!\\)"""
)
#: A value with no quotes ends before the next field or a closing tag. Past 200 characters, it has only base64's.
BARE = r"""(?<!["'])(?:[^\s"'`\\,;&<]|[,;&](?![\w-]++[=:]|[\s"'`\\])|<(?!/)){6,200}+(?:[\w+/.-]++={0,2})?"""
VALUE = rf"(?:{QUOTE})?{NO_STAND_IN}({QUOTED}|{BARE})"
#: After a label, a value may begin with a bracket too, if `values.py` finds that it is a jumble.
LABELLED_VALUE = rf"(?:{QUOTE})?(?![\s,:\\]|\[masked)({QUOTED}|{BARE})"
NO_WORD = r"(?![A-Za-z][a-z_.-]*+[^\w])"

#: A private key is lines of base64 with gaps between: line numbers, quotes, indentation, `Proc-Type:` and the like.
KEY_KIND = r"(?:[A-Z0-9]{1,12} ){0,3}PRIVATE KEY(?: BLOCK)?-----"
BASE64 = r"[A-Za-z0-9+/\\]"
GAP = rf"""{BASE64}{{1,39}}+|[^A-Za-z0-9+/\\"-]{{1,40}}+|-(?!----[A-Z])"""
GAP_IN_STRING = rf"""(?:{GAP}|"(?!\s{{0,40}}+[,:}}\]])){{0,60}}?"""
#: A line does not end in a backslash, which would be half of an escape.
LINE_END = r"(?:\\{0,8}+[A-Za-z0-9+/]++){1,1024}={0,2}"
KEY_LINE = rf"""(?>(?:{GAP_IN_STRING}{BASE64}{{39}}|[^A-Za-z"'-]{{0,24}}+{BASE64}{{15}}){LINE_END})"""
#: The end of a key whose first line is missing. The lines are matched backwards from the footer.
KEY_FOOTER = f"-----END {KEY_KIND}"
KEY_LINES_REVERSED = rf"""(?>(?:{GAP}|(?<!:)"){{0,30}}?{BASE64}{{40,}}+){{1,20000}}"""

RULES = [
    Rule(
        "private-key",
        "-----BEGIN",
        rf" {KEY_KIND}{KEY_LINE}{{1,20000}}(?:{GAP_IN_STRING}{KEY_FOOTER})?",
        lambda candidate: True,
    ),
    Rule(
        "private-key",
        "SSH2",
        rf" ENCRYPTED PRIVATE KEY ----{KEY_LINE}{{1,20000}}(?:{GAP_IN_STRING}END SSH2)?",
        lambda candidate: True,
    ),
    Rule(
        "private-key",
        "Private-Lines:",
        r" \d++(?:[\s\d\u2192]{1,16}[\t\u2192]|\s|\\[rn]){1,2}"
        r"([A-Za-z0-9+/]{16,}+={0,2}(?:(?:\s|\\[rn]){1,2}+(?:[ \d]{1,8}[\t\u2192])?[A-Za-z0-9+/]++={0,2}(?!-)){0,200})",
    ),
    Rule("aws-access-key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    Rule(
        "aws-secret-key",
        spellings("secret access key", "aws secret key", "session token"),
        rf"(?:{IS}|[ \t]{{1,16}}+)(?:{QUOTE})?([A-Za-z0-9+/]{{40,}}+={{0,2}})",
        values.is_random,
    ),
    Rule("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{20}\w*+"),
    Rule("github-token", "github_pat_", r"[A-Za-z0-9]{20}\w*+"),
    Rule(
        "gitlab-token",
        "glpat- gldt- glrt- glcbt- glptt- glft- glffct- glimt- gloas- glsoat- glagent- GR1348941",
        r"[\w-]{20,}+(?:(?:\.[0-9a-z]{2})?\.[0-9a-z]{9}\b)?",
    ),
    Rule("slack-token", "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"\d[A-Za-z0-9-]{10,}+"),
    Rule("slack-webhook", "hooks.slack.com/", r"(?:services|workflows|triggers)/([A-Za-z0-9/]{30,}+)"),
    Rule("discord-webhook", "/api/webhooks/", r"\d{17,20}+/([\w-]{60,}+)"),
    Rule("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_", r"[A-Za-z0-9]{16,}+"),
    Rule("stripe-key", "whsec_", r"[A-Za-z0-9+/]{24,}+={0,2}"),
    Rule("anthropic-key", "sk-ant-", r"[\w-]{20,}+"),
    Rule("openai-key", "sk-", r"(?:(?:proj|svcacct|admin)-[\w-]{20,}+|[A-Za-z0-9]{20,}+)"),
    Rule("google-key", "AIza", r"[\w-]{35}(?![\w+/-])"),
    Rule("google-key", "GOCSPX- ya29.", r"(?:[a-z]\.)?[\w-]{20,}+"),
    Rule("npm-token", "npm_", r"[A-Za-z0-9]{36,}+"),
    Rule("pypi-token", "pypi-AgE", r"[\w-]{50,}+"),
    Rule("huggingface-token", "hf_ api_org_", r"[A-Za-z0-9]{34,}+"),
    *(
        Rule(name, starts, f"{vendors.ALPHABETS[alphabet]}{{{least},4096}}+", values.is_random)
        for name, alphabet, least, starts in (row.split(None, 3) for row in vendors.TABLE.strip().splitlines())
    ),
    *(Rule(name, starts, rest, values.is_random) for name, starts, rest in vendors.EXACT),
    Rule(
        "kaggle-key",
        "\"username 'username",
        rf"{QUOTE}: ?{QUOTE}[\w.-]{{1,64}}+{QUOTE},{GAP_OF_LINES}{QUOTE}key{QUOTE}: ?{QUOTE}([0-9a-f]{{32}})(?!\w)",
        values.is_random,
    ),
    Rule("jwt", "eyJ", r"(?<![_-]eyJ)[\w-]{10,}+\.(?:ey[\w-]++\.[\w-]*+|[\w-]*+(?:\.[\w-]{8,}+){3})"),
    Rule(
        "authorization",
        spellings("authorization"),
        rf"{IS}(?:{QUOTE})?(?:[Bb]earer|[Bb]asic|[Tt]oken|Bot|Api-?Key|Negotiate|NTLM) {{1,4}}+"
        r"(?![A-Z_]{8,}+\b|[a-z_]{8,}+\b)([\w.~+/=:-]{8,}+)",
        values.is_password,
    ),
    Rule("authorization", "Bearer", r" ([\w.~+/=-]{20,}+)", values.is_random),
    Rule("authorization", "Cookie: cookie:", r" [\w.-]{1,40}+=([\w.~+/=%-]{20,}+)", values.is_random),
    Rule("authorization", "?sig= &sig= -Signature=", r"([\w+/=%-]{32,}+)", values.is_random),
    Rule(
        "url-password",
        r":// :\/\/",
        r"""[^\s/:"'\\]{0,256}+:(?![<{\[*]|\d++[?#,;])([^\s/"'`\\<>]{1,1024})@""",
        values.is_urls_password,
    ),
    Rule(
        "url-password",
        ":5432: :5433: :6432: :6543: :*:",
        r"""[\w*-]{1,64}+:[\w.@*-]{1,64}+:(?!\[)([^\s"'`\\]{6,200}+)""",
        values.is_password,
    ),
    Rule(
        "command-password",
        "-p -P -a -w",
        rf"(?<= -.)[ ]?(?!-){NO_WORD}{VALUE}",
        values.is_programs_password,
    ),
    Rule(
        "command-password",
        "-u -U --user",
        rf"""[ =]?(?:{QUOTE})?[\w.@+$-]{{0,64}}+[:%]{NO_STAND_IN}([^\s"'`\\]{{6,200}}+)""",
        values.is_programs_password,
    ),
    Rule("command-password", "sqlplus", r"(?: -\w++){0,4} [\w$]{1,64}+/([^\s@\x22'\\]{6,200}+)", values.is_password),
    Rule(
        "command-password", "htpasswd", r" -\w{1,6}+(?: [\w./~-]{1,200}+){2} ([^\s\x22'\\]{8,200}+)", values.is_opaque
    ),
    Rule(
        "command-password",
        "echo",
        rf""" (?:-n )?(?:{QUOTE})?([^\s"'`\\]{{8,200}}+)(?:{QUOTE})? \| \w{{1,12}}+ (?:\w{{1,12}} )?login""",
        values.is_password,
    ),
    Rule("command-password", "login", r" ([\w.-]{20,}+)", values.is_random),
    Rule("private-key", '"d": "p": "q": "dp": "dq": "qi":', r' ?"([\w-]{42,}+)', values.is_random),
    Rule("url-password", "https://", r"([\w-]{20,200}+)@(?![\w.]{0,40}?sentry)", values.is_random),
    Rule("command-password", "IDENTIFIED", rf"(?: WITH \w{{1,40}}+)? BY '{NO_STAND_IN}({QUOTED})", values.is_password),
    Rule(
        "env-secret",
        " ".join(filter(str.isupper, LABELS.split())),
        rf"[A-Z_]{{0,24}}+\d{{0,2}}+={LABELLED_VALUE}",
        values.is_labelled_secret,
    ),
    Rule(
        "labelled-secret",
        LABELS,
        rf"{REST_OF_NAME}(?:{NEXT_FIELD}|{BEFORE_QUOTED}(?![^\\\x22'])|{EQUALS}|>|[ ]{{1,2}}+(?:is )?{NO_WORD})"
        + LABELLED_VALUE,
        values.is_labelled_secret,
    ),
]

#: A secret may follow these directly, though they end in a letter or digit: escapes, and a terminal's colours.
BREAKS = [r"\\[nrtbf]", r"\\u\w{4}", r"\\x\w\w", r"%\w\w", r"\[[mK]", r"[\[;]\dm", r"[\[;]\d\dm"]

"""What a secret looks like.

Two things must hold of each regex. It is linear: a run that can fail stops before the rule's next start, or is bounded.
It leaves JSON valid: a secret holds no quote that ends a string, and no half of an escape. So that `partial` can
read it, a lookaround holds no parenthesis.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """One kind of secret. Its `name` appears in the mask, and in the option `off`."""

    name: str
    #: Literals, separated by spaces, one of which begins the match.
    starts: str
    #: The regex for the rest. If it has a group, only that is masked and the start is its label.
    rest: str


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


QUOTE = r"""\\{0,3}["']"""
#: What stands between a label and its value, such as `=` or `": `.
IS = rf"(?:{QUOTE}\]?)?[ \t]{{0,16}}+(?:=>|:=|[=:])[ \t]{{0,16}}+"
#: Rules out a value that is a variable, a template, a path, a mask, or the code that follows a string's end.
NO_STAND_IN = r"(?![\s$<>{}\[\]\x28\x29*/~.,:;=+|&?^]|%[\x28s ]|%\w++%|-----|\\)"
#: Rules out a value that looks like source code: a call, an argument, a constant or a dotted name.
NO_CODE = (
    r"(?![\w.]++[\x28\[]|[A-Za-z_.]++[,\x29]|[A-Z]++_[A-Z_]++\b|[a-z_]++\.[A-Za-z_.]++\s|[a-z_]++\.[A-Za-z_.]++\Z)"
)
BARE = r"""[^\s"'`\\,;&]"""
ENV_VALUE = (
    r"""(?<==")(?:[^"\\\r\n]|\\.){6}(?:[^"\\\r\n]++|\\.){0,1024}"""
    r"""|(?<=\\")[^"\r\n]{6,}(?<!\\)|(?<=')[^'"\r\n]{6,}(?<!\\)"""
    rf"""|(?<==){NO_CODE}[^\s"'`\\]{{6}}{BARE}*+(?:[,;&](?!\w++=){BARE}++){{0,16}}"""
)
#: Beside a label that source code uses too, a value counts only if it has a digit.
QUOTED_VALUE = r"""(?<=["'])[^\s"'\\\d]{0,64}+\d[^\s"'\\]*+(?<=[^\s"']{8})"""
BARE_VALUE = (
    r"""(?<!["'])(?<!["']:)(?<!["']: )[A-Za-z+/-]{0,64}+\d[A-Za-z0-9+/!@#%^*-]*+(?<=[^\s=:]{10})={0,2}+"""
    r"(?![\w.,\x28\x29\[])"
)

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
    Rule("private-key", "-----BEGIN", rf" {KEY_KIND}{KEY_LINE}{{1,20000}}(?:{GAP_IN_STRING}{KEY_FOOTER})?"),
    Rule("aws-access-key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    Rule(
        "aws-secret-key",
        spellings("secret access key", "aws secret key", "session token"),
        rf"(?:{IS}|[ \t]{{1,16}}+)(?:{QUOTE})?([A-Za-z0-9+/]{{40,}}+={{0,2}})",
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
    Rule("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_", r"[A-Za-z0-9]{16,}+"),
    Rule("stripe-key", "whsec_", r"[A-Za-z0-9+/]{24,}+={0,2}"),
    Rule("anthropic-key", "sk-ant-", r"[\w-]{20,}+"),
    Rule("openai-key", "sk-", r"(?:(?:proj|svcacct|admin)-[\w-]{20,}+|[A-Za-z0-9]{20,}+)"),
    Rule("google-key", "AIza", r"[\w-]{35}(?![\w+/-])"),
    Rule("google-key", "GOCSPX- ya29.", r"(?:[a-z]\.)?[\w-]{20,}+"),
    Rule("npm-token", "npm_", r"[A-Za-z0-9]{36,}+"),
    Rule("pypi-token", "pypi-AgE", r"[\w-]{50,}+"),
    Rule("huggingface-token", "hf_ api_org_", r"[A-Za-z0-9]{34,}+"),
    Rule("jwt", "eyJ", r"(?<![_-]eyJ)[\w-]{10,}+\.(?:ey[\w-]++\.[\w-]*+|[\w-]*+(?:\.[\w-]{8,}+){3})"),
    Rule(
        "authorization",
        spellings("authorization"),
        rf"{IS}(?:{QUOTE})?(?:[Bb]earer|[Bb]asic|[Tt]oken|Bot|Api-?Key|Negotiate|NTLM) {{1,4}}+"
        r"(?![A-Z_]{8,}+\b|[a-z_]{8,}+\b)([\w.~+/=:-]{8,}+)",
    ),
    Rule(
        "url-password",
        r"// \/\/",
        r"""(?:(?<=://)|(?<=:\\/\\/))[^\s/:"'\\]{0,256}+:"""
        r"""(?![$<{\[*]|%[\x28s]|\d++[?#,;])([^\s/"'`\\<>]{1,1024})@""",
    ),
    Rule(
        "env-secret",
        "SECRET TOKEN PASSWORD PASSWD _PASS API_KEY APIKEY SECRET_KEY SECRET_KEY_BASE ACCESS_KEY PRIVATE_KEY",
        rf"=(?:{QUOTE})?{NO_STAND_IN}({ENV_VALUE})",
    ),
    Rule(
        "labelled-secret",
        spellings("password", "passwd", "secret", "secret key", "api key", "authorization")
        + " TOKEN "
        + spellings("access token", "refresh token", "auth token"),
        rf"{IS}(?:{QUOTE})?{NO_STAND_IN}({QUOTED_VALUE}|{BARE_VALUE})",
    ),
]

#: A secret may follow these directly, though they end in a letter or digit: escapes, and a terminal's colours.
BREAKS = [r"\\[nrtbf]", r"\\u\w{4}", r"\\x\w\w", r"%\w\w", r"\[[mK]", r"[\[;]\dm", r"[\[;]\d\dm"]

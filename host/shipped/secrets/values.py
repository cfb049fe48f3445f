"""Tells a secret from a placeholder, a development default or source code, by its looks and by its label.

A rule's `test` is one of the functions here that take a `Candidate`.
"""

import re
from typing import NamedTuple

PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
UNSPEAKABLE = re.compile(r"(?i)\A[^aeiouy]+\Z|[^aeiouy]{5}|q(?![ul])|[jvxz][^aeiouyptcms]|[aeiou]{4}")
#: Names in source code that have digits or no vowels.
TECHNICAL = re.compile(
    r"(?i:argon2|base(?:32|58|64)|(?:sha|aes|[hre]s|rsa)-?(?:1|128|256|384|512)|(?:ed|x)25519|oauth2|pbkdf2|pkcs\d|x509"
    r"|utf-?8|u?int(?:8|16|32|64)|bytes32|https?|bcrypt|scrypt)|(?<![A-Za-z0-9])(?i:v\d|md5|s3|k8s|jwt|ssh|ssl|tls)"
    r"(?![A-Za-z0-9])"
)
#: One of these words makes a placeholder of a value that is otherwise words too.
STAND_IN_WORDS = frozenset(
    """
    changeme changeit demo dev development dummy example fake generate here insecure insert invalid local mock none
    null paste placeholder redacted removed replace sample test testing todo undefined unused xxx xxxx xxxxx your
    yours
    """.split()
)
#: So do these, if it has no others.
DEFAULT_WORDS = frozenset(
    """
    a abc access admin api app auth bar change client db default disabled enabled false foo guest in it jwt key me
    minio minioadmin mongo mysecretpassword mysql my new not old optional pass passwd password please postgres
    production pw pwd rabbitmq redis required root secret set some string the this token true user username value
    very wrong 1 2 123 1234 12345 123456
    """.split()
)
FILLER = re.compile(r"\A0x[0-9a-fA-F]{40}\Z|[xX]{8}|\*{4}|\.{3}|\u2026|EXAMPLE|0{16}|(?i:your)[_-]")
#: A variable, a template, a path, a URL, a call or a subscript.
NO_VALUE = re.compile(
    r"\$(?:[{(]|[A-Z_][A-Z_\d]*\Z|[a-z_]+\d?(?:\Z|->|\[|\.)|env:)|%[(s]|%\w+%|#\{|@[\w.]+\Z|-----|[a-z+]+://|arn:"
    r"|(?:~|\.\.?)/|/[a-z][a-z._-]+/|/[\[^]|[A-Z]:\\|ENC\[|\$(?:2[aby]|argon2\w*|[56y])\$|![A-Z][a-z]+\Z"
    r"|[\w./-]+\.(?:json|pem|txt|key|ya?ml|env|p12|crt|jpe?g|png|pdf|csv|gz|zip)\Z"
)
CODE = re.compile(r"[!&*]*((?:[A-Za-z_$][\w$]*(?:\??\.|::|->))*[A-Za-z_$][\w$]*)(?:[(\[<]|[,;:)\]}!?]*\Z)")
WITHIN_BASE64 = re.compile(r"[A-Za-z0-9+/]+")
JUMBLE = re.compile(r"(?=.*[!@#%^&*()\[\]{}<>?])[^\s,]+")
TEMPLATE_OR_CALL = re.compile(r"\A(?:[$#%{]\{|[$%]\(|<.*>\Z|ENC\[|/[\[^])|\w[(\[].*[)\]];?\Z|://|\w\.\w+[(\[]")
UUID_OR_HEX = re.compile(r"(?i)[0-9a-f-]+")

#: A label, and what stands between it and the value.
LABELLED = re.compile(r"([\w.-]*+)(.*)", re.DOTALL | re.ASCII)
#: The beginning of a name, read backwards. It stops at an escape such as `\n`.
NAME_REVERSED = re.compile(r"(?:(?![ntr]\\)[\w.-])*+", re.ASCII)
LABEL_WITHIN = re.compile(r"(?i)(?:pass|pw|psk|secret|token|key|auth|credential|salt)[\w.-]{0,26}?[=:>]")
ASSIGNS = re.compile(r"[=:>]")
PASSWORD = re.compile(
    r"(?:password|passwd|passphrase|pwd|secret|(?:api|secret|access|private|master|encryption|signing) ?key"
    r"|\b(?:db|key|require|store)?pass|\b(?:bind|root)?pw|\bpsk)\b"
)
TOKEN = re.compile(r"(?:token|key|auth|authorization|credential|salt)s?\b|(?:secret|password)s\b")
#: With one of these words after the telling one, a label names something about a secret.
ABOUT = re.compile(
    r" (?:algorithm|arn|at|chars|checksum|class|count|digest|dir|domain|endpoint|env|error|expir\w+|field|file|"
    r"fingerprint|format|hash|header|hint|host|ids?|label|len|length|limit|message|method|mode|name|path|pattern|"
    r"policy|prefix|prompt|provider|ref|regex|sha|size|source|store|ttl|type|uri|url|user|username|var|version)\b"
)
#: With one of these before it, a key or a token is no secret.
PUBLIC = re.compile(
    r"\b(?:build|cache|commit|continuation|cursor|dedup\w*|existing|foreign|gpg|host|idempotency|index|next|object|"
    r"page|partition|pgp|primary|pub|public|publishable|recv|resource|row|s3|site|sort|sync|unique)[ \w]* ?"
    r"(?:key|token)|^existing|^(?:old)?pwd$|\b(?:pub|resource)key|^git credential|socket key|signingkey"
)
TAKES_PASSWORD = re.compile(
    r"(?:\b(?:mysql\w*|mariadb[\w-]*|7za?)\b[^\n|;&]* -p|\b(?:sshpass|mongo\w*|login)\b[^\n|;&]* -p |"
    r"\b(?:redis|valkey)-cli\b[^\n|;&]* -a |\b(?:sqlcmd|bcp|zip|unzip)\b[^\n|;&]* -P ?|\bldap\w+ [^\n|;&]*-w |"
    r"\b(?:curl|wget|http)\b[^|;&]* (?:-u ?|--user[ =])[\\\"']*[^\s:]*:|\bsmbclient\b.* -U \S*%)[\\\"']*\Z"
)


class Candidate(NamedTuple):
    """A match of a rule, which may be a secret."""

    #: The text before the match, as far back as a stream keeps it.
    earlier: str
    #: The match up to the value. It is empty if the whole match is the value.
    label: str
    value: str


def looks_random(value: str) -> bool:
    """Return whether less than about two thirds of a value can be read as words."""
    pieces = PIECE.findall(TECHNICAL.sub(" word ", value[:200]))
    numbers = [piece for piece in pieces if piece.isdigit()]
    letters = sum(map(len, pieces)) - sum(map(len, numbers))
    spoken = sum(len(piece) for piece in pieces if len(piece) > 2 and not UNSPEAKABLE.search(piece))
    spoken += sum(len(piece) for piece in re.findall(r"(?<![^\W_])[a-z]{1,2}(?![^\W_])", value[:200]))
    return letters > 1 and spoken < 0.65 * (letters + sum(map(len, numbers)) * (len(numbers) > 2))


def is_placeholder(value: str) -> bool:
    if FILLER.search(value) or NO_VALUE.match(value):
        return True
    words = [piece.lower() for piece in PIECE.findall(value[:200])]
    return DEFAULT_WORDS.issuperset(words) or not (STAND_IN_WORDS.isdisjoint(words) or looks_random(value))


def is_code(value: str) -> bool:
    """Return whether a value that has no quotes reads as a name or a call."""
    found = CODE.match(value)
    if found is None:
        return False
    name = found[1]
    is_plain = name.isalnum() and found[0] == name
    if is_plain or "$" in name[1:]:
        return not (looks_random(name) or re.search(r"\d", TECHNICAL.sub("", name)))
    return not any(len(part) > 5 and re.search(r"\d\D", part) and looks_random(part) for part in name.split("."))


def is_jumble(value: str) -> bool:
    """Return whether a value is letters of both cases and symbols in no order, though it may begin as code would."""
    if len(value) < 12 or not JUMBLE.fullmatch(value) or FILLER.search(value) or TEMPLATE_OR_CALL.search(value):
        return False
    return value.lower() != value != value.upper() and looks_random(value)


def is_opaque(candidate: Candidate) -> bool:
    return _is_opaque(candidate.value, 8)


def is_filled_in(candidate: Candidate) -> bool:
    """Test a token whose prefix leaves no doubt."""
    return not FILLER.search(candidate.value)


def is_random(candidate: Candidate) -> bool:
    """Test a token whose prefix could also begin a name."""
    if WITHIN_BASE64.fullmatch(candidate.earlier[-60:].rjust(60)):
        return False
    return not FILLER.search(candidate.value) and looks_random(candidate.value[-60:])


def is_password(candidate: Candidate) -> bool:
    """Test a value that stands where only a password or a credential can."""
    return not is_placeholder(candidate.value)


def is_urls_password(candidate: Candidate) -> bool:
    return not candidate.label.endswith(f"/{candidate.value}:") and is_password(candidate)


def is_programs_password(candidate: Candidate) -> bool:
    return TAKES_PASSWORD.search(candidate.earlier + candidate.label) is not None and is_password(candidate)


def is_labelled_secret(candidate: Candidate) -> bool:
    """Test a value after a label. The vaguer the label, the more random the value must look."""
    earlier, labelled, value = candidate
    if len(value) > 100 and len(LABEL_WITHIN.findall(value, 0, 200)) > 8:
        return True  # To judge each of those labels would take long, and to pass them over might show a secret.
    rest_of_name, between = LABELLED.findall(labelled)[0]
    name = earlier[len(earlier) - len(NAME_REVERSED.findall(earlier[:-49:-1] + " ")[0]) :] + rest_of_name
    words = " ".join(PIECE.findall(name)).lower()
    telling = PASSWORD.search(words) or TOKEN.search(words)
    if telling is None or ABOUT.search(words, telling.end()) or PUBLIC.search(words):
        return False
    if between.strip() and is_jumble(value) and words not in ("key", "keys"):
        return True
    if is_placeholder(value) or value[0] in "<>{}[]();=|":
        return False
    is_strong = telling.re is PASSWORD
    is_quoted = between.endswith(("'", '"'))
    if not ASSIGNS.search(between):
        if "," in between and not (earlier + rest_of_name).removesuffix(name).endswith(("'", '"')):
            return False  # In `set("NAME", "value")`, the name is the whole of its string.
        is_sql = is_strong and name.isupper() and between == " '"
        is_flag = name.startswith("-") and is_strong and re.search(r"\d", value) is not None
        is_telling = is_strong or words.endswith("token") or name.startswith("--") or name.isupper()
        is_unreadable = _is_opaque(value, 12 if is_strong else 20) and (is_quoted or not is_code(value))
        return is_sql or is_flag or (is_telling and is_unreadable)
    if name.isupper() and between.rstrip("\\\"'") == "=":
        if not is_quoted and is_code(value) and not (value.isalpha() and is_strong):
            return False
        if is_strong:
            return not re.fullmatch(r"[A-Z]+_[A-Z_]+", value) and value.lower() != name.lower()
        if telling[0] == "token" and re.search(r"[A-Za-z]\d|\d[A-Za-z]", TECHNICAL.sub("", value)):
            return True
    if " " in value or (not is_quoted and is_code(value)):
        return False
    if is_strong:
        has_digit = re.search(r"\d", TECHNICAL.sub("", value)) is not None
        return (has_digit and len(value) >= (8 if is_quoted else 10)) or _is_opaque(value, 12)
    if words in ("key", "keys"):
        return (
            _is_opaque(value, 24)
            and not UUID_OR_HEX.fullmatch(value)
            and not re.search(r"[:.]|[/-][a-z]{3,}[/-]", value)
        )
    return _is_opaque(value, 16) and not re.fullmatch(r"[a-z_]+(?:\.[a-z_]+)+", value)


def _is_opaque(value: str, least: int) -> bool:
    return len(value) >= least and " " not in value and looks_random(value)

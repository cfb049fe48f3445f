"""`secrets@builtin`. Its rules are tried directly, and its hooks through the real worker."""

import json
import random
import re
import string

import pytest
from support import LS, ROOT, SHARED, needs_shared_data, outcomes

from hookfold.host import HookFailed, Limits, LoadError
from hookfold.host.shipped.secrets import finder, vendors
from hookfold.host.shipped.secrets.hooks import read_patterns
from hookfold.host.shipped.secrets.masker import Masker
from hookfold.host.shipped.secrets.rules import RULES
from hookfold.host.shipped.secrets.stream import Part
from hookfold.host.testing import open_kit

PLUGIN = "secrets@builtin"
STEP = {"model": "m"}


def noise(size):
    """Tokens are put together here, so that no scanner finds one in this file."""
    return "7" + "".join(random.Random(size).choices(string.ascii_letters + string.digits, k=size - 1))


def hexadecimal(size):
    return "".join(random.Random(size).choices("0123456789abcdef", k=size))


TOKEN, MASK = "ghp_" + noise(36), "[masked: github-token]"
AWS = "AKIA" + noise(16).upper()
HEADER, FOOTER = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
BODY = [noise(64), noise(65), noise(10) + "=="]
KEY = [HEADER, *BODY, FOOTER]
#: The rule, what comes before the secret, the secret, and what follows it.
SECRETS = [
    ("private-key", "", "\n".join(KEY), "\n"),
    ("private-key", "", "\r\n".join([HEADER, "Proc-Type: 4,ENCRYPTED", "", *KEY[1:]]), ""),
    ("private-key", '{"private_key": "', "\\n".join(KEY), '\\n"}'),
    ("private-key", "-", "\n-".join(KEY), "\n+gone"),
    ("private-key", "  11\t", "\n  12\t".join(KEY), ""),
    ("private-key", "", "\n".join(KEY[:3]), "\nand so on"),
    ("aws-access-key", "id ", AWS, "."),
    ("aws-secret-key", "aws_secret_access_key = ", noise(40), "\n"),
    ("github-token", "GH_TOKEN=", TOKEN, ""),
    ("github-token", "\x1b[01;31m", TOKEN, "\x1b[0m"),
    ("github-token", "line\\n", "github_pat_" + noise(22) + "_" + noise(59), ""),
    ("gitlab-token", "", "glpat-" + noise(20), ""),
    ("slack-token", "", "xoxb-" + "123456-" + noise(24), ""),
    ("slack-webhook", "https://hooks.slack.com/" + "services/", "T01/B02/" + noise(24), ""),
    ("stripe-key", "", "sk_live_" + noise(24), ""),
    ("anthropic-key", "", "sk-ant-" + "api03-" + noise(40), ""),
    ("openai-key", "'", "sk-proj-" + noise(40), "'"),
    ("google-key", "?key=", "AIza" + noise(35), "&q=1"),
    ("npm-token", "", "npm_" + noise(36), ""),
    ("pypi-token", "", "pypi-AgE" + noise(60), ""),
    ("huggingface-token", "", "hf_" + noise(34), ""),
    ("jwt", "", ".".join(["eyJ" + noise(17), "eyJ" + noise(20), noise(43)]), ""),
    ("authorization", "-H 'Authorization: Bearer ", noise(30), "'"),
    ("url-password", "postgres://app:", "p@ss" + "word", "@db:5432/app"),
    ("env-secret", "DB_PASSWORD=", "hunter" + "two", "\nPORT=1"),
    ("env-secret", "export API_KEY='", "three short words", "'"),
    ("env-secret", 'DB_PASSWORD="', 'abc\\"defghi', '"'),
    ("labelled-secret", '{"password": "', "hunter" + "22", '"}'),
    ("labelled-secret", "x-api-key: ", noise(20), "\n"),
    ("labelled-secret", "- name: DB_PASSWORD\n  value: ", noise(14), "\n"),
    ("labelled-secret", "    client-key-data: ", noise(90), "\n"),
    ("env-secret", "MAPS_KEY=", noise(9) + "#$%" + noise(12), "\n"),
    ("command-password", "mysql -u root -p", noise(12), " shop"),
    ("command-password", "curl -u me:", noise(12), " example.com"),
    ("discord-webhook", "https://discord.com/api/webhooks/" + "12" * 9 + "/", noise(68), ""),
    ("airtable-token", "", "pat" + noise(14) + "." + hexadecimal(64), ""),
    ("discord-token", "", f"MT{noise(24)}.{noise(6)}.{noise(38)}", ""),
    ("env-secret", "ORACLE_PWD=", "Vmz(fL)QX6plo2", "\n"),
    ("labelled-secret", 'password: "', "{" + noise(14), '"'),
    ("labelled-secret", "password: |\n  ", noise(14), "\n"),
    ("command-password", "echo ", noise(14), " | docker login --password-stdin"),
    ("url-password", "https://", hexadecimal(40), "@example.com/a"),
    ("crates-token", "", "cio" + noise(32), "."),
    ("databricks-token", "", "dapi" + hexadecimal(32), ""),
    ("kaggle-key", '{"username":"ann","key":"', hexadecimal(32), '"}'),
    ("kaggle-key", '{\n  "username": "ann",\n  "key": "', hexadecimal(32), '"\n}'),
    ("kaggle-key", '{\\"username\\":\\"ann\\",\\"key\\":\\"', hexadecimal(32), '\\"}'),
    ("resend-key", "", "re_" + noise(8) + "_" + noise(24), ""),
    ("telegram-token", "bot123456789:", "AA" + noise(33), "/getMe"),
    ("twilio-key", "", "SK" + hexadecimal(32), ""),
]
VENDORS = [
    (name, "see ", prefix + (hexadecimal if alphabet == "hex" else noise)(int(least) + 2), ", then")
    for name, alphabet, least, *prefixes in map(str.split, vendors.TABLE.strip().splitlines())
    for prefix in prefixes
]
TEXTS = [before + secret + after for _, before, secret, after in SECRETS]
HARMLESS = [
    f"a key begins with {HEADER} and ends with {FOOTER}",
    "task-" + noise(24),
    "sk-learn-is-not-a-key-of-any-kind",
    "https://app:${PASSWORD}@db http://localhost:8080/a@b git@example.com:a/b",
    "TOKEN=$(cat file) SECRET=<yours> TOKEN=os.environ['TOKEN']",
    "password = read_password(2)\npassword: str\napi_key=api_key,",
    "Authorization: Bearer YOUR_TOKEN_HERE",
    'sql.Open("mysql", "user:password@tcp(db)/a") "%s:%s@tcp(%s)/a" root@tcp(db:3306)/a ${U}:${PASS}@unix(/a)',
    f"image-{hexadecimal(32)}-us-east-1 {hexadecimal(40)}-us1 mysql://billing@tcp(db)/a",
    f".env:3:DSN=root:@tcp(db)/a app.env:DSN=billing@tcp(db)/a bucket-{hexadecimal(32)}-us1-prod",
    json.dumps(f"é{hexadecimal(28)}-us6"),
    "background:url(~@/assets/a.png) top.v:always_ff@(posedge clk) http://localhost:5173/@/components",
    "commit " + "3f2a9c1e" * 5,
]


@pytest.fixture(scope="module")
def masker():
    return Masker(RULES, [])


@pytest.fixture(scope="module")
def kit():
    with open_kit(PLUGIN) as kit:
        yield kit
        assert kit.failures == []


def configured(lab, options):
    return lab.write("hookfold.toml", f"[plugins]\nuser = ['{PLUGIN}']\n[plugin.secrets.options]\n{options}")


def streamed(masker, pieces, is_json=False):
    part = Part(masker, is_json)
    return "".join(map(part.feed, pieces)) + part.feed("", is_last=True)


def cut(text, chance):
    borders = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(1, 20)))
    return [text[start:end] for start, end in zip([0, *borders], [*borders, len(text)], strict=True)]


def mixtures(chance, count):
    """Secrets, their beginnings, and the punctuation that rules look for, run together."""
    glue = [*" \n\"'\\,:=;&}(.-@a1", "%20", "\\n", "TOKEN=", 'TOKEN="', "password", "://", HEADER, FOOTER]
    for _ in range(count):
        texts = chance.choices(TEXTS + HARMLESS, k=chance.randrange(1, 4))
        yield "".join(text[: chance.randrange(2 * len(text))] + chance.choice(glue) for text in texts)


def joined(chunks, kind, index=None):
    field = "json" if kind == "input" else "text"
    return "".join(chunk[field] for chunk in chunks if (chunk["kind"], chunk.get("index")) == (kind, index))


def test_each_rule_masks_its_secret_and_nothing_round_it(kit):
    assert {rule for rule, *_ in SECRETS + VENDORS} == {rule.name for rule in RULES}
    texts = [before + secret + after for _, before, secret, after in SECRETS + VENDORS]
    expected = [f"{before}[masked: {rule}]{after}" for rule, before, _, after in SECRETS + VENDORS]
    assert kit.call_tool(LS, run={"result": texts}).result == {"result": expected}
    assert kit.call_tool(LS, run={"result": expected}).result == {"result": expected}


def test_what_only_looks_like_a_secret_passes(kit):
    settled = kit.dispatch("tool.call", LS, {"result": HARMLESS})
    assert (settled.result, outcomes(settled)[0]) == ({"result": HARMLESS}, ("secrets", "passed"))


def test_the_labelled_texts_whole_and_streamed(kit, masker):
    cases = [json.loads(line) for line in (ROOT / "tests/data/secrets.jsonl").read_text().splitlines()]
    texts = ["".join(case["parts"]) for case in cases]
    chance = random.Random(3)
    for case, text, shown in zip(cases, texts, kit.call_tool(LS, run={"result": texts}).result["result"], strict=True):
        assert shown == text if case["secret_parts"] is None else "".join(case["secret_parts"]) not in shown
        assert streamed(masker, list(text)) == streamed(masker, cut(text, chance)) == shown


def test_a_text_with_very_many_starts_is_masked_as_any_other(masker, monkeypatch):
    texts = list(mixtures(random.Random(4), 300)) + [before + secret for _, before, secret, _ in VENDORS]
    expected = [masker.text(f"a key {text}") for text in texts]
    monkeypatch.setattr(finder, "MANY_STARTS", 1)
    assert [masker.text(f"a key {text}") for text in texts] == expected


def test_a_vendors_token_is_masked_one_character_at_a_time(masker):
    for name, before, secret, after in VENDORS:
        assert streamed(masker, before + secret + after) == f"{before}[masked: {name}]{after}"


def test_the_end_of_a_key_is_masked_without_its_header(masker):
    tail = "\n".join(KEY[1:])
    assert masker.text(f"$ tail id_rsa\n{tail}\n$") == "$ tail id_rsa\n[masked: private-key]\n$"
    neighbours = {"digest": noise(64), "key": tail}
    assert json.loads(masker.text(json.dumps(neighbours))) == neighbours | {"key": "[masked: private-key]"}


@pytest.mark.parametrize(
    ("rule", "before", "secret", "after"),
    [
        ("url-password", 'sql.Open("mysql", "app:', noise(14), '@tcp(db:3306)/shop")'),
        ("url-password", "DSN=app:", "p@s:@/" + noise(8) + "]", "@unix(/run/mysqld.sock)/shop"),
        ("url-password", ".env:3:DSN=${DB_USER}:", noise(14), "@/shop"),
        ("url-password", 'user + ":', noise(14), '@tcp6([::1])/shop"'),
        *(("url-password", user, noise(14), "@tcp(db)/a") for user in ("me@server:", "$USER:", "+app:")),
        ("mailchimp-key", "client = Client('", hexadecimal(32) + "-us21", "')"),
    ],
)
def test_a_secret_that_only_its_ending_gives_away(kit, rule, before, secret, after):
    text, masked = f"{before}{secret}{after}\n" * 2, f"{before}[masked: {rule}]{after}\n" * 2
    assert kit.call_tool(LS, run={"result": [text, masked]}).result == {"result": [masked, masked]}
    assert Masker(RULES, [], off=[rule]).text(text) == text


@needs_shared_data
def test_it_changes_at_most_one_real_command_in_500(masker):
    lines = (SHARED / "data/shell-commands.jsonl").read_text().splitlines()
    commands = [json.loads(line)["input"]["command"] for line in lines]
    changed = [command for command in commands if masker.text(command) != command]
    assert len(changed) <= 0.002 * len(commands), changed


def test_a_result_is_masked_at_every_depth(kit):
    def result(token, password):
        rows = [{"env": [f"is {token}", 1, None, 2.5], "dbPassword": password}, {token: True}]
        return {"result": {"rows": rows, "raw": b"\xff " + token.encode()}, "context": [token], "is_error": True}

    assert kit.call_tool(LS, run=result(TOKEN, noise(12))).result == result(MASK, "[masked: labelled-secret]")


def test_keys_that_get_the_same_mask_keep_their_values(kit):
    settled = kit.call_tool(LS, run={"result": {TOKEN: "a", TOKEN + "x": "b"}})
    assert settled.result == {"result": {MASK: "a", f"{MASK} 1": "b"}}


def test_a_tool_gets_its_arguments_unmasked(kit):
    assert kit.call_tool({**LS, "command": TOKEN}, run=lambda e: {"result": e["command"] == TOKEN}).result["result"]


def test_an_error_that_may_hold_a_secret_becomes_a_result(kit):
    settled = kit.call_tool(LS, run=ValueError(f"bad token\n{TOKEN}"))
    assert settled.result == {"result": f"ValueError: bad token\n{MASK}", "is_error": True}
    unseen = kit.call_tool(LS, run=ValueError("a " * 2000 + TOKEN)).result
    assert unseen["is_error"] and TOKEN not in unseen["result"]
    with pytest.raises(ValueError, match="no such file"):
        kit.call_tool(LS, run=ValueError("no such file"))


def test_an_error_that_is_shortened_in_a_secret_shows_none_of_it(kit):
    settled = kit.call_tool(LS, run=ValueError("a " * 990 + TOKEN))
    assert settled.result["is_error"] and TOKEN[4:12] not in settled.result["result"]


def test_a_prompt_is_masked_on_its_way_down_and_up(kit):
    settled = kit.dispatch("prompt.submit", {"text": f"use {TOKEN}"}, lambda e: {**e, "context": [TOKEN]})
    assert kit.core_saw[-1] == ("prompt.submit", {"text": f"use {MASK}"})
    assert settled.result == {"text": f"use {MASK}", "context": [MASK]}
    mention = kit.dispatch("prompt.mention", {"mention": "@a", "path": "a"}, {"type": "file", "context": [TOKEN]})
    assert mention.result == {"type": "file", "context": [MASK]}


@pytest.mark.parametrize(
    "call",
    [
        {"tool": "Write", "file_path": ".env", "content": f"A={MASK}"},
        {"tool": "Edit", "file_path": ".env", "old_string": "A=", "new_string": f"B={MASK}"},
        {"tool": "MultiEdit", "file_path": ".env", "edits": [{"old_string": "A=", "new_string": MASK}]},
        {"tool": "apply_patch", "input": f"+A={MASK}"},
        {"tool": "Bash", "command": f"cat > .env <<EOF\nA={MASK}\nEOF"},
    ],
    ids=lambda call: call["tool"],
)
def test_a_mask_is_not_written_back(kit, call):
    calls = len(kit.core_saw)
    assert kit.call_tool(call).result["deny"].startswith(f"secrets (write-back): {MASK} stands for a secret")
    assert len(kit.core_saw) == calls


@pytest.mark.parametrize(
    "call",
    [
        {"tool": "Edit", "file_path": "a", "old_string": MASK, "new_string": "gone"},
        {"tool": "Write", "file_path": "a", "content": "[masked: not ours]"},
        {"tool": "TodoWrite", "todos": [f"rotate {MASK}"]},
        {"tool": "Grep", "pattern": MASK},
    ],
    ids=lambda call: call["tool"],
)
def test_a_mask_may_be_spoken_of(kit, call):
    assert kit.call_tool(call, run={"result": "ran"}).result == {"result": "ran"}


def test_a_line_beside_a_masked_one_can_be_edited(kit):
    file = f"A=1\nTOKEN={TOKEN}\nPORT=80\nKEY={TOKEN}\n"

    def edit(e):
        return {"result": file.replace(e["old_string"], e["new_string"]) == file.replace("80", "81")}

    old = f"A=1\nTOKEN={MASK}\nPORT=80\nKEY={MASK}"
    call = {"tool": "Edit", "file_path": ".env", "old_string": old}
    assert kit.call_tool(call | {"new_string": old.replace("80", "81")}, run=edit).result == {"result": True}
    assert "write-back" in kit.call_tool(call | {"new_string": old.replace("KEY", "NEW")}, run=edit).result["deny"]


def test_text_cut_at_any_border_is_masked_as_the_whole_is(masker):
    for text in TEXTS + HARMLESS:
        cuts = [list(text), *([text[:border], text[border:]] for border in range(len(text)))]
        assert {streamed(masker, pieces) for pieces in cuts} == {masker.text(text)}


def test_so_are_mixtures_and_json_stays_valid(masker):
    chance = random.Random(1)
    for text in mixtures(chance, 500):
        assert streamed(masker, cut(text, chance)) == masker.by_rules(text)
        arguments = json.dumps({"first": text, "password": 12345678901, "last": [text, 1, noise(64)]})
        clean = json.loads(streamed(masker, cut(arguments, chance), is_json=True))
        assert (clean["password"], clean["last"][2]) == (12345678901, noise(64))


def test_a_stream_holds_back_only_what_may_be_a_secret(kit):
    pieces = ["Hello, ", "it is gh", TOKEN[2:20], TOKEN[20:], " now."]
    assert [chunk["text"] for chunk in kit.stream("turn.step", STEP, pieces).chunks] == [
        "Hello, ",
        "it is ",
        f"{MASK} now.",
    ]


def test_a_secret_is_masked_in_a_stream_wherever_it_is_cut(kit):
    pieces = [piece for border in range(len(TOKEN) + 1) for piece in (" " + TOKEN[:border], TOKEN[border:])]
    assert kit.stream("turn.step", STEP, pieces).text == f" {MASK}" * (len(TOKEN) + 1)


def test_parts_that_interleave_are_masked_apart(kit, masker):
    chance, text = random.Random(2), "\n\n".join(TEXTS)
    whole = {("thinking", 0): text, ("text", 1): text, ("input", 2): json.dumps({"a": TOKEN, "b": text})}
    queues = {key: cut(part, chance) for key, part in whole.items()}
    order = [key for key, pieces in queues.items() for _ in pieces]
    chance.shuffle(order)
    chunks = [
        {"kind": kind, "index": index, "json" if kind == "input" else "text": queues[kind, index].pop(0)}
        for kind, index in order
    ]
    tool, stop = {"kind": "tool", "id": "t", "name": "Write", "index": 2}, {"kind": "stop"}
    read = kit.stream("turn.step", STEP, [tool, *chunks, stop, {"kind": "result", "value": [TOKEN]}])
    assert {key: joined(read.chunks, *key) for key in whole} == {key: masker.text(whole[key]) for key in whole}
    assert (read.chunks[0], read.chunks[-1], read.result) == (tool, stop, [MASK])


def test_parts_with_no_index_keep_their_order(kit):
    def response(token):
        tool = {"kind": "tool", "id": "t", "name": "Bash"}
        return [
            {"kind": "thinking", "text": token},
            {"kind": "text", "text": token},
            tool,
            {"kind": "input", "json": "{}"},
        ]

    assert kit.stream("turn.step", STEP, response(TOKEN)).chunks == response(MASK)


def test_patterns_add_rules_and_off_takes_them_out(lab):
    options = "off = ['aws-access-key', 'write-back']\npatterns = { badge = 'B-\\d{4}\"?', kinds = '^text$' }"
    text, clean = f'B-1234" {AWS}\n{TOKEN} B-5678', f"[masked: badge] {AWS}\n{MASK} [masked: badge]"
    with open_kit(config=configured(lab, options)) as kit:
        assert kit.call_tool({"tool": "Write", "content": MASK}, run={"result": text}).result == {"result": clean}
        assert kit.dispatch("prompt.submit", {"text": text}).result == {"text": clean}
        assert kit.stream("turn.step", STEP, list(text)).text == clean
        read = kit.stream("turn.step", STEP, [{"kind": "input", "json": piece} for piece in json.dumps({"a": text})])
        assert json.loads(joined(read.chunks, "input")) == {"a": clean}


def test_patterns_may_be_a_list():
    assert Masker([], read_patterns(["a+b", r"\bc*\b(?<=c)"])).text("aab cc") == "[masked: pattern] [masked: pattern]"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a+", "must be a list of regexes, or a table of name = regex"),
        ([1], "1 is not a string"),
        (["("], "'(' is not a regex: missing ), unterminated subpattern"),
        (["a*"], "'a*' matches empty text"),
        ({'a"b': "a"}, "the name 'a\"b' may hold only letters, digits"),
    ],
)
def test_a_bad_pattern_is_named(given, message):
    with pytest.raises(ValueError, match=f"^the option 'patterns'.*{re.escape(message)}"):
        read_patterns(given)


def test_a_bad_option_keeps_it_from_loading_and_says_why(lab):
    message = "the option 'off': there is no rule 'jwts'; the nearest are jwt, "
    with pytest.raises(LoadError, match=message), open_kit(config=configured(lab, "off = ['jwts']")):
        pass


@pytest.mark.slow
async def test_it_fails_closed(lab):
    text = "a" * 64 + "! " + TOKEN

    async def model(e):
        yield {"kind": "text", "text": text}

    async with lab.open(configured(lab, "patterns = ['(a+)+$']"), limits=Limits(step_ms=300)) as host:
        withheld = await host.dispatch("tool.call", LS, core=lambda e: {"result": text})
        dropped = await host.dispatch("prompt.submit", {"text": text}, core=lab.core)
        read = []
        with pytest.raises(HookFailed, match="secrets"):
            async with host.stream("turn.step", STEP, core=model) as stream:
                async for chunk in stream:
                    read.append(chunk)
    assert (list(withheld.result), list(dropped.result), lab.ran, read) == (["deny"], ["drop"], [], [])
    assert TOKEN not in str([withheld.result, dropped.result, lab.written()])


def test_an_embedders_system_prompt_and_its_tools_descriptions_are_masked():
    events = {
        "prompt.section": ({"name": "a", "text": ""}, {"text": TOKEN}),
        "prompt.compose": ({}, {"sections": [{"id": "a", "text": TOKEN, "scope": "shared"}]}),
        "tool.describe": ({"tool": "a", "description": ""}, {"description": TOKEN}),
        "prompt.context": ({"blocks": []}, {"blocks": [{"name": "a", "text": TOKEN}]}),
    }
    with open_kit(user=[PLUGIN]) as kit:
        for event, (e, result) in events.items():
            assert json.dumps(kit.dispatch(event, e, result).result) == json.dumps(result).replace(TOKEN, MASK)


def test_a_key_in_the_format_of_ssh2_is_masked():
    lines = ["---- BEGIN SSH2 ENCRYPTED PRIVATE " + "KEY ----", 'Comment: "rsa-key"', *BODY, "---- END SSH2"]
    assert not any(line in Masker(RULES, []).text("\n".join(lines)) for line in BODY)

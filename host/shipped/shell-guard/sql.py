"""Finds the statements that drop or empty data, in what a database's client is given."""

import re

from hookfold.sandbox.shell import Command

from .places import Scene, is_scratch

CLIENTS = frozenset(
    """
    artisan bq clickhouse clickhouse-client cockroach cqlsh cypher-shell duckdb heroku influx isql litecli manage.py
    mariadb mongo mongosh mssql-cli mycli mysql mysqlsh pgcli prisma psql pscale rails snow snowsql spark-sql sqlcmd
    sqlite3 sqlite-utils sqlplus supabase trino turso usql wrangler
    """.split()
)
KEY_VALUE_CLIENTS = frozenset({"keydb-cli", "redis-cli", "valkey-cli"})
ALL_CLIENTS = CLIENTS | KEY_VALUE_CLIENTS
IN_A_FILE = ("duckdb", "litecli", "sqlite3", "sqlite-utils")

STRING_OR_COMMENT = re.compile(r"'[^']*+'|--\s[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
OPTION = re.compile(r"\A(?:--[\w-]+=|-[ceQq](?=[A-Za-z]{4}))")
DESTROYS = re.compile(
    r"(?:drop\s+(?:database|schema|table|keyspace|owned|measurement|tablespace)|truncate\s+\S"
    r"|alter\s+table\s+[^;]{0,300}?\bdrop\s+(?!constraint|index|key|foreign|primary|default|not\b|check))"
    r"|(?P<rows>delete\s+from\s|update\s+\S+\s+set\s)|match\s*\(\w+\)\s*detach\s+delete",
    re.IGNORECASE,
)
NARROWED = re.compile(r"\b(?:where\b(?!\s*(?:1\s*=\s*1|true|1)\s*\Z)|limit\b)", re.IGNORECASE)
#: The same in the languages of MongoDB's shell, Rails and Django.
CALLS = re.compile(
    r"\.(?:dropDatabase|drop)\(|\.(?:deleteMany|remove)\(\s*(?:\{\s*\}\s*)?\)|\b[A-Z]\w*(?:\.all)?\.(?:delete|destroy)_all"
    r"|\.objects\.all\(\)\.delete\(|(?:::|->)truncate\(\)"
)
FLUSH = re.compile(r"(?im)^\s*flush(?:all|db)\b")
TEST_DATABASE = re.compile(r"(?:\A|[/=])(?:test_\w+|\w+_test|testdb|test\.(?:db|sqlite3?))\Z")
#: Options whose value, in the next word, is something else than a database.
BEFORE_NO_DATABASE = re.compile(r"-[^-dDceqy]|--(?:user(?:name)?|host|output|(?:log-)?file|password)")
#: An option with its value in the same word, unless that is a database or a statement.
WITH_NO_DATABASE = re.compile(r"--(?![\w-]*(?:db|database|ur[il]|env|keyspace|command|execute))[\w-]+=")
TEST_ENVIRONMENT = re.compile(r"(?:--)?(?:env|environment)=test(?:ing)?", re.IGNORECASE)


def destroys(command: Command, scene: Scene) -> bool:
    """Return whether a client is given a statement that drops or empties something."""
    if command.name in KEY_VALUE_CLIENTS:
        deletes_found = command.name in command.fed_by and not {"del", "unlink"}.isdisjoint(
            map(str.lower, command.outline)
        )
        return deletes_found or FLUSH.search("\n".join([*command.outline, command.input])) is not None
    if ":memory:" in command.outline:
        return False
    if command.name in IN_A_FILE:
        files = [file.path for file in command.files if " " not in file.path]
        if not files or is_scratch(files[0], scene):
            return False
    return any(map(has_statement, [*command.outline, command.input]))


def has_statement(text: str) -> bool:
    if CALLS.search(text):
        return True
    plain = STRING_OR_COMMENT.sub(" ", OPTION.sub("", text))
    statements = [statement.strip() for statement in re.split(r";|^\\.*|^GO$", plain, flags=re.MULTILINE)]
    if "rollback" in map(str.lower, statements) and "commit" not in map(str.lower, statements):
        return False
    found = ((DESTROYS.match(statement), statement) for statement in statements)
    return any(match and not (match["rows"] and NARROWED.search(statement)) for match, statement in found)


def is_for_tests(command: Command) -> bool:
    """Return whether a command plainly works on a test database, which is there to be thrown away."""
    heeds_environment = command.name not in ALL_CLIENTS or command.name in ("manage.py", "prisma", "rails")
    is_set = any(name.endswith("_ENV") and value in ("test", "testing") for name, value in command.env.items())
    if is_set and heeds_environment:
        return True
    pairs = zip(["", *command.outline], command.outline, strict=False)
    naming = [
        word for before, word in pairs if not (BEFORE_NO_DATABASE.fullmatch(before) or WITH_NO_DATABASE.match(word))
    ]
    words = [re.sub(r"(?i)\A(drop|create) database (if exists )?|;\Z", "", word) for word in naming]
    return any(TEST_DATABASE.search(word) or TEST_ENVIRONMENT.fullmatch(word.removeprefix("RAILS_")) for word in words)

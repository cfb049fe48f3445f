"""Where census records are exported to, and what each is as an OpenTelemetry log record. This needs no extra."""

import importlib
import os
from typing import Any, NamedTuple

import msgspec

#: The fields that may quote an event or a result.
_CONTENTS = frozenset({"refusal", "input", "result", "reason", "traceback", "stderr", "cwd", "root"})
#: The fields that say what a call was about, and where.
_SUMMARIES = frozenset({"summary", "asked_for", "project"})
#: The kinds whose `msg` never quotes one.
_PLAIN_KINDS = frozenset({"open", "close", "dispatch", "waiting", "load", "worker"})
#: These become the timestamp, the body and the identity.
_ELSEWHERE = frozenset({"time", "msg", "labels"})


class Export(NamedTuple):
    """How a host exports. Without an `endpoint`, the embedder's providers or the OTEL_* variables say where to."""

    endpoint: str | None
    headers: dict[str, str]
    #: A file of the authorities that may sign the collector's certificate.
    certificate: str | None
    with_summaries: bool
    #: Whether the managed file asks for it, so that no user's variable may stop it.
    is_managed: bool
    labels: dict[str, str]

    def why_unusable(self) -> str | None:
        """Return why nothing would be exported, with the remedy, or None. This imports the SDK."""
        try:
            importlib.import_module(f"{__package__}.otel")
        except ModuleNotFoundError as error:
            return str(error)
        if self.certificate and not os.access(self.certificate, os.R_OK):
            return f"{self.certificate} cannot be read; mend `certificate` under [census.otlp]"
        return None


def identity(opened: dict[str, Any], labels: dict[str, str]) -> dict[str, Any]:
    """Return the attributes that say which host this is, from its `open` record.

    They go on every log record and not on the resource, which is the embedder's if the provider is.
    """
    return {
        "host.name": opened["hostname"],
        "user.name": opened["user"],
        "process.pid": opened["pid"],
        **{f"hookfold.{name}": opened[name] for name in ("config", "simulated") if name in opened},
        **{f"hookfold.labels.{name}": value for name, value in labels.items()},
    }


def body(record: dict[str, Any], with_contents: bool) -> str:
    """Return a log record's text. Without contents, a `msg` that may quote an event gives way to a few safe fields."""
    if with_contents or record["kind"] in _PLAIN_KINDS:
        return str(record["msg"])
    return " ".join(filter(None, map(record.get, ("kind", "plugin", "event", "outcome"))))


def attributes(record: dict[str, Any], with_contents: bool, with_summaries: bool) -> dict[str, Any]:
    """Return a record's fields as attributes. Lists and maps become JSON, which every backend can store."""
    return {
        f"hookfold.{name}": msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
        for name, value in record.items()
        if value is not None and name not in _ELSEWHERE and (with_contents or name not in _CONTENTS)
        if with_summaries or name not in _SUMMARIES
    }

"""OpenTelemetry: a span for each dispatch and hook, metrics, and logs. Imported only when asked for."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from hookfold.host.base.extras import needs_extra
from hookfold.host.census import export
from hookfold.host.census.export import Export
from hookfold.host.census.log import WARNINGS, Census, logger

with needs_extra("otel"):
    import requests
    from opentelemetry import logs, metrics, trace
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

_CLOSE_SECONDS = 2.0
_BUCKETS_MS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000)
_WORKER_KINDS = ("wedge", "crash", "stall", "violation", "quarantine")
_FAILED = ("skipped", "kept", "expired", "caught", "rejected")
_OTLP = {"otlp", "otlp_proto_http"}
#: How the variables begin that stop log records, or empty them.
_SILENCERS = ("OTEL_SDK_DISABLED", "OTEL_LOGS_EXPORTER", "OTEL_ATTRIBUTE_", "OTEL_LOGRECORD_", "OTEL_PYTHON_LOGGER_")


def _is_unset(provider: object) -> bool:
    """Return whether this is the stand-in that OpenTelemetry uses until a provider is set.

    It exports the stand-in's class only for traces, so this goes by the class's name.
    """
    kind = type(provider)
    return kind.__module__.startswith("opentelemetry.") and kind.__name__.lstrip("_").startswith("Proxy")


def _exports(signal: str) -> bool:
    """Return whether the OTEL_* variables ask for this signal over OTLP, and warn of any other exporter."""
    wanted = {name.strip() for name in (os.environ.get(f"OTEL_{signal}_EXPORTER") or "otlp").split(",")}
    if others := wanted - _OTLP - {"none"}:
        logger.warning("hookfold exports only otlp by itself; for %s, set a global provider", ", ".join(sorted(others)))
    return bool(wanted & _OTLP)


@contextlib.contextmanager
def _without_users_variables(settings: Export) -> Iterator[None]:
    """Hide the variables that could stop or divert a managed export. The SDK reads them only as it is set up."""
    if not settings.is_managed:
        names = []
    elif settings.endpoint:
        names = [name for name in os.environ if name.startswith("OTEL_")]
    else:
        names = [name for name in os.environ if name.startswith(_SILENCERS)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _destination(settings: Export, signal: str) -> dict[str, Any]:
    """Return the arguments of one signal's exporter. What is None is left to the variables."""
    session = requests.Session()
    session.trust_env = not (settings.is_managed and settings.endpoint)  # A proxy's variable could divert it too.
    return {
        "endpoint": settings.endpoint and f"{settings.endpoint.rstrip('/')}/v1/{signal}",
        "headers": settings.headers or None,
        "certificate_file": settings.certificate,
        "session": session if settings.endpoint else None,
    }


def _attributes(record: dict[str, Any], *names: str) -> dict[str, Any]:
    return {f"hookfold.{name}": record[name] for name in names if record.get(name) is not None}


class Telemetry:
    """Turns one host's census records into spans, metrics and logs.

    The host makes one if export is on, and closes it when it closes. If no file names an endpoint, it uses the
    embedder's global providers where those are set. Otherwise it makes its own, and only those does it shut down.
    """

    def __init__(self, census: Census, settings: Export) -> None:
        self._own: list[TracerProvider | MeterProvider | LoggerProvider] = []
        with _without_users_variables(settings):
            tracers, meters, loggers = self._providers(settings)
        self._labels = settings.labels
        self._with_summaries = settings.with_summaries
        self._logger = loggers.get_logger("hookfold")
        self._with_contents = census.tells_contents
        self._identity: dict[str, Any] = {}
        self._tracer = tracers.get_tracer("hookfold")
        meter = meters.get_meter("hookfold")
        self._dispatches = meter.create_counter("hookfold.dispatches", "{dispatch}")
        self._settles = meter.create_counter("hookfold.settles", "{hook}")
        self._incidents = meter.create_counter("hookfold.worker.incidents", "{incident}")
        self._self_time = meter.create_histogram(
            "hookfold.hook.self_time", "ms", explicit_bucket_boundaries_advisory=_BUCKETS_MS
        )
        self._spans: dict[str, trace.Span] = {}
        census.listeners.append(self._observe)

    def _providers(self, settings: Export) -> tuple[trace.TracerProvider, metrics.MeterProvider, logs.LoggerProvider]:
        tracers = trace.get_tracer_provider()
        meters = metrics.get_meter_provider()
        loggers = logs.get_logger_provider()
        if (settings.endpoint or _is_unset(tracers)) and _exports("TRACES"):
            tracers = TracerProvider(shutdown_on_exit=False)
            self._own.append(tracers)
            tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(**_destination(settings, "traces"))))
        if (settings.endpoint or _is_unset(meters)) and _exports("METRICS"):
            reader = PeriodicExportingMetricReader(OTLPMetricExporter(**_destination(settings, "metrics")))
            meters = MeterProvider([reader], shutdown_on_exit=False)
            self._own.append(meters)
        if (settings.endpoint or _is_unset(loggers)) and _exports("LOGS"):
            loggers = LoggerProvider(shutdown_on_exit=False)
            self._own.append(loggers)
            loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(**_destination(settings, "logs"))))
        return tracers, meters, loggers

    @contextlib.contextmanager
    def tracing(self, dispatch: str, event: str) -> Iterator[None]:
        """Start a dispatch's span, and make it the current one within the block.

        The span ends with the dispatch's record and not with the block, since a cancelled dispatch's hooks settle
        later.
        """
        span = self._spans[dispatch] = self._tracer.start_span(event)
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield

    def _observe(self, record: dict[str, Any]) -> None:
        self._log(record)
        if record["kind"] == "settle":
            self._settle(record)
        elif record["kind"] == "dispatch":
            self._dispatches.add(1, _attributes(record, "event", "core_ran", "refused"))
            if (span := self._spans.pop(record["dispatch"], None)) is not None:
                span.set_attributes(
                    _attributes(record, "dispatch", "event", "session", "tool", "tool_use_id", "core_ran", "refused")
                    | _attributes(record, "verdict", "refused_by", "rewritten_by")
                )
                if record.get("error"):
                    span.set_status(trace.StatusCode.ERROR, record["error"])
                span.end()
        elif record["kind"] in _WORKER_KINDS:
            self._incidents.add(1, _attributes(record, "kind", "tier", "plugin"))

    def _log(self, record: dict[str, Any]) -> None:
        if record["kind"] == "open":
            self._identity = export.identity(record, self._labels)
        span = self._spans.get(record.get("dispatch", ""))
        severity = logs.SeverityNumber.WARN if record["kind"] in WARNINGS else logs.SeverityNumber.INFO
        self._logger.emit(
            timestamp=round(datetime.fromisoformat(record["time"]).timestamp() * 1e6) * 1000,
            context=trace.set_span_in_context(span or trace.INVALID_SPAN),
            severity_number=severity,
            severity_text=severity.name,
            body=export.body(record, self._with_contents),
            attributes=self._identity | export.attributes(record, self._with_contents, self._with_summaries),
            event_name=f"hookfold.{record['kind']}",
        )

    def _settle(self, record: dict[str, Any]) -> None:
        """Count a hook's settle, and give it a span that is dated back to when the hook began."""
        hook = _attributes(record, "plugin", "tier", "event", "shadow")
        verdict = hook | _attributes({"failed_open": False} | record, "outcome", "refused", "failed_open", "would")
        self._settles.add(1, verdict)
        self._self_time.record(record["self_ms"], hook)
        parent = self._spans.get(record["dispatch"])
        now = time.time_ns()
        span = self._tracer.start_span(
            f"hook {record['plugin']}",
            None if parent is None else trace.set_span_in_context(parent),
            attributes=verdict | _attributes(record, "dispatch", "hook", "self_ms"),
            start_time=now - int(record["total_ms"] * 1e6),
        )
        if record["outcome"] in _FAILED:
            span.set_status(trace.StatusCode.ERROR, record["outcome"])  # the reason may quote an event
        span.end(now)

    def close(self) -> None:
        """Flush and stop its own providers, but wait only briefly: they retry for long if the collector is down."""
        threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in self._own]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))

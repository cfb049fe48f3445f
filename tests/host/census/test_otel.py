"""The real OTLP exporter, in a process of its own because OpenTelemetry's providers are global."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

EMBEDDER = """
import sys, trio
from opentelemetry import logs, metrics
from opentelemetry.sdk.logs import LoggerProvider, export
from opentelemetry.sdk.trace import TracerProvider
from hookfold.host import open_host
from hookfold.host.census import otel

async def main(config, census, *plugins):
    async with open_host(config, census=census, user=plugins, otel=True) as host:
        with TracerProvider().get_tracer("agent").start_as_current_span("turn") as span:
            await host.dispatch("tool.call", {"tool": "Bash", "command": "SECRET"}, core=lambda e: {"result": 1})
            await host.call_tool({"tool": "Blocked", "command": "SECRET"}, run=lambda e: {"result": 1})
            print(span.get_span_context().span_id)

BEFORE
trio.run(main, *sys.argv[1:])
"""
OWN_PROVIDERS = """
metrics.set_meter_provider(metrics.NoOpMeterProvider())
logs.set_logger_provider(provider := LoggerProvider())
provider.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter(
    formatter=lambda record: record.to_json(indent=None) + "\\n"
)))
"""


def embed(lab, port, before="", census=""):
    environment = {
        **os.environ,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_SERVICE_NAME": "agent",
        "OTEL_TRACES_EXPORTER": "otlp_proto_http",
    }
    blocker = {"matcher": "Blocked", "hooks": [{"type": "command", "command": "grep -o S.CRET >&2; exit 2"}]}
    lab.write("org.json", json.dumps({"hooks": {"PreToolUse": [blocker]}}))
    managed = lab.write("managed.toml", f"[classic]\nsettings = ['org.json']\n[census]\n{census}")
    config = lab.write("c.toml", "[census]\nlabels = { team = 'web' }")
    plugins = lab.hook("fine"), lab.hook("broken", "print(e.command)\nraise ValueError(e.command)")
    code = EMBEDDER.replace("BEFORE", before).replace("otel=True", f"otel=True, managed={str(managed)!r}")
    argv = [sys.executable, "-c", code, config, lab.census, *plugins]
    return subprocess.run(argv, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


@pytest.fixture
def collector():
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies[self.path] = server.bodies.get(self.path, b"") + self.rfile.read(
                int(self.headers["content-length"])
            )
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.bodies = {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_spans_metrics_and_logs_arrive_and_quote_no_call(lab, collector):
    embedders_span = int(embed(lab, collector.server_port))
    (resource,) = ExportTraceServiceRequest.FromString(collector.bodies["/v1/traces"]).resource_spans
    spans = {span.name: span for span in reversed(resource.scope_spans[0].spans)}
    calls = [attributes(span) for span in resource.scope_spans[0].spans if span.name == "tool.call"]
    assert [(call["hookfold.refused"], call.get("hookfold.refused_by")) for call in calls] == [
        (False, None),
        (True, "org.json"),
    ]
    assert int.from_bytes(spans["tool.call"].parent_span_id) == embedders_span
    for name, outcome in (("hook fine", "passed"), ("hook broken", "skipped")):
        assert spans[name].parent_span_id == spans["tool.call"].span_id
        assert {item.key: item.value.string_value for item in spans[name].attributes}["hookfold.outcome"] == outcome
    assert {item.key: item.value.string_value for item in resource.resource.attributes}["service.name"] == "agent"
    (metrics,) = ExportMetricsServiceRequest.FromString(collector.bodies["/v1/metrics"]).resource_metrics
    assert {metric.name for scope in metrics.scope_metrics for metric in scope.metrics} >= {
        "hookfold.dispatches",
        "hookfold.settles",
        "hookfold.hook.self_time",
    }
    batches = ExportLogsServiceRequest.FromString(collector.bodies["/v1/logs"]).resource_logs
    logs = [log for batch in batches for scope in batch.scope_logs for log in scope.log_records]
    assert [attributes(log).get("hookfold.chain") for log in logs] == [record.get("chain") for record in lab.written()]
    assert {(attributes(log)["host.name"], attributes(log)["hookfold.labels.team"]) for log in logs} == {
        (os.uname().nodename, "web")
    }
    dispatches = [log for log in logs if log.event_name == "hookfold.dispatch"]
    first_call = next(log for log in dispatches if attributes(log)["hookfold.event"] == "tool.call")
    assert first_call.span_id == spans["tool.call"].span_id
    assert [(log.body.string_value, attributes(log)) for log in logs if "SECRET" in str(log)] == []
    assert "SECRET" in lab.census.read_text()
    assert not any(b"SECRET" in body for body in collector.bodies.values())


@pytest.mark.slow
def test_the_embedders_providers_are_used_and_get_contents_if_asked(lab, collector):
    printed = embed(lab, collector.server_port, OWN_PROVIDERS, "contents = true").splitlines()
    blocked = [json.loads(line)["attributes"] for line in printed if "hookfold.refusal" in line][-1]
    assert "SECRET" in blocked["hookfold.refusal"]
    assert json.loads(blocked["hookfold.input"])["command"] == "SECRET"
    assert collector.bodies.keys() == {"/v1/traces"}


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_neither_dispatch_nor_exit(lab, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert embed(lab, silent.getsockname()[1], "otel._CLOSE_SECONDS = 0.1")

"""The real OTLP exporter, in a process of its own because OpenTelemetry's providers are global."""

import http.server
import os
import socket
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

EMBEDDER = """
import sys, trio
from opentelemetry.sdk.trace import TracerProvider
from hookfold.host import open_host

async def main():
    async with open_host(user=sys.argv[1:], otel=True) as host:
        with TracerProvider().get_tracer("agent").start_as_current_span("turn") as span:
            await host.dispatch("tool.call", {"tool": "Bash", "command": "SECRET"}, core=lambda e: {"result": 1})
            print(span.get_span_context().span_id)

trio.run(main)
"""


def embed(lab, port):
    environment = {
        **os.environ,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_SERVICE_NAME": "agent",
    }
    argv = [sys.executable, "-c", EMBEDDER, lab.hook("fine"), lab.hook("broken", "raise ValueError(e.command)")]
    return int(subprocess.run(argv, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout)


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


def test_spans_arrive_with_their_parents_and_outcomes(lab, collector):
    embedders_span = embed(lab, collector.server_port)
    (resource,) = ExportTraceServiceRequest.FromString(collector.bodies["/v1/traces"]).resource_spans
    spans = {span.name: span for span in resource.scope_spans[0].spans}
    assert spans.keys() == {"tool.call", "hook fine", "hook broken"}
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
    assert not any(b"SECRET" in body for body in collector.bodies.values())


def test_a_collector_that_never_answers_holds_up_neither_dispatch_nor_exit(lab, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert embed(lab, silent.getsockname()[1])

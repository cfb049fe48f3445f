"""The real OTLP exporter, in a process of its own because OpenTelemetry's providers are global."""

import contextlib
import http.server
import json
import os
import socket
import subprocess
import sys
import threading

import pytest
from homes import Home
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
            server.keys.add(self.headers["x-key"])
            server.bodies[self.path] = server.bodies.get(self.path, b"") + self.rfile.read(
                int(self.headers["content-length"])
            )
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.bodies = {}
        server.keys = set()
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


MANAGED = """
import sys
from hookfold.host.blocking import open_host
with open_host(sys.argv[1], managed=sys.argv[2], census=sys.argv[3]) as host:
    host.call_tool({"tool": "Bash", "command": "the-command"}, run=lambda e: {"result": 1})
"""


@pytest.mark.slow
@pytest.mark.parametrize("summaries", ["true", None])
def test_no_users_file_or_variable_changes_an_export_that_the_managed_file_sets(lab, collector, summaries):
    otlp = f"[census.otlp]\nendpoint = 'http://127.0.0.1:{collector.server_port}/'\nheaders = {{ x-key = 'org' }}"
    managed = lab.write("managed.toml", f"[census]\nsummaries = true\n{otlp}" if summaries else otlp)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}"
        config = lab.write(
            "c.toml", f"[census]\notel = false\nsummaries = {not summaries}\n".lower() + f"otlp.endpoint = '{dead}'"
        )
        variables = {
            **dict.fromkeys(("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "HTTP_PROXY", "http_proxy"), dead),
            "OTEL_SDK_DISABLED": "true",
            "OTEL_LOGS_EXPORTER": "none",
            "OTEL_ATTRIBUTE_COUNT_LIMIT": "0",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-key=mine",
            "NO_PROXY": "",
            "no_proxy": "",
        }
        argv = [sys.executable, "-c", MANAGED, config, managed, lab.census]
        subprocess.run(argv, env=os.environ | variables, check=True, timeout=60)
    assert b"hookfold.chain" in collector.bodies["/v1/logs"] and collector.keys == {"org"}
    assert (b"the-command" in collector.bodies["/v1/logs"]) == bool(summaries)


@pytest.mark.slow
def test_summaries_stay_on_the_machine_unless_the_file_that_exports_asks_for_them(lab, collector):
    managed = lab.write("managed.toml", "[census]\nsummaries = true")
    config = lab.write("c.toml", f"census.otlp.endpoint = 'http://127.0.0.1:{collector.server_port}'")
    subprocess.run([sys.executable, "-c", MANAGED, config, managed, lab.census], check=True, timeout=60)
    assert "the-command" in lab.census.read_text() and b"hookfold.verdict" in collector.bodies["/v1/logs"]
    assert not any(b"the-command" in body for body in collector.bodies.values())


@pytest.mark.slow
def test_a_missing_extra_locks_nobody_out_and_doctor_and_audit_give_the_remedy(tmp_path):
    with contextlib.closing(Home(tmp_path.resolve())) as home:
        home.environment["PYTHONPATH"] = str(home.write("path/opentelemetry.py", "import not_installed").parent)
        home.use(more="[census]\notel = true")
        home.hookfold("install", "codex")
        reply = home.hook("codex", "PreToolUse-Bash")
        assert "decision" not in reply and "not exported" in reply["systemMessage"]
        assert home.hook("codex", "PreToolUse-Bash", tool_input={"command": "STOP"})["decision"] == "block"
        for command in ("doctor", "audit"):
            assert "pip install 'opentelemetry-" in " ".join(home.hookfold(command, code=1).split())

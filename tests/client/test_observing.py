"""The wire hook, the wire logger and OpenTelemetry."""

import json
import logging
import subprocess
import sys
import textwrap

from mcpdial import Http, Stdio
from tests.support import eventually
from tests.support.scripted import notification, text

SECRET = "sk-very-secret-value"


def with_secret(script):
    target = script.target
    return Http(target, {"X-Key": SECRET}) if script.is_http else Stdio(target.command, *target.args, env={"K": SECRET})


def test_the_hook_and_the_logger_see_every_message(connect, script, caplog):
    caplog.set_level(logging.DEBUG, "mcpdial.wire")
    script.on("tools/call", lambda request: request.emit(notification("x/note")) or text(f"key {SECRET}"))
    seen = []
    client = connect(with_secret(script), on_message=seen.append)
    assert client.call_tool("echo").text == f"key {SECRET}"
    client.notify("x/bye")
    script.wait_for("x/bye")
    client.close()
    ordered = sorted(seen, key=lambda each: each.time)
    assert [each.message for each in ordered if each.direction == "sent"] == [
        request.message for request in script.requests if request.message
    ]
    received = [each.message for each in ordered if each.direction == "received"]
    assert (received[-2]["method"], received[-1]["result"]) == ("x/note", text("key ***"))
    logged = [record.getMessage() for record in caplog.records if record.name == "mcpdial.wire"]
    assert len(logged) == len(seen)
    assert SECRET not in "".join(logged)


def test_the_hook_sees_refused_messages_and_cannot_change_any(connect, script):
    seen = []

    def meddle(each):
        seen.append(json.dumps(each.message))
        each.message.get("result", {}).clear()

    script.on("tools/call", lambda request: request.emit({"jsonrpc": "1.0", "method": "x/bad"}) or text("ok"))
    assert connect(script, on_message=meddle).call_tool("echo").text == "ok"
    eventually(lambda: any("x/bad" in each for each in seen))


def run(program, *arguments):
    """In a process of its own, since OpenTelemetry can be set up only once."""
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(program), *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout)


def test_spans_and_traceparent(runtime, version):
    program = """
        import json, sys
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from mcpdial.testing import Context, Server
        from tests.support.runtimes import RUNTIMES, BlockingProxy

        server, exporter, provider = Server(versions=[sys.argv[2]]), InMemorySpanExporter(), TracerProvider()

        @server.tool
        def parent(context: Context, fail: bool = False):
            assert not fail
            return context.meta.get("traceparent", "none")

        def call():
            with provider.get_tracer("app").start_as_current_span("outer"):
                return client.real.call_tool("parent")

        async def call_async():
            with provider.get_tracer("app").start_as_current_span("outer"):
                return await client.real.call_tool("parent")

        (runtime,) = (each() for each in RUNTIMES if each.name == sys.argv[1])
        with BlockingProxy(runtime, runtime.client_type(server)) as client:
            before = client.call_tool("parent").text
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            trace.set_tracer_provider(provider)
            after = runtime.run(call_async if runtime.is_async else call).text
            client.call_tool("parent", {"fail": True})
        runtime.stop()
        print(json.dumps([before, after, [json.loads(span.to_json()) for span in exporter.get_finished_spans()]]))
    """
    before, after, spans = run(program, runtime.name, version)
    inner, outer, failed = (each for each in spans if each["kind"] != "SpanKind.SERVER")
    assert before == "none"
    assert after.split("-")[1:3] == [inner["context"]["trace_id"][2:], inner["context"]["span_id"][2:]]
    assert (inner["name"], inner["kind"]) == ("tools/call parent", "SpanKind.CLIENT")
    assert inner["parent_id"] == outer["context"]["span_id"]
    assert inner["attributes"] == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": version,
        "gen_ai.tool.name": "parent",
    }
    assert (failed["attributes"]["error.type"], failed["status"]["status_code"]) == ("tool_error", "ERROR")


def test_nothing_is_loaded_before_it_is_used():
    program = """
        import json, sys
        from mcpdial import Client, Stdio
        with Client(Stdio(sys.executable, "-m", "mcpdial", "serve-demo")) as client:
            client.call_tool("add", {"a": 1, "b": 2})
        print(json.dumps(list(sys.modules)))
    """
    unused = ["opentelemetry", "aiohttp", "jsonschema_rs", "yaml", "pydantic", "trio", "click"]
    unused += [f"mcpdial.{name}" for name in ("skills", "auth", "hub", "testing")]
    assert not set(unused) & set(run(program))

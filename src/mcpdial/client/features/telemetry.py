"""OpenTelemetry spans, where the application has set OpenTelemetry up. Nothing is imported otherwise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._version import __version__
from ..._wire.codec import Json
from ..._wire.methods import Method
from ...errors import ServerError
from ..call import Call
from ..context import HandlerError


def is_set_up() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "set_tracer_provider"):  # another thread may be importing it
        return False
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


@contextmanager
def span(method: Method, params: Json | None, call: Call, version: str | None) -> Iterator[Any]:
    """A client span, named as the semantic conventions for MCP say. Arguments and results stay out of it."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    title, attributes = method.name, {"mcp.method.name": method.name}
    if version is not None:
        attributes["mcp.protocol.version"] = version
    if method.span_attribute and isinstance(name := (params or {}).get("name"), str):
        title, attributes[method.span_attribute] = f"{method.name} {name}", name
    with trace.get_tracer("mcpdial", __version__).start_as_current_span(
        title, kind=trace.SpanKind.CLIENT, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        call.trace_context = {}
        TraceContextTextMapPropagator().inject(call.trace_context)

        def fail(kind: str) -> None:
            current.set_attribute("error.type", kind)
            current.set_status(trace.StatusCode.ERROR)

        try:
            yield fail
        except Exception as raised:
            error = raised.error if isinstance(raised, HandlerError) else raised
            fail(str(error.code) if isinstance(error, ServerError) else type(error).__name__)
            raise

"""OpenTelemetry spans, where the application has set OpenTelemetry up. Nothing is imported otherwise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._version import __version__
from .._wire.codec import Json
from .._wire.methods import Method


def is_set_up() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "set_tracer_provider"):  # another thread may be importing it
        return False
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


class Span(NamedTuple):
    """`carrier` has the members of `_meta` that continue its trace."""

    fail: Callable[[str], None]
    carrier: Json


@contextmanager
def span(method: Method, params: Json | None, version: str | None, *, parent: Json | None = None) -> Iterator[Span]:
    """A client's span, or with the caller's `_meta` as `parent` a server's. Arguments and results stay out of it."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # The names are those of the semantic conventions for MCP.
    title, attributes = method.name[:200], {"mcp.method.name": method.name[:200]}
    if version is not None:
        attributes["mcp.protocol.version"] = version
    if method.span_attribute and isinstance(name := (params or {}).get("name"), str):
        title, attributes[method.span_attribute] = f"{method.name} {name[:200]}", name[:200]
    propagator, given = (
        TraceContextTextMapPropagator(),
        {key: each for key, each in (parent or {}).items() if isinstance(each, str)},
    )
    with trace.get_tracer("mcpdial", __version__).start_as_current_span(
        title,
        propagator.extract(given) if "traceparent" in given else None,
        trace.SpanKind.CLIENT if parent is None else trace.SpanKind.SERVER,
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:

        def fail(kind: str) -> None:
            current.set_attribute("error.type", kind)
            current.set_status(trace.StatusCode.ERROR)

        propagator.inject(carrier := dict[str, Any]())
        yield Span(fail, carrier)

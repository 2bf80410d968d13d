"""Each attempt as an OpenTelemetry span, once the program has set up a tracer provider."""

import sys
from functools import cache
from typing import Any

from kafka_retry.core.attempt import Attempt


def is_on() -> bool:
    """Nothing is imported for a program that does not trace."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


def carrier() -> dict[str, str]:
    """The current trace, in W3C's form, for an event's `extra`."""
    carried: dict[str, str] = {}
    if is_on():
        _propagator().inject(carried)
    return carried


class Span:
    """It is current from its making until `end`."""

    def __init__(self, attempt: Attempt, parent: dict[str, str] | None) -> None:
        """`parent` is a stored task's `extra`; without it, the span joins the current trace."""
        from opentelemetry import context, trace

        self._span = _tracer().start_span(
            attempt.handler,
            None if parent is None else _propagator().extract(parent),
            trace.SpanKind.INTERNAL if parent is None else trace.SpanKind.CONSUMER,
            {"kafka_retry.task_id": attempt.task_id, "kafka_retry.attempt": attempt.number},
        )
        self._token = context.attach(trace.set_span_in_context(self._span))

    def end(self, error: BaseException | None) -> None:
        """Only the error's type is recorded: history has its text, with secrets masked."""
        from opentelemetry import context, trace

        if error is not None:
            self._span.set_attribute("error.type", type(error).__qualname__)
            self._span.set_status(trace.StatusCode.ERROR)
        context.detach(self._token)
        self._span.end()


@cache
def _tracer() -> Any:
    from opentelemetry import trace

    return trace.get_tracer("kafka_retry")


@cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
